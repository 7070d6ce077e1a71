"""Coordinate attention (Hou, Zhou and Feng, 2021)."""

from timm.layers.coord_attn import CoordAttn
from torch import Tensor

from bp_zoo.attention.base import Attention
from bp_zoo.attention.layers import zero
from bp_zoo.attention.placements import BRANCH
from bp_zoo.attention.registry import Kind, zoo_block


@zoo_block(
    "coord",
    title="coordinate attention",
    summary="x times one gate for each row and one for each column, from the means along them.",
    paper="Hou, Zhou and Feng, Coordinate Attention for Efficient Mobile Network Design, CVPR 2021",
    kind=Kind.BOTH,
    placement=BRANCH,
    adapted=True,
)
class CoordinateAttention(Attention):
    """y = x · a_row · a_column, from the means along each axis. timm's layer, with the authors' width and biases."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layer = CoordAttn(channels, rd_channels=max(8, channels // 32), bias=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x)

    def neutralise(self) -> float:
        zero(self.layer.conv_h)
        zero(self.layer.conv_w)
        return 0.25
