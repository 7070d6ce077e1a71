"""Gather-excite (Hu, Shen, Albanie, Sun and Vedaldi, 2018)."""

import math

import torch
from torch import Tensor, nn

from bp_zoo.attention.base import DEFAULT_SIDE, SizedAttention, one_of
from bp_zoo.attention.layers import Excitation, overlaps, pooled_norm, zero
from bp_zoo.attention.layout import laid_out_as
from bp_zoo.attention.placements import BRANCH
from bp_zoo.attention.pooling import no_autocast, scale_channels, wide_mean, widened
from bp_zoo.attention.registry import Kind, zoo_block


@zoo_block(
    "ge",
    title="gather-excite",
    summary="x · σ(MLP(ReLU(BN(D x)))), with D a depthwise kernel as large as the map.",
    paper="Hu and others, Gather-Excite: Exploiting Feature Context in Convolutional Neural Networks, NeurIPS 2018",
    kind=Kind.CHANNELS,
    placement=BRANCH,
)
class GatherExcite(SizedAttention):
    """θ+: y = x · σ(MLP(ReLU(BN(D x)))), with D a depthwise kernel as large as the map. θ has no ReLU and no MLP.

    The authors' D fixes the input size. Here D is resampled to fit other maps, as if those were average-pooled to it.
    """

    def __init__(self, channels: int, side: int = DEFAULT_SIDE, *, form: str = "theta-plus") -> None:
        super().__init__()
        self.kernel = nn.Parameter(torch.randn(channels, side, side) * math.sqrt(2) / side)
        self.norm = nn.BatchNorm2d(channels)
        has_mlp = one_of("form", form, ("theta-plus", "theta")) == "theta-plus"
        self.mlp = Excitation(channels, 16, bias=True) if has_mlp else None
        self.gate = nn.Sigmoid()
        if self.mlp is not None:
            nn.init.normal_(self.mlp.fc1.weight, std=0.01)
            nn.init.normal_(self.mlp.fc2.weight, std=0.01)

    def forward(self, x: Tensor) -> Tensor:
        (height, width), kernel = x.shape[2:], widened(self.kernel)
        if torch.compiler.is_exporting() or (height, width) != kernel.shape[1:]:
            down, across = overlaps(kernel.shape[1], height, kernel), overlaps(kernel.shape[1], width, kernel)
            with no_autocast(x):
                kernel = down.mT @ kernel @ across
        z = pooled_norm(self.norm, wide_mean(x * laid_out_as(kernel[None].to(x.dtype), x)) * (height * width))
        if self.mlp is not None:
            z = self.mlp(z.relu())
        return scale_channels(x, self.gate(z).to(x.dtype))

    def neutralise(self) -> float:
        if self.mlp is None:
            zero(self.norm)
        else:
            self.mlp.silence()
        return 0.5
