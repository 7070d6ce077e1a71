"""Recipes: everything about a run that changes its result, apart from the model, the data and the seed."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import timm
from pydantic import Field, model_validator

from bp_zoo.errors import ZooError
from bp_zoo.settings import Settings, read_settings, validated

RECIPES = Path(__file__).parent / "recipes"
Share = Annotated[float, Field(ge=0, lt=1)]


class Recipe(Settings):
    """The keys of a recipe file; docs/training.md explains each."""

    epochs: int = Field(ge=1)
    batch_size: int = Field(ge=2)
    lr: float = Field(gt=0)
    pretrained: bool = False
    zero_init_last: bool = False

    optimizer: Literal["sgd", "adamw"] = "sgd"
    head_lr: float | None = Field(None, gt=0)
    gate_lr: float | None = Field(None, gt=0)
    momentum: Share = 0.9
    nesterov: bool = False
    weight_decay: float = Field(0.0, ge=0)
    decay_norms: bool = True

    schedule: Literal["step", "linear", "cosine"] = "cosine"
    warmup: Share = 0.0
    milestones: list[Share] = Field(default_factory=list)

    size: int | None = Field(None, ge=8, le=2048)
    augment: Literal["pad-crop", "resized-crop"] = "resized-crop"
    padding: int = Field(4, ge=0, le=256)
    min_area: float = Field(0.08, gt=0, le=1)
    flip: bool = True
    crop_pct: float | None = Field(None, ge=0.25, le=1)
    interpolation: Literal["bilinear", "bicubic"] | None = None
    normalize: Literal["model", "data"] = "model"

    label_smoothing: Share = 0.0
    mixup: float = Field(0.0, ge=0)
    cutmix: float = Field(0.0, ge=0)
    ema_decay: Share = 0.0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        rules = {
            "milestones go with schedule = 'step', and it needs them": bool(self.milestones)
            == (self.schedule == "step"),
            "nesterov needs optimizer = 'sgd' and a momentum": not self.nesterov
            or (self.optimizer == "sgd" and self.momentum),
            "mixup and cutmix need an even batch_size": not self.mixes or self.batch_size % 2 == 0,
        }
        for rule, holds in rules.items():
            if not holds:
                raise ValueError(rule)
        return self

    @property
    def mixes(self) -> bool:
        return bool(self.mixup or self.cutmix)

    def rate_factor(self, step: int, steps: int) -> float:
        """The learning rate of a step (from 0), as a share of the peak."""
        rising = round(self.warmup * steps)
        if step < rising:
            return (step + 1) / rising
        if self.schedule == "step":
            return 0.1 ** sum(step >= round(milestone * steps) for milestone in self.milestones)
        done = (step - rising) / (steps - rising)
        return 1 - done if self.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2


def load_recipe(name: str | Path, backbone: str = "", **overrides: Any) -> Recipe:
    """A shipped recipe by name, or a TOML file, as it applies to one backbone. Overrides of None are ignored."""
    keys = read_settings(name, RECIPES, "recipe")
    tables = keys.pop("backbones", {})
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise ZooError(f"recipe {name}: backbones must hold one table for each, as in [backbones.resnet50]")
    for other, table in tables.items():
        if not timm.is_model(other):
            raise ZooError(f"recipe {name}: [backbones.{other}] is not a timm model")
        validated(Recipe, keys | table, f"recipe {name}, [backbones.{other}]")
    given = {key: value for key, value in overrides.items() if value is not None}
    return validated(Recipe, keys | tables.get(backbone, {}) | given, f"recipe {name}")
