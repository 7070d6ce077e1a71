"""Where attention goes in a ResNet: on each residual branch, after its last BN and before the addition."""

from collections.abc import Iterator
from typing import Any

from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import nn

from bp_zoo.attention import Attention, Site, find_block
from bp_zoo.errors import ZooError
from bp_zoo.models.cifar import CifarResNet

Residual = BasicBlock | Bottleneck


def residuals(model: nn.Module) -> Iterator[tuple[str, int, Residual]]:
    """Each residual unit of a timm ResNet, with its name and its stage (from 0)."""
    for stage in range(4):
        for index, unit in enumerate(model.get_submodule(f"layer{stage + 1}").children()):
            name = f"layer{stage + 1}.{index}"
            if not isinstance(unit, Residual):
                raise ZooError(f"{name} is a {type(unit).__name__}, not one of timm's plain residual units")
            yield name, stage, unit


def last_norm(unit: Residual) -> str:
    """The name of the norm layer that ends the unit's branch."""
    return "bn3" if isinstance(unit, Bottleneck) else "bn2"


def attention_blocks(model: nn.Module) -> dict[str, Attention]:
    """The model's attention blocks, by module name."""
    return {name: module for name, module in model.named_modules() if isinstance(module, Attention)}


def build_blocks(model: nn.Module, block: str, options: dict[str, Any]) -> list[tuple[Residual, Attention]]:
    """One fresh block for each residual unit. The model is not changed."""
    layer = find_block(block, options).layer
    if not isinstance(model, ResNet):
        raise ZooError(f"attention goes into timm's ResNet family, and this is a {type(model).__name__}")
    first_side = 32 if isinstance(model, CifarResNet) else 56
    built = []
    for name, stage, unit in residuals(model):
        if unit.se is not None:
            raise ZooError(f"this model already has attention: {name}.se is a {type(unit.se).__name__}")
        like = unit.get_submodule(last_norm(unit)).get_parameter("weight")
        attention = layer.at(Site(len(like), first_side >> stage), **options)
        built.append((unit, attention.to(like.device, like.dtype).train(unit.training)))
    return built
