"""Parquet and WebDataset shards, as the Hub stores them."""

import json
import tarfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from bp_zoo.data.image_set import ImageSet, file_state
from bp_zoo.data.images import SUFFIXES, Blob
from bp_zoo.data.labels import canonical
from bp_zoo.data.packs import Label, Pack, Unpacked, packed
from bp_zoo.data.walk import is_litter, suffix
from bp_zoo.errors import ZooError, first_line, some

SHARD_SUFFIXES = (".parquet", ".tar")
LABEL_COLUMNS = ("fine_label", "label", "labels", "cls", "class", "target")  # CIFAR-100's fine labels come first


def _parquet(path: Path) -> Unpacked:
    from datasets import ClassLabel, Features, Image  # slow to import, and needed only on a first reading

    file = pq.ParquetFile(path, pre_buffer=False)
    features = Features.from_arrow_schema(file.schema_arrow)
    images = [name for name, kind in features.items() if isinstance(kind, Image)] or [
        field.name for field in file.schema_arrow if field.type == pa.binary() or "bytes: binary" in str(field.type)
    ]
    labels = [name for wanted in LABEL_COLUMNS for name in features if name.lower() == wanted][:1] or [
        name for name, kind in features.items() if isinstance(kind, ClassLabel)
    ]
    if len(images) != 1 or len(labels) != 1:
        raise ZooError(f"{path} needs one image column and one called 'label'; it has {some(features, 8)}")

    def pairs() -> Iterator[tuple[bytes, Label]]:
        for batch in file.iter_batches(100, columns=images + labels):
            for image, label in zip(batch[images[0]].to_pylist(), batch[labels[0]].to_pylist(), strict=True):
                content = image["bytes"] if isinstance(image, dict) else image
                if content is None or not isinstance(label, int | str):
                    raise ZooError(f"{path} has a row without image bytes, or without a single label")
                yield content, label

    kind = features[labels[0]]
    return canonical(kind.names) if isinstance(kind, ClassLabel) else None, pairs()


def _webdataset(path: Path) -> Pack:
    """A tar file is read in place. Each sample is an image, with a `.cls` file or a `label` in its `.json`."""
    images: dict[str, Blob] = {}
    labels: dict[str, dict[str, Label | None]] = defaultdict(dict)
    with tarfile.open(path, "r:") as archive:
        for member in archive:
            kind = suffix(member.name)
            key = member.name[: -len(kind)]
            if not member.isfile() or is_litter(Path(member.name).name):
                continue
            if kind in SUFFIXES:
                images[key] = Blob(str(path), member.offset_data, member.size, f"{path}, member {member.name}")
            elif kind in (".cls", ".json") and (content := archive.extractfile(member)):
                labels[key][kind] = int(content.read()) if kind == ".cls" else json.load(content).get("label")
        if archive.offset + 2 * tarfile.BLOCKSIZE > path.stat().st_size:  # tarfile takes a cut for the end
            raise tarfile.ReadError("it is cut short")
    found = []
    for key, blob in images.items():
        if (label := labels[key].get(".cls", labels[key].get(".json"))) is None:
            raise ZooError(f"{blob.name} has no .cls file beside it")
        found.append(label)
    return Pack(list(images.values()), found, None)


def _shard(path: Path) -> Pack:
    try:
        if suffix(path.name) == ".tar":
            return _webdataset(path)
        return packed(str(path), file_state(path), partial(_parquet, path))
    except ZooError:
        raise
    except (pa.ArrowException, tarfile.TarError, ValueError) as error:
        raise ZooError(f"cannot read {path}: {first_line(error)}") from error


def from_packs(packs: Sequence[Pack]) -> ImageSet:
    blobs = [blob for pack in packs for blob in pack.blobs]
    labels = [label for pack in packs for label in pack.labels]
    if any(isinstance(label, str) for label in labels):
        return ImageSet.from_names(blobs, [str(label) for label in labels])
    return ImageSet.from_indices(blobs, [int(label) for label in labels], packs[0].classes)


def read_shards(paths: Sequence[Path]) -> ImageSet:
    """One split's shards as one set."""
    packs = [_shard(path) for path in paths]
    for path, pack in zip(paths, packs, strict=True):
        if pack.classes != packs[0].classes:
            raise ZooError(f"{path} and {paths[0]} list different classes")
    return from_packs(packs)
