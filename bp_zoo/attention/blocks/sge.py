"""Spatial group-wise enhance (Li, Hu and Yang, 2019)."""

import math

import torch
from torch import Tensor, nn

from bp_zoo.attention.base import Attention, positive
from bp_zoo.attention.placements import BRANCH
from bp_zoo.attention.pooling import centred, global_mean, roomy, scale_channels, unbiased
from bp_zoo.attention.registry import Kind, zoo_block


@zoo_block(
    "sge",
    title="spatial group-wise enhance",
    summary="In each group of channels, it gates the positions by their likeness to the group's mean.",
    paper="Li, Hu and Yang, Spatial Group-wise Enhance: Improving Semantic Feature Learning in Convolutional"
    " Networks, 2019",
    kind=Kind.POSITIONS,
    placement=BRANCH,
)
class SpatialGroupEnhance(Attention):
    """In up to 64 groups, with c = x · GAP(x) at each position: y = x · σ(w (c − mean c) / (sd c + 1e-5) + b)."""

    def __init__(self, channels: int, *, groups: int = 64) -> None:
        super().__init__()
        count = math.gcd(positive("groups", groups), channels)
        self.weight, self.bias = nn.Parameter(torch.zeros(count)), nn.Parameter(torch.ones(count))
        self.spatial_gate = nn.Sigmoid()

    def forward(self, x: Tensor) -> Tensor:
        def grouped(maps: Tensor) -> Tensor:
            return maps.permute(0, 2, 3, 1).unflatten(3, (self.weight.shape[0], -1))

        products = grouped(scale_channels(roomy(x), global_mean(roomy(x))))
        offsets, _, variance = centred(
            (products.sum(4) if products.shape[4] > 1 else products[..., 0]).permute(0, 3, 1, 2)
        )
        slope = self.weight / (unbiased(variance, x).clamp(min=1e-20).sqrt() + 1e-5)
        gates = self.spatial_gate(
            scale_channels(offsets, slope.to(offsets.dtype)) + self.bias.to(offsets.dtype)[:, None, None]
        )
        return (grouped(x) * grouped(gates).to(x.dtype)).flatten(3).permute(0, 3, 1, 2)

    def neutralise(self) -> float:
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)
        return 0.5
