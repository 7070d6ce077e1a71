"""Shuffle attention, SA-Net (Zhang and Yang, 2021)."""

import math

import torch
from torch import Tensor, nn

from bp_zoo.attention.base import Attention, positive
from bp_zoo.attention.placements import BRANCH
from bp_zoo.attention.pooling import centred, scale_channels
from bp_zoo.attention.registry import Kind, zoo_block


@zoo_block(
    "shuffle",
    title="shuffle attention",
    summary="In each group, half the channels are gated by their means and half by their standardised values.",
    paper="Zhang and Yang, SA-Net: Shuffle Attention for Deep Convolutional Neural Networks, ICASSP 2021",
    kind=Kind.BOTH,
    placement=BRANCH,
)
class ShuffleAttention(Attention):
    """In up to 64 groups that share weights: x · σ(w GAP(x) + b) on one half, x · σ(w' IN(x) + b') on the other.

    The channels are then shuffled in two groups. A graft cannot move trained channels, and leaves that out.
    """

    order: Tensor

    def __init__(self, channels: int, *, groups: int = 64) -> None:
        super().__init__()
        self.groups = 1 if channels % 2 else math.gcd(positive("groups", groups), channels // 2)
        width = channels // self.groups
        self.half_width = width // 2
        self.weight, self.bias = nn.Parameter(torch.zeros(width)), nn.Parameter(torch.ones(width))
        self.norm_weight = nn.Parameter(torch.ones(width - self.half_width))
        self.norm_bias = nn.Parameter(torch.zeros(width - self.half_width))
        self.spatial_gate = nn.Sigmoid()
        position = torch.arange(channels)
        self.register_buffer("order", position // 2 + position % 2 * math.ceil(channels / 2))

    def forward(self, x: Tensor) -> Tensor:
        offsets, mean, variance = centred(x)
        mean, variance = mean.unflatten(1, (self.groups, -1)), variance.unflatten(1, (self.groups, -1))
        # Both halves' logits are linear in x - μ, so they are computed as one map.
        first, second = (
            mean[..., : self.half_width],
            self.norm_weight * (variance[..., self.half_width :] + 1e-5).rsqrt(),
        )
        slope = self.weight * torch.cat([torch.zeros_like(first), second], 2)
        level = self.weight * torch.cat([first, self.norm_bias.expand_as(second)], 2) + self.bias
        slope, level = slope.flatten(1).to(offsets.dtype), level.flatten(1).to(offsets.dtype)
        y = x * self.spatial_gate(scale_channels(offsets, slope) + level[:, :, None, None]).to(x.dtype)
        return y.permute(0, 2, 3, 1)[..., self.order].permute(0, 3, 1, 2)

    def neutralise(self) -> float:
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)
        self.order.copy_(torch.arange(len(self.order)))
        return 0.5
