"""A block on another module's output, in a network that has no place for it. No weight changes its name or value."""

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from timm.models import register_notrace_module
from torch import Tensor, nn

from bp_zoo.attention import Attention
from bp_zoo.utils.errors import ZooError

NAME = "attention"
Undo = Callable[[], None]
CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)  # their forward passes go through all their children


@torch.fx.wrap
def _contiguous_if(y: Tensor, x: Tensor) -> Tensor:
    """Return y contiguous if x is, since the code that follows may take a `view` of it."""
    return y.contiguous() if x.is_contiguous() else y


@register_notrace_module
class Attached(nn.Module):
    """A block, divided by the constant of its neutral start. With `is_nhwc`, for maps whose last axis is channels."""

    def __init__(self, block: Attention, is_nhwc: bool = False) -> None:
        super().__init__()
        self.block, self.is_nhwc, self.scale = block, is_nhwc, 1.0
        with suppress(ZooError):
            self.scale = 1 / copy.deepcopy(block).neutralise()
        self.training = block.training

    def forward(self, x: Tensor) -> Tensor:
        y = self.block(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1) if self.is_nhwc else self.block(x)
        return _contiguous_if((y if self.scale == 1 else y * self.scale).to(x.dtype), x)


def is_norm(module: nn.Module) -> bool:
    """Return whether a module is BN, which the tools that freeze or synchronise it replace, hooks and all."""
    return hasattr(module, "running_mean")


def _through(path: str, host: nn.Module, _: Any, output: Tensor) -> Tensor:
    return host.get_submodule(path)(output)  # found by name, so that a copy of the host finds its own


def attach_after(host: nn.Module, layer: nn.Module) -> Undo:
    """Pass a module's output through a layer, which is held within that module."""
    if type(host).forward is nn.Sequential.forward:
        path, holder = "", host
    else:
        holders = (each for each in host.named_modules() if not isinstance(each[1], CONTAINERS))
        path, holder = next((each for each in holders if not is_norm(each[1])), ("", host))
    name = NAME
    while hasattr(holder, name):
        name += "_"
    holder.add_module(name, layer)
    if type(holder).forward is nn.Sequential.forward:
        return partial(delattr, holder, name)
    hook = host.register_forward_hook(partial(_through, f"{path}.{name}".lstrip(".")), prepend=True)

    def undo() -> None:
        hook.remove()
        delattr(holder, name)

    return undo


def _input_through(host: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return host.get_submodule(NAME)(*inputs)


def attach_to_input(conv: nn.Module, layer: nn.Module) -> None:
    """Pass a convolution's input through a layer, which is held within it."""
    conv.add_module(NAME, layer)
    conv.register_forward_pre_hook(_input_through)


def attach_before(owner: nn.Module, child: str, layer: nn.Module) -> Undo:
    """Pass a child's input through a layer. The child has no weights, whose names would change."""
    old, both = owner.get_submodule(child), nn.Sequential()
    both.add_module(NAME, layer)
    both.add_module(child, old)
    both.training = old.training
    owner.add_module(child, both)
    return partial(owner.add_module, child, old)
