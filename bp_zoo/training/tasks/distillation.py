"""Distillation (Hinton, Vinyals and Dean, 2015), from any model that knows the data's classes."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from bp_zoo.data.copies import identities
from bp_zoo.data.image_set import ImageSet
from bp_zoo.data.preprocess import Preprocessing, resized
from bp_zoo.evaluation.history import history_of
from bp_zoo.models.names import class_names, load_model, parse_model
from bp_zoo.schema.recipe import Recipe
from bp_zoo.training.tasks.base import Forward, TaskOutput
from bp_zoo.training.tasks.classification import Classification
from bp_zoo.utils.errors import ZooError, some


def _teacher_for(model: Any, name: str) -> tuple[Any, list[int]]:
    """Return the teacher, and its output for each of the model's classes."""
    with torch.random.fork_rng([]):
        teacher = load_model(name).eval().requires_grad_(False)
    known = {label.casefold(): index for index, label in enumerate(class_names(teacher) or [])}
    wanted = [label.casefold() for label in class_names(model) or []]
    if not known and teacher.num_classes == model.num_classes:
        return teacher, list(range(model.num_classes))
    if unknown := [label for label in wanted if label not in known]:
        raise ZooError(f"the teacher {name} does not know the classes {some(unknown)}; fine-tune it on this data first")
    return teacher, [known[label] for label in wanted]


class Distillation(Classification):
    """(1 − α) cross-entropy + α T² KL(teacher ‖ model), both at temperature T. The teacher gets its own input size."""

    def __init__(self, model: Any, recipe: Recipe, seed: int) -> None:
        super().__init__(model, recipe, seed)
        teacher, outputs = _teacher_for(model, str(recipe.teacher))
        device, own, its = next(model.parameters()).device, Preprocessing.of(model), Preprocessing.of(teacher)
        self.teacher, self.outputs = teacher.to(device), torch.tensor(outputs, device=device)
        self.size = its.transform.input_size[1]
        mean, std, its_mean, its_std = (
            torch.tensor(values, device=device)[:, None, None] for values in (own.mean, own.std, its.mean, its.std)
        )
        self.scale, self.shift, self.is_replayable = std / its_std, (mean - its_mean) / its_std, False

    @classmethod
    def check(cls, model: Any, recipe: Recipe, scored: ImageSet) -> None:
        _teacher_for(model, name := str(recipe.teacher))
        if seen := np.isin(identities(scored), history_of(parse_model(name)).trained).sum():
            raise ZooError(f"the teacher {name} was trained on {seen:,} of the images that this run is scored on")

    def output(self, forward: Forward, images: Tensor, target: Tensor) -> TaskOutput:
        loss, logits = super().output(forward, images, target)
        with torch.no_grad():
            taught = forward(resized(images * self.scale + self.shift, self.size), self.teacher)[:, self.outputs]
        temperature, share = self.recipe.temperature, self.recipe.task_weight or 0.5
        ours, theirs = ((each / temperature).log_softmax(1) for each in (logits, taught))
        divergence = F.kl_div(ours, theirs, reduction="sum", log_target=True)
        return TaskOutput((1 - share) * loss + share * temperature**2 * divergence, logits)
