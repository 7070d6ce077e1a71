"""A control for comparisons: a learned gate that cannot see the image."""

import torch
from torch import Tensor, nn

from bp_zoo.attention.base import Attention
from bp_zoo.attention.placements import BRANCH
from bp_zoo.attention.pooling import scale_channels
from bp_zoo.attention.registry import Kind, zoo_block
from bp_zoo.schema.model import STATIC


@zoo_block(
    STATIC,
    title="a static gate (a control)",
    summary="It gates each channel by one learned number, the same for every image.",
    paper="bp-zoo's own control",
    kind=Kind.CHANNELS,
    placement=BRANCH,
)
class StaticGate(Attention):
    """y = x · σ(b). A block that gains no more than this one owes its gain to the scaling, and not to attention."""

    sees_image = False

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(channels))
        self.gate = nn.Sigmoid()

    def forward(self, x: Tensor) -> Tensor:
        return scale_channels(x, self.gate(self.bias.expand(x.shape[0], -1)).to(x.dtype))

    def neutralise(self) -> float:
        nn.init.zeros_(self.bias)
        return 0.5
