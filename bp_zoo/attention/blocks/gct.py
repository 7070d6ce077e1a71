"""Gated channel transformation (Yang, Zhu, Wu and Yang, 2020)."""

import torch
from torch import Tensor, nn

from bp_zoo.attention.base import Attention
from bp_zoo.attention.placements import BEFORE_CONVS
from bp_zoo.attention.pooling import roomy, scale_channels, wide_mean
from bp_zoo.attention.registry import Kind, zoo_block


@zoo_block(
    "gct",
    title="gated channel transformation",
    summary="It scales each channel by 1 + tanh of its length's share among the channels.",
    paper="Yang and others, Gated Channel Transformation for Visual Recognition, CVPR 2020",
    kind=Kind.CHANNELS,
    placement=BEFORE_CONVS,
)
class GatedChannelTransformation(Attention):
    """With s = α ‖x‖ for each channel: y = x · (1 + tanh(γ s / rms(s) + β)). Both roots have 1e-5 added within."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.ones(channels))
        self.gamma, self.beta = nn.Parameter(torch.zeros(channels)), nn.Parameter(torch.zeros(channels))
        self.gate = nn.Tanh()

    def forward(self, x: Tensor) -> Tensor:
        s = self.alpha * (wide_mean(roomy(x).square()) * (x.shape[2] * x.shape[3]) + 1e-5).sqrt()
        shares = s * (s.square().mean(1, keepdim=True) + 1e-5).rsqrt()
        return scale_channels(x, (1 + self.gate(self.gamma * shares + self.beta)).to(x.dtype))

    def neutralise(self) -> float:
        nn.init.zeros_(self.gamma)
        nn.init.zeros_(self.beta)
        return 1.0

    def undecayed(self) -> list[nn.Parameter]:
        return [self.beta]
