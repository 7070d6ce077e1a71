"""Tasks: what a training step computes from a micro-batch, up to the loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch.nn.functional as F
from timm.data import Mixup
from torch import Tensor

from bp_zoo.models.insertion import attention_blocks
from bp_zoo.schema.recipe import Recipe
from bp_zoo.training.batches import MIX, stream_seed
from bp_zoo.utils.errors import ZooError

Forward = Callable[[Tensor], Tensor]  # the model, at the run's precision and across its processes; gives fp32 logits


class TaskOutput(NamedTuple):
    loss: Tensor  # summed over the micro-batch, so that micro-batches of any sizes add up
    logits: Tensor  # (batch, classes)


class Task(ABC):
    """A task keeps no state between steps. It draws from the seed and the step, so that a run resumes exactly."""

    is_replayable = False  # whether it ignores the step, so that a GPU may record it once and replay that

    def __init__(self, model: Any, recipe: Recipe, seed: int) -> None:
        self.model, self.recipe, self.seed = model, recipe, seed

    @abstractmethod
    def __call__(self, forward: Forward, images: Tensor, labels: Tensor, step: int) -> TaskOutput:
        """Return the loss of normalised images (batch, channels, height, width) with labels (batch,)."""


class Classification(Task):
    """Cross-entropy with the recipe's smoothing, mixup and CutMix, plus any loss that a block brings."""

    def __init__(self, model: Any, recipe: Recipe, seed: int) -> None:
        super().__init__(model, recipe, seed)
        self.blocks = list(attention_blocks(model).values())
        self.mixup, self.is_replayable = None, not recipe.mixes
        if recipe.mixes:
            self.mixup = Mixup(recipe.mixup, recipe.cutmix, label_smoothing=0, num_classes=model.num_classes)

    def __call__(self, forward: Forward, images: Tensor, labels: Tensor, step: int) -> TaskOutput:
        target = labels
        if self.mixup:
            np.random.seed(stream_seed(self.seed, MIX, step))  # timm draws from numpy's global stream
            images, target = self.mixup(images, labels)
        logits = forward(images)
        loss = F.cross_entropy(logits, target, reduction="sum", label_smoothing=self.recipe.label_smoothing)
        for block in self.blocks:
            if (extra := block.auxiliary_loss(target)) is not None:
                loss = loss + extra
        return TaskOutput(loss, logits)


TASKS: dict[str, type[Task]] = {"classification": Classification}  # by the recipe's `task`


def find_task(name: str) -> type[Task]:
    if name not in TASKS:
        raise ZooError(f"there is no task {name!r}; choose from {', '.join(TASKS)}")
    return TASKS[name]
