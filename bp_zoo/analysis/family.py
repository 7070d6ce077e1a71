"""The differences among one board's networks, with intervals that hold together. docs/verdicts.md has the method."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtrc, stdtrit

from bp_zoo.analysis.dunnett import alpha_of, critical, guarded
from bp_zoo.schema.model import PLAIN

PAIRING_LEVEL = 0.01  # how surely the seeds must matter, for runs to be paired
NOISIER_LEVEL = 0.03  # how surely a network must be noisier than the rest, to be judged by its own runs too
ONE_SEED, BETTER, WORSE, NOISE = "one seed, no verdict", "better", "worse", "within noise"
Scores = Mapping[str, Mapping[Hashable, float]]  # by block, then by seed or fold


@dataclass(frozen=True)
class Difference:
    """A mean difference in points, and the half-width of its interval."""

    mean: float
    margin: float | None

    @property
    def verdict(self) -> str:
        if self.margin is None:
            return ONE_SEED
        if abs(self.mean) <= self.margin:
            return NOISE
        return BETTER if self.mean > 0 else WORSE

    @property
    def ruled_out(self) -> str:
        """What an interval that holds zero still excludes, rounded up."""
        if self.margin is None or self.verdict != NOISE:
            return ""
        return f"no gain above {math.ceil(round(10 * (self.mean + self.margin), 6)) / 10:.1f}"


class _Term(NamedTuple):
    """One source of the variance of a difference."""

    variance: float  # of one run
    freedom: int
    weight: float


def _exceeds(variance: float, freedom: int, other: float, other_freedom: int, level: float) -> bool:
    """Return whether one variance is larger than another by the F test."""
    return other_freedom > 0 and fdtrc(freedom, other_freedom, variance / max(other, 1e-12)) < level


def _seeds_matter(table: NDArray[np.float64]) -> bool:
    """Return whether the columns of (networks, seeds) differ by more than chance: a two-way analysis of variance."""
    rows, columns = table.shape
    centred, freedom = table - table.mean(1, keepdims=True), (rows - 1) * (columns - 1)
    residual = np.square(centred - centred.mean(0)).sum() / freedom
    return _exceeds(rows * centred.mean(0).var(ddof=1), columns - 1, residual, freedom, PAIRING_LEVEL)


class Family:
    """The networks of one board, with the deviation of one run pooled over those that have several.

    `step` is the least that the deviation is taken to be: a score moves in whole images, so a few seeds can agree
    exactly by chance. With `folds`, the keys are the folds of a cross-validation, and not seeds.
    """

    def __init__(self, scores: Scores, *, step: float = 0.0, look: int = 1, folds: bool = False) -> None:
        self.scores, self.look, self.folds = scores, look, folds
        plain = scores.get(PLAIN, {})
        several = [block for block, runs in scores.items() if len(runs) > 1]
        if folds:  # they differ too much for a mean over some to be compared with a mean over all
            several = [block for block in several if scores[block].keys() == plain.keys()]
        self.tested = [block for block in several if block != PLAIN and len(plain) > 1]
        self.values = {block: np.array(list(runs.values()), float) for block, runs in scores.items()}
        self.freedom = sum(len(scores[block]) - 1 for block in several)
        self.paired = False
        residuals = [self.values[block] for block in several]
        shared = [key for key in plain if all(key in scores[block] for block in self.tested)]
        if self.tested and all(len(scores[block]) == len(shared) for block in self.tested):
            table = np.array([[scores[block][key] for key in shared] for block in several], float)
            if folds or _seeds_matter(table):
                self.paired, self.freedom = True, len(self.tested) * (len(shared) - 1)
                self.values, residuals = dict(zip(several, table, strict=True)), list(table - table.mean(0))
        squares = sum(np.square(each - each.mean()).sum() for each in residuals)
        self.deviation = max(math.sqrt(squares / max(self.freedom, 1)), step)

    def _terms(self, one: str, other: str) -> list[_Term]:
        a, b = self.values[one], self.values[other]
        if not self.paired:
            return [_Term(x.var(ddof=1) if len(x) > 1 else 0.0, len(x) - 1, 1 / len(x)) for x in (a, b)]
        # Training sets overlap, so folds agree more than new data would (Nadeau and Bengio, 2003).
        weight = 1 / len(a) + (1 / (len(a) - 1) if self.folds else 0)
        return [_Term((a - b).var(ddof=1) / 2, len(a) - 1, 2 * weight)]

    def _is_noisier(self, term: _Term) -> bool:
        rest = self.freedom - term.freedom
        others = (self.deviation**2 * self.freedom - term.variance * term.freedom) / max(rest, 1)
        return term.freedom > 0 and _exceeds(term.variance, term.freedom, others, rest, NOISIER_LEVEL)

    def _margin(self, one: str, other: str, rivals: Sequence[str], sides: int) -> float:
        """Return the margin of `one` against `other`, which `rivals` are all compared with."""
        terms, pooled, alpha = self._terms(one, other), self.deviation**2, alpha_of(self.look)
        variance = max(terms[0].variance, pooled) * terms[0].weight + sum(pooled * term.weight for term in terms[1:])
        counts, baseline = tuple(sorted(len(self.values[block]) for block in rivals)), len(self.values[other])
        level = guarded(alpha, len(self.values[one]), baseline)
        margin = critical(counts, baseline, self.freedom, level, sides) * math.sqrt(variance)
        if any(map(self._is_noisier, terms)):  # Welch's interval, at about half of a block's share of the error rate
            own = sum(term.variance * term.weight for term in terms)
            freedom = own**2 / sum((term.variance * term.weight) ** 2 / max(term.freedom, 1) for term in terms)
            margin = max(margin, stdtrit(freedom, 1 - alpha / (2 * len(rivals) - 1) / sides) * math.sqrt(own))
        return float(margin)

    def between(self, one: str, other: str) -> Difference:
        """Return the difference of a tested block from the plain network or from another tested block."""
        mean = self.values[one].mean() - self.values[other].mean()
        return Difference(float(mean), self._margin(one, other, self.tested, 2))

    def is_noisy(self, block: str) -> bool:
        """Return whether a tested block's runs vary more than the rest, so that its interval rests on them alone."""
        return self._is_noisier(self._terms(block, PLAIN)[0])

    def difference(self, block: str) -> Difference | None:
        """Return a block's difference from the plain network; None if there is nothing to compare it with."""
        if block == PLAIN or PLAIN not in self.scores:
            return None
        if block in self.tested:
            return self.between(block, PLAIN)
        own, plain = self.scores[block], self.scores[PLAIN]
        if (self.paired or self.folds) and (keys := [key for key in own if key in plain]):
            return Difference(float(np.mean([own[key] - plain[key] for key in keys])), None)
        return Difference(float(np.mean(list(own.values())) - np.mean(list(plain.values()))), None)

    @cached_property
    def contenders(self) -> list[str]:
        """The networks that cannot be told from the best, best first: Gupta's subset, by one-sided bounds."""
        order = sorted([*self.tested, PLAIN], key=lambda block: -self.values[block].mean()) if self.tested else []

        def is_behind(block: str) -> bool:
            if block == PLAIN and all(self.between(each, PLAIN).verdict != BETTER for each in self.tested):
                return False  # its one-sided bound could otherwise contradict the verdicts
            gap = self.values[order[0]].mean() - self.values[block].mean()
            return gap > self._margin(block, order[0], order[1:], 1)

        return order[:1] + [block for block in order[1:] if not is_behind(block)]
