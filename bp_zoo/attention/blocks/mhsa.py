"""Multi-head self-attention as in the bottleneck transformer (Srinivas and others, 2021)."""

import math

import torch
from torch import Tensor, nn

from bp_zoo.attention.base import Heads, Replacement, Site
from bp_zoo.attention.layers import downsample, relative
from bp_zoo.attention.layout import dense, laid_out_as
from bp_zoo.attention.placements import LAST_STAGE_CONV
from bp_zoo.attention.pooling import no_autocast, widened
from bp_zoo.attention.registry import Kind, zoo_block


@zoo_block(
    "mhsa",
    title="multi-head self-attention",
    summary="softmax(q·(k + r) / √d) v over the whole map, in four heads.",
    paper="Srinivas and others, Bottleneck Transformers for Visual Recognition, CVPR 2021",
    kind=Kind.PAIRS,
    placement=LAST_STAGE_CONV,
)
class MultiHeadSelfAttention(Replacement):
    """Four heads of softmax(q·(k + r_row + r_column) / √d) v over the whole map, then average pooling for any stride.

    timm's layer fixes the map's size. Here, offsets beyond the native size share the last relative position.
    """

    def __init__(self, site: Site) -> None:
        super().__init__()
        self.stride, self.head_count = site.stride, math.gcd(4, site.channels)
        width = site.channels // self.head_count
        self.project = nn.Conv2d(site.inputs, 3 * site.channels, 1, bias=False)
        self.rows, self.columns = (nn.Parameter(torch.randn(2 * site.side - 1, width) * width**-0.5) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[2:]
        query, key, value = self.project(x).unflatten(1, (3, self.head_count, -1)).unbind(1)
        with no_autocast(x):  # the products would overflow fp16
            query = widened(query) / math.sqrt(query.shape[2])
            by_row = torch.einsum("bndhw,hyd->bnhwy", query, widened(relative(self.rows, height)))
            by_column = torch.einsum("bndhw,wxd->bnhwx", query, widened(relative(self.columns, width)))
            position = (by_row[..., None] + by_column[..., None, :]).flatten(4).flatten(2, 3)
            weights = (query.flatten(3).mT @ widened(key).flatten(3) + position).softmax(3).to(value.dtype)
        y = dense(weights @ value.flatten(3).mT).mT.flatten(1, 2).unflatten(2, (height, width))
        return downsample(laid_out_as(y, x), self.stride)

    def heads(self) -> list[Heads]:
        return [Heads(self.head_count, [self.project.weight], stacked=3)]
