"""Spatial-spectral self-attention (Meng, Ma and Yuan, 2020)."""

import math

import torch
from torch import Tensor, nn

from bp_zoo.attention.layers import overlaps, reduced
from bp_zoo.attention.placements import MIDDLE
from bp_zoo.attention.pooling import no_autocast, widened
from bp_zoo.attention.registry import Kind, zoo_block
from bp_zoo.attention.residual import Residual


@zoo_block(
    "tsa",
    title="spatial-spectral self-attention",
    summary="Three small attention matrices mix the rows, the columns and the channels in turn.",
    paper="Meng, Ma and Yuan, End-to-End Low Cost Compressive Spectral Imaging with Spatial-Spectral Self-"
    " Attention, ECCV 2020",
    kind=Kind.PAIRS,
    placement=MIDDLE,
    adapted=True,
)
class SpatialSpectralAttention(Residual):
    """f(x) = A_C (A_H V A_Wᵀ), where each A is a softmax of scaled products between slices of Q and K along its axis.

    The authors describe a slice through layers that fix the map's size. Here a row or a column is described by its
    mean, and a channel by its means on a 4x4 grid.
    """

    def __init__(self, channels: int) -> None:
        width = reduced(channels, 2)
        super().__init__(channels, width)
        self.project = nn.Conv2d(channels, 3 * width, 1, bias=False)

    def context(self, x: Tensor) -> Tensor:
        def mixing(query: Tensor, key: Tensor) -> Tensor:
            return (query @ key.mT / math.sqrt(query.shape[2])).softmax(2)

        query, key, value = widened(self.project(x)).contiguous().chunk(3, 1)
        with no_autocast(x):
            down, across = overlaps(4, x.shape[2], value), overlaps(4, x.shape[3], value)
            rows, columns = [mixing(query.mean(axis).mT, key.mean(axis).mT) for axis in (3, 2)]
            channels = mixing(*[(down @ each @ across.mT).flatten(2) for each in (query, key)])
            value = torch.einsum("bhy,bcyw->bchw", rows, torch.einsum("bwx,bcyx->bcyw", columns, value))
            return (channels @ value.flatten(2)).view(value.shape)
