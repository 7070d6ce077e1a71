"""Muon (Jordan and others, 2024) for convolutions, with the fixed filter norms of Jordan's airbench.

torch's Muon takes matrices only, and neither it nor timm's fixes the norms or steps equal filters together.
"""

import math
from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

NEWTON_SCHULZ_STEPS = 4
QUINTIC = (3.4445, -4.7750, 2.0315)


def orthogonalised(matrices: Tensor) -> Tensor:
    """Bring the singular values of (count, rows, columns) near 1, by applying a s + b s³ + c s⁵ to them a few times."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    a, b, c = QUINTIC
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(matrices, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), matrices, beta=a)
    return matrices


def unit_norm(matrices: Tensor) -> Tensor:
    return matrices / torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).clamp(min=1e-12)


def stacked(filters: Iterable[Tensor]) -> Tensor:
    """Return filters of one shape as (count, outputs, height * width * inputs)."""
    return torch.stack([each.permute(0, 2, 3, 1) for each in filters]).flatten(2)


def unstacked(matrices: Tensor, like: Tensor) -> tuple[Tensor, ...]:
    """Return views of stacked filters, each in the shape of `like`."""
    _, inputs, height, width = like.shape
    return matrices.unflatten(2, (height, width, inputs)).permute(0, 1, 4, 2, 3).unbind(0)


class Muon(torch.optim.Optimizer):
    """Each step scales a filter to the norm √outputs, and moves it along its orthogonalised Nesterov momentum.

    A norm layer follows each filter and cancels its scale. So a fixed norm takes the place of weight decay, and one
    rate means the same for every layer and in a run of any length.
    """

    def __init__(self, filters: Iterable[nn.Parameter], peak: float, momentum: float, dtype: torch.dtype) -> None:
        by_shape = defaultdict(list)
        for each in filters:
            by_shape[each.shape].append(each)
        super().__init__([{"params": alike} for alike in by_shape.values()], {"peak": peak, "lr": peak})
        self.momentum, self.dtype = momentum, dtype
        self.buffers = [torch.zeros_like(stacked(alike).detach()) for alike in by_shape.values()]
        for alike, buffer in zip(by_shape.values(), self.buffers, strict=True):
            for each, view in zip(alike, unstacked(buffer, alike[0]), strict=True):
                self.state[each]["momentum_buffer"] = view

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group, buffer in zip(self.param_groups, self.buffers, strict=True):
            filters = group["params"]
            gradient = stacked(torch.zeros_like(each) if each.grad is None else each.grad for each in filters)
            torch.add(gradient, buffer, alpha=self.momentum, out=buffer)
            direction = unit_norm(gradient.add_(buffer, alpha=self.momentum)).to(self.dtype)
            weights = unit_norm(stacked(filters)).mul_(math.sqrt(len(filters[0])))
            weights -= orthogonalised(direction).to(weights.dtype).mul_(group["lr"])
            for each, new in zip(filters, unstacked(weights, filters[0]), strict=True):
                each.copy_(new)
