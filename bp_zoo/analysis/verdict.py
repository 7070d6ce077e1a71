"""Whether a block differs from the plain network by more than the variance between seeds."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import stdtrit

from bp_zoo.schema.model import PLAIN, block_label
from bp_zoo.schema.run import RunRecord

ALPHA = 0.05
ONE_SEED, BETTER, WORSE, NOISE = "one seed, no verdict", "better", "worse", "within noise"
SCREENING = "screening"  # the recipe whose runs are too short for a verdict
UNRANKED = "A screening: a run this short shows that a block learns, and does not rank it."
RunsBySeed = dict[int, RunRecord]
Metric = Literal["top1", "top5"]


@dataclass(frozen=True)
class Difference:
    """A block's mean difference from the plain network in points of top-1, and the half-width of its 95% CI."""

    mean: float
    margin: float | None
    seeds: int

    @property
    def verdict(self) -> str:
        if self.margin is None:
            return ONE_SEED
        if abs(self.mean) <= self.margin:
            return NOISE
        return BETTER if self.mean > 0 else WORSE


def paired(differences: Sequence[float], images: int, comparisons: int) -> Difference:
    """Return a paired t interval, widened by Bonferroni's rule so that all `comparisons` hold together at 95%."""
    seeds, mean = len(differences), float(np.mean(differences))
    if seeds < 2:
        return Difference(mean, None, seeds)
    # Accuracy moves in whole images, so a few seeds can agree exactly by chance. That is not certainty.
    deviation = max(float(np.std(differences, ddof=1)), 100 / images)
    return Difference(mean, stdtrit(seeds - 1, 1 - ALPHA / 2 / comparisons) * deviation / math.sqrt(seeds), seeds)


def _mean(runs: Iterable[RunRecord], metric: Metric) -> float:
    return round(float(np.mean([run[metric] for run in runs])), 3)  # rounded, so that equal means compare as equal


@dataclass(frozen=True)
class VariantResult:
    """The runs of one backbone with one block, and how they compare with the plain network's."""

    backbone: str
    block: str  # with its options
    runs: RunsBySeed
    plain: RunsBySeed
    difference: Difference | None

    def mean(self, metric: Metric) -> float:
        return _mean(self.runs.values(), metric)

    @property
    def top1_sd(self) -> float | None:
        """The standard deviation of top-1 over seeds."""
        return float(np.std([run["top1"] for run in self.runs.values()], ddof=1)) if len(self.runs) > 1 else None

    @property
    def first(self) -> RunRecord:
        """The run with the lowest seed."""
        return self.runs[min(self.runs)]

    @property
    def ranked(self) -> bool:
        return self.first["recipe_name"] != SCREENING

    @property
    def shared_seeds(self) -> tuple[int, ...]:
        """The seeds that the plain network has too."""
        return tuple(seed for seed in self.runs if seed in self.plain)

    def sort_key(self) -> tuple[str, float, str]:
        """Order by backbone, then by the difference from plain; if unranked, plain first and the rest by name."""
        if not self.ranked:
            return self.backbone, 0 if self.block == PLAIN else 1, self.block
        baseline = _mean(self.plain.values(), "top1") if self.plain else 0
        difference = self.difference.mean if self.difference else self.mean("top1") - baseline
        return self.backbone, -round(difference, 3), self.block


def compare_variants(records: Sequence[RunRecord]) -> list[VariantResult]:
    """Group runs that share their data and recipe into variants, in the order of a board."""
    variants: dict[tuple[str, str], RunsBySeed] = defaultdict(dict)
    for record in sorted(records, key=lambda record: record["seed"]):
        variants[record["backbone"], block_label(record["block"], record["options"])][record["seed"]] = record
    differences = {}
    for (backbone, block), runs in variants.items():
        plain = {} if block == PLAIN else variants.get((backbone, PLAIN), {})
        differences[backbone, block] = [runs[seed]["top1"] - plain[seed]["top1"] for seed in runs if seed in plain]
    # One seed gets no verdict, so it cannot get a false one.
    comparisons = sum(len(each) > 1 for each in differences.values())
    results = []
    for (backbone, block), runs in variants.items():
        own = differences[backbone, block]
        difference = paired(own, runs[min(runs)]["images"], comparisons) if own else None
        results.append(VariantResult(backbone, block, runs, variants.get((backbone, PLAIN), {}), difference))
    return sorted(results, key=VariantResult.sort_key)


def sentence(results: Sequence[VariantResult]) -> str:
    """Return the outcome in plain words: one sentence for each backbone."""
    if not all(result.ranked for result in results):
        return UNRANKED
    outcomes = {}
    for backbone in dict.fromkeys(result.backbone for result in results):
        compared = [result for result in results if result.backbone == backbone and result.difference]
        outcomes[backbone] = ". ".join([_outcome(compared), *_partial_baselines(compared)])
    if len(outcomes) > 1:
        return " ".join(f"On {backbone}, {outcome}." for backbone, outcome in outcomes.items())
    return f"Verdict: {next(iter(outcomes.values()), _outcome([]))}."


def _partial_baselines(compared: Sequence[VariantResult]) -> list[str]:
    """Give plain's top-1 for the blocks that lack some of its seeds, since its own row shows another figure."""
    partial = {each.shared_seeds: each.plain for each in compared if len(each.shared_seeds) < len(each.plain)}
    sentences = []
    for seeds, plain in sorted(partial.items()):
        which = f"seeds {', '.join(map(str, seeds))}" if len(seeds) > 1 else f"seed {seeds[0]}"
        top1 = _mean((plain[seed] for seed in seeds), "top1")
        sentences.append(f"Rows that share only {which} with plain are compared with its {top1:.2f} there")
    return sentences


def _outcome(compared: Sequence[VariantResult]) -> str:
    differences = {result.block: result.difference for result in compared if result.difference}
    if not differences:
        return "no block has a plain run to be compared with"
    by_verdict = defaultdict(list)
    for block in sorted(differences, key=lambda block: -differences[block].mean):
        by_verdict[differences[block].verdict].append(block)
    if len(by_verdict[ONE_SEED]) == len(differences):
        return ONE_SEED
    if by_verdict[BETTER]:
        winner = by_verdict[BETTER].pop(0)
        gain = differences[winner]
        clauses = [f"{winner} wins, {gain.mean:.2f} ± {gain.margin:.2f} points above the plain network"]
    else:
        clauses = [f"no block {'beats' if by_verdict[WORSE] else 'differs from'} the plain network beyond noise"]
    for verdict, words in ((BETTER, "also above it"), (WORSE, "below it"), (ONE_SEED, "one seed only")):
        if by_verdict[verdict]:
            clauses.append(f"{words}: {', '.join(by_verdict[verdict])}")
    return "; ".join(clauses)
