"""The usual task, on which the others build."""

from typing import Any

import numpy as np
import torch.nn.functional as F
from timm.data import Mixup
from torch import Tensor

from bp_zoo.models.insertion import attention_blocks
from bp_zoo.schema.recipe import Recipe
from bp_zoo.training.batches import MIX, stream_seed
from bp_zoo.training.tasks.base import Forward, Task, TaskOutput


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
        return self.output(forward, images, target)

    def output(self, forward: Forward, images: Tensor, target: Tensor) -> TaskOutput:
        """Return the loss of mixed images. `target` holds class indices or, under mixup, probabilities."""
        logits = forward(images)
        loss = self._cross_entropy(logits, target)
        for block in self.blocks:
            if (extra := block.auxiliary_loss(target)) is not None:
                loss = loss + extra
            if (features := block.auxiliary_features()) is not None:
                loss = loss + self._cross_entropy(forward(features, self._classify), target)
        return TaskOutput(loss, logits)

    def _classify(self, features: Tensor) -> Tensor:
        classifier = self.model.get_classifier()
        return F.linear(features, classifier.weight.flatten(1), classifier.bias)  # it may be a 1x1 convolution

    def _cross_entropy(self, logits: Tensor, target: Tensor) -> Tensor:
        return F.cross_entropy(logits, target, reduction="sum", label_smoothing=self.recipe.label_smoothing)
