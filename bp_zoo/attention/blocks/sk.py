"""Selective kernels (Li, Wang, Hu and Yang, 2019), in the form that its first author gives for plain ResNets."""

import math

from torch import Tensor, nn

from bp_zoo.attention.base import Replacement, Site
from bp_zoo.attention.layers import pooled_norm, reduced
from bp_zoo.attention.placements import CONV
from bp_zoo.attention.pooling import global_mean, scale_channels
from bp_zoo.attention.registry import Kind, zoo_block


@zoo_block(
    "sk",
    title="selective kernels",
    summary="An ordinary and a grouped 3x3 branch, mixed by a softmax for each channel.",
    paper="Li, Wang, Hu and Yang, Selective Kernel Networks, CVPR 2019",
    kind=Kind.KERNELS,
    placement=CONV,
)
class SelectiveKernel(Replacement):
    """y = a₁ U₁ + a₂ U₂, of a full and a 32-group 3x3 branch, with each channel's softmax a from GAP(U₁ + U₂)."""

    ends_in_norm = True

    def __init__(self, site: Site, *, dilate: bool = True) -> None:
        super().__init__()
        hidden, dilation = reduced(site.channels, 16), site.dilation if dilate else 1

        def branch(groups: int) -> nn.Module:
            conv = nn.Conv2d(site.inputs, site.channels, 3, site.stride, dilation, dilation, groups, False)
            nn.init.kaiming_normal_(conv.weight, mode="fan_out")
            return nn.Sequential(conv, nn.BatchNorm2d(site.channels), nn.ReLU())

        self.ordinary, self.grouped = branch(1), branch(math.gcd(32, site.inputs, site.channels))
        self.fc1, self.fc2 = (
            nn.Linear(site.channels, hidden, bias=False),
            nn.Linear(hidden, 2 * site.channels, bias=False),
        )
        self.norm = nn.BatchNorm2d(hidden)
        nn.init.normal_(self.fc1.weight, std=0.01)
        nn.init.normal_(self.fc2.weight, std=0.01)

    def forward(self, x: Tensor) -> Tensor:
        first, second = self.ordinary(x), self.grouped(x)
        hidden = pooled_norm(self.norm, self.fc1(global_mean(first + second))).relu()
        shares = self.fc2(hidden).unflatten(1, (2, -1)).softmax(1).to(first.dtype)
        return scale_channels(first, shares[:, 0]) + scale_channels(second, shares[:, 1])
