"""The large selective kernel (Li and others, 2023)."""

import torch
from torch import Tensor, nn

from bp_zoo.attention.base import Attention
from bp_zoo.attention.layers import he_start, zero
from bp_zoo.attention.placements import BRANCH
from bp_zoo.attention.registry import Kind, zoo_block
from bp_zoo.attention.spatial import max_and_mean


@zoo_block(
    "lsk",
    title="large selective kernels",
    summary="x times a mix, chosen at each position, of depthwise kernels that reach 5 and 23 pixels.",
    paper="Li and others, Large Selective Kernel Network for Remote Sensing Object Detection, ICCV 2023",
    kind=Kind.KERNELS,
    placement=BRANCH,
    adapted=True,
)
class LargeSelectiveKernel(Attention):
    """y = x · W(s₁ U₁ + s₂ U₂), with U₁ from a depthwise 5x5 and U₂ from a dilated 7x7 after it, at half the width.

    The two maps s = σ(conv7([mean, max] over the channels of both)) choose between them.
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
        first, second = self.from_near(near), self.from_far(self.far(near))
        shares = self.select(max_and_mean(torch.cat([first, second], 1)).flip(1)).sigmoid()
        return x * self.out(first * shares[:, :1] + second * shares[:, 1:])

    def neutralise(self) -> float:
        zero(self.out)
        nn.init.ones_(self.out.get_parameter("bias"))
        return 1.0
