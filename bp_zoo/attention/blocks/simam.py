"""SimAM (Yang, Zhang, Li and Xie, 2021)."""

from torch import Tensor

from bp_zoo.attention.base import Attention
from bp_zoo.attention.placements import AFTER_SECOND_CONV
from bp_zoo.attention.pooling import centred, scale_channels, unbiased
from bp_zoo.attention.registry import Kind, zoo_block


@zoo_block(
    "simam",
    title="SimAM",
    summary="Without parameters, it gates each value by how far it is from its channel's mean.",
    paper="Yang and others, SimAM: A Simple, Parameter-Free Attention Module for Convolutional Neural Networks,"
    " ICML 2021",
    kind=Kind.BOTH,
    placement=AFTER_SECOND_CONV,
)
class SimpleAttention(Attention):
    """y = x · σ((x − μ)² / 4(v + λ) + 1/2), with each channel's mean μ and unbiased variance v, and λ = 1e-4."""

    def __init__(self, channels: int) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        offsets, _, variance = centred(x)
        scale = (0.25 / (unbiased(variance, x) + 1e-4)).to(offsets.dtype)
        return x * (scale_channels(offsets * offsets, scale) + 0.5).sigmoid().to(x.dtype)
