"""ResNets whose final pooling is a block. timm's `reset_classifier` would put its own pool back."""

from typing import Any

from timm.models.resnet import ResNet

from bp_zoo.attention import Attention, Head
from bp_zoo.models.cifar import CifarResNet
from bp_zoo.utils.errors import ZooError


def _keeps_head(global_pool: str | None) -> bool:
    """Return whether the head block stays. An empty pooling drops it, as timm's feature extractors ask."""
    if global_pool not in (None, Head.pool_type, ""):
        raise ZooError(f"this model's block is its pooling, so global_pool cannot be {global_pool!r}")
    return global_pool != ""


class HeadedResNet(ResNet):
    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        head, keep = self.global_pool, _keeps_head(global_pool)
        super().reset_classifier(num_classes, global_pool)
        if keep and isinstance(head, Head):
            self.global_pool = head


class HeadedCifarResNet(HeadedResNet, CifarResNet):
    pass


def install_head(model: Any, block: Attention) -> None:
    if _keeps_head(model.global_pool.pool_type):
        model.__class__ = HeadedCifarResNet if isinstance(model, CifarResNet) else HeadedResNet
        model.global_pool = block
