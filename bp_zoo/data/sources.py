"""From what users type as DATA to its reading."""

import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import metadata_load
from yaml import YAMLError

from bp_zoo.data.bundled import read_digits, read_torchvision
from bp_zoo.data.configs import card_config, matching, refuse_missing_shards, shards_by_split
from bp_zoo.data.file_column import has_image_suffix
from bp_zoo.data.image_set import ImageSet, Reading
from bp_zoo.data.images import Blob
from bp_zoo.data.known import KNOWN
from bp_zoo.data.reading import read_tree
from bp_zoo.data.remote import HubDataset
from bp_zoo.data.shards import is_label_table, read_shards
from bp_zoo.data.sheets import TABLE_SUFFIXES, read_sheets
from bp_zoo.data.source import Source
from bp_zoo.data.tree import CARD_PICTURES, SOURCE_SUFFIX, Tree
from bp_zoo.data.walk import OWN_OUTPUT, is_litter, suffix
from bp_zoo.schema.data_options import DataOptions
from bp_zoo.utils.errors import Unreachable, ZooError, some
from bp_zoo.utils.files import read_json


def is_name(data: str | Path) -> bool:
    """Return whether this is one of the data sets that go by a name, and not a path."""
    return isinstance(data, str) and (data in KNOWN or data == "digits")


