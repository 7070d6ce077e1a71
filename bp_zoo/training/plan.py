"""From a user's request to a fully decided run: the recipe, the images in their order, the fresh model."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from bp_zoo.attention import find_block
from bp_zoo.data.fingerprints import digest
from bp_zoo.data.image_set import ImageSet
from bp_zoo.data.labels import imagenet_classes
from bp_zoo.data.partition import Partition, partition
from bp_zoo.data.preprocess import EvalTransform, Pixels, Preprocessing, are_small
from bp_zoo.data.source import Source
from bp_zoo.evaluation.history import History
from bp_zoo.models.adapters import adapter_for
from bp_zoo.models.cifar import CIFAR_BACKBONES
from bp_zoo.models.loading import LOG
from bp_zoo.models.names import class_names, load_model, options_of, parts_of_model, weights_file
from bp_zoo.models.resnet import BACKBONES
from bp_zoo.models.tags import untrained
from bp_zoo.schema.model import PLAIN, ModelSpec, Options
from bp_zoo.schema.recipe import Recipe
from bp_zoo.schema.run import BaseWeights, Fold, RunData, RunSpec
from bp_zoo.schema.settings import shipped_name, validated
from bp_zoo.training.probe import can_probe
from bp_zoo.training.recipe import RECIPES, SMALL_RECIPE, load_recipe
from bp_zoo.training.run_folder import Arithmetic
from bp_zoo.training.tasks import find_task
from bp_zoo.utils.errors import ZooError, some
from bp_zoo.utils.files import sha256
from bp_zoo.utils.machine import switched

STATISTICS_PIXELS = 10_000 * 32 * 32


@dataclass(frozen=True)
class Request:
    """What a user asks for. None means the recipe's value."""

    model: ModelSpec
    data: str
    recipe: str | None = None
    epochs: int | None = None
    seed: int = 0
    pretrained: bool | None = None
    options: Options = field(default_factory=dict)
    begun: Recipe | None = None  # the values of `recipe` in the folder that is being resumed

    def check(self) -> None:
        """Refuse what can be refused without reading any data."""
        if not 0 <= self.seed < 2**32:
            raise ZooError(f"the seed must be from 0 to {2**32 - 1}, not {self.seed}")
        if self.options:
            if self.model.block == PLAIN:
                raise ZooError(f"{self.model} has no block of the zoo, so it takes no options")
            find_block(self.model.block, self.options).sample(**self.options)
        find_task(self.values(self.recipe or SMALL_RECIPE).task)

    @property
    def asks_for_weights(self) -> bool | None:
        """A tag, a Hub id or a folder names weights, and so implies `pretrained`. None leaves it to the recipe."""
        return True if self.pretrained is None and self.model.names_weights else self.pretrained

    def recipe_name(self, images: ImageSet) -> str:
        """Return the recipe that was asked for, or else one to suit the model and the images."""
        if self.recipe or self.asks_for_weights:
            return shipped_name(self.recipe or "finetune", RECIPES)
        if self.data == "digits":
            return "digits"
        return SMALL_RECIPE if self.model.backbone in CIFAR_BACKBONES or are_small(images) else "paper-imagenet"

    def values(self, recipe: str) -> Recipe:
        """Return a recipe as it applies to this request."""
        asked = {"epochs": self.epochs, "pretrained": self.asks_for_weights}
        if not self.begun:
            return load_recipe(recipe, self.model.backbone, **asked)
        given = {key: value for key, value in asked.items() if value is not None}
        return validated(Recipe, self.begun.model_dump() | given, f"recipe {recipe}")


