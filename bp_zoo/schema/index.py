"""The index of trained weights: one JSON file for each `architecture.tag`, beside its safetensors if it ships."""

import logging
import os
from functools import cache
from pathlib import Path
from typing import NotRequired, TypedDict, cast

from bp_zoo.schema.formats import read_migrated
from bp_zoo.schema.model import ModelConfig
from bp_zoo.schema.run import RunRecord
from bp_zoo.utils.errors import ZooError

SHIPPED = Path(__file__).parents[1] / "weights"


class Pin(TypedDict):
    """One revision of a Hub repository."""

    repo: str
    commit: str


class Entry(TypedDict):
    """What the zoo knows of one trained weight."""

    format: int
    config: ModelConfig
    sha256: str  # of model.safetensors
    run: RunRecord  # of the run that made it
    hub: NotRequired[Pin]
    default: NotRequired[bool]


def checkout() -> Path | None:
    """Return the project's root, if the package is being used from a checkout."""
    root = SHIPPED.parents[1]
    return root if (root / ".git").exists() and (root / "leaderboard").is_dir() else None


def writable_index() -> Path:
    """Return the folder for new entries: $BP_ZOO_INDEX, or the checkout's own, or one in the user's home."""
    if folder := os.environ.get("BP_ZOO_INDEX"):
        return Path(folder)
    return SHIPPED if checkout() else Path.home() / ".local" / "share" / "bp-zoo" / "weights"


def read_index() -> dict[str, Entry]:
    """Return every entry by name. The writable folder's entries replace the shipped ones."""
    paths = {path.stem: path for folder in (SHIPPED, writable_index()) for path in folder.glob("*.json")}
    entries = {}
    for name in sorted(paths):
        try:
            entries[name] = cast(Entry, read_migrated(paths[name]))
        except ZooError as error:  # `import bp_zoo` reads the index, and the other weights are still good
            _warn_once(f"{error}; the weight {name} is left out")
    return entries


@cache
def _warn_once(text: str) -> None:
    logging.getLogger("bp_zoo").warning(text)


def local_file(name: str) -> Path | None:
    """Return the weight's file, if it needs no download."""
    paths = (folder / f"{name}.safetensors" for folder in (writable_index(), SHIPPED))
    return next((path for path in paths if path.exists()), None)
