"""Auto-learned high-order group attention (Ma, Zhang, Xia and Tao, 2020): the cell that its authors released."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bp_zoo.attention.base import Attention
from bp_zoo.attention.blocks.cbam import ConvolutionalBlockAttention
from bp_zoo.attention.blocks.se import SqueezeExcitation
from bp_zoo.attention.layers import zero
from bp_zoo.attention.placements import BRANCH
from bp_zoo.attention.registry import Kind, zoo_block
from bp_zoo.attention.spatial import max_and_mean


def separable(inputs: int, outputs: int, dilation: int = 1) -> nn.Sequential:
    depthwise = nn.Conv2d(inputs, inputs, 3, padding=dilation, dilation=dilation, groups=inputs, bias=False)
    return nn.Sequential(depthwise, nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs))


def twice_separable(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(separable(inputs, inputs), nn.ReLU(), separable(inputs, outputs))


@zoo_block(
    "hoga",
    title="auto-learned attention",
    summary="A searched graph of gates over four groups of channels, added to x, then SE.",
    paper="Ma, Zhang, Xia and Tao, Auto Learning Attention, NeurIPS 2020",
    kind=Kind.BOTH,
    placement=BRANCH,
)
class HighOrderGroupAttention(Attention):
    """Four quarters of the channels pass through a small graph of gates, and are mixed and added to x before an SE."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        quarter = math.ceil(channels / 4)
        self.pooled = twice_separable(2, 1)
        self.first_to_second = twice_separable(quarter, quarter)
        self.first_to_third = twice_separable(quarter, quarter)
        self.third_to_fourth = twice_separable(quarter, quarter)
        self.fourth = twice_separable(quarter, quarter)
        self.dilated = separable(quarter, quarter, dilation=2)
        self.cbam = ConvolutionalBlockAttention(quarter, reduction=4, bias=True)
        self.summed = SqueezeExcitation(quarter, reduction=8)
        self.join = nn.Sequential(nn.Conv2d(5 * quarter, channels, 1, bias=False), nn.BatchNorm2d(channels), nn.ReLU())
        self.mix = nn.Conv2d(channels, channels, 1, bias=False)
        self.norm = nn.BatchNorm2d(channels)
        self.last = SqueezeExcitation(channels, reduction=8)

    def forward(self, x: Tensor) -> Tensor:
        n1, g2, g3, g4 = (F.pad(x, (0, 0, 0, 0, 0, spare)) if (spare := -x.shape[1] % 4) else x).chunk(4, 1)
        n2 = g2 * self.pooled(max_and_mean(g2)).sigmoid() + n1 * self.first_to_second(n1).sigmoid()
        n3 = self.cbam(g3) + n2 + n1 * self.first_to_third(n1).sigmoid()
        n4 = (
            g4 * self.fourth(g4).sigmoid()
            + n1
            + n3 * self.third_to_fourth(n3).sigmoid()
            + n2 * self.dilated(n2).sigmoid()
        )
        joined = self.join(torch.cat([n1, n2, n3, n4, self.summed(n1 + g2 + g3 + g4)], 1))
        return self.last(x + self.norm(self.mix(joined)))

    def neutralise(self) -> float:
        zero(self.norm)
        return self.last.neutralise()
