"""The large selective kernel (Li and others, 2023)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bp_zoo.attention.base import Attention
from bp_zoo.attention.layers import he_start, zero
from bp_zoo.attention.layout import reordered
from bp_zoo.attention.placements import AFTER_SECOND_CONV
from bp_zoo.attention.registry import Kind, zoo_block
from bp_zoo.attention.spatial import max_and_mean


def dilated(conv: nn.Conv2d, x: Tensor) -> Tensor:
    """Apply a dilated depthwise convolution. A CPU is far faster at plain ones, over each sub-grid of pixels."""
    if not x.is_cpu or torch.compiler.is_compiling():
        return conv(x)
    (batch, channels, height, width), step = x.shape, conv.dilation[0]
    pixels = F.pad(x.permute(0, 2, 3, 1), (0, 0, 0, -width % step, 0, -height % step))
    grids = reordered(pixels.unflatten(2, (-1, step)).unflatten(1, (-1, step)), [0, 2, 4, 1, 3, 5]).flatten(0, 2)
    y = F.conv2d(grids.permute(0, 3, 1, 2), conv.weight, conv.bias, 1, conv.kernel_size[0] // 2, 1, channels)
    y = reordered(y.permute(0, 2, 3, 1).unflatten(0, (batch, step, step)), [0, 3, 1, 4, 2, 5])
    return y.view(pixels.shape)[:, :height, :width].permute(0, 3, 1, 2)


@zoo_block(
    "lsk",
    title="large selective kernels",
    summary="x times a mix, chosen at each position, of depthwise kernels that reach 5 and 23 pixels.",
    paper="Li and others, Large Selective Kernel Network for Remote Sensing Object Detection, ICCV 2023",
    kind=Kind.KERNELS,
    placement=AFTER_SECOND_CONV,
    adapted=True,
)
class LargeSelectiveKernel(Attention):
    """y = x · W(s₁ U₁ + s₂ U₂), with U₁ from a depthwise 5x5 and U₂ from a dilated 7x7 after it, at half the width.

    The two maps s = σ(conv7([mean, max] over the channels of both)) choose between them. The product is quadratic in
    x, so it goes before a BN: at the end of a branch, training diverges.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        half = max(1, channels // 2)
        self.near = nn.Conv2d(channels, channels, 5, padding=2, groups=channels)
        self.far = nn.Conv2d(channels, channels, 7, padding=9, dilation=3, groups=channels)
        self.from_near, self.from_far = nn.Conv2d(channels, half, 1), nn.Conv2d(channels, half, 1)
        self.select, self.out = nn.Conv2d(2, 2, 7, padding=3), nn.Conv2d(half, channels, 1)
        he_start(self)

    def forward(self, x: Tensor) -> Tensor:
        near = self.near(x)
        first, second = self.from_near(near), self.from_far(dilated(self.far, near))
        shares = self.select(max_and_mean(torch.cat([first, second], 1)).flip(1)).sigmoid()
        return x * self.out(first * shares[:, :1] + second * shares[:, 1:])

    def neutralise(self) -> float:
        zero(self.out)
        nn.init.ones_(self.out.get_parameter("bias"))
        return 1.0
