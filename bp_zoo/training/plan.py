"""From a user's request to a fully decided run: the recipe, the images in their order, the fresh model."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import timm
import torch
from timm.models.resnet import BasicBlock, Bottleneck

from bp_zoo.attention import PLAIN, find_block
from bp_zoo.data.fingerprints import digest
from bp_zoo.data.image_set import ImageSet
from bp_zoo.data.labels import imagenet_classes
from bp_zoo.data.partition import Partition, partition
from bp_zoo.data.preprocess import Framing, Preprocessing, are_small
from bp_zoo.data.source import Source
from bp_zoo.errors import ZooError
from bp_zoo.evaluation.history import History
from bp_zoo.files import sha256
from bp_zoo.models.cifar import CIFAR_BACKBONES
from bp_zoo.models.names import check_name, class_names, load_model, options_of, parts_of_model, weights_file
from bp_zoo.models.placement import last_norm
from bp_zoo.models.resnet import BACKBONES, parts_of
from bp_zoo.models.tags import untrained
from bp_zoo.settings import shipped_name
from bp_zoo.training.recipe import RECIPES, Recipe, load_recipe

STATISTICS_PIXELS = 10_000 * 32 * 32


@dataclass(frozen=True)
class Request:
    """What a user asks for. None means the recipe's value."""

    model: str
    data: str
    recipe: str | None = None
    epochs: int | None = None
    seed: int = 0
    pretrained: bool | None = None
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def parts(self) -> tuple[str, str]:
        """The backbone and the block."""
        return parts_of(self.model.partition(".")[0])

    def check(self) -> None:
        """Refuse what can be refused without reading any data."""
        if not 0 <= self.seed < 2**32:
            raise ZooError(f"the seed must be from 0 to {2**32 - 1}, not {self.seed}")
        check_name(self.model)
        if self.options:
            if self.parts[1] == PLAIN:
                raise ZooError(f"{self.model} has no block of the zoo, so it takes no options")
            find_block(self.parts[1], self.options).sample(**self.options)
        load_recipe(self.recipe or "cifar-30", epochs=self.epochs)

    @property
    def asks_for_weights(self) -> bool | None:
        """A tag, a Hub id or a folder names weights, and so implies `pretrained`. None leaves it to the recipe."""
        names_weights = "." in self.model or not timm.is_model(self.model)
        return True if self.pretrained is None and names_weights else self.pretrained

    def decide_recipe(self, images: ImageSet) -> tuple[str, Recipe]:
        """The recipe's name and values."""
        pretrained = self.asks_for_weights
        if self.recipe or pretrained:
            name = shipped_name(self.recipe or "finetune", RECIPES)
        elif self.data == "digits":
            name = "digits"
        else:
            name = "cifar-30" if self.parts[0] in CIFAR_BACKBONES or are_small(images) else "paper-imagenet"
        return name, load_recipe(name, self.parts[0], epochs=self.epochs, pretrained=pretrained)


