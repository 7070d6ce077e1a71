"""What a comparison consists of: backbones, blocks with their options, and seeds."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Self

import timm
from pydantic import Field, field_validator, model_validator
from timm.models import get_pretrained_cfg

from bp_zoo.analysis.dunnett import plain_seeds
from bp_zoo.attention import BLOCKS, PAPER_BLOCKS
from bp_zoo.attention.options import parse_block
from bp_zoo.comparison.folder import ComparisonFolder
from bp_zoo.data.image_set import ImageSet
from bp_zoo.data.preprocess import are_small
from bp_zoo.models.cifar import CIFAR_BACKBONES
from bp_zoo.models.loading import GRAFT_PREFIX
from bp_zoo.models.names import parse_model
from bp_zoo.models.resnet import BACKBONES
from bp_zoo.models.tags import GRAFT_SOURCES, GRAFTED_BACKBONES
from bp_zoo.schema.data_options import MAX_FOLDS, DataOptions
from bp_zoo.schema.model import PLAIN, architecture, block_label
from bp_zoo.schema.score import Metric
from bp_zoo.schema.settings import read_settings, validated
from bp_zoo.training.plan import Request
from bp_zoo.training.recipe import SMALL_RECIPE
from bp_zoo.training.run_folder import RunFolder
from bp_zoo.utils.errors import ZooError

FILES = Path(__file__).parent / "files"
MAX_SEEDS = 100


@dataclass(frozen=True)
class Job:
    """One run of a comparison, and its folder within the comparison's."""

    request: Request
    fold: str | None = None

    @property
    def variant(self) -> str:
        return block_label(self.request.model.architecture, self.request.options).replace(":", "-")

    @property
    def folder(self) -> Path:
        return Path(self.variant, f"seed{self.request.seed}")


