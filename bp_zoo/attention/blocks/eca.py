"""Efficient channel attention (Wang and others, 2020)."""

import math
from typing import Any, Self

from torch import Tensor, nn

from bp_zoo.attention.base import Attention, Site
from bp_zoo.attention.layers import zero
from bp_zoo.attention.placements import BRANCH
from bp_zoo.attention.pooling import global_mean, scale_channels
from bp_zoo.attention.registry import Kind, zoo_block
from bp_zoo.utils.errors import ZooError


@zoo_block(
    "eca",
    title="efficient channel attention",
    summary="It gates the channels with one short convolution along their means.",
    paper="Wang and others, ECA-Net: Efficient Channel Attention for Deep Convolutional Neural Networks, CVPR 2020",
    kind=Kind.CHANNELS,
    placement=BRANCH,
)
class EfficientChannelAttention(Attention):
    """y = x · σ(w * GAP(x)), one short kernel slid along the channels.

    Its length follows the paper's rule. The authors' released models set it by hand: `kernel` is one length, or a
    list of one for each stage.
    """

    def __init__(self, channels: int, *, kernel: int | list[int] | None = None) -> None:
        super().__init__()
        length = int((math.log2(channels) + 1) / 2) | 1 if kernel is None else kernel
        if type(length) is not int or length < 1 or length % 2 == 0:
            raise ZooError(f"kernel must be an odd length, or a list with one for each stage, not {kernel!r}")
        self.conv = nn.Conv1d(1, 1, length, padding=length // 2, bias=False)
        self.gate = nn.Sigmoid()

    @classmethod
    def at(cls, site: Site, **options: Any) -> Self:
        if isinstance(kernel := options.get("kernel"), list | tuple) and site.stage < len(kernel):
            options["kernel"] = kernel[site.stage]
        return cls(site.channels, **options)

    def forward(self, x: Tensor) -> Tensor:
        return scale_channels(x, self.gate(self.conv(global_mean(x).unsqueeze(1)).squeeze(1)))

    def neutralise(self) -> float:
        zero(self.conv)
        return 0.5
