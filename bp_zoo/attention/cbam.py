"""The convolutional block attention module (Woo, Park, Lee and Kweon, 2018)."""

import torch
from torch import Tensor, nn

from bp_zoo.attention.base import Attention, Excitation, zero
from bp_zoo.attention.pooling import global_max, global_mean, scale_channels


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
        pixels = x.permute(0, 2, 3, 1)  # reduced in this order, a channels-last map gets a channels-last gradient
        maps = torch.stack([pixels.max(3)[0], pixels.mean(3)], dim=3).permute(0, 3, 1, 2)
        return x * self.spatial_gate(self.norm(self.conv(maps)))

    def neutralise(self) -> float:
        self.mlp.silence(4)  # two poolings, of a branch that is raised twice as much as for one gate
        zero(self.norm)
        return 0.25
