"""Frequency channel attention, FcaNet (Qin, Zhang, Wu and Li, 2021)."""

import math

import torch
from torch import Tensor, nn

from bp_zoo.attention.base import SizedAttention
from bp_zoo.attention.layers import Excitation, overlaps
from bp_zoo.attention.placements import BRANCH
from bp_zoo.attention.pooling import global_mean, scale_channels
from bp_zoo.attention.registry import Kind, zoo_block

# The 16 best frequencies of a 7x7 grid: along the height, and along the width.
FREQUENCIES = (
    (0, 0, 6, 0, 0, 1, 1, 4, 5, 1, 3, 0, 0, 0, 3, 2),
    (0, 1, 0, 5, 2, 0, 2, 0, 0, 6, 0, 4, 6, 3, 5, 2),
)


def cosines(frequencies: Tensor, grid: int, length: int, dtype: torch.dtype) -> Tensor:
    """Return DCT-II rows on `grid` cells as weights on `length` positions: (frequencies, length), of mean size 1."""
    cell, f = torch.arange(grid, device=frequencies.device, dtype=dtype)[:, None], frequencies.to(dtype)[:, None, None]
    rows = torch.cos(math.pi / grid * f * (cell + 0.5)) * (1 + (f > 0).to(dtype)).sqrt()
    return (rows * overlaps(grid, length, rows)).sum(1) * (length / grid)


@torch.fx.wrap
def spectrum(x: Tensor, frequencies: Tensor, grid: int) -> Tensor:
    """Return each channel's DCT coefficient on the grid, divided by the grid's side so that it fits half precision."""
    dtype = torch.promote_types(x.dtype, torch.float32)
    group = torch.arange(x.shape[1], device=x.device) * frequencies.shape[1] // x.shape[1]
    down = cosines(frequencies[0], grid, x.shape[2], dtype)[group].t()
    across = cosines(frequencies[1], grid, x.shape[3], dtype)[group].t()
    basis = (down[:, None] * across).to(x.dtype).contiguous().permute(2, 0, 1)
    return global_mean(x * basis)


@zoo_block(
    "fca",
    title="frequency channel attention",
    summary="It gates the channels with a narrow two-layer network of one cosine-transform coefficient each.",
    paper="Qin, Zhang, Wu and Li, FcaNet: Frequency Channel Attention Networks, ICCV 2021",
    kind=Kind.CHANNELS,
    placement=BRANCH,
)
class FrequencyChannelAttention(SizedAttention):
    """y = x · σ(W2 ReLU(W1 d)), where d is one DCT coefficient of each channel, by 16 contiguous groups.

    The map is average-pooled to a fixed grid first. That is linear, so here it is folded into the basis.
    """

    frequencies: Tensor

    def __init__(self, channels: int, side: int = 7, *, reduction: int = 16) -> None:
        super().__init__()
        self.grid = max(side, 7)  # on a smaller grid all 16 frequencies would round down to zero
        self.register_buffer("frequencies", torch.tensor(FREQUENCIES) * (self.grid // 7))
        self.mlp = Excitation(channels, reduction, bias=False)
        self.gate = nn.Sigmoid()

    def forward(self, x: Tensor) -> Tensor:
        # Without biases the MLP commutes with a positive factor, so the grid's side can be put back afterwards.
        return scale_channels(x, self.gate(self.grid * self.mlp(spectrum(x, self.frequencies, self.grid))))

    def neutralise(self) -> float:
        self.mlp.silence(self.grid)
        return 0.5

    def fixed_gains(self) -> dict[nn.Parameter, float]:
        return dict.fromkeys(self.mlp.parameters(), self.grid)
