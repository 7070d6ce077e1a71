"""Stand-alone self-attention (Ramachandran and others, 2019)."""

import math

import torch
from torch import Tensor, nn

from bp_zoo.attention.base import Heads, Replacement, Site, even
from bp_zoo.attention.layers import downsample
from bp_zoo.attention.layout import reordered
from bp_zoo.attention.placements import CONV
from bp_zoo.attention.registry import Kind, zoo_block
from bp_zoo.attention.windows import attend


@zoo_block(
    "sasa",
    title="stand-alone self-attention",
    summary="softmax(q·(k + r)) v over a 7x7 window, in eight heads.",
    paper="Ramachandran and others, Stand-Alone Self-Attention in Vision Models, NeurIPS 2019",
    kind=Kind.PAIRS,
    placement=CONV,
)
class StandAloneSelfAttention(Replacement):
    """Eight heads of softmax(q·(k + r)) v over a zero-padded 7x7 window, where r joins a row and a column offset."""

    def __init__(self, site: Site) -> None:
        super().__init__()
        self.stride, self.head_count = site.stride, math.gcd(8, even(site.channels, self) // 2)
        half = site.channels // self.head_count // 2
        self.project = nn.Conv2d(site.inputs, 3 * site.channels, 1, bias=False)
        self.rows, self.columns = (nn.Parameter(torch.randn(7, half) * half**-0.5) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        pixels = self.project(x).permute(0, 2, 3, 1).unflatten(3, (3, self.head_count, -1))
        heads = attend(reordered(pixels, [3, 5, 0, 1, 2, 4]), torch.stack([self.rows, self.columns]))
        y = reordered(heads, [1, 2, 3, 4, 0]).flatten(3).permute(0, 3, 1, 2)
        return downsample(y, self.stride)

    def heads(self) -> list[Heads]:
        return [Heads(self.head_count, [self.project.weight], stacked=3)]