@dataclass(frozen=True)
class Images:
    """The images of a run, in hash order, so that no run depends on file names or on the order of rows."""

    source: Source
    parts: Partition
    past: History  # of the weights that the run starts from
    train: ImageSet
    test: ImageSet
    _statistics: dict[EvalTransform, Preprocessing] = field(default_factory=dict)
    _pixels: dict[tuple[int, EvalTransform, torch.device], Pixels] = field(default_factory=dict)

    @classmethod
    def of(cls, source: Source) -> "Images":
        return cls.of_parts(source, partition(source), History())

    @classmethod
    def of_parts(cls, source: Source, parts: Partition, past: History) -> "Images":
        train, test = (images.take(np.argsort(images.hashes, kind="stable")) for images in (parts.train, parts.test))
        return cls(source, parts, past, train, test)

    @cached_property
    def facts(self) -> RunData:
        """What a run records of them."""
        facts = RunData(
            train=self.train.name,
            test=self.test.name,
            left_out=self.parts.left_out,
            train_digest=digest(self.train.hashes),
            test_digest=digest(self.test.hashes),
        )
        if fold := self.source.options.fold:
            number, folds = map(int, fold.split("/"))
            whole = f"{self.source.read(self.source.train_split).name} in {folds} folds"
            every = digest(np.concatenate([self.train.hashes, self.parts.given_test.hashes]))
            facts["fold"] = Fold(number=number, of=folds, whole=whole, digest=every)
        return facts

    @cached_property
    def history(self) -> History:
        """What a model has seen after training on them."""
        return History.of(self.source, self.train, self.test).after(self.past)

    def pixels(self, images: ImageSet, transform: EvalTransform, device: torch.device, threads: int) -> Pixels:
        """Return the pixels of `train` or `test`. The runs of one process decode them once."""
        key = id(images), transform, device
        if key not in self._pixels:
            self._pixels[key] = Pixels(images, transform, device, threads)
        return self._pixels[key]

    def standardising(self, transform: EvalTransform) -> Preprocessing:
        """Return preprocessing by each channel's mean and deviation over the first training images."""
        if transform not in self._statistics:
            sample = range(min(len(self.train), STATISTICS_PIXELS // transform.input_size[1] ** 2))
            pixels = np.stack([transform(self.train.image(i)) for i in sample]).reshape(-1, 3)
            shares = np.stack([np.bincount(channel, minlength=256) for channel in pixels.T]) / len(pixels)
            levels = np.arange(256) / 255
            mean = shares @ levels
            std = np.sqrt(np.maximum(shares @ levels**2 - mean**2, 1e-4))
            self._statistics[transform] = Preprocessing(transform, *(tuple(v.round(4).tolist()) for v in (mean, std)))
        return self._statistics[transform]


@dataclass(frozen=True)
class Plan:
    """A run, ready for its first step."""

    request: Request
    recipe_name: str
    recipe: Recipe
    images: Images
    model: Any
    base: BaseWeights | None
    probes: bool  # whether the classifier is yet to be fitted to the frozen features

    @classmethod
    def of(cls, request: Request, images: Images) -> "Plan":
        recipe = request.values(name := request.recipe_name(images.train))
        classes = images.train.classes
        torch.manual_seed(request.seed)
        head = {} if recipe.pretrained else {"num_classes": len(classes)}
        with switched(LOG, disabled=True):  # a graft is about to be trained
            model = load_model(request.model, pretrained=recipe.pretrained, **head, **request.options)
        base = _base_of(model) if recipe.pretrained else None
        if is_new := bool(base) and class_names(model) != classes:
            torch.manual_seed(request.seed)  # the same new classifier for every block
            model.reset_classifier(len(classes))
        if not base and (adapter := adapter_for(model)):
            for scale in adapter.last_norm_scales(model):
                torch.nn.init.constant_(scale, 0.0 if recipe.zero_init_last else 1.0)
        if not base and request.model.backbone in BACKBONES:  # not that of whichever weights each block happens to have
            model.pretrained_cfg |= untrained(request.model.backbone).to_dict()
        _describe(model, recipe, images)
        find_task(recipe.task).check(model, recipe, images.test)
        return cls(request, name, recipe, images, model, base, is_new and recipe.probe_start and can_probe(model))

    def spec(self, arithmetic: Arithmetic) -> RunSpec:
        backbone, block = parts_of_model(self.model)
        named = self.request.model.architecture if block != PLAIN else ""  # any backbone is saved under one name
        return {
            "architecture": named or self.model.pretrained_cfg["architecture"],
            "backbone": backbone,
            "block": block,
            "options": options_of(self.model),
            "start": self.base["digest"] if self.base else None,
            "seed": self.request.seed,
            "recipe": self.recipe.model_dump(),
            "train_digest": self.images.facts["train_digest"],
            "test_digest": self.images.facts["test_digest"],
            "train_precision": arithmetic.precision,
            "micro_batches": arithmetic.micro_batches,
        }


def _base_of(model: Any) -> BaseWeights:
    """Return where pretrained weights came from. The digest is their file's, which all grafts of one backbone share."""
    cfg, file = model.pretrained_cfg, weights_file(model)
    if file:
        checksum = sha256(file)
    else:
        checksum = hashlib.sha256(b"".join(t.numpy().tobytes() for t in model.state_dict().values())).hexdigest()
    repo = cfg.get("hf_hub_id", "").partition("@")[0] or None
    return {"repo": repo, "license": cfg.get("license"), "digest": checksum[:16]}


def _describe(model: Any, recipe: Recipe, images: Images) -> None:
    """Give the model the class names and the preprocessing that it is about to be trained with."""
    own, train = Preprocessing.of(model), images.train
    channels, image_size, _ = own.transform.input_size
    if channels != 3:
        raise ZooError("training reads RGB images, and this model takes one channel")
    image_size = recipe.size or image_size
    others = sorted({image_size, *recipe.sizes} - {own.transform.input_size[1]})
    if others and model.pretrained_cfg.get("fixed_input_size"):
        raise ZooError(
            f"this model takes {own.transform.input_size[1]} pixels only, and the recipe uses {some(others)}"
        )
    transform = replace(
        own.transform,
        input_size=(3, image_size, image_size),
        crop_pct=recipe.crop_pct or own.transform.crop_pct,
        interpolation=recipe.interpolation or own.transform.interpolation,
    )
    chosen = images.standardising(transform) if recipe.normalize == "data" else replace(own, transform=transform)
    kept = ("architecture", "first_conv", "classifier", "fixed_input_size")
    cfg = {key: model.pretrained_cfg[key] for key in kept if key in model.pretrained_cfg} | dict(chosen.as_cfg())
    cfg |= {"num_classes": len(train.classes), "label_names": train.classes}
    cfg["pool_size"] = model.pretrained_cfg.get("pool_size") if image_size == own.transform.input_size[1] else None
    if train.is_imagenet:
        cfg["label_descriptions"] = {name: imagenet_classes().get(name, name) for name in train.classes}
    model.pretrained_cfg = model.default_cfg = cfg