class Design(DataOptions):
    """The keys of a comparison file. What is left out is chosen to suit the images."""

    data: str
    backbones: list[str] = Field(default_factory=list)
    blocks: list[str] = Field(default_factory=lambda: list(PAPER_BLOCKS), min_length=1)
    seeds: int | Annotated[list[int], Field(min_length=1, max_length=MAX_SEEDS)] | None = None
    plain_seeds: int | None = Field(None, ge=1, le=2 * MAX_SEEDS)
    resolution: float | None = Field(None, gt=0)
    folds: int | None = Field(None, ge=2, le=MAX_FOLDS)
    metric: Metric = "top1"
    recipe: str | None = None
    epochs: int | None = None

    @field_validator("metric", mode="before")
    @classmethod
    def _as_its_column_is_named(cls, name: object) -> object:
        return re.sub("[ -]", "_", name.strip().lower()).replace("top_", "top") if isinstance(name, str) else name

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if isinstance(count := self.seeds, int) and not 0 < count <= MAX_SEEDS:
            raise ValueError(f"seeds counts from 1 to {MAX_SEEDS}; for that seed alone, write a list: {count},{count}")
        if self.resolution and (self.folds or self.plain_seeds or isinstance(self.seeds, list) or self.seeds == 1):
            raise ValueError("resolution plans the seeds from a first 2 or more, so it goes without folds or a list")
        if self.folds and self.plain_seeds:
            raise ValueError("folds are paired, so the plain network has no seeds of its own")
        return self

    @classmethod
    def of(cls, file: str | Path | None, **given: Any) -> "Design":
        """Return a file's design, if one is named, with the given keys on top.

        Checked as far as it can be without data.
        """
        keys = read_settings(file, FILES, "comparison") if file else {}
        if file and isinstance(keys.get("recipe"), str) and (beside := Path(file).parent / keys["recipe"]).is_file():
            keys["recipe"] = str(beside)
        keys |= {key: value for key, value in given.items() if value is not None}
        design = validated(cls, keys, f"comparison {file}" if file else "comparison")
        for name in design.backbones:
            if not timm.is_model(name) or parse_model(name).block != PLAIN or "." in name:
                choices = f"{', '.join(BACKBONES)}, or another of timm's convolutional networks, without a tag"
                raise ZooError(f"there is no backbone {name}; choose from {choices}")
        for request in design._requests("resnet18", design.recipe or SMALL_RECIPE, None):
            for seed in (min(design.seed_list), max(design.seed_list)):
                replace(request, seed=seed).check()
        return design

    @property
    def data_options(self) -> DataOptions:
        return DataOptions.given(self.model_dump(include=set(DataOptions.model_fields)), self.data)

    def within(self, folder: ComparisonFolder) -> "Design":
        """Return the design with the folder's folds, where it names none."""
        folds = self.folds or folder.plan["folds"]
        return validated(Design, self.model_dump() | {"folds": folds}, f"the comparison in {folder.path}")

    @property
    def seed_list(self) -> list[int]:
        """The seeds of each block's runs. In a cross-validation each fold has its own, to be independent."""
        seeds = self.seeds or (1 if self.folds else 3)
        listed, folds = list(range(seeds)) if isinstance(seeds, int) else list(dict.fromkeys(seeds)), self.folds or 1
        return [seed * folds + fold for seed in listed for fold in range(folds)]

    def jobs(self, images: ImageSet, folder: ComparisonFolder | None = None) -> list[Job]:
        """Return every run, a seed at a time, so that an unfinished comparison is still balanced."""
        small, begun = are_small(images), folder.begun() if folder else []
        backbones = self.backbones or ["cifar_resnet20" if small else "resnet18"]
        photos = not small and self.data != "imagenet" and not any(name in CIFAR_BACKBONES for name in backbones)
        name = self.recipe or (begun[0].recipe(None)[0] if begun else None)
        name = Request(parse_model(backbones[0]), self.data, name, pretrained=photos or None).recipe_name(images)
        requests = []
        for backbone in dict.fromkeys(backbones):
            own = (run for run in begun if (found := run.description()) and found["backbone"] == backbone)
            requests += self._requests(backbone, name, next(own, None))
        jobs = [
            Job(replace(request, seed=seed), f"{seed % self.folds + 1}/{self.folds}" if self.folds else None)
            for seed in self.seed_list
            for request in requests
        ]
        plain = [Job(request) for request in requests if request.model.block == PLAIN]
        wanted = self._plain_count(len(requests) // len(plain) - 1, [job.variant for job in plain], folder)
        extra = [seed for seed in range(wanted) if seed not in self.seed_list][: max(0, wanted - len(self.seed_list))]
        return jobs + [Job(replace(job.request, seed=seed)) for seed in extra for job in plain]

    def _plain_count(self, blocks: int, baselines: list[str], folder: ComparisonFolder | None) -> int:
        """Return the plain network's seeds, or 0 for a block's. Blocks that are added later bring no more of them."""
        if self.plain_seeds or self.folds or isinstance(self.seeds, list) or (folder and not folder.plan["more_plain"]):
            return self.plain_seeds or 0
        planned, seeds = folder.planned() if folder else {}, len(self.seed_list)
        is_settled = any(count >= seeds for variant, count in planned.items() if variant not in baselines)
        return (is_settled and planned.get(baselines[0])) or plain_seeds(seeds, blocks)

    def _requests(self, backbone: str, recipe: str, begun: RunFolder | None) -> list[Request]:
        """Return a request for the plain network and for each block. `begun` is a run that binds the recipe."""
        blocks = {block_label(*parsed): parsed for parsed in map(parse_block, [PLAIN, *self.blocks])}
        stored = begun.recipe(self.recipe)[1] if begun else None
        shared = Request(parse_model(backbone), self.data, recipe, self.epochs, begun=stored)
        grafted = shared.values(recipe).pretrained
        cfg = get_pretrained_cfg(backbone)
        if grafted and (backbone in CIFAR_BACKBONES or not (cfg and cfg.has_weights)):
            raise ZooError(f"recipe {recipe} starts from grafted weights, and {backbone} has none from ImageNet")
        tag = GRAFT_SOURCES[0] if backbone in GRAFTED_BACKBONES or not cfg else cfg.tag
        requests = []
        for block, options in blocks.values():
            if grafted and block != PLAIN and not BLOCKS[block].graftable:
                raise ZooError(f"{block} has no neutral start, so recipe {recipe} cannot graft it; drop one of them")
            model = architecture(backbone, block)
            if grafted:  # named in full, so that every block starts from the same backbone
                model += f".{tag}" if block == PLAIN else f".{GRAFT_PREFIX}{tag}"
            requests.append(replace(shared, model=parse_model(model), options=options))
        return requests
