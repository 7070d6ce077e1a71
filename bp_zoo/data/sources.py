"""From what users type as DATA to the images for training and for scoring."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from bp_zoo.data.bundled import digits_splits, torchvision_splits
from bp_zoo.data.folders import WHOLE, Splits, folder_splits, table_splits
from bp_zoo.data.image_set import ImageSet, held_out
from bp_zoo.data.images import Blob
from bp_zoo.data.labels import imagenet_classes
from bp_zoo.data.remote import HubDataset
from bp_zoo.data.shards import SHARD_SUFFIXES, read_shards
from bp_zoo.data.tables import TABLE_SUFFIXES
from bp_zoo.data.walk import SPLITS, is_image, split_in_name, suffix, walk
from bp_zoo.errors import Unreachable, ZooError, some

HELD_OUT = "hold-out"


@dataclass(frozen=True)
class Known:
    """A public data set: its Hub id, its name in print, and the size of each split."""

    repo: str
    title: str
    sizes: dict[str, int]


KNOWN = {
    "cifar10": Known("uoft-cs/cifar10", "CIFAR-10", {"train": 50_000, "test": 10_000}),
    "cifar100": Known("uoft-cs/cifar100", "CIFAR-100", {"train": 50_000, "test": 10_000}),
    "imagenet": Known("ILSVRC/imagenet-1k", "ImageNet-1k", {"train": 1_281_167, "val": 50_000}),
}
IMAGENET_REPOS = (KNOWN["imagenet"].repo, "timm/imagenet-1k-wds")


@dataclass(frozen=True)
class Source:
    """A data set whose splits are read when they are asked for."""

    name: str
    splits: Splits

    def read(self, split: str) -> ImageSet:
        """One split, named with its size."""
        split = SPLITS.get(split.lower(), split)
        if split == HELD_OUT and self.test_split == self.train_split:
            return self.training_pair()[1]
        if split not in self.splits:
            raise ZooError(f"{self.name} has no {split} split; it has {', '.join(self.splits)}")
        images = self.splits[split]()
        if not len(images):
            raise ZooError(f"the {split} split of {self.name} is empty")
        if images.numbered and self.name in ("imagenet", *IMAGENET_REPOS):
            indices = np.array(images.classes, np.int64)[images.labels]
            images = ImageSet.from_indices(images.blobs, indices.tolist(), list(imagenet_classes()))
        return self._named(images, split)

    def _named(self, images: ImageSet, split: str) -> ImageSet:
        full = KNOWN[self.name].sizes.get(split, 0) if self.name in KNOWN else 0
        size = f"{len(images):,} of {full:,}" if len(images) < full else f"{len(images):,}"
        return replace(images, name=f"{self.name}{'' if split == WHOLE else ' ' + split} ({size} images)")

    @property
    def train_split(self) -> str:
        return WHOLE if WHOLE in self.splits else "train"

    @property
    def test_split(self) -> str:
        """The split that is scored by default."""
        return next((split for split in ("val", "test") if split in self.splits), self.train_split)

    def training_pair(self) -> tuple[ImageSet, ImageSet]:
        """Images to train on and images to score: a hold-out where the data set has no second split."""
        train = self.read(self.train_split)
        if len(np.unique(train.labels)) < 2:
            raise ZooError(f"{train.name} has one class only, and training needs two")
        if self.test_split != self.train_split:
            return train, self.read(self.test_split)
        held = held_out(train.labels, train.hashes())
        if not held.any():
            raise ZooError(f"{train.name} has too few images to hold any out for scoring")
        kept, scored = train.take(np.flatnonzero(~held)), train.take(np.flatnonzero(held))
        return self._named(kept, "less its hold-out"), self._named(scored, HELD_OUT)


def _shard_splits(owner: str, names: Sequence[str], fetch: Callable[[Sequence[str]], list[Path]]) -> Splits:
    groups: dict[str, list[str]] = defaultdict(list)
    for name in names:
        groups[split_in_name(name) or WHOLE].append(name)
    if WHOLE in groups and len(groups) > 1:
        raise ZooError(f"{owner}: the name of {some(groups[WHOLE])} says neither train, validation nor test")

    def read(group: list[str]) -> ImageSet:
        if len(folders := {Path(name).parent for name in group}) > 1:
            raise ZooError(f"{owner} has several versions ({some(sorted(folders))}); pass the folder of one")
        for total in {int(match[1]) for name in group if (match := re.search(r"\d-of-(\d+)", name))} - {len(group)}:
            raise ZooError(f"{owner} has {len(group)} of the {total} shards that {group[0]} announces")
        return read_shards(fetch(group))

    return {split: partial(read, sorted(group)) for split, group in groups.items()}


def _local(path: Path) -> Splits:
    if path.is_file():
        if suffix(path.name) in TABLE_SUFFIXES:
            return table_splits(path)
        if suffix(path.name) in SHARD_SUFFIXES:
            return {split_in_name(path.name) or WHOLE: partial(read_shards, [path])}
        raise ZooError(f"{path} is not a folder, a label table (.csv) or a shard (.parquet, .tar)")
    # A clone of a Hub data set may hold a picture for its card beside its shards.
    sharded = any(split_in_name(file.name) for pattern in ("*.parquet", "*/*.parquet") for file in path.glob(pattern))
    if not sharded and (splits := torchvision_splits(path) or folder_splits(path)):
        return splits
    shards = [os.path.relpath(file, path) for file in walk(path) if suffix(file) in SHARD_SUFFIXES]
    if not shards:
        raise ZooError(f"{path} holds no images, parquet files or WebDataset shards")
    return _shard_splits(str(path), shards, lambda names: [path / name for name in names])


def _hub(repo: str, fallback: str) -> Splits:
    remote = HubDataset(repo, fallback)
    for kind in SHARD_SUFFIXES:
        if shards := [name for name in remote.files if suffix(name) == kind]:
            return _shard_splits(repo, shards, remote.download)
    groups: dict[str, list[str]] = defaultdict(list)
    for name in remote.files:
        if suffix(name) and is_image(name) and "/" in name:
            groups[next((SPLITS[p] for p in name.lower().split("/")[:-2] if p in SPLITS), WHOLE)].append(name)
    if not groups:
        raise ZooError(f"{repo} holds no parquet files, WebDataset shards or class folders")

    def read(names: list[str]) -> ImageSet:
        paths = remote.download(names)
        return ImageSet.from_names([Blob(str(path)) for path in paths], [path.parent.name for path in paths])

    return {split: partial(read, names) for split, names in groups.items()}


def open_source(data: str | Path) -> Source:
    """Open a name (cifar10, cifar100, imagenet, digits), a local path or a Hub data set id."""
    name, root = str(data), os.environ.get("BP_ZOO_DATA")
    if isinstance(data, str) and (data in KNOWN or data == "digits"):
        if root and (folder := Path(root, name).expanduser()).exists():
            return Source(name, _local(folder))
        if name == "digits":
            return Source(name, digits_splits())
        return Source(name, _hub(KNOWN[name].repo, f"put a copy in $BP_ZOO_DATA/{name}"))
    path = Path(data).expanduser()
    if name and path.exists():
        return Source(name if name not in KNOWN else f"./{name}", _local(path))
    if isinstance(data, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not path.parent.exists():
        return Source(name, _hub(name, "pass the path of a local copy"))
    raise Unreachable(
        f"no data at {name!r}: give a path, a Hub id such as uoft-cs/cifar10, {', '.join(KNOWN)} or digits"
    )
