"""Efficient multi-scale attention (Ouyang and others, 2023), which its authors and users call EMA."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bp_zoo.attention.base import Attention, positive
from bp_zoo.attention.layers import zero
from bp_zoo.attention.placements import BRANCH
from bp_zoo.attention.pooling import centred, scale_channels, wide_mean
from bp_zoo.attention.registry import Kind, zoo_block


@zoo_block(
    "emsa",
    title="efficient multi-scale attention",
    summary="In each group, a 1x1 and a 3x3 branch weight each other's channels into one spatial gate. YOLO users"
    " call it EMA and it is not ema.",
    paper="Ouyang and others, Efficient Multi-Scale Attention Module with Cross-Spatial Learning, ICASSP 2023",
    kind=Kind.BOTH,
    placement=BRANCH,
)
class EfficientMultiScale(Attention):
    """In each group, with shared weights: y = x · σ(softmax(GAP a)·b + softmax(GAP b)·a), by channels.

    a = IN(x · σ(W row means) · σ(W column means)) and b = conv3(x). GAP a is IN's shift. There are up to 32 groups, of
    four channels or more: in a group of one, the softmax would have nothing to choose.
    """

    def __init__(self, channels: int, *, groups: int = 32) -> None:
        super().__init__()
        self.groups = 1 if channels % 4 else math.gcd(positive("groups", groups), channels // 4)
        width = channels // self.groups
        self.along, self.local = nn.Linear(width, width), nn.Conv2d(width, width, 3, padding=1)
        self.scale, self.shift = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))
        self.spatial_gate = nn.Sigmoid()

    def forward(self, x: Tensor) -> Tensor:
        def split(maps: Tensor) -> Tensor:  # (batch, height, width, group, channel)
            return maps.permute(0, 2, 3, 1).unflatten(3, (self.groups, -1))

        def joined(parts: Tensor) -> Tensor:
            return parts.flatten(3).permute(0, 3, 1, 2)

        rows, columns = [joined(self.along(split(x.mean(axis, keepdim=True))).sigmoid()) for axis in (3, 2)]
        offsets, _, variance = centred(x * rows * columns)
        weight, bias = self.local.weight.repeat(self.groups, 1, 1, 1), self.local.get_parameter("bias")
        b = F.conv2d(x, weight, bias.repeat(self.groups), padding=1, groups=self.groups)
        for_a, for_b = wide_mean(b).unflatten(1, (self.groups, -1)).softmax(2), self.shift.softmax(0)
        slope = (for_a * self.scale).flatten(1) * (variance + 1e-5).rsqrt()
        terms = (
            scale_channels(offsets, slope.to(offsets.dtype)) + b * for_b.repeat(self.groups).to(b.dtype)[:, None, None]
        )
        logits = split(terms).sum(4) + (for_a * self.shift).sum(2).to(terms.dtype)[:, None, None]
        return joined(split(x) * self.spatial_gate(logits).to(x.dtype)[..., None])

    def neutralise(self) -> float:
        zero(self.local)
        nn.init.zeros_(self.scale)
        nn.init.zeros_(self.shift)
        return 0.5
