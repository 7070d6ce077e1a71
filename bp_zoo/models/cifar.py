"""ResNets for 32-pixel images."""

from typing import Any

from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import Tensor, nn

from bp_zoo.utils.errors import ZooError
from bp_zoo.utils.private import feature_take_indices

NARROW = (16, 32, 64)
CIFAR_BACKBONES: dict[str, dict[str, Any]] = {
    "cifar_resnet18": {"block": BasicBlock, "layers": (2, 2, 2, 2)},
    "cifar_resnet50": {"block": Bottleneck, "layers": (3, 4, 6, 3)},
    "cifar_resnet20": {"block": BasicBlock, "layers": (3, 3, 3), "channels": NARROW},
    "cifar_resnet56": {"block": BasicBlock, "layers": (9, 9, 9), "channels": NARROW},
}


class CifarResNet(ResNet):
    """timm's ResNet with a 3x3 stem of stride 1, no stem pooling, and three or four stages.

    A shortcut that changes shape is a 1x1 convolution with BN, as in the larger ResNets.
    """

    def __init__(self, channels: tuple[int, ...] = (64, 128, 256, 512), **kwargs: Any) -> None:
        if kwargs.get("stem_type") or kwargs.get("replace_stem_pool") or kwargs.get("output_stride", 32) != 32:
            raise ZooError("a CIFAR ResNet has one stem and fixed strides: drop stem_type and output_stride")
        # timm sizes the first stage for the stem's width, which it lets us choose only for a deep stem.
        super().__init__(channels=channels, stem_type="deep", stem_width=channels[0] // 2, **kwargs)
        stem = nn.Conv2d(self.in_chans, channels[0], 3, padding=1, bias=False).to(self.get_parameter("bn1.weight"))
        nn.init.kaiming_normal_(stem.weight, mode="fan_out")
        self.add_module("conv1", stem)
        self.add_module("maxpool", nn.Identity())
        if len(channels) == 3:
            self.layer4 = nn.Sequential()
        for level, info in enumerate(self.feature_info):
            info["reduction"] = 2 ** max(level - 1, 0)

    def levels(self, indices: int | list[int] | None) -> list[int]:
        """Count feature levels from this network's last one: timm's ResNet assumes that there are five."""
        return feature_take_indices(len(self.feature_info), indices)[0]

    def forward_intermediates(  # type: ignore[override]
        self, x: Tensor, indices: int | list[int] | None = None, *args: Any, **kwargs: Any
    ) -> list[Tensor] | tuple[Tensor, list[Tensor]]:
        return super().forward_intermediates(x, self.levels(indices), *args, **kwargs)

    def prune_intermediate_layers(self, indices: int | list[int] = 1, *args: Any, **kwargs: Any) -> list[int]:
        levels = self.levels(indices)
        # timm drops the head unless its own last level is kept.
        super().prune_intermediate_layers([4] if max(levels) == len(self.feature_info) - 1 else levels, *args, **kwargs)
        return levels
