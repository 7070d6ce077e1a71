"""Dunnett's critical values (1955), by which all intervals against one baseline hold together; and planning by them."""

import math
from collections import Counter
from functools import cache

import numpy as np
from scipy.optimize import brentq
from scipy.special import gammaincinv, ndtr, stdtrit

ALPHA = 0.05
LATER_ALPHA = 0.01  # shared among all later looks. The first uses about 4% in fact, because deviations have a floor.


def alpha_of(look: int) -> float:
    """Return the error rate that a look at the runs may spend. Each look after the first has seen more seeds."""
    return ALPHA if look == 1 else LATER_ALPHA / (look * (look - 1))


@cache
def critical(counts: tuple[int, ...], baseline: int, freedom: int, alpha: float, sides: int = 2) -> float:
    """Return Dunnett's critical value for blocks with these numbers of runs.

    Given the baseline's mean and the deviation's estimate, the blocks are independent, which leaves a double integral.
    SciPy's `dunnett` samples it at random, and takes only the pooled deviation.
    """
    z, z_weights = np.polynomial.hermite_e.hermegauss(48)
    shares = 1 / (1 + np.exp(-np.linspace(-20, 20, 161)))  # the estimate's quantiles, closer together in the tails
    estimates, weights = np.sqrt(2 * gammaincinv(freedom / 2, shares) / freedom), shares * (1 - shares)

    def excess(value: float) -> float:
        inside = np.ones((len(estimates), len(z)))
        for count, blocks in Counter(counts).items():
            shift, bound = z * math.sqrt(count / baseline), value * estimates[:, None] * math.sqrt(1 + count / baseline)
            inside *= (ndtr(shift + bound) - (ndtr(shift - bound) if sides == 2 else 0)) ** blocks
        return weights @ (1 - inside) @ z_weights / weights.sum() / z_weights.sum() - alpha

    return brentq(excess, 0, 2 * stdtrit(freedom, 1 - alpha / sides / len(counts)))


def guarded(alpha: float, seeds: int, baseline: int) -> float:
    """Return a block's error rate. The better the baseline is known, the more an unnoticed noisy block would err."""
    return alpha * math.sqrt(min(1, seeds / baseline))


def plain_seeds(seeds: int, blocks: int) -> int:
    """Return the baseline's seeds. Every difference uses them, so √blocks times a block's is best; twice is enough."""
    return seeds if seeds < 2 else min(2 * seeds, max(seeds + 1, round(seeds * math.sqrt(blocks))))


def planned_margin(deviation: float, seeds: int, baseline: int, blocks: int, look: int) -> float:
    """Return the margin to expect for a block of the usual deviation."""
    freedom, alpha = blocks * (seeds - 1) + baseline - 1, guarded(alpha_of(look), seeds, baseline)
    return critical((seeds,) * blocks, baseline, freedom, alpha) * deviation * math.sqrt(1 / seeds + 1 / baseline)
