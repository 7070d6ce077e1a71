"""Split attention, ResNeSt (Zhang and others, 2020)."""

from timm.layers import SplitAttn
from torch import Tensor, nn

from bp_zoo.attention.base import Replacement, Site, even
from bp_zoo.attention.layers import normalised
from bp_zoo.attention.placements import CONV
from bp_zoo.attention.pooling import global_mean, scale_channels
from bp_zoo.attention.registry import Kind, zoo_block


@zoo_block(
    "splat",
    title="split attention",
    summary="The two groups of a 3x3 convolution, mixed by a softmax for each channel.",
    paper="Zhang and others, ResNeSt: Split-Attention Networks, CVPR Workshops 2022",
    kind=Kind.KERNELS,
    placement=CONV,
)
class SplitAttention(Replacement):
    """y = a₁ U₁ + a₂ U₂, of the two groups of one 3x3 convolution. timm's layer, at radix 2."""

    ends_in_norm = True

    def __init__(self, site: Site, *, dilate: bool = True) -> None:
        super().__init__()
        dilation = site.dilation if dilate else 1
        inputs = even(site.inputs, self)
        self.layer = SplitAttn(inputs, site.channels, 3, site.stride, dilation, dilation, norm_layer=nn.BatchNorm2d)
        nn.init.kaiming_normal_(self.layer.conv.weight, mode="fan_out")

    def forward(self, x: Tensor) -> Tensor:
        # Not the layer's own forward, whose reshaping of a channels-last map takes longer than its convolution.
        both = self.layer.bn0(self.layer.conv(x)).relu()
        pooled = global_mean(both).unflatten(1, (2, -1)).sum(1)[:, :, None, None]
        shares = self.layer.rsoftmax(self.layer.fc2(normalised(self.layer.bn1, self.layer.fc1(pooled)).relu()))
        first, second = scale_channels(both, shares.flatten(1).to(both.dtype)).permute(0, 2, 3, 1).chunk(2, 3)
        return (first + second).permute(0, 3, 1, 2)
