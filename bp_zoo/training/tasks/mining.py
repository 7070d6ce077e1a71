"""GAIN's attention mining (Li and others, Tell Me Where to Look, CVPR 2018), from the survey's description."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.func import functional_call

from bp_zoo.attention.layers import overlaps
from bp_zoo.data.image_set import ImageSet
from bp_zoo.models.tracing import last_map
from bp_zoo.schema.recipe import Recipe
from bp_zoo.training.tasks.base import Forward, TaskOutput
from bp_zoo.training.tasks.classification import Classification

THRESHOLD, SHARPNESS = 0.5, 10.0


def hiding_mask(maps: Tensor, gradients: Tensor, size: torch.Size) -> Tensor:
    """Return σ(10 (A − 1/2)) at the images' size, for the Grad-CAM map A of each, scaled to a maximum of 1."""
    heat = (maps.float() * gradients.float().mean((2, 3), keepdim=True)).sum(1, keepdim=True).relu()
    heat = heat / (heat.amax((2, 3), keepdim=True) + 1e-6)
    # Products, since the gradient of `interpolate` is not repeatable on a GPU.
    heat = overlaps(size[0], heat.shape[2], heat) @ heat @ overlaps(size[1], heat.shape[3], heat).mT
    return (SHARPNESS * (heat - THRESHOLD)).sigmoid()


class AttentionMining(Classification):
    """Hide what the model looks at for the true class, and add the probability that this class still gets."""

    def __init__(self, model: Any, recipe: Recipe, seed: int) -> None:
        super().__init__(model, recipe, seed)
        self.layer, self.weight = model.get_submodule(last_map(model)), recipe.task_weight or 1.0
        self.is_replayable = False

    @classmethod
    def check(cls, model: Any, recipe: Recipe, scored: ImageSet) -> None:
        last_map(model)

    def output(self, forward: Forward, images: Tensor, target: Tensor) -> TaskOutput:
        seen: list[Tensor] = []
        with self.layer.register_forward_hook(lambda _, __, maps: seen.append(maps)):
            loss, logits = super().output(forward, images, target)
        shares = target if target.ndim == 2 else F.one_hot(target, logits.shape[1])
        [gradients] = torch.autograd.grad((logits * shares).sum(), seen[0], retain_graph=True)
        hidden = images * (1 - hiding_mask(seen[0], gradients, images.shape[2:]))
        # With copies of the buffers, so that BN's running statistics stay those of whole images.
        buffers = {name: buffer.clone() for name, buffer in self.model.named_buffers()}
        left = forward(hidden, partial(functional_call, self.model, buffers))
        return TaskOutput(loss + self.weight * (left.softmax(1) * shares).sum(), logits)
