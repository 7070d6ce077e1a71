"""Spatial gates: from a map to a few numbers for each pixel, and back.

With channels last, a pixel's few channels do not fill a CPU's vectors. Both functions go round that.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def max_and_mean(x: Tensor) -> Tensor:
    """Return the maximum and the mean over the channels, as (batch, 2, height, width)."""
    pixels = x.permute(0, 2, 3, 1)  # reduced in this order, a channels-last map gets a channels-last gradient
    if x.is_cpu and x.dtype == torch.bfloat16:
        # Pixels in the role of channels: pooling compares whole vectors, where `max` takes one value at a time.
        swapped = x.detach().flatten(2).contiguous()[:, :, None, :].permute(0, 3, 1, 2)
        channel = F.max_pool2d_with_indices(swapped, (x.shape[1], 1))[1].view_as(pixels[:, :, :, :1])
        peak = pixels.gather(3, channel).squeeze(3)
        mean = (pixels @ x.new_ones(x.shape[1], 1)).squeeze(3) / x.shape[1]
    else:
        peak, mean = pixels.max(3)[0], pixels.mean(3)
    return torch.stack([peak, mean], dim=3).permute(0, 3, 1, 2)


def scale_pixels(x: Tensor, gate: Tensor) -> Tensor:
    """Multiply each pixel by its gate, a map of one channel."""
    if x.is_cpu and x.dtype == torch.bfloat16 and x.shape[1] < 32:
        # A product with ones copies the gate to every channel, and sums its gradient, faster than broadcasting.
        gate = (gate.permute(0, 2, 3, 1) @ gate.new_ones(1, x.shape[1])).permute(0, 3, 1, 2)
    return x * gate
