"""The choices for bp's `pooling`: its own, and the others that its paper names, as global pools of signed values."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bp_zoo.attention.layers import zero
from bp_zoo.attention.pooling import global_max, global_mean, widened


class Pool(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()


class AveragePool(Pool):
    def forward(self, x: Tensor) -> Tensor:
        return global_mean(x)


class MaxPool(Pool):
    def forward(self, x: Tensor) -> Tensor:
        return global_max(x)


class BinaryPool(Pool):
    """Equation 1 of the pooling paper: halfway between the mean and the maximum."""

    def forward(self, x: Tensor) -> Tensor:
        return 0.5 * global_mean(x) + 0.5 * global_max(x)


class MixedPool(Pool):
    """In training, the mean or the maximum by a coin for each sample and channel; in evaluation, their midpoint."""

    def forward(self, x: Tensor) -> Tensor:
        mean = global_mean(x)
        share = torch.rand_like(mean).round() if self.training else torch.full_like(mean, 0.5)
        return (1 - share) * mean + share * global_max(x)


class StochasticPool(Pool):
    """In training, one value, drawn in proportion to its positive part; in evaluation, that draw's expectation."""

    def forward(self, x: Tensor) -> Tensor:
        values = widened(x.flatten(2))
        weights = values.relu() + 1e-6  # with no positive value, all are equally likely
        if self.training:
            chosen = torch.multinomial(weights.detach().nan_to_num(1.0, 1.0).flatten(0, 1), 1)
            return values.flatten(0, 1).gather(1, chosen).view_as(values[:, :, 0]).to(x.dtype)
        return ((weights * values).sum(2) / weights.sum(2)).to(x.dtype)


class PowerPool(Pool):
    """The power mean of the heights above the channel's minimum: the mean at p = 1, towards the maximum as p grows."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.log_excess = nn.Parameter(torch.tensor([math.log(2.0)]))  # p = 1 + e^this, from 3

    def forward(self, x: Tensor) -> Tensor:
        values, p = widened(x.flatten(2)), 1 + widened(self.log_excess).exp()
        floor = values.amin(2)
        logs = p * (values - floor[:, :, None] + 1e-6).log()
        return (floor + ((logs.logsumexp(2) - math.log(values.shape[2])) / p).exp()).to(x.dtype)


def weighted_mean(x: Tensor, logits: Tensor) -> Tensor:
    return (x.flatten(2) * logits.flatten(2).softmax(2)).sum(2).to(x.dtype)


class SoftPool(Pool):
    """The mean weighted by the softmax of the values themselves."""

    def forward(self, x: Tensor) -> Tensor:
        return weighted_mean(x, x)


class LocalImportancePool(Pool):
    """The mean weighted by softmax(12 σ(IN(depthwise 3x3 x))). It starts as the plain mean."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.conv = nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=False)
        self.scale = nn.Parameter(torch.ones(channels, 1))
        self.shift = nn.Parameter(torch.zeros(channels, 1))
        zero(self.conv)

    def forward(self, x: Tensor) -> Tensor:
        scores = widened(self.conv(x).flatten(2))
        return weighted_mean(x, 12 * (F.layer_norm(scores, scores.shape[2:]) * self.scale + self.shift).sigmoid())


POOLINGS: dict[str, type[Pool]] = {
    "binary": BinaryPool,
    "avg": AveragePool,
    "max": MaxPool,
    "mixed": MixedPool,
    "stochastic": StochasticPool,
    "power": PowerPool,
    "lip": LocalImportancePool,
    "soft": SoftPool,
}
