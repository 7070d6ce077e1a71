"""Pooling by multi-head attention, from the set transformer (Lee and others, 2019)."""

import math

import torch
from torch import Tensor, nn

from bp_zoo.attention.base import Head, Heads
from bp_zoo.attention.placements import HEAD
from bp_zoo.attention.pooling import widened
from bp_zoo.attention.registry import Kind, zoo_block


@zoo_block(
    "pma",
    title="set-transformer pooling",
    summary="One learned query attends to all positions; then h + ReLU(W h).",
    paper="Lee and others, Set Transformer: A Framework for Attention-based Permutation-Invariant Neural"
    " Networks, ICML 2019",
    kind=Kind.POOLING,
    placement=HEAD,
    adapted=True,
)
class SetPooling(Head):
    """h = q + attention(q, K, V) in four heads, from one learned seed, with logits over √C; then h + ReLU(W h)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.head_count = math.gcd(4, channels)
        self.seed = nn.Parameter(nn.init.xavier_uniform_(torch.empty(1, channels)))
        self.query, self.key, self.value, self.out = (nn.Linear(channels, channels) for _ in range(4))

    def forward(self, x: Tensor) -> Tensor:
        positions, query = x.flatten(2).mT, self.query(self.seed)
        products = (widened(query) * self.key(positions)).unflatten(2, (self.head_count, -1))
        weights = (products.sum(3, keepdim=True) / math.sqrt(x.shape[1])).softmax(1).to(x.dtype)
        h = query + (weights * self.value(positions).unflatten(2, (self.head_count, -1))).sum(1).flatten(1)
        return h + self.out(h).relu()

    def heads(self) -> list[Heads]:
        return [Heads(self.head_count, [self.query.weight, self.key.weight, self.value.weight])]
