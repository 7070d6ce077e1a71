"""Criss-cross attention (Huang and others, 2019)."""

import math

import torch
from torch import Tensor, nn

from bp_zoo.attention.base import Attention
from bp_zoo.attention.layers import QueryKeyValue, reduced
from bp_zoo.attention.placements import FINAL_MAP
from bp_zoo.attention.pooling import no_autocast, widened
from bp_zoo.attention.registry import Kind, zoo_block


@zoo_block(
    "cc",
    title="criss-cross attention",
    summary="Twice: x + γ · attention over the position's row and column.",
    paper="Huang and others, CCNet: Criss-Cross Attention for Semantic Segmentation, ICCV 2019",
    kind=Kind.PAIRS,
    placement=FINAL_MAP,
    adapted=True,
)
class CrissCrossAttention(Attention):
    """Twice, with shared weights: x + γ · attention over the position's own row and column, itself counted once."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.project = QueryKeyValue(channels, reduced(channels, 8), channels)
        self.gamma = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[2:]
        rows = torch.arange(height, device=x.device)
        itself = (rows[:, None] == rows)[:, None]
        for _ in range(2):
            query, key, value = self.project(x)
            with no_autocast(x):  # the products would overflow fp16
                query, key = widened(query), widened(key)
                column = torch.einsum("bchw,bcyw->bhwy", query, key).masked_fill(itself, -math.inf)
                row = torch.einsum("bchw,bchx->bhwx", query, key)
            column, row = torch.cat([column, row], 3).softmax(3).to(value.dtype).split([height, width], 3)
            x = x + self.gamma * (
                torch.einsum("bhwy,bcyw->bchw", column, value) + torch.einsum("bhwx,bchx->bchw", row, value)
            )
        return x

    def neutralise(self) -> float:
        nn.init.zeros_(self.gamma)
        return 1.0
