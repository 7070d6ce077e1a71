"""Global poolings: from a map (batch, channels, height, width) to one number for each channel."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@torch.fx.wrap
def global_mean(x: Tensor) -> Tensor:
    """GAP."""
    if x.is_cpu:  # `mean` and its gradient are ten times slower on narrow channels-last maps
        return F.avg_pool2d(x, (x.shape[2], x.shape[3])).flatten(1)
    return x.mean((2, 3))


@torch.fx.wrap
def global_max(x: Tensor) -> Tensor:
    """GMP. Of several equal maxima, the first receives the gradient."""
    return F.max_pool2d(x, (x.shape[2], x.shape[3])).flatten(1)


def scale_channels(x: Tensor, gate: Tensor) -> Tensor:
    """Multiply each channel of each sample by its gate."""
    return x * gate[:, :, None, None]


class AveragePool(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return global_mean(x)


class MaxPool(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return global_max(x)


class BinaryPool(nn.Module):
    """Equation 1 of the pooling paper: halfway between the mean and the maximum."""

    def forward(self, x: Tensor) -> Tensor:
        return 0.5 * global_mean(x) + 0.5 * global_max(x)


POOLINGS: dict[str, type[nn.Module]] = {"binary": BinaryPool, "avg": AveragePool, "max": MaxPool}
