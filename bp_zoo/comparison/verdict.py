"""Whether a block differs from the plain network by more than training's own noise."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from bp_zoo.attention import PLAIN
from bp_zoo.attention.options import block_label

ALPHA = 0.05
ONE_SEED, BETTER, WORSE, NOISE = "one seed, no verdict", "better", "worse", "within noise"
SCREENING = "screening"  # the recipe whose runs are too short for a verdict
UNRANKED = "A screening: a run this short shows that a block learns, and does not rank it."


@dataclass(frozen=True)
class Difference:
    """A block's mean lead over plain in points of top-1, and the half-width of its interval over seeds."""

    mean: float
    margin: float | None
    seeds: int

    @property
    def verdict(self) -> str:
        if self.margin is None:
            return ONE_SEED
        return NOISE if abs(self.mean) <= self.margin else BETTER if self.mean > 0 else WORSE


def paired(differences: Sequence[float], images: int, comparisons: int) -> Difference:
    """A paired t interval, widened by Bonferroni's rule so that all `comparisons` hold together at 95%."""
    seeds, mean = len(differences), float(np.mean(differences))
    if seeds < 2:
        return Difference(mean, None, seeds)
    # Accuracy moves in whole images, so a few seeds can agree exactly by chance. That is not certainty.
    deviation = max(float(np.std(differences, ddof=1)), 100 / images)
    return Difference(mean, stdtrit(seeds - 1, 1 - ALPHA / 2 / comparisons) * deviation / math.sqrt(seeds), seeds)


def _mean(runs: Iterable[dict[str, Any]], key: str) -> float:
    return round(float(np.mean([run[key] for run in runs])), 3)  # so that ties are ties


@dataclass(frozen=True)
class Standing:
    """One variant's runs by seed, and how they compare with the plain network's."""

    backbone: str
    block: str
    runs: dict[int, dict[str, Any]]
    plain: dict[int, dict[str, Any]]
    difference: Difference | None

    def mean(self, key: str) -> float:
        return _mean(self.runs.values(), key)

    @property
    def spread(self) -> float | None:
        """The standard deviation of top-1 over seeds."""
        return float(np.std([run["top1"] for run in self.runs.values()], ddof=1)) if len(self.runs) > 1 else None

    @property
    def first(self) -> dict[str, Any]:
        return self.runs[min(self.runs)]

    @property
    def ranked(self) -> bool:
        return self.first["recipe_name"] != SCREENING

    @property
    def lead(self) -> float:
        """Top-1 over plain's: on the seeds that both have, if there are any."""
        if self.difference:
            return round(self.difference.mean, 3)
        return round(self.mean("top1") - (_mean(self.plain.values(), "top1") if self.plain else 0), 3)

    def order(self) -> tuple[str, float, str]:
        """By backbone, then by lead; if unranked, plain first and the rest by name."""
        return self.backbone, -self.lead if self.ranked else self.block != PLAIN, self.block


def standings(records: Sequence[dict[str, Any]]) -> list[Standing]:
    """Run records that share their data and recipe, grouped into variants, in the order of a board."""
    groups: dict[tuple[str, str], dict[int, dict[str, Any]]] = defaultdict(dict)
    for record in sorted(records, key=lambda record: record["seed"]):
        groups[record["backbone"], block_label(record["block"], record["options"])][record["seed"]] = record
    leads = {}
    for (backbone, block), runs in groups.items():
        plain = {} if block == PLAIN else groups.get((backbone, PLAIN), {})
        leads[backbone, block] = [runs[seed]["top1"] - plain[seed]["top1"] for seed in runs if seed in plain]
    comparisons = sum(len(each) > 1 for each in leads.values())  # one seed gets no verdict, so cannot get a false one
    found = []
    for (backbone, block), runs in groups.items():
        own = leads[backbone, block]
        difference = paired(own, runs[min(runs)]["images"], comparisons) if own else None
        found.append(Standing(backbone, block, runs, groups.get((backbone, PLAIN), {}), difference))
    return sorted(found, key=Standing.order)


def sentence(found: Sequence[Standing]) -> str:
    """The outcome in plain words: one sentence for each backbone."""
    if not all(standing.ranked for standing in found):
        return UNRANKED
    backbones = list(dict.fromkeys(standing.backbone for standing in found))
    compared = [[s for s in found if s.backbone == backbone and s.difference] for backbone in backbones]
    outcomes = [_outcome({s.block: s.difference for s in own if s.difference}) + _baselines(own) for own in compared]
    if len(backbones) > 1:
        return " ".join(f"On {backbone}, {outcome}." for backbone, outcome in zip(backbones, outcomes, strict=True))
    return f"Verdict: {outcomes[0] if outcomes else _outcome({})}."


def _baselines(compared: Sequence[Standing]) -> str:
    """Plain's top-1 for blocks that lack some of its seeds, since their leads are not over the figure in its row."""
    partial = {tuple(s for s in c.runs if s in c.plain): c.plain for c in compared if c.plain.keys() - c.runs.keys()}
    return "".join(
        f". Rows that share only seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))} with plain are compared"
        f" with its {_mean((plain[seed] for seed in seeds), 'top1'):.2f} there"
        for seeds, plain in sorted(partial.items())
    )


def _outcome(differences: dict[str, Difference]) -> str:
    if not differences:
        return "no block has a plain run to be compared with"
    ranked = sorted(differences, key=lambda block: -differences[block].mean)
    better, worse, single = ([b for b in ranked if differences[b].verdict == v] for v in (BETTER, WORSE, ONE_SEED))
    if len(single) == len(ranked):
        return ONE_SEED
    if better:
        lead = differences[better[0]]
        text = f"{better[0]} wins, {lead.mean:.2f} ± {lead.margin:.2f} points above the plain network"
        text += f"; also above it: {', '.join(better[1:])}" * (len(better) > 1)
    else:
        text = f"no block {'beats' if worse else 'differs from'} the plain network beyond noise"
    text += f"; below it: {', '.join(worse)}" * bool(worse)
    return text + f"; one seed only: {', '.join(single)}" * bool(single)
