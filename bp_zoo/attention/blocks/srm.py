"""The style-based recalibration module (Lee, Kim and Nam, 2019)."""

import torch
from torch import Tensor, nn

from bp_zoo.attention.base import Attention
from bp_zoo.attention.layers import pooled_norm, zero
from bp_zoo.attention.placements import BRANCH
from bp_zoo.attention.pooling import roomy, scale_channels, unbiased, wide_mean
from bp_zoo.attention.registry import Kind, zoo_block

torch.fx.wrap("pooled_norm")  # it branches on its input, so FX must take it whole


@torch.fx.wrap
def style(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return each channel's mean and unbiased deviation.

    A 1x1 map has variance 0, where the authors' block gives NaN.
    """
    mean = wide_mean(x := roomy(x))
    # Any constant shift leaves a variance alone. One near the mean keeps it precise, and needs no gradient.
    shift = mean.detach().to(x.dtype)
    shifted = x - shift[:, None, None, :].repeat(1, 1, x.shape[3], 1).permute(0, 3, 1, 2)
    variance = (wide_mean(shifted * shifted) - (mean - shift).square()).clamp(min=0)
    return mean, (unbiased(variance, x) + 1e-5).sqrt()


@zoo_block(
    "srm",
    title="style-based recalibration",
    summary="It gates each channel by a weighted sum of its own mean and deviation.",
    paper="Lee, Kim and Nam, SRM: A Style-based Recalibration Module for Convolutional Neural Networks, ICCV 2019",
    kind=Kind.CHANNELS,
    placement=BRANCH,
)
class StyleRecalibration(Attention):
    """y = x · σ(BN(w_mean · mean(x) + w_deviation · deviation(x))), each channel on its own."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        # Vectors, which timm's optimisers exempt from weight decay just as the authors do.
        self.w_mean = nn.Parameter(torch.zeros(channels))
        self.w_deviation = nn.Parameter(torch.zeros(channels))
        self.norm = nn.BatchNorm2d(channels)
        self.gate = nn.Sigmoid()

    def forward(self, x: Tensor) -> Tensor:
        mean, deviation = style(x)
        z = self.w_mean * mean + self.w_deviation * deviation
        return scale_channels(x, self.gate(pooled_norm(self.norm, z)).to(x.dtype))

    def neutralise(self) -> float:
        # Not the authors' zero weights: BN would blow their first small step up to gates of full strength.
        nn.init.ones_(self.w_mean)
        nn.init.ones_(self.w_deviation)
        zero(self.norm)
        return 0.5

    def undecayed(self) -> list[nn.Parameter]:
        return list(self.parameters())
