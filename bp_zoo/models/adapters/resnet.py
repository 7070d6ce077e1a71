"""timm's ResNet family: a block goes on a branch, between residual blocks, in place of a convolution or as the head."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import nn

from bp_zoo.attention import Attention, Replacement, Site
from bp_zoo.attention.placements import Placement, Position
from bp_zoo.models.adapters.base import Adapter, InsertionPoint
from bp_zoo.models.adapters.resnet_head import install_head
from bp_zoo.models.attached import attach_after, attach_to_input
from bp_zoo.models.cifar import CifarResNet
from bp_zoo.models.tracing import Example
from bp_zoo.utils.errors import ZooError

ResidualBlock = BasicBlock | Bottleneck
CONVOLUTIONS = {"before_convs": ("conv1", "conv2", "conv3"), "before_conv2": ("conv2",), "after_conv2": ("conv2",)}


class ResNetAdapter(Adapter):
    def matches(self, model: nn.Module) -> bool:
        return isinstance(model, ResNet) and any(isinstance(module, ResidualBlock) for module in model.modules())

    def insertion_points(self, model: nn.Module, placement: Placement, example: Example) -> list[InsertionPoint]:
        residuals = [(at, residual) for at, residual in _residual_blocks(model) if placement.where(at)]
        if placement.kind in CONVOLUTIONS:
            return [
                _at_convolution(model, at, residual, conv, placement.kind != "after_conv2")
                for at, residual in residuals
                for conv in CONVOLUTIONS[placement.kind]
                if hasattr(residual, conv)
            ]
        point = {"branch": _on_branch, "conv": _as_convolution, "between": _after, "head": _as_head}[placement.kind]
        return [point(model, at, residual) for at, residual in residuals]

    def last_norm_scales(self, model: nn.Module) -> list[nn.Parameter]:
        residuals = [module for module in model.modules() if isinstance(module, ResidualBlock)]
        return [residual.get_parameter(f"{_last_norm(residual)}.weight") for residual in residuals]


def _residual_blocks(model: nn.Module) -> Iterator[tuple[Position, ResidualBlock]]:
    stages = [list(model.get_submodule(f"layer{number}").children()) for number in range(1, 5)]
    stages = [stage for stage in stages if stage]
    for stage, residuals in enumerate(stages):
        for index, residual in enumerate(residuals):
            at = Position(stage, index, len(stages), len(residuals))
            if not isinstance(residual, ResidualBlock):
                raise ZooError(f"{_name(at)} is a {type(residual).__name__}, not one of timm's plain residual blocks")
            if residual.se is not None:
                raise ZooError(f"this model already has attention: {_name(at)}.se is a {type(residual.se).__name__}")
            yield at, residual


def _name(at: Position) -> str:
    return f"layer{at.stage + 1}.{at.index}"


def _last_norm(residual: ResidualBlock) -> str:
    return "bn3" if isinstance(residual, Bottleneck) else "bn2"


def _output_site(model: nn.Module, at: Position, residual: ResidualBlock, *, activated: bool) -> Site:
    """Return the shape of a residual block's output, before or after its last activation."""
    channels = len(residual.get_submodule(_last_norm(residual)).state_dict()["weight"])
    first_side = 32 if isinstance(model, CifarResNet) else 56
    signed = not (activated and isinstance(residual.act1, nn.ReLU))
    return Site(channels, first_side >> at.stage, signed=signed, stage=at.stage)


def _on_branch(model: nn.Module, at: Position, residual: ResidualBlock) -> InsertionPoint:
    norm = f"{_name(at)}.{_last_norm(residual)}"
    site = _output_site(model, at, residual, activated=False)
    return InsertionPoint(site, partial(setattr, residual, "se"), (f"{norm}.weight", f"{norm}.bias"))


def _at_convolution(model: nn.Module, at: Position, residual: Any, name: str, is_before: bool) -> InsertionPoint:
    conv, side = residual.get_submodule(name), _output_site(model, at, residual, activated=False).side
    site = Site(conv.in_channels if is_before else conv.out_channels, side, stage=at.stage)
    install = partial(attach_to_input if is_before else attach_after, conv)
    return InsertionPoint(site, install, (f"{_name(at)}.{name}.weight",))


def _as_convolution(model: nn.Module, at: Position, residual: ResidualBlock) -> InsertionPoint:
    number = 2 if isinstance(residual, Bottleneck) else 1  # the first 3x3 convolution
    conv: Any = residual.get_submodule(f"conv{number}")
    input_side = _output_site(model, at, residual, activated=False).side * residual.stride

    def install(block: Attention) -> None:
        residual.add_module(f"conv{number}", block)
        if isinstance(block, Replacement) and block.ends_in_norm:
            residual.add_module(f"bn{number}", nn.Identity())

    site = Site(conv.out_channels, input_side, conv.in_channels, conv.stride[0], True, conv.dilation[0], at.stage)
    return InsertionPoint(site, install)


def _as_head(model: nn.Module, at: Position, residual: ResidualBlock) -> InsertionPoint:
    return InsertionPoint(_output_site(model, at, residual, activated=True), partial(install_head, model))


def _after(model: Any, at: Position, residual: ResidualBlock) -> InsertionPoint:
    readers: tuple[str, ...] = ()
    following = f"layer{at.stage + 2}.0"
    if at.ends_stage and not at.in_last_stage and (shortcut := model.get_submodule(following).downsample):
        # The next stage reads its input through two convolutions only.
        readers = (f"{following}.conv1.weight", next(iter(shortcut.state_dict(prefix=f"{following}.downsample."))))
    stage = model.get_submodule(f"layer{at.stage + 1}")

    def install(block: Attention) -> None:
        """Insert it under a name of its own, so that the residual blocks keep the names of their weights."""
        for name, child in list(stage.named_children()):
            delattr(stage, name)
            stage.add_module(name, child)
            if name == str(at.index):
                stage.add_module(f"{name}_attention", block)

    return InsertionPoint(_output_site(model, at, residual, activated=True), install, readers)
