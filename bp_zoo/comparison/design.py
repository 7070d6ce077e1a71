"""What a comparison consists of: backbones, blocks with their options, and seeds."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field

from bp_zoo.attention import BLOCKS, PAPER_BLOCKS
from bp_zoo.attention.options import parse_block
from bp_zoo.data.image_set import ImageSet
from bp_zoo.data.preprocess import are_small
from bp_zoo.models.cifar import CIFAR_BACKBONES
from bp_zoo.models.loading import GRAFT_PREFIX
from bp_zoo.models.names import parse_model
from bp_zoo.models.resnet import BACKBONES
from bp_zoo.models.tags import GRAFT_SOURCES, GRAFTED_BACKBONES
from bp_zoo.schema.data_options import DataOptions
from bp_zoo.schema.model import PLAIN, architecture, block_label
from bp_zoo.schema.settings import read_settings, validated
from bp_zoo.training.plan import Request
from bp_zoo.training.recipe import SMALL_RECIPE, load_recipe
from bp_zoo.utils.errors import ZooError, some

FILES = Path(__file__).parent / "files"


@dataclass(frozen=True)
class Job:
    """One run of a comparison, and its folder within the comparison's."""

    request: Request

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
    seeds: list[int] = Field(default_factory=lambda: [0, 1, 2], min_length=1)
    recipe: str | None = None
    epochs: int | None = None

    @classmethod
    def of(cls, file: str | Path | None, **given: Any) -> "Design":
        """Return a file's design, if one is named, with the given keys on top.

        Checked as far as it can be without data.
        """
        keys = read_settings(file, FILES, "comparison") if file else {}
        if file and isinstance(keys.get("recipe"), str) and (beside := Path(file).parent / keys["recipe"]).is_file():
            keys["recipe"] = str(beside)
        keys |= {key: value for key, value in given.items() if value is not None}
        if type(keys.get("seeds")) is int:
            keys["seeds"] = list(range(keys["seeds"]))
        design = validated(cls, keys, f"comparison {file}" if file else "comparison")
        if unknown := [name for name in design.backbones if name not in BACKBONES]:
            raise ZooError(f"there is no backbone {some(unknown)}; choose from {', '.join(BACKBONES)}")
        for job in design._jobs(["resnet18"], design.recipe or SMALL_RECIPE):
            job.request.check()
        return design

    @property
    def data_options(self) -> DataOptions:
        return DataOptions.given(self.model_dump(include=set(DataOptions.model_fields)), self.data)

    def jobs(self, images: ImageSet) -> list[Job]:
        """Return every run, a seed at a time, so that an unfinished comparison is still paired."""
        small = are_small(images)
        backbones = self.backbones or ["cifar_resnet20" if small else "resnet18"]
        photos = not small and self.data != "imagenet" and not any(name in CIFAR_BACKBONES for name in backbones)
        recipe = Request(parse_model(backbones[0]), self.data, self.recipe, pretrained=photos or None).decide_recipe(
            images
        )[0]
        return self._jobs(backbones, recipe)

    def _jobs(self, backbones: list[str], recipe: str) -> list[Job]:
        blocks = {block_label(*parsed): parsed for parsed in map(parse_block, [PLAIN, *self.blocks])}
        grafted = {backbone: load_recipe(recipe, backbone).pretrained for backbone in backbones}
        jobs = []
        for seed in dict.fromkeys(self.seeds):
            for backbone in grafted:
                if grafted[backbone] and backbone not in GRAFTED_BACKBONES:
                    choices = ", ".join(GRAFTED_BACKBONES)
                    raise ZooError(f"recipe {recipe} starts from grafted weights, which only {choices} have")
                for block, options in blocks.values():
                    if grafted[backbone] and block != PLAIN and not BLOCKS[block].graftable:
                        raise ZooError(
                            f"{block} has no neutral start, so recipe {recipe} cannot graft it; drop one of them"
                        )
                    model = architecture(backbone, block)
                    if grafted[backbone]:  # named in full, so that every block starts from the same backbone
                        model += f".{GRAFT_SOURCES[0]}" if block == PLAIN else f".{GRAFT_PREFIX}{GRAFT_SOURCES[0]}"
                    jobs.append(Job(Request(parse_model(model), self.data, recipe, self.epochs, seed, None, options)))
        return jobs
