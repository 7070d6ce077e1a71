"""What a model's name means."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NotRequired, TypedDict

PLAIN = "plain"  # stands for "no block" wherever a block is named
STATIC = "static"  # the control: a gate that cannot see the image
STAGES = "stages"  # an option of every block: the stages that get it, from 1
Options = dict[str, object]  # a block's keyword arguments


@dataclass(frozen=True)
class ModelSpec:
    """A parsed model: an architecture with an optional tag, a timm folder, a Hub repository or a module."""

    name: str  # as the user typed it
    architecture: str = ""  # these four are known for an architecture's name only
    tag: str = ""
    backbone: str = ""
    block: str = PLAIN
    folder: Path | None = None
    repo: str = ""
    module: Any = None  # a model in memory; the other fields then say where it was loaded from

    def __str__(self) -> str:
        return self.name

    @property
    def names_weights(self) -> bool:
        """Whether the name picks certain weights, and not just an architecture."""
        return bool(self.tag or self.folder or self.repo)


def architecture(backbone: str, block: str) -> str:
    """Return the timm name of a backbone with a block."""
    return backbone if block == PLAIN else f"{backbone}_{block}"


def block_label(block: str, options: Options) -> str:
    """Return a block with its options as users write it: `bp:pooling=avg:stages=3+4`."""
    return ":".join([block, *(f"{key}={option_text(value)}" for key, value in sorted(options.items()))])


def option_text(value: object) -> str:
    return "+".join(map(str, value)) if isinstance(value, list) else str(value).lower()


class TrainingData(TypedDict):
    """What a trained model's config.json says of its data."""

    name: str  # the data's last name
    options: Options  # the data options that differ from their defaults
    digest: str  # of the identities of the training images
    scales: dict[str, list[float]]
    format1_depth: NotRequired[bool]


class ModelConfig(TypedDict, total=False):
    """The keys of a timm config.json that bp-zoo reads."""

    model_args: Options
    pretrained_cfg: dict[str, Any]  # the fields of timm's PretrainedCfg
    label_names: list[str]
    label_descriptions: dict[str, str]
    training_data: TrainingData
    held_out_of: str | None  # format 1 has this digest in place of `training_data`
