"""Gather-excite (Hu, Shen, Albanie, Sun and Vedaldi, 2018)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bp_zoo.attention.base import SizedAttention, one_of
from bp_zoo.attention.layers import Excitation, PooledNorm, zero
from bp_zoo.attention.layout import laid_out_as
from bp_zoo.attention.placements import BRANCH
from bp_zoo.attention.pooling import scale_channels, wide_mean
from bp_zoo.attention.registry import zoo_block


@zoo_block(
    "ge",
    title="gather-excite",
    summary="x · σ(MLP(ReLU(BN(D x)))), with D a depthwise kernel as large as the map.",
    paper="Hu and others, Gather-Excite: Exploiting Feature Context in Convolutional Neural Networks, NeurIPS 2018",
    placement=BRANCH,
)
class GatherExcite(SizedAttention):
    """θ+: y = x · σ(MLP(ReLU(BN(D x)))), with D a depthwise kernel as large as the map. θ has no ReLU and no MLP.

    The authors' D fixes the input size. Here a map of another size is average-pooled to D's first.
    """

    def __init__(self, channels: int, side: int, *, form: str = "theta-plus") -> None:
        super().__init__()
        self.kernel = nn.Parameter(torch.randn(channels, side, side) * math.sqrt(2) / side)
        self.norm = PooledNorm(channels)
        has_mlp = one_of("form", form, ("theta-plus", "theta")) == "theta-plus"
        self.mlp = Excitation(channels, 16, bias=True) if has_mlp else None
        self.gate = nn.Sigmoid()
        if self.mlp is not None:
            nn.init.normal_(self.mlp.fc1.weight, std=0.01)
            nn.init.normal_(self.mlp.fc2.weight, std=0.01)

    def forward(self, x: Tensor) -> Tensor:
        side = self.kernel.shape[1]
        fitted = x if x.shape[2] == side and x.shape[3] == side else F.adaptive_avg_pool2d(x, side)
        z = self.norm(wide_mean(fitted * laid_out_as(self.kernel[None].to(x.dtype), x)) * (side * side))
        if self.mlp is not None:
            z = self.mlp(z.relu())
        return scale_channels(x, self.gate(z).to(x.dtype))

    def neutralise(self) -> float:
        if self.mlp is None:
            zero(self.norm)
        else:
            self.mlp.silence()
        return 0.5
