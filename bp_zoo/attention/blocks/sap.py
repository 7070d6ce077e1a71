"""The spatial attention pyramid (Li and others, 2020), as a pooling head."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bp_zoo.attention.base import Head
from bp_zoo.attention.layers import pooled_norm, reduced
from bp_zoo.attention.placements import HEAD
from bp_zoo.attention.pooling import attention_pool, global_mean, over_positions, widened
from bp_zoo.attention.registry import Kind, zoo_block

WINDOWS = (3, 5, 7)


def blurred(maps: Tensor, window: int) -> Tensor:
    return F.avg_pool2d(F.pad(maps, [window // 2] * 4), window, 1)


@zoo_block(
    "sap",
    title="a spatial attention pyramid",
    summary="Attention pooling at several scales, mixed by a softmax for each channel.",
    paper="Li and others, Spatial Attention Pyramid Network for Unsupervised Domain Adaptation, ECCV 2020",
    kind=Kind.POOLING,
    placement=HEAD,
    adapted=True,
)
class AttentionPyramid(Head):
    """For each window: v = Σ softmax(w·p) p, with p the map's local means. With GAP, these are mixed as SK mixes.

    Local means are linear, so they are taken of the logits and of the weights, which have one channel, and not of x.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = min(128, reduced(channels, 2))
        self.masks = nn.Conv2d(channels, len(WINDOWS), 1, bias=False)
        self.fc1, self.norm = nn.Linear(channels, hidden, bias=False), nn.BatchNorm2d(hidden)
        self.fc2 = nn.Linear(hidden, (len(WINDOWS) + 1) * channels, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        vectors = [global_mean(x)]
        for window, logits in zip(WINDOWS, widened(self.masks(x)).split(1, 1), strict=True):
            inside = blurred(torch.ones_like(logits[:1]), window)  # the share of each window that is within the map
            weights = over_positions(blurred(logits, window) / inside)
            vectors.append(attention_pool(x, blurred(weights / inside, window)))
        scales = torch.stack(vectors, 1)
        shares = self.fc2(pooled_norm(self.norm, self.fc1(scales.sum(1))).relu()).view(scales.shape).softmax(1)
        return (shares * scales).sum(1)
