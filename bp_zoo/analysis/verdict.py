"""The runs of one board as variants, each with its difference from the plain network."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from bp_zoo.analysis.family import Difference, Family
from bp_zoo.schema.model import PLAIN, block_label
from bp_zoo.schema.run import LIVE, RunRecord
from bp_zoo.schema.score import Metric

SCREENING = "screening"  # the recipe whose runs are too short for a verdict
RunsBySeed = dict[int, RunRecord]


def figure(run: RunRecord, metric: Metric) -> float | None:
    """Return one of a run's scores; None if it has no such score."""
    if metric in ("top1", "top5"):
        return run[metric]
    return run["by_class"][metric] if "by_class" in run else None


def fold_of(run: RunRecord) -> int | None:
    return run["data"]["fold"]["number"] if "fold" in run["data"] else None


@dataclass(frozen=True)
class VariantResult:
    """The runs of one backbone with one block, and how they compare with the plain network's."""

    backbone: str
    block: str  # with its options
    runs: RunsBySeed
    plain: RunsBySeed
    difference: Difference | None

    def mean(self, metric: Metric) -> float | None:
        values = [figure(run, metric) for run in self.runs.values()]
        return None if None in values else round(float(np.mean(np.array(values))), 3)  # so that equal means are equal

    @property
    def top1_sd(self) -> float | None:
        """The standard deviation of top-1 over the runs."""
        return float(np.std([run["top1"] for run in self.runs.values()], ddof=1)) if len(self.runs) > 1 else None

    @property
    def first(self) -> RunRecord:
        """The run with the lowest seed."""
        return self.runs[min(self.runs)]

    @property
    def images(self) -> int:
        """How many distinct images were scored."""
        return sum({fold_of(run): run["images"] for run in self.runs.values()}.values())

    @property
    def ranked(self) -> bool:
        return self.first["recipe_name"] != SCREENING

    @property
    def live_gates(self) -> tuple[float, int] | None:
        """How many of the network's blocks depend on the image, on average, and how many it has; None if unmeasured."""
        found = [run["gates"]["variation"].values() for run in self.runs.values() if "gates" in run]
        return (float(np.mean([sum(v > LIVE for v in each) for each in found])), len(found[0])) if found else None

    @property
    def mostly_live(self) -> bool:
        """Whether the gates were measured, and at least half of them depend on the image."""
        live = self.live_gates
        return live is not None and live[0] >= live[1] / 2

    @property
    def held_loss(self) -> float | None:
        """The points of top-1 that are lost with every gate held at its mean."""
        held = [(run["top1"], run["gates"]["held_top1"]) for run in self.runs.values() if "gates" in run]
        losses = [top1 - each for top1, each in held if each is not None]
        return float(np.mean(losses)) if losses else None


@dataclass(frozen=True)
class Outcome:
    """One board's variants in its order, and the statistics behind their differences."""

    variants: list[VariantResult]
    family: Family
    metric: Metric


def compare_variants(records: Sequence[RunRecord], metric: Metric = "top1") -> Outcome:
    """Compare runs that share their backbone, data and recipe. All must have the metric."""
    by_block: dict[str, RunsBySeed] = defaultdict(dict)
    for record in sorted(records, key=lambda record: record["seed"]):
        by_block[block_label(record["block"], record["options"])][record["seed"]] = record
    scores = {block: _by_unit(runs, metric) for block, runs in by_block.items()}
    step, look = 100 / max(run["images"] for run in records), max(run.get("look", 1) for run in records)
    family = Family(scores, step=step, look=look, folds=fold_of(records[0]) is not None)
    backbone, plain = records[0]["backbone"], by_block.get(PLAIN, {})
    variants = [VariantResult(backbone, name, runs, plain, family.difference(name)) for name, runs in by_block.items()]

    def place(variant: VariantResult) -> tuple[float, str]:
        if not variant.ranked:
            return variant.block != PLAIN, variant.block
        if not plain:
            return -(variant.mean(metric) or 0), variant.block
        return -round(variant.difference.mean if variant.difference else 0, 3), variant.block

    return Outcome(sorted(variants, key=place), family, metric)


def _by_unit(runs: RunsBySeed, metric: Metric) -> dict[Hashable, float]:
    """Return the score of each seed or, in a cross-validation, the mean score of each fold."""
    found = defaultdict(list)
    for seed, run in runs.items():
        found[fold_of(run) or seed].append(figure(run, metric))
    return {unit: float(np.mean(np.array(values))) for unit, values in found.items()}
