"""Global poolings: from a map (batch, channels, height, width) to one number for each channel."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def widened(x: Tensor) -> Tensor:
    """Return x in fp32, or unchanged if it is in fp64."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def no_autocast(x: Tensor) -> AbstractContextManager[object]:
    """Keep products in their inputs' precision on x's device. The meta device has no autocast to turn off."""
    return nullcontext() if x.is_meta else torch.autocast(x.device.type, enabled=False)


@torch.fx.wrap
def wide_mean(x: Tensor) -> Tensor:
    """Return each channel's mean (GAP) as (batch, channels), in fp32 at least."""
    if x.is_cpu and x.dtype != torch.float16 and x.stride(1) == 1:
        # Whole rows first. A few channels at a time do not fill the processor's vectors, forward or backward.
        return widened(x.permute(0, 2, 3, 1).sum(1)).mean(1) / x.shape[2]
    return widened(x.mean((2, 3)))


def roomy(x: Tensor) -> Tensor:
    """Return x in a precision that holds its squares. Those of fp16 overflow from 256 up."""
    return x.float() if x.dtype == torch.float16 else x


def centred(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return a map less each channel's mean, that mean, and the channel's biased variance."""
    mean = wide_mean(x := roomy(x))
    x = x - mean.to(x.dtype)[:, :, None, None]
    return x, mean, wide_mean(x * x)


def unbiased(variance: Tensor, x: Tensor) -> Tensor:
    """Correct a variance over the positions of the map x. That of a 1x1 map stays 0."""
    positions = x.shape[2] * x.shape[3]
    factor: Any = positions / torch.sym_max(positions - 1, 1)
    return variance * factor


def attention_pool(x: Tensor, weights: Tensor) -> Tensor:
    """Return each channel's sum over the positions, weighted by (batch, 1, height, width)."""
    return (weights.flatten(2).to(x.dtype) @ x.flatten(2).mT)[:, 0]


def over_positions(logits: Tensor) -> Tensor:
    """Return each channel's softmax over the positions."""
    return logits.flatten(2).softmax(2).view(logits.shape)


def global_mean(x: Tensor) -> Tensor:
    """Return each channel's mean (GAP) as (batch, channels)."""
    return wide_mean(x).to(x.dtype)


@torch.fx.wrap
def _peaks(x: Tensor) -> Tensor:
    if torch.compiler.is_exporting():  # a kernel as large as the map would fix the map's size
        return x.amax((2, 3), keepdim=True)
    peaks = F.max_pool2d(x, x.shape[2:])
    if x.stride(1) == 1:
        peaks = peaks.permute(0, 2, 3, 1)  # a 1x1 map has no layout of its own: this gives its gradient the input's
    return peaks


def global_max(x: Tensor) -> Tensor:
    """Return each channel's maximum (GMP) as (batch, channels). Of equal maxima, the first receives the gradient."""
    return _peaks(x).flatten(1)


def scale_channels(x: Tensor, gate: Tensor) -> Tensor:
    """Multiply each channel of each sample by its gate."""
    return x * gate[:, :, None, None]


def softmax_of_products(a: Tensor, b: Tensor) -> Tensor:
    """Return softmax(a @ b) over the last axis, in b's precision. The products are in fp32, since fp16's overflow."""
    with no_autocast(a):
        return (widened(a) @ widened(b)).softmax(-1).to(b.dtype)
