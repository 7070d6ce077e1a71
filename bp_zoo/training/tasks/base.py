"""What the trainer asks of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from bp_zoo.data.image_set import ImageSet
from bp_zoo.schema.recipe import Recipe


class Forward(Protocol):
    """The model, across the run's processes, or else another network. At the run's precision; gives fp32 logits."""

    def __call__(self, images: Tensor, network: Callable[[Tensor], Tensor] | None = None) -> Tensor: ...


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

    @classmethod  # noqa: B027
    def check(cls, model: Any, recipe: Recipe, scored: ImageSet) -> None:
        """Refuse a run that the task cannot serve, before its folder is made."""

    def adjust_gradients(self) -> None:  # noqa: B027
        """Change the whole batch's gradients, before the optimiser's step."""
