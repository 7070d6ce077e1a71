"""Triplet attention (Misra, Nalamada, Arasanipalai and Hou, 2021)."""

import torch
from torch import Tensor, nn

from bp_zoo.attention.base import Attention
from bp_zoo.attention.layers import he_start, zero
from bp_zoo.attention.placements import BRANCH
from bp_zoo.attention.registry import Kind, zoo_block
from bp_zoo.attention.spatial import max_and_mean


@zoo_block(
    "triplet",
    title="triplet attention",
    summary="The mean of three 7x7 gates, each over two of the three axes.",
    paper="Misra and others, Rotate to Attend: Convolutional Triplet Attention Module, WACV 2021",
    kind=Kind.BOTH,
    placement=BRANCH,
)
class TripletAttention(Attention):
    """y = x · (g_C + g_H + g_W) / 3, where g_A = σ(BN(conv7([max over axis A, mean over axis A])))."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.over_channels, self.over_height, self.over_width = (
            nn.Sequential(nn.Conv2d(2, 1, 7, padding=3, bias=False), nn.BatchNorm2d(1, momentum=0.01), nn.Sigmoid())
            for _ in range(3)
        )
        he_start(self)
        zero(self.over_channels[1])

    def forward(self, x: Tensor) -> Tensor:
        by_position = self.over_channels(max_and_mean(x))
        by_column = self.over_height(torch.stack([x.amax(2), x.mean(2)], 1)).transpose(1, 2)
        by_row = self.over_width(torch.stack([x.amax(3), x.mean(3)], 1).mT).transpose(1, 3)
        return x * (by_position / 3 + by_column / 3 + by_row / 3)

    def neutralise(self) -> float:
        for gate in (self.over_channels, self.over_height, self.over_width):
            zero(gate[1])
        return 0.5
