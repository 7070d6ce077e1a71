"""The soft part of harmonious attention (Li, Zhu and Gong, 2018)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bp_zoo.attention.base import Attention
from bp_zoo.attention.layers import conv_norm_relu, reduced, through, zero
from bp_zoo.attention.placements import BRANCH
from bp_zoo.attention.pooling import global_mean
from bp_zoo.attention.registry import Kind, zoo_block


def _stretch(coarse: int, length: int, like: Tensor) -> Tensor:
    """Return the (coarse, length) matrix of linear interpolation."""
    identity = torch.eye(coarse, device=like.device)[None]
    return F.interpolate(identity, length, mode="linear", align_corners=True)[0].to(like.dtype)


@zoo_block(
    "ha",
    title="harmonious attention's soft part",
    summary="x · σ(conv(spatial map · channel vector)).",
    paper="Li, Zhu and Gong, Harmonious Attention Network for Person Re-Identification, CVPR 2018",
    kind=Kind.BOTH,
    placement=BRANCH,
    adapted=True,
)
class HarmoniousAttention(Attention):
    """y = x · σ(f(s · c)), with s from the mean over channels and c from GAP. Every layer ends in BN and ReLU."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = reduced(channels, 16)
        self.shrink = conv_norm_relu(1, 1, 3, stride=2)
        self.spatial = conv_norm_relu(1, 1, 1)
        self.squeeze = nn.Sequential(nn.Linear(channels, hidden), nn.BatchNorm2d(hidden), nn.ReLU())
        self.channel = nn.Sequential(nn.Linear(hidden, channels), nn.BatchNorm2d(channels), nn.ReLU())
        self.fuse = conv_norm_relu(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        coarse = through(self.shrink, x.mean(1, keepdim=True))
        # Products, since the gradient of `interpolate` is not repeatable on a GPU.
        rows, columns = _stretch(coarse.shape[2], x.shape[2], coarse), _stretch(coarse.shape[3], x.shape[3], coarse)
        spatial = self.spatial(rows.mT @ coarse @ columns)
        channel = through(self.channel, through(self.squeeze, global_mean(x))).to(x.dtype)
        return x * self.fuse(spatial * channel[:, :, None, None]).sigmoid()

    def neutralise(self) -> float:
        zero(self.fuse[1])
        nn.init.constant_(self.fuse.get_parameter("1.bias"), math.log(3))  # at zero, the ReLU would pass no gradient
        return 0.75
