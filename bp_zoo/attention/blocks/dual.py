"""Dual attention, DANet (Fu and others, 2019)."""

import torch
from torch import Tensor, nn

from bp_zoo.attention.base import Attention
from bp_zoo.attention.layers import QueryKeyValue, reduced
from bp_zoo.attention.placements import FINAL_MAP
from bp_zoo.attention.pooling import softmax_of_products
from bp_zoo.attention.registry import Kind, zoo_block


@zoo_block(
    "dual",
    title="dual attention",
    summary="x + γ₁ · attention between positions + γ₂ · attention between channels.",
    paper="Fu and others, Dual Attention Network for Scene Segmentation, CVPR 2019",
    kind=Kind.PAIRS,
    placement=FINAL_MAP,
    adapted=True,
)
class DualAttention(Attention):
    """y = x + γ_p V softmax(QᵀK)ᵀ + γ_c softmax(-X Xᵀ) X. The minus sign is that of the authors' code.

    They add x in each of two branches and sum those. Here it is counted once, so that the block starts as the identity.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.project = QueryKeyValue(channels, reduced(channels, 8), channels)
        self.gamma = nn.Parameter(torch.zeros(2))

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.project(x)
        position = value.flatten(2) @ softmax_of_products(query.flatten(2).mT, key.flatten(2)).mT
        flat = x.flatten(2)
        channel = softmax_of_products(-flat, flat.mT) @ flat
        return x + (self.gamma[0] * position + self.gamma[1] * channel).view(x.shape)

    def neutralise(self) -> float:
        nn.init.zeros_(self.gamma)
        return 1.0
