"""Parquet and WebDataset shards, as the Hub stores them."""

import json
import tarfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from bp_zoo.data.cache import file_state
from bp_zoo.data.columns import GROUP, header_key
from bp_zoo.data.image_set import ImageSet, Withheld
from bp_zoo.data.images import SUFFIXES, Blob
from bp_zoo.data.labels import canonical, refuse_several_labels
from bp_zoo.data.packs import packed
from bp_zoo.data.walk import is_litter, suffix
from bp_zoo.schema.data_options import NO_GROUPS, DataOptions, column_selector, path_selector
from bp_zoo.utils.errors import ZooError, first_line, some

LABEL_COLUMNS = ("fine_label", "label", "labels", "cls", "class", "target")  # CIFAR-100's fine labels come first


class Shard(NamedTuple):
    """A shard's images, with its other columns and the class lists of those that have one."""

    blobs: list[Blob]
    paths: list[str]  # the images' original names, where they are kept
    columns: dict[str, list[Any]]
    classes: dict[str, list[str]]


def _image_columns(schema: pa.Schema) -> list[str]:
    def holds_bytes(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind):
            return "bytes" in kind.names
        return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)

    return [field.name for field in schema if holds_bytes(field.type)]


def is_label_table(path: Path) -> bool:
    """Return whether a parquet file names images and holds none."""
    try:
        return not _image_columns(pq.read_schema(path))
    except pa.ArrowException:
        return False


def _parquet(path: Path, name: str) -> Shard:
    file = pq.ParquetFile(path, pre_buffer=False)
    schema = file.schema_arrow
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    features = {column: kind for column, kind in features.items() if isinstance(kind, dict)}
    images = [column for column, kind in features.items() if kind.get("_type") == "Image"] or _image_columns(schema)
    if len(images) != 1:
        raise ZooError(f"{name} needs one image column; it has {some(schema.names, 8)}")

    def contents() -> Iterator[bytes]:
        for batch in file.iter_batches(100, columns=images):
            for image in batch[0].to_pylist():
                if (content := image["bytes"] if isinstance(image, dict) else image) is None:
                    raise ZooError(f"{name} has a row without image bytes")
                yield content

    blobs = packed(name, file_state(path), contents)
    stored_paths = file.read([f"{images[0]}.path"]).flatten().columns
    paths = [each or "" for each in stored_paths[0].to_pylist()] if stored_paths else [""] * len(blobs)
    columns = file.read([column for column in schema.names if column not in _image_columns(schema)]).to_pydict()
    classes = {column: canonical(kind["names"]) for column, kind in features.items() if "names" in kind}
    return Shard(blobs, paths, columns, classes)


def _webdataset(path: Path, name: str) -> Shard:
    """Index a tar file in place. Each sample is an image, with a `.cls` file or the fields of its `.json`."""
    images: dict[str, tuple[Blob, str]] = {}
    fields: dict[str, dict[str, object]] = defaultdict(dict)
    with tarfile.open(path, "r:") as archive:
        for member in archive:
            kind = suffix(member.name)
            key = member.name[: -len(kind)]
            if not member.isfile() or is_litter(Path(member.name).name):
                continue
            if kind in SUFFIXES:
                images[key] = Blob(str(path), member.offset_data, member.size, f"{name}, {member.name}"), member.name
            elif kind in (".cls", ".json") and (content := archive.extractfile(member)):
                fields[key] |= {"cls": int(content.read())} if kind == ".cls" else dict(json.load(content))
        if archive.offset + 2 * tarfile.BLOCKSIZE > path.stat().st_size:  # tarfile takes a cut for the end
            raise tarfile.ReadError("it is cut short")
    names = {field for key in images for field in fields[key]}
    columns = {field: [fields[key].get(field) for key in images] for field in sorted(names)}
    if "cls" in columns:
        columns["label"] = columns["cls"]
    return Shard([blob for blob, _ in images.values()], [member for _, member in images.values()], columns, {})


def _selected(shard: Shard, name: str, option: str, selector: str | None, default: list[str]) -> tuple[str, list[Any]]:
    """Return the column that a selector names, or else the first of `default`; and its values."""
    if select := path_selector(selector):
        return "", [select(path) or None for path in shard.paths]
    if wanted := column_selector(selector):
        default = [column for column in shard.columns if header_key(column) == header_key(wanted)]
    if not default:
        cause = f"no column {wanted!r}" if wanted else f"no column called {option!r}"
        raise ZooError(f"{name} has {cause}; choose one of {some(shard.columns, 12) or 'none'} with --{option}")
    return default[0], shard.columns[default[0]]


def _image_set(shard: Shard, name: str, options: DataOptions) -> ImageSet:
    usual = [column for wanted in LABEL_COLUMNS for column in shard.columns if column.lower() == wanted]
    usual += list(shard.classes) if len(shard.classes) == 1 else []
    column, values = _selected(shard, name, "label", options.label, usual)
    classes = shard.classes.get(column)
    if values and all(value in (None, -1) for value in values):
        raise Withheld(f"the labels of {name} are withheld, so choose another split")
    for blob, value in zip(shard.blobs, values, strict=True):
        if not isinstance(value, int | str) or str(value).strip() in ("", "-1"):
            raise ZooError(f"{blob.name} has no single label ({value})")
        if classes and not (isinstance(value, int) and 0 <= value < len(classes)):
            raise ZooError(f"{blob.name} has label {value} of {len(classes)} classes")
    labels = [classes[value] if classes else str(value) for value in values]
    if not classes and not options.format1:
        refuse_several_labels(labels, name, combinations=not options.label)
    groups: list[str] = []
    usual = [column for column in shard.columns if GROUP.fullmatch(header_key(column))]
    is_asked = column_selector(options.group) or path_selector(options.group)
    if (is_asked or usual) and options.group != NO_GROUPS and not options.format1:
        groups = [
            "" if each is None else str(each) for each in _selected(shard, name, "group", options.group, usual)[1]
        ]
    images = ImageSet.of(shard.blobs, [f"{name}/{row}" for row in range(len(labels))], labels, groups, classes)
    return replace(images, numbered=not classes and all(type(value) is int for value in values))


def read_shards(names: Sequence[str], files: Sequence[Blob], options: DataOptions) -> ImageSet:
    """Return one split's shards as one set. An image's file is its shard and its row, as in `train.parquet/7`."""
    sets, class_lists = [], []
    for name, file in zip(names, files, strict=True):
        try:
            shard = (_webdataset if suffix(name) == ".tar" else _parquet)(Path(file.file), name)
        except ZooError:
            raise
        except (pa.ArrowException, tarfile.TarError, ValueError, TypeError) as error:
            raise ZooError(f"cannot read {name}: {first_line(error)}") from error
        class_lists.append(shard.classes)
        if shard.classes != class_lists[0]:
            raise ZooError(f"{name} and {names[0]} list different classes")
        sets.append(_image_set(shard, name, options))
    return ImageSet.joined(sets)