@dataclass(frozen=True)
class Images:
    """The images of a run, in hash order, so that no run depends on file names or on the order of rows."""

    source: Source
    parts: Partition
    past: History  # of the weights that the run starts from
    train: ImageSet
    test: ImageSet
    _statistics: dict[Framing, Preprocessing] = field(default_factory=dict)

    @classmethod
    def of(cls, source: Source, past: History | None = None) -> "Images":
        past = past or History()
        parts = partition(source, past.trained)
        train, test = (images.take(np.argsort(images.hashes, kind="stable")) for images in (parts.train, parts.test))
        return cls(source, parts, past, train, test)

    @cached_property
    def facts(self) -> dict[str, Any]:
        """What a run records of them."""
        facts: dict[str, Any] = {"train": self.train.name, "test": self.test.name, "left_out": self.parts.left_out}
        return facts | {"train_digest": digest(self.train.hashes), "test_digest": digest(self.test.hashes)}

    def standardising(self, framing: Framing) -> Preprocessing:
        """Preprocessing by each channel's mean and deviation over the first training images."""
        if framing not in self._statistics:
            sample = range(min(len(self.train), STATISTICS_PIXELS // framing.input_size[1] ** 2))
            pixels = np.stack([framing(self.train.image(i)) for i in sample]).reshape(-1, 3)
            shares = np.stack([np.bincount(channel, minlength=256) for channel in pixels.T]) / len(pixels)
            levels = np.arange(256) / 255
            mean = shares @ levels
            std = np.sqrt(np.maximum(shares @ levels**2 - mean**2, 1e-4))
            self._statistics[framing] = Preprocessing(framing, *(tuple(v.round(4).tolist()) for v in (mean, std)))
        return self._statistics[framing]


@dataclass(frozen=True)
class Plan:
    """A run, ready for its first step."""

    request: Request
    recipe_name: str
    recipe: Recipe
    images: Images
    model: Any
    base: dict[str, Any] | None  # the pretrained weights that the run starts from

    @classmethod
    def of(cls, request: Request, images: Images) -> "Plan":
        name, recipe = request.decide_recipe(images.train)
        classes = images.train.classes
        torch.manual_seed(request.seed)
        head = {} if recipe.pretrained else {"num_classes": len(classes)}
        model = load_model(request.model, pretrained=recipe.pretrained, **head, **request.options)
        base = _base_of(model) if recipe.pretrained else None
        if base and class_names(model) != classes:
            torch.manual_seed(request.seed)  # the same new classifier for every block
            model.reset_classifier(len(classes))
        for unit in model.modules() if not base else ():
            if isinstance(unit, BasicBlock | Bottleneck):
                torch.nn.init.constant_(unit.get_parameter(f"{last_norm(unit)}.weight"), not recipe.zero_init_last)
        if not base and request.parts[0] in BACKBONES:  # not that of whichever weights each block happens to have
            model.pretrained_cfg |= untrained(request.parts[0]).to_dict()
        _describe(model, recipe, images)
        return cls(request, name, recipe, images, model, base)

    @property
    def identity(self) -> dict[str, Any]:
        """Two runs with equal identities are the same run."""
        backbone, block = parts_of_model(self.model)
        return {
            "architecture": self.model.pretrained_cfg["architecture"],
            "backbone": backbone,
            "block": block,
            "options": options_of(self.model),
            "start": self.base and self.base["digest"],
            "seed": self.request.seed,
            "recipe": self.recipe.model_dump(),
            "train_digest": self.images.facts["train_digest"],
            "test_digest": self.images.facts["test_digest"],
        }


def _base_of(model: Any) -> dict[str, Any]:
    """Where pretrained weights came from. The digest is their file's, which all grafts of one backbone share."""
    cfg, file = model.pretrained_cfg, weights_file(model)
    checksum = (
        sha256(file)
        if file
        else hashlib.sha256(b"".join(t.numpy().tobytes() for t in model.state_dict().values())).hexdigest()
    )
    repo = cfg.get("hf_hub_id", "").partition("@")[0] or None
    return {"repo": repo, "license": cfg.get("license"), "digest": checksum[:16]}


def _describe(model: Any, recipe: Recipe, images: Images) -> None:
    """Give the model the class names and the preprocessing that it is about to be trained with."""
    own, train = Preprocessing.of(model), images.train
    channels, side, _ = own.framing.input_size
    if channels != 3:
        raise ZooError("training reads RGB images, and this model takes one channel")
    side = recipe.size or side
    if side != own.framing.input_size[1] and model.pretrained_cfg.get("fixed_input_size"):
        raise ZooError(f"this model takes {own.framing.input_size[1]} pixels only, and the recipe's size is {side}")
    framing = replace(
        own.framing,
        input_size=(3, side, side),
        crop_pct=recipe.crop_pct or own.framing.crop_pct,
        interpolation=recipe.interpolation or own.framing.interpolation,
    )
    chosen = images.standardising(framing) if recipe.normalize == "data" else replace(own, framing=framing)
    kept = ("architecture", "first_conv", "classifier", "fixed_input_size")
    cfg = {key: model.pretrained_cfg[key] for key in kept if key in model.pretrained_cfg} | chosen.as_cfg()
    cfg |= {"num_classes": len(train.classes), "label_names": train.classes}
    cfg["pool_size"] = model.pretrained_cfg.get("pool_size") if side == own.framing.input_size[1] else None
    if train.is_imagenet:
        cfg["label_descriptions"] = {name: imagenet_classes().get(name, name) for name in train.classes}
    model.pretrained_cfg = model.default_cfg = cfg
