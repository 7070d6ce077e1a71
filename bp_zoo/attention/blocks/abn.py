"""The attention branch network (Fukui, Hirakawa, Yamashita and Fujiyoshi, 2019)."""

from typing import Any, Self

from timm.models.resnet import BasicBlock
from torch import Tensor, nn

from bp_zoo.attention.base import Attention, Site
from bp_zoo.attention.layers import he_start, zero
from bp_zoo.attention.placements import BEFORE_LAST_STAGE
from bp_zoo.attention.pooling import wide_mean
from bp_zoo.attention.registry import Kind, zoo_block
from bp_zoo.attention.spatial import scale_pixels


@zoo_block(
    "abn",
    title="an attention branch",
    summary="A side branch, which is trained to classify too, makes one map M; the last stage gets x · (1 + M).",
    paper="Fukui and others, Attention Branch Network: Learning of Attention Mechanism for Visual Explanation,"
    " CVPR 2019",
    kind=Kind.POSITIONS,
    placement=BEFORE_LAST_STAGE,
)
class AttentionBranch(Attention):
    """With F = ReLU(BN(W BN(branch(x)))): y = x · (1 + σ(BN(conv3 F))), and GAP(F) has a cross-entropy of its own.

    The authors' branch is a copy of the last stage, and their F has a map for each class. Ours is one residual unit,
    and F goes through the model's own classifier, so that the block fits any backbone and any number of classes.
    """

    def __init__(self, channels: int, features: int = 0) -> None:
        super().__init__()
        width, features = min(2 * channels, 512), features or 2 * channels
        shortcut = nn.Sequential(nn.Conv2d(channels, width, 1, bias=False), nn.BatchNorm2d(width))
        self.branch = nn.Sequential(BasicBlock(channels, width, downsample=shortcut), nn.BatchNorm2d(width))
        self.maps = nn.Sequential(nn.Conv2d(width, features, 1, bias=False), nn.BatchNorm2d(features), nn.ReLU())
        self.conv, self.norm = nn.Conv2d(features, 1, 3, padding=1, bias=False), nn.BatchNorm2d(1)
        self.spatial_gate = nn.Sigmoid()
        he_start(self)

    @classmethod
    def at(cls, site: Site, **options: Any) -> Self:
        return cls(site.channels, site.features, **options)

    def forward(self, x: Tensor) -> Tensor:
        maps = self.maps(self.branch(x))
        if self.training:
            self.kept = wide_mean(maps)
        return scale_pixels(x, 1 + self.spatial_gate(self.norm(self.conv(maps))).to(x.dtype))

    def neutralise(self) -> float:
        zero(self.norm)
        return 1.5

    def auxiliary_features(self) -> Tensor | None:
        return self.take_kept()
