"""Efficient attention (Shen, Zhang, Zhao, Yi and Li, 2021)."""

import math

from torch import Tensor, nn

from bp_zoo.attention.base import Attention, Heads
from bp_zoo.attention.layers import QueryKeyValue, zero
from bp_zoo.attention.placements import MIDDLE
from bp_zoo.attention.registry import Kind, zoo_block


@zoo_block(
    "ea",
    title="efficient attention",
    summary="x + W (V softmax(K)ᵀ) softmax(Q), in four heads.",
    paper="Shen and others, Efficient Attention: Attention with Linear Complexities, WACV 2021",
    kind=Kind.PAIRS,
    placement=MIDDLE,
    adapted=True,
)
class EfficientAttention(Attention):
    """For each head, (V softmax(K)ᵀ) softmax(Q): K's softmax is over positions, Q's over channels. Then y = x + W that.

    The authors give no default sizes. Ours are the non-local block's width, C/2, in four heads.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        width = 4 * math.ceil(channels / 8)
        self.project = QueryKeyValue(channels, width, width)
        self.out = nn.Conv2d(width, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = [each.flatten(2).unflatten(1, (4, -1)) for each in self.project(x)]
        attended = value @ key.softmax(3).mT @ query.softmax(2)
        return x + self.out(attended.flatten(1, 2).unflatten(2, x.shape[2:]))

    def neutralise(self) -> float:
        zero(self.out)
        return 1.0

    def heads(self) -> list[Heads]:
        return [Heads(4, [self.project.query.weight, self.project.key.weight, self.project.value.weight])]
