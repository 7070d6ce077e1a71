"""Polarised self-attention (Liu, Liu, Fan and Huang, 2021), in the sequential form that its authors use."""

from torch import Tensor, nn

from bp_zoo.attention.base import Attention
from bp_zoo.attention.layers import NormedExcitation, reduced, zero
from bp_zoo.attention.placements import BEFORE_SECOND_CONV
from bp_zoo.attention.pooling import attention_pool, global_mean, over_positions, scale_channels
from bp_zoo.attention.registry import Kind, zoo_block
from bp_zoo.attention.spatial import scale_pixels


@zoo_block(
    "psa",
    title="polarised self-attention",
    summary="A channel gate from an attention-weighted mean, then a spatial gate from the match of each position"
    " with the mean.",
    paper="Liu and others, Polarized Self-Attention: Towards High-quality Pixel-wise Regression, 2021",
    kind=Kind.BOTH,
    placement=BEFORE_SECOND_CONV,
    adapted=True,
)
class PolarisedSelfAttention(Attention):
    """x' = x · σ(MLP(V Σ softmax(w·x) x)), then y = x' · σ(Q GAP(x') · softmax(K x')), with softmax over the positions.

    This is the authors' code. Their paper has the second softmax over Q's channels.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        half = max(1, channels // 2)
        self.mask, self.key = nn.Conv2d(channels, 1, 1, bias=False), nn.Conv2d(channels, half, 1, bias=False)
        self.value, self.query = nn.Linear(channels, half, bias=False), nn.Linear(channels, half, bias=False)
        self.mlp = NormedExcitation(half, reduced(half, 4), channels)
        self.gate, self.spatial_gate = nn.Sigmoid(), nn.Sigmoid()
        for layer in (self.mask, self.key, self.value, self.query):
            nn.init.kaiming_normal_(layer.weight)

    def forward(self, x: Tensor) -> Tensor:
        context = self.value(attention_pool(x, over_positions(self.mask(x))))
        x = scale_channels(x, self.gate(self.mlp(context)).to(x.dtype))
        matches = self.query(global_mean(x))[:, None] @ self.key(x).flatten(2).softmax(2)
        return scale_pixels(x, self.spatial_gate(matches.unflatten(2, x.shape[2:])).to(x.dtype))

    def neutralise(self) -> float:
        zero(self.mlp[-1])
        zero(self.query)
        return 0.25
