"""Sources without random access are copied once into a flat file in the Hugging Face cache."""

import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from huggingface_hub import cached_assets_path

from bp_zoo.data.images import Blob
from bp_zoo.files import read_json, replacing, write_json

Label = int | str
Unpacked = tuple[list[str] | None, Iterable[tuple[bytes, Label]]]  # the class list, and (image file, label) pairs


class Pack(NamedTuple):
    blobs: list[Blob]
    labels: list[Label]
    classes: list[str] | None


def packed(name: str, state: str, unpack: Callable[[], Unpacked]) -> Pack:
    """The images that `unpack` yields. It runs again only when `state` changes."""
    folder: Path = cached_assets_path("bp-zoo", "packs")
    stem = folder / hashlib.sha256(state.encode()).hexdigest()[:32]
    data, index = stem.with_suffix(".bin"), stem.with_suffix(".json")
    with FileLock(stem.with_suffix(".lock")):
        if not (data.exists() and index.exists()):
            classes, pairs = unpack()
            with replacing(data) as scratch, scratch.open("wb") as file:
                rows = [(file.tell(), file.write(content), label) for content, label in pairs]
            write_json(index, {"classes": classes, "rows": rows})
    stored, path = read_json(index), str(data)
    blobs = [Blob(path, offset, size, f"{name}, row {i}") for i, (offset, size, _) in enumerate(stored["rows"])]
    return Pack(blobs, [row[2] for row in stored["rows"]], stored["classes"])
