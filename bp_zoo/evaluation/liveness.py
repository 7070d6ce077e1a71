"""Whether a model's attention depends on the image, and the model with that dependence taken away.

A block's variation is its `gate`'s deviation between images, averaged over the channels. A block that has no such
gate is fitted by a fixed scale and shift for each value of its map; its variation is what that fit misses, as a share
of its output. Holding a block puts the mean gate, or that fit, in its place.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from bp_zoo.attention import Attention, Head, Replacement
from bp_zoo.models.insertion import attention_blocks
from bp_zoo.schema.run import LIVE
from bp_zoo.utils.errors import some
from bp_zoo.utils.machine import true_fp32


class _Fit:
    """The least-squares line from a module's input to its output, for each value, over all images seen."""

    def __init__(self, *, follows_input: bool) -> None:
        self.follows_input, self.count = follows_input, 0
        self.sums: Tensor | int = 0

    def add(self, _: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        y = output.to(torch.float32 if output.is_mps else torch.float64)  # a small residue of large sums
        x = inputs[0].to(y) if self.follows_input else torch.zeros_like(y)
        if not self.count:  # sums about the first image keep their precision
            self.first_x, self.first_y = x[0].clone(), y[0].clone()
        x, y = x - self.first_x, y - self.first_y
        self.sums = self.sums + torch.stack([term.sum(0) for term in (x, y, x * x, x * y, y * y)])
        self.count += len(y)

    def solve(self) -> None:
        x, y, xx, xy, yy = torch.as_tensor(self.sums / self.count)
        x_variance, covariance, y_variance = xx - x * x, xy - x * y, yy - y * y
        self.scale = torch.where(x_variance > 1e-12, covariance / x_variance, 0)
        self.shift = self.first_y + y - self.scale * (self.first_x + x)
        self.missed = (y_variance - self.scale * covariance).clamp(min=0)
        self.power = y_variance + (self.first_y + y).square()

    def hold(self, _: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        fitted = self.scale * inputs[0] + self.shift if self.follows_input else self.shift.expand_as(output)
        return fitted.to(output.dtype)


def _gates(block: Attention) -> list[nn.Module]:
    return [child for name, child in block.named_children() if name.endswith("gate")]


@dataclass(frozen=True)
class Liveness:
    """Each block's variation, by its name in the model."""

    variation: dict[str, float]
    can_hold: bool  # not a block that stands in for a convolution or the pooling: the image would go with it
    _fits: dict[nn.Module, _Fit]

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Hold every block at its mean behaviour over the measured images."""
        with ExitStack() as hooks:
            for module, fit in self._fits.items():
                hooks.enter_context(module.register_forward_hook(fit.hold))
            yield


@torch.no_grad()
def measure_liveness(model: Any, batches: Iterable[Tensor]) -> Liveness:
    """Measure a model's blocks in evaluation, on batches of normalised images of one size."""
    blocks = attention_blocks(model)
    wrappers = [block for block in blocks.values() if not isinstance(block, Replacement | Head)]
    fits: dict[nn.Module, _Fit] = {}
    with ExitStack() as hooks, true_fp32():
        for block in blocks.values():
            for module in _gates(block) or [block]:
                fits[module] = _Fit(follows_input=module in wrappers)
                hooks.enter_context(module.register_forward_hook(fits[module].add))
        for images in batches:
            model.eval()(images)
    for fit in fits.values():
        fit.solve()
    variation = {name: _variation(fits, block) for name, block in blocks.items()}
    return Liveness(variation, len(wrappers) == len(blocks), fits)


def _variation(fits: dict[nn.Module, _Fit], block: Attention) -> float:
    if gates := _gates(block):
        return round(max(fits[gate].missed.sqrt().mean().item() for gate in gates), 5)
    return round((fits[block].missed.sum() / fits[block].power.sum().clamp(min=1e-30)).sqrt().item(), 5)


def constant_blocks(variation: Mapping[str, float]) -> list[str]:
    """Return the names of the blocks that treat all images alike."""
    return [name for name, value in variation.items() if value <= LIVE]


def constant_in_words(model: nn.Module, variation: Mapping[str, float]) -> str:
    """Return a warning if any block has gone constant that is not meant to be."""
    constant = [name for name in constant_blocks(variation) if attention_blocks(model)[name].sees_image]
    if not constant:
        return ""
    count = f"{len(constant)} of {len(variation)} attention blocks"
    return f"{count} ended constant, and treat all images alike ({some(constant)}); train longer, or decay them less"
