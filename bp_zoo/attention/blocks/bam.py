"""The bottleneck attention module (Park, Woo, Lee and Kweon, 2018)."""

from torch import Tensor, nn

from bp_zoo.attention.base import Attention
from bp_zoo.attention.layers import conv_norm_relu, reduced, through, zero
from bp_zoo.attention.placements import BETWEEN_STAGES
from bp_zoo.attention.pooling import global_mean, scale_channels
from bp_zoo.attention.registry import Kind, zoo_block


@zoo_block(
    "bam",
    title="the bottleneck attention module",
    summary="x · (1 + σ(channel logit · spatial logit)).",
    paper="Park, Woo, Lee and Kweon, BAM: Bottleneck Attention Module, BMVC 2018",
    kind=Kind.BOTH,
    placement=BETWEEN_STAGES,
)
class BottleneckAttention(Attention):
    """y = x · (1 + σ(c · s)), with a logit c for each channel and s for each position.

    This is the authors' code, on which their weights rest. Their paper adds c and s instead, each after a BN.
    """

    def __init__(self, channels: int, *, reduction: int = 16) -> None:
        super().__init__()
        hidden = reduced(channels, reduction)
        self.channel = nn.Sequential(
            nn.Linear(channels, hidden), nn.BatchNorm2d(hidden), nn.ReLU(), nn.Linear(hidden, channels)
        )
        dilated = (conv_norm_relu(hidden, hidden, 3, dilation=4) for _ in range(2))
        self.spatial = nn.Sequential(conv_norm_relu(channels, hidden, 1), *dilated, nn.Conv2d(hidden, 1, 1))
        for name, parameter in self.named_parameters():
            if name.endswith("bias"):
                nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        return x * (1 + scale_channels(self.spatial(x), through(self.channel, global_mean(x))).sigmoid())

    def neutralise(self) -> float:
        zero(self.channel[-1])
        return 1.5
