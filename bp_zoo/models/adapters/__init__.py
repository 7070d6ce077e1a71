"""One adapter for each family of backbones."""

from torch import nn

from bp_zoo.models.adapters.base import Adapter
from bp_zoo.models.adapters.families import FAMILIES
from bp_zoo.models.adapters.resnet import ResNetAdapter
from bp_zoo.models.adapters.traced import StageAdapter

ADAPTERS: list[Adapter] = [ResNetAdapter(), *FAMILIES, StageAdapter()]


def adapter_for(model: nn.Module) -> Adapter | None:
    return next((adapter for adapter in ADAPTERS if adapter.matches(model)), None)
