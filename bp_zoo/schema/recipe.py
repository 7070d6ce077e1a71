"""A recipe: how a run trains, apart from its model, its data and its seed."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from bp_zoo.schema.run import RecipeValues
from bp_zoo.schema.settings import Settings

Share = Annotated[float, Field(ge=0, lt=1)]


class Recipe(Settings):
    """The keys of a recipe file; docs/training.md explains each.

    Stored runs lack the keys that were added after them. So a new key's default must keep the old behaviour, and no
    default may change.
    """

    epochs: int = Field(ge=1)
    batch_size: int = Field(ge=2)
    lr: float = Field(gt=0)
    task: str = "classification"
    task_weight: float | None = Field(None, gt=0)
    teacher: str | None = None
    temperature: float = Field(4.0, gt=0)
    pretrained: bool = False
    zero_init_last: bool = False
    probe_start: bool = False
    freeze_statistics: bool = False

    optimizer: Literal["sgd", "adamw"] = "sgd"
    head_lr: float | None = Field(None, gt=0)
    gate_lr: float | None = Field(None, gt=0)
    block_lr: float | None = Field(None, gt=0)
    momentum: Share = 0.9
    nesterov: bool = False
    weight_decay: float = Field(0.0, ge=0)
    decay_norms: bool = True
    decay_blocks: bool = True
    muon_lr: float | None = Field(None, gt=0)
    muon_momentum: Share = 0.8

    schedule: Literal["step", "linear", "cosine"] = "cosine"
    warmup: Share = 0.0
    milestones: list[Share] = Field(default_factory=list)

    size: int | None = Field(None, ge=8, le=2048)
    sizes: list[Annotated[int, Field(ge=8, le=2048)]] = Field(default_factory=list)
    augment: Literal["pad-crop", "resized-crop"] = "resized-crop"
    padding: int = Field(4, ge=0, le=256)
    padding_mode: Literal["zeros", "reflect"] = "zeros"
    min_area: float = Field(0.08, gt=0, le=1)
    flip: bool = True
    alternate_flips: bool = False
    crop_pct: float | None = Field(None, ge=0.25, le=1)
    interpolation: Literal["bilinear", "bicubic"] | None = None
    normalize: Literal["model", "data"] = "model"

    rare_class_margin: bool = False
    label_smoothing: Share = 0.0
    mixup: float = Field(0.0, ge=0)
    cutmix: float = Field(0.0, ge=0)
    ema_decay: Share = 0.0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.milestones) != (self.schedule == "step"):
            raise ValueError("milestones go with schedule = 'step', and it needs them")
        if self.nesterov and not (self.optimizer == "sgd" and self.momentum):
            raise ValueError("nesterov needs optimizer = 'sgd' and a momentum")
        if self.block_lr and self.gate_lr:
            raise ValueError("block_lr and gate_lr both set the blocks' rate; give one")
        if self.mixes and self.batch_size % 2:
            raise ValueError("mixup and cutmix need an even batch_size")
        if bool(self.teacher) != (self.task == "distillation"):
            raise ValueError("teacher goes with task = 'distillation', and it needs one")
        if self.teacher and (self.task_weight or 0) > 1:
            raise ValueError("in distillation, task_weight is the teacher's share of the loss, and at most 1")
        if self.alternate_flips and not self.flip:
            raise ValueError("alternate_flips needs flip = true")
        if self.sizes and max(self.sizes) > (self.size or 0):
            raise ValueError("sizes needs a size, which none of them exceeds")
        return self

    @property
    def mixes(self) -> bool:
        return bool(self.mixup or self.cutmix)

    def size_in(self, epoch: int) -> int | None:
        """Return the training size of an epoch (from 0): `sizes` share the run equally, and the last ends it."""
        return self.sizes[((epoch + 1) * len(self.sizes) - 1) // self.epochs] if self.sizes else self.size

    def rate_factor(self, step: int, steps: int) -> float:
        """Return the learning rate of a step (from 0), as a share of the peak."""
        rising = round(self.warmup * steps)
        if step < rising:
            return (step + 1) / rising
        if self.schedule == "step":
            return 0.1 ** sum(step >= round(milestone * steps) for milestone in self.milestones)
        done = (step - rising) / (steps - rising)
        return 1 - done if self.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2


def changed_values(values: RecipeValues) -> RecipeValues:
    """Return the values that differ from their defaults. They identify a recipe, whatever keys are added later."""
    defaults = {key: field.get_default(call_default_factory=True) for key, field in Recipe.model_fields.items()}
    return {key: value for key, value in values.items() if key not in defaults or value != defaults[key]}
