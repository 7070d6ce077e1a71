"""The binary pooling block with a spatial gate, which its paper leaves as future work."""

from torch import Tensor, nn

from bp_zoo.attention.blocks.bp import BinaryPoolingAttention
from bp_zoo.attention.layers import zero
from bp_zoo.attention.placements import BRANCH
from bp_zoo.attention.registry import Kind, zoo_block
from bp_zoo.attention.spatial import max_and_mean, scale_pixels


@zoo_block(
    "bp_spatial",
    title="binary pooling with a spatial gate",
    summary="bp, then a 7x7 spatial gate on the midpoint of the mean and the maximum over channels.",
    paper="This project, after Chen and Zhang, 2023",
    kind=Kind.BOTH,
    placement=BRANCH,
)
class SpatialBinaryPooling(BinaryPoolingAttention):
    """x' = bp(x), then y = x' · σ(BN(conv7(p))), with p halfway between the mean and the maximum over channels."""

    def __init__(self, channels: int, *, expansion: int = 8) -> None:
        super().__init__(channels, expansion=expansion)
        self.conv = nn.Conv2d(1, 1, 7, padding=3, bias=False)
        self.norm = nn.BatchNorm2d(1)
        zero(self.norm)

    def forward(self, x: Tensor) -> Tensor:
        x = self.gate_channels(x)
        return scale_pixels(x, self.norm(self.conv(max_and_mean(x).sum(1, keepdim=True) / 2)).sigmoid())

    def neutralise(self) -> float:
        zero(self.norm)
        return 0.5 * super().neutralise()
