"""Repulsive attention (An and others, EMNLP 2020): the heads of a layer learn as particles that repel each other."""

import math
from typing import Any

import torch
from torch import Tensor

from bp_zoo.attention import BLOCKS
from bp_zoo.attention.base import Attention
from bp_zoo.data.image_set import ImageSet
from bp_zoo.models.insertion import attention_blocks
from bp_zoo.schema.recipe import Recipe
from bp_zoo.training.tasks.classification import Classification
from bp_zoo.utils.errors import ZooError


def stein_gradients(particles: Tensor, gradients: Tensor, repulsion: float) -> Tensor:
    """Return mean_j [k_ij g_j − α ∇_j k_ij] for each row i, with k = exp(−distance² / h).

    h is the median squared distance between two particles, divided by the logarithm of their number.
    """
    count, offsets = len(particles), particles[:, None] - particles
    squares = offsets.square().sum(2)
    rows, columns = torch.triu_indices(count, count, 1, device=particles.device)
    bandwidth = squares[rows, columns].quantile(0.5).clamp(min=1e-12) / math.log(count)
    kernel = (-squares / bandwidth).exp()
    return (kernel @ gradients - repulsion * 2 / bandwidth * (kernel[:, :, None] * offsets).sum(1)) / count


class Repulsion(Classification):
    """Replace each head's gradient by its Stein update. A network without blocks, as a baseline, trains as usual."""

    def __init__(self, model: Any, recipe: Recipe, seed: int) -> None:
        super().__init__(model, recipe, seed)
        self.is_replayable = False

    @classmethod
    def check(cls, model: Any, recipe: Recipe, scored: ImageSet) -> None:
        if not all(block.heads() for block in attention_blocks(model).values()):
            names = ", ".join(name for name, block in BLOCKS.items() if block.layer.heads is not Attention.heads)
            raise ZooError(f"the task repulsive needs a block with several heads: {names}")

    @torch.no_grad()
    def adjust_gradients(self) -> None:
        for number, weights, stacked in (layer for block in self.blocks for layer in block.heads()):
            if number > 1:
                values, gradients = (
                    [each.unflatten(0, (stacked, number, -1)).transpose(0, 1) for each in tensors]
                    for tensors in (weights, [weight.grad for weight in weights if weight.grad is not None])
                )
                rows = [torch.cat([each.flatten(1) for each in views], 1) for views in (values, gradients)]
                updates = stein_gradients(rows[0], rows[1], self.recipe.task_weight or 0.01)
                for view, update in zip(gradients, updates.split([g[0].numel() for g in gradients], 1), strict=True):
                    view.copy_(update.reshape(view.shape))
