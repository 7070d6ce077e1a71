"""Finding the files that matter in a folder, and the splits that their names announce."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from bp_zoo.data.images import SUFFIXES

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
LITTER = {"__macosx", "@eadir", "$recycle.bin", "system volume information", "__pycache__", "lost+found"}


def is_litter(name: str) -> bool:
    """Whether an operating system or an editor left this behind."""
    return name.startswith((".", "~$")) or name.endswith("~") or name.lower() in LITTER


def entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not is_litter(path.name))


def walk(folder: Path) -> Iterator[str]:
    """Every file below a folder, litter aside, in a fixed order. Links are followed, but not in circles."""

    def visit(path: str, above: frozenset[str]) -> Iterator[str]:
        real = os.path.realpath(path)
        for entry in sorted(os.scandir(path), key=lambda entry: entry.name) if real not in above else ():
            if not is_litter(entry.name):
                yield from visit(entry.path, above | {real}) if entry.is_dir() else [entry.path]

    return visit(str(folder), frozenset())


def suffix(file: str) -> str:
    return os.path.splitext(file)[1].lower()  # noqa: PTH122  a Path for each of a million files is slow


def is_image(file: str) -> bool:
    """By its suffix in any case or, where it has none, by its content."""
    if suffix(file):
        return suffix(file) in SUFFIXES
    try:
        Image.open(file).close()
    except OSError:
        return False
    return True


def images_in(folder: Path) -> Iterator[str]:
    return filter(is_image, walk(folder))


def split_in_name(relative_path: str) -> str | None:
    """The split that a shard's or a table's path names: `data/validation-00000.parquet` is val."""
    words = re.findall("[a-z]+", relative_path.lower())
    return next((SPLITS[word] for word in reversed(words) if word in SPLITS), None)
