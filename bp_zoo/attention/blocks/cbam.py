"""The convolutional block attention module (Woo, Park, Lee and Kweon, 2018)."""

import torch
from torch import Tensor, nn

from bp_zoo.attention.base import Attention
from bp_zoo.attention.layers import Excitation, zero
from bp_zoo.attention.placements import BRANCH
from bp_zoo.attention.pooling import global_max, global_mean, scale_channels
from bp_zoo.attention.registry import Kind, zoo_block
from bp_zoo.attention.spatial import max_and_mean, scale_pixels

# They branch on their input, so FX must take them whole.
torch.fx.wrap("max_and_mean")
torch.fx.wrap("scale_pixels")


@zoo_block(
    "cbam",
    title="CBAM",
    summary="It gates the channels by their means and maxima, then the positions by a 7x7 convolution.",
    paper="Woo, Park, Lee and Kweon, CBAM: Convolutional Block Attention Module, ECCV 2018",
    kind=Kind.BOTH,
    placement=BRANCH,
)
class ConvolutionalBlockAttention(Attention):
    """x' = x · σ(M(GAP x) + M(GMP x)), then y = x' · σ(BN(conv7([max over channels, mean over channels]))).

    M is bias-free as in the pooling paper's Table 1; the authors have `bias=True`.
    """

    def __init__(self, channels: int, *, reduction: int = 16, bias: bool = False) -> None:
        super().__init__()
        self.mlp = Excitation(channels, reduction, bias)
        self.gate = nn.Sigmoid()
        self.conv = nn.Conv2d(2, 1, 7, padding=3, bias=False)
        self.norm = nn.BatchNorm2d(1, momentum=0.01)
        self.spatial_gate = nn.Sigmoid()
        nn.init.kaiming_normal_(self.conv.weight, mode="fan_out")
        zero(self.norm)

    def forward(self, x: Tensor) -> Tensor:
        x = scale_channels(x, self.gate(self.mlp(global_mean(x)) + self.mlp(global_max(x))))
        return scale_pixels(x, self.spatial_gate(self.norm(self.conv(max_and_mean(x)))))

    def neutralise(self) -> float:
        self.mlp.silence(4)  # two poolings, of a branch that is raised twice as much as for one gate
        zero(self.norm)
        return 0.25
