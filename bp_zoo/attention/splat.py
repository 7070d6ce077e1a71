"""Split attention, ResNeSt (Zhang and others, 2020)."""

from timm.layers import SplitAttn
from torch import Tensor, nn

from bp_zoo.attention.base import Replacement, Site


class SplitAttention(Replacement):
    """y = a₁ U₁ + a₂ U₂, of the two groups of one 3x3 convolution. timm's layer, at radix 2."""

    ends_in_norm = True

    def __init__(self, site: Site) -> None:
        super().__init__()
        self.layer = SplitAttn(site.inputs, site.channels, stride=site.stride, norm_layer=nn.BatchNorm2d)
        nn.init.kaiming_normal_(self.layer.conv.weight, mode="fan_out")

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x)
