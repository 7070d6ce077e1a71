"""Normalisation-based attention (Liu, Shao, Teng and Hoffmann, 2021)."""

from torch import Tensor, nn

from bp_zoo.attention.base import Attention
from bp_zoo.attention.layers import zero
from bp_zoo.attention.placements import BRANCH
from bp_zoo.attention.pooling import widened
from bp_zoo.attention.registry import Kind, zoo_block


@zoo_block(
    "nam",
    title="normalisation-based attention",
    summary="x · σ(BN(x) times each channel's share of BN's scales).",
    paper="Liu and others, NAM: Normalization-based Attention Module, NeurIPS Workshops 2021",
    kind=Kind.BOTH,
    placement=BRANCH,
)
class NormalisationAttention(Attention):
    """y = x · σ(BN(x) |γ| / Σ|γ|), where γ is BN's scale and the shares carry no gradient.

    This is the authors' code. Their paper also has a spatial half, and a penalty on the scales.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(channels)
        self.spatial_gate = nn.Sigmoid()

    def forward(self, x: Tensor) -> Tensor:
        sizes = widened(self.norm.weight.detach().abs()) + 1e-20  # so that scales of zero share equally
        return x * self.spatial_gate(self.norm(x) * (sizes / sizes.sum()).to(x.dtype)[:, None, None])

    def neutralise(self) -> float:
        zero(self.norm)
        return 0.5
