"""Codes for the positions of a map of any size."""

import math

import torch
from torch import Tensor

from bp_zoo.attention.pooling import widened


def coordinates(x: Tensor) -> Tensor:
    """Return each position's row and column, from 0 to 1, as (positions, 2), in fp32 at least."""
    steps = [torch.arange(length, dtype=widened(x[:0]).dtype, device=x.device) for length in x.shape[2:]]
    down, across = [each / each[-1].clamp(min=1) for each in steps]
    return torch.stack(torch.meshgrid(down, across, indexing="ij"), 2).flatten(0, 1)


def fourier_features(x: Tensor, bands: int) -> Tensor:
    """Return sin(kπu), then cos(kπu), for both coordinates u and k from 1 to `bands`: (batch, positions, 4 bands)."""
    angles = (math.pi * coordinates(x)[:, :, None] * torch.arange(1, bands + 1, device=x.device)).flatten(1)
    return torch.cat([angles.sin(), angles.cos()], 1).to(x.dtype).expand(x.shape[0], -1, -1)
