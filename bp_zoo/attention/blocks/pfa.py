"""Pyramid feature attention (Zhao and Wu, 2019)."""

import math

from torch import Tensor, nn

from bp_zoo.attention.base import Attention
from bp_zoo.attention.blocks.se import SqueezeExcitation
from bp_zoo.attention.layers import conv_norm_relu
from bp_zoo.attention.placements import BRANCH
from bp_zoo.attention.registry import Kind, zoo_block
from bp_zoo.attention.spatial import scale_pixels


@zoo_block(
    "pfa",
    title="pyramid feature attention",
    summary="SE, then the spatial gate of two paths of 1x9 and 9x1 convolutions.",
    paper="Zhao and Wu, Pyramid Feature Attention Network for Saliency Detection, CVPR 2019",
    kind=Kind.BOTH,
    placement=BRANCH,
    adapted=True,
)
class PyramidFeatureAttention(Attention):
    """x' = SE(x), then y = x' · σ(a + b), with a from a 1x9 then a 9x1 convolution, and b from the reverse order.

    The authors put the two parts on different layers, and add a penalty on the gate. Ours are in series, without it.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        half = max(1, channels // 2)
        self.channel = SqueezeExcitation(channels, reduction=4, bias=True)
        self.across = nn.Sequential(conv_norm_relu(channels, half, (1, 9)), conv_norm_relu(half, 1, (9, 1)))
        self.down = nn.Sequential(conv_norm_relu(channels, half, (9, 1)), conv_norm_relu(half, 1, (1, 9)))

    def forward(self, x: Tensor) -> Tensor:
        x = self.channel(x)
        return scale_pixels(x, (self.across(x) + self.down(x)).sigmoid())

    def neutralise(self) -> float:
        for path in (self.across, self.down):
            nn.init.zeros_(path.get_parameter("1.1.weight"))
            nn.init.constant_(
                path.get_parameter("1.1.bias"), math.log(3) / 2
            )  # at zero, the ReLU would pass no gradient
        return 0.75 * self.channel.neutralise()
