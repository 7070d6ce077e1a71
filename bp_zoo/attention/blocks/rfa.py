"""Random feature attention (Peng and others, 2021)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bp_zoo.attention.placements import MIDDLE
from bp_zoo.attention.pooling import widened
from bp_zoo.attention.registry import Kind, zoo_block
from bp_zoo.attention.residual import SequenceAttention


@zoo_block(
    "rfa",
    title="random feature attention",
    summary="Sines and cosines of random projections stand in for softmax's kernel, at a cost linear in the positions.",
    paper="Peng and others, Random Feature Attention, ICLR 2021",
    kind=Kind.PAIRS,
    placement=MIDDLE,
    adapted=True,
)
class RandomFeatureAttention(SequenceAttention):
    """φ(q)ᵀ Σ φ(k) vᵀ / max(|φ(q)ᵀ Σ φ(k)|, 1), with φ(u) = [sin W u, cos W u] / 10 for u of unit length.

    W is 64 random rows times a learned scale. They are drawn at each training step, and fixed in evaluation.
    """

    rows: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.scale = nn.Parameter(torch.ones(self.width))
        self.register_buffer("rows", torch.randn(64, self.width))

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        rows = widened(self.scale * (torch.randn_like(self.rows) if self.training else self.rows))

        def features(u: Tensor) -> Tensor:
            angles = u * (u.square().sum(2, keepdim=True) + 1e-6).rsqrt() @ rows.T
            return torch.cat([angles.sin(), angles.cos()], 2)

        sums = features(key).mT @ F.pad(value, (0, 1), value=1.0) / 100  # the last column sums φ(k) itself
        found = features(query) @ sums
        return found[..., :-1] / found[..., -1:].abs().clamp(min=1)
