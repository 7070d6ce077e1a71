"""The spatial pyramid attention network (Hu and others, 2020)."""

import math
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bp_zoo.attention.base import DEFAULT_SIDE, Site
from bp_zoo.attention.placements import FINAL_MAP
from bp_zoo.attention.pooling import roomy
from bp_zoo.attention.registry import Kind, zoo_block
from bp_zoo.attention.residual import Residual


class Neighbourhood(nn.Module):
    """z = x + Σ softmax(q·k / 8) v over nine offsets, each with its own K and V; then z + three convolutions of z."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.query = nn.Linear(width, width, bias=False)
        self.keys, self.values = (nn.Parameter(torch.randn(9, width, width) / math.sqrt(3 * width)) for _ in range(2))
        sizes = ((width, width), (width, 2 * width), (2 * width, width))
        self.convs = nn.Sequential(*(part for size in sizes for part in (nn.Conv2d(*size, 3, padding=1), nn.ReLU())))

    def forward(self, x: Tensor) -> Tensor:
        (height, width), step, pixels = x.shape[2:], self.dilation, x.permute(0, 2, 3, 1)
        padded = F.pad(pixels, (0, 0, step, step, step, step))
        offsets = [(row * step, column * step) for row in range(3) for column in range(3)]
        neighbours = torch.stack([padded.narrow(1, top, height).narrow(2, left, width) for top, left in offsets], 3)
        # q·(K x) is (Kᵀ q)·x, and the weights go in before V: so each takes one product for all nine offsets.
        sought = (self.query(pixels) @ self.keys.transpose(0, 1).flatten(1)).unflatten(3, (9, -1))
        weights = ((roomy(sought) * neighbours).sum(4, keepdim=True) / 8).softmax(3).to(x.dtype)
        x = x + ((weights * neighbours).flatten(3) @ self.values.mT.flatten(0, 1)).permute(0, 3, 1, 2)
        return x + self.convs(x)


@zoo_block(
    "span",
    title="spatial pyramid attention",
    summary="Self-attention over 3x3 neighbourhoods at dilations 1, 3, 9 and so on, with weights for each offset.",
    paper="Hu and others, SPAN: Spatial Pyramid Attention Network for Image Manipulation Localization, ECCV 2020",
    kind=Kind.PAIRS,
    placement=FINAL_MAP,
    adapted=True,
)
class SpatialPyramidAttention(Residual):
    """Layers at up to 64 channels, with those of the authors' dilations 1, 3, 9, 27 and 81 that fit the map."""

    def __init__(self, channels: int, side: int = DEFAULT_SIDE) -> None:
        width = min(channels, 64)
        super().__init__(channels, width)
        self.embed = nn.Conv2d(channels, width, 1)
        self.layers = nn.Sequential(*(Neighbourhood(width, each) for each in (1, 3, 9, 27, 81) if each < max(side, 2)))

    @classmethod
    def at(cls, site: Site, **options: Any) -> Self:
        return cls(site.channels, site.side, **options)

    def context(self, x: Tensor) -> Tensor:
        return self.layers(self.embed(x))
