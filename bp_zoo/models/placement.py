"""Putting blocks into a timm ResNet: on a branch, between units, in place of a convolution, or as the head."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import nn

from bp_zoo.attention import Attention, Replacement, Site, find_block
from bp_zoo.attention.placements import Position
from bp_zoo.errors import ZooError
from bp_zoo.models.cifar import CifarResNet
from bp_zoo.models.head import install_head

Residual = BasicBlock | Bottleneck


@dataclass(frozen=True)
class Slot:
    """A place for one block. If the block starts as a constant factor, dividing `compensators` by it undoes that."""

    name: str
    site: Site
    install: Callable[[Attention], None]
    compensators: tuple[str, ...] = ()


def last_norm(unit: Residual) -> str:
    """The name of the norm layer that ends the unit's branch."""
    return "bn3" if isinstance(unit, Bottleneck) else "bn2"


def attention_blocks(model: nn.Module) -> dict[str, Attention]:
    """The model's attention blocks by module name, without those that are parts of another."""
    found: dict[str, Attention] = {}
    for name, module in model.named_modules():
        if isinstance(module, Attention) and not name.startswith(tuple(f"{outer}." for outer in found)):
            found[name] = module
    return found


def _units(model: nn.Module) -> Iterator[tuple[str, Position, Residual]]:
    stages = [units for number in range(1, 5) if (units := list(model.get_submodule(f"layer{number}").children()))]
    for stage, units in enumerate(stages):
        for index, unit in enumerate(units):
            name = f"layer{stage + 1}.{index}"
            if not isinstance(unit, Residual):
                raise ZooError(f"{name} is a {type(unit).__name__}, not one of timm's plain residual units")
            if unit.se is not None:
                raise ZooError(f"this model already has attention: {name}.se is a {type(unit.se).__name__}")
            yield name, Position(stage, index, len(stages), len(units)), unit


def _insert_after(stage: nn.Module, after: str, block: Attention) -> None:
    """Under a name of its own, so that the units keep the names of their weights."""
    children = list(stage.named_children())
    for name, child in children:
        delattr(stage, name)
        stage.add_module(name, child)
        if name == after:
            stage.add_module(f"{after}_attention", block)


def _replace(unit: Residual, number: int, block: Attention) -> None:
    unit.add_module(f"conv{number}", block)
    if isinstance(block, Replacement) and block.ends_in_norm:
        unit.add_module(f"bn{number}", nn.Identity())


def _slot(model: nn.Module, kind: str, name: str, at: Position, unit: Residual) -> Slot:
    side = (32 if isinstance(model, CifarResNet) else 56) >> at.stage
    norm = f"{name}.{last_norm(unit)}"
    channels = len(model.get_parameter(f"{norm}.weight"))
    if kind == "branch":
        install = partial(setattr, unit, "se")
        return Slot(f"{name}.se", Site(channels, side), install, (f"{norm}.weight", f"{norm}.bias"))
    if kind == "conv":
        number = 2 if isinstance(unit, Bottleneck) else 1
        conv: Any = unit.get_submodule(f"conv{number}")
        site = Site(conv.out_channels, side * unit.stride, conv.in_channels, conv.stride[0])
        return Slot(f"{name}.conv{number}", site, partial(_replace, unit, number))
    site = Site(channels, side, signed=not isinstance(unit.act1, nn.ReLU))
    if kind == "head":
        return Slot("global_pool", site, partial(install_head, model))
    readers: tuple[str, ...] = ()
    if at.ends_stage and not at.in_last_stage:  # the next unit reads its input through two convolutions only
        following = f"layer{at.stage + 2}.0"
        shortcut = model.get_submodule(f"{following}.downsample").named_parameters(f"{following}.downsample")
        readers = (f"{following}.conv1.weight", next(key for key, _ in shortcut))
    stage = model.get_submodule(f"layer{at.stage + 1}")
    return Slot(f"{name}_attention", site, partial(_insert_after, stage, str(at.unit)), readers)


def build_blocks(model: nn.Module, block: str, options: dict[str, Any]) -> list[tuple[Slot, Attention]]:
    """A fresh block for each of its places. The model is not changed."""
    entry = find_block(block, options)
    if not isinstance(model, ResNet):
        raise ZooError(f"attention goes into timm's ResNet family, and this is a {type(model).__name__}")
    if existing := attention_blocks(model):
        raise ZooError(f"this model already has attention, first at {next(iter(existing))}")
    like, placement = model.get_parameter("bn1.weight"), entry.placement
    slots = [_slot(model, placement.kind, name, at, unit) for name, at, unit in _units(model) if placement.where(at)]
    blocks = [entry.layer.at(slot.site, **options).to(like.device, like.dtype).train(model.training) for slot in slots]
    for slot, attention in zip(slots, blocks, strict=True):
        attention.channels, attention.compensators = slot.site.channels, list(slot.compensators)
    return list(zip(slots, blocks, strict=True))
