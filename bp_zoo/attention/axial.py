"""Position-sensitive axial attention (Wang and others, 2020)."""

import torch
from torch import Tensor, nn

from bp_zoo.attention.base import Replacement, Site
from bp_zoo.attention.layers import downsample, relative


class AxisAttention(nn.Module):
    """Along the last axis, in eight heads: a = softmax(BN(q·k) + BN(q·r_q) + BN(k·r_k)), y = BN(a v) + BN(a r_v)."""

    def __init__(self, inputs: int, channels: int, side: int) -> None:
        super().__init__()
        half = channels // 16
        self.sizes = [half, half, 2 * half]
        self.project = nn.Sequential(nn.Conv2d(inputs, 2 * channels, 1, bias=False), nn.BatchNorm2d(2 * channels))
        self.offsets = nn.Parameter(torch.randn(2 * side - 1, 4 * half) * (2 * half) ** -0.5)
        self.logit_norm, self.output_norm = nn.BatchNorm2d(3 * 8), nn.BatchNorm2d(2 * channels)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.project(x).unflatten(1, (8, -1)).split(self.sizes, 2)
        for_query, for_key, for_value = relative(self.offsets, x.shape[3]).split(self.sizes, 2)
        terms = [
            torch.einsum("bndhi,bndhj->bnhij", query, key),
            torch.einsum("bndhi,ijd->bnhij", query, for_query),
            torch.einsum("bndhj,ijd->bnhij", key, for_key),
        ]
        logits = self.logit_norm(torch.cat(terms, 1).flatten(3)).unflatten(1, (3, 8)).sum(1)
        weights = logits.view(terms[0].shape).softmax(4)
        content = torch.einsum("bnhij,bndhj->bndhi", weights, value).flatten(1, 2)
        position = torch.einsum("bnhij,ijd->bndhi", weights, for_value).flatten(1, 2)
        return self.output_norm(torch.cat([content, position], 1)).unflatten(1, (2, -1)).sum(1)


class AxialAttention(Replacement):
    """A pass along the height, one along the width, and average pooling for any stride.

    The authors' tables fix the map's size. Here, offsets beyond the native size share the last relative position.
    """

    ends_in_norm = True

    def __init__(self, site: Site) -> None:
        super().__init__()
        self.stride = site.stride
        self.down = AxisAttention(site.inputs, site.channels, site.side)
        self.across = AxisAttention(site.channels, site.channels, site.side)

    def forward(self, x: Tensor) -> Tensor:
        return downsample(self.across(self.down(x.mT).mT), self.stride)