def open_source(data: str | Path, options: DataOptions | None = None) -> Source:
    """Open a name (cifar10, cifar100, imagenet, digits), a local path or a Hub data set id."""
    options = options or DataOptions()
    name, root, path = str(data), os.environ.get("BP_ZOO_DATA"), Path(data).expanduser()
    if is_name(data):
        if root and (folder := Path(root, name).expanduser()).exists():
            return Source(name, _local(folder, options), options)
        if name == "digits":
            return Source(name, _as_it_is(read_digits(), options), options)
        return Source(name, _hub(KNOWN[name].repo, f"put a copy in $BP_ZOO_DATA/{name}", options), options)
    if name and path.exists():
        return Source(name if name not in KNOWN else f"./{name}", _local(path, options), options)
    if isinstance(data, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not path.parent.exists():
        return Source(name, _hub(name, "pass the path of a local copy", options), options)
    raise Unreachable(
        f"no data at {name!r}: give a path, a Hub id such as uoft-cs/cifar10, {', '.join(KNOWN)} or digits"
    )


def _as_it_is(reading: Reading, options: DataOptions) -> Reading:
    if options.label or options.ignore or options.config or options.group not in (None, "none", "near-copies"):
        raise ZooError(f"data that {reading.labels_from} reads has no files or columns to choose from")
    return reading


def _local(path: Path, options: DataOptions) -> Reading:
    if path.is_dir():
        if reading := read_torchvision(path):
            return _as_it_is(reading, options)
        return _read(Tree.local(path, options.ignore), options, path / "README.md")
    kind = suffix(path.name)
    if kind in TABLE_SUFFIXES or (kind == ".parquet" and is_label_table(path)):
        return _table(path, options)
    if kind in (".parquet", ".tar"):
        return _read(Tree(str(path), lambda _: [Blob(str(path))], shards=[path.name]), options, None)
    raise ZooError(f"{path} is not a folder, a label table (.csv, .xlsx, .jsonl) or a shard (.parquet, .tar)")


def _hub(repo: str, fallback: str, options: DataOptions) -> Reading:
    remote = HubDataset(repo, fallback)
    tree = Tree(repo, remote.download)
    tree.add([file for file in remote.files if not any(map(is_litter, file.split("/")))], options.ignore)
    return _read(tree, options, tree.path("README.md") if "README.md" in remote.files else None)


def _card(file: Path | None) -> dict[str, Any]:
    try:
        return (metadata_load(file) if file and file.is_file() else None) or {}
    except (ValueError, YAMLError):  # a README that is no data set card
        return {}


def _read(tree: Tree, options: DataOptions, card: Path | None) -> Reading:
    """Read a tree, which holds either shards or image files."""
    patterns = card_config(tree.name, _card(card), options.config)
    wanted = [pattern for each in patterns.values() for pattern in each]
    if matching([*tree.images, *tree.shards], wanted):
        _narrow(tree, wanted)
    has_many_images = len(tree.images) > CARD_PICTURES
    parquet = [shard for shard in tree.shards if suffix(shard) == ".parquet"]
    if parquet and tree.images and (tree.root or has_many_images) and is_label_table(tree.path(parquet[0])):
        tree.tables, tree.shards, parquet = tree.tables + parquet, [], []
    if parquet and has_many_images:
        both = f"both image files ({some(tree.images, 1)}) and shards ({some(parquet, 1)})"
        raise ZooError(f"{tree.name} holds {both}; leave one kind out with --ignore")
    if tree.shards and not has_many_images:
        splits = shards_by_split(tree.name, parquet or tree.shards, patterns, options.config)
        used = {shard for shards in splits.values() for shard in shards}
        tree.left_out["beside the shards"] = [f for f in (*tree.images, *tree.tables, *tree.shards) if f not in used]
        loaders = {split: partial(_shards, tree, shards, options) for split, shards in splits.items()}
        return Reading(dict(loaders), "the shards", {reason: files for reason, files in tree.left_out.items() if files})
    tree.left_out["an archive beside the images"] = tree.shards
    if options.config and not patterns:
        _narrow(tree, [f"{options.config}/*"])
    if not tree.images:
        skipped = f" outside {some(own)}, which bp-zoo wrote" if (own := tree.left_out[OWN_OUTPUT]) else ""
        skipped += " that --ignore and --config leave" if options.ignore or options.config else ""
        raise ZooError(f"{tree.name} holds no images, parquet files or WebDataset shards{skipped}")
    return read_tree(tree, options)


def _narrow(tree: Tree, patterns: Sequence[str]) -> None:
    """Keep the files of one config."""
    kept = set(matching([*tree.images, *tree.shards], patterns))
    tree.left_out["not in this config"] = [file for file in (*tree.images, *tree.shards) if file not in kept]
    tree.ignored |= set(tree.images) - kept
    tree.images, tree.shards = ([file for file in files if file in kept] for files in (tree.images, tree.shards))


def _shards(tree: Tree, shards: list[str], options: DataOptions) -> ImageSet:
    refuse_missing_shards(tree.name, shards)
    return read_shards(shards, tree.fetch(shards), options)


def _table(path: Path, options: DataOptions) -> Reading:
    """Read a table as the data. One that `inspect` wrote has a file beside it that says where its images are."""
    source_file = path.with_name(path.name + SOURCE_SUFFIX)
    if not source_file.exists():
        tree = Tree.local(_images_root(path), options.ignore)
        tree.left_out["another table"] = [file for file in tree.tables if tree.path(file) != path]
        return read_tree(tree, options, (path, path.name))
    try:
        stored = read_json(source_file)
        data = path.parent / stored["path"] if "path" in stored else stored["name"]
        original = DataOptions.given(stored["options"]) if "options" in stored else None
    except (ValueError, KeyError, TypeError) as error:
        raise ZooError(f"{source_file} is damaged; write {path.name} again with `bp-zoo inspect`") from error
    if original is None:
        tree = Tree.local(data, options.ignore)
    else:  # the rows of shards, or files on the Hub
        images = open_source(data, original).read("all")
        blobs = dict(zip(images.files, images.blobs, strict=True))
        tree = Tree(str(data), lambda files: [blobs[file] for file in files], sorted(blobs))
    return read_tree(tree, options.over(DataOptions(label="label")), (path, path.name))


def _images_root(table: Path) -> Path:
    """Return the table's folder, unless its rows are the paths of images elsewhere."""

    def likeness(cell: str) -> int:
        return int(has_image_suffix(cell) and os.path.isfile(table.parent / cell))  # noqa: PTH113  never raises

    cells = (cell for sheet in read_sheets(table, table.name, likeness) for row in sheet.rows for cell in row.cells)
    folders = {os.path.dirname(cell) for cell in cells if cell.startswith(("/", "..")) and likeness(cell)}  # noqa: PTH120
    found = [(table.parent / folder).resolve() for folder in folders]
    if all(folder.is_relative_to(table.parent.resolve()) for folder in found):
        return table.parent
    return Path(os.path.commonpath(found))
