"""A list of labelled images: what every source is turned into."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from huggingface_hub import cached_assets_path
from numpy.typing import NDArray
from PIL import Image

from bp_zoo.console import progress
from bp_zoo.data.images import Blob, decode
from bp_zoo.data.labels import clean, imagenet_classes, in_natural_order, match_classes
from bp_zoo.errors import ZooError
from bp_zoo.files import replacing
from bp_zoo.machine import batched, cores, threaded

Hashes = NDArray[np.uint64]
HOLD_OUT = 0.2


@dataclass(frozen=True)
class ImageSet:
    """Images and their labels, which index `classes`."""

    blobs: Sequence[Blob]
    labels: NDArray[np.int64]
    classes: list[str]
    numbered: bool = False  # the source gives class indices and no names
    name: str = ""

    @classmethod
    def from_names(cls, blobs: Sequence[Blob], names: Sequence[str]) -> Self:
        """From one class name for each image."""
        spelling = {name: clean(name) for name in set(names)}
        classes = in_natural_order(spelling.values())
        if "-1" in classes:
            raise unlabelled(next(blob for blob, name in zip(blobs, names, strict=True) if spelling[name] == "-1"))
        index = {name: i for i, name in enumerate(classes)}
        return cls(blobs, np.array([index[spelling[name]] for name in names], np.int64), classes)

    @classmethod
    def from_indices(cls, blobs: Sequence[Blob], indices: Sequence[int], classes: list[str] | None) -> Self:
        """From one class index for each image, and the class list if the source has one."""
        labels = np.array(indices, np.int64)
        if (labels < 0).any():
            raise unlabelled(blobs[int(labels.argmin())])
        if classes is None:
            return replace(cls.from_names(blobs, [str(label) for label in labels]), numbered=True)
        if labels.max(initial=0) >= len(classes):
            raise ZooError(f"{blobs[int(labels.argmax())].name} has label {labels.max()} of {len(classes)} classes")
        return cls(blobs, labels, classes)

    def __len__(self) -> int:
        return len(self.blobs)

    @property
    def is_imagenet(self) -> bool:
        """Such images are read exactly as timm reads them, since published figures rest on that."""
        return self.classes[0] in imagenet_classes() and self.classes[-1] in imagenet_classes()

    def image(self, index: int, at_least: int | None = None) -> Image.Image:
        blob = self.blobs[index]
        return decode(blob.read(), blob.name, as_timm=self.is_imagenet, at_least=at_least)

    def hashed_image(self, index: int, at_least: int | None = None) -> tuple[Image.Image, int]:
        """The image, and a hash of it with its class that ignores file names and lossless re-encoding."""
        blob = self.blobs[index]
        content = blob.read()
        lossy = content.startswith(b"\xff\xd8")  # a JPEG's pixels depend on the decoder, its bytes do not
        image = decode(content, blob.name, as_timm=self.is_imagenet, at_least=at_least if lossy else None)
        digest = hashlib.sha256(content if lossy else f"{image.size}".encode() + image.tobytes())
        digest.update(self.classes[self.labels[index]].encode())
        return image, int.from_bytes(digest.digest()[:8])

    def hashes(self) -> Hashes:
        """Every image's hash. This decodes them all, and so finds the unreadable. Cached until a file changes."""
        state = hashlib.sha256(repr((self.classes, [blob[:3] for blob in self.blobs])).encode() + self.labels.tobytes())
        for file in dict.fromkeys(blob.file for blob in self.blobs):
            state.update(file_state(Path(file)).encode())
        cache = cached_assets_path("bp-zoo", "hashes") / f"{state.hexdigest()}.bin"
        if not cache.exists():
            found: list[int] = []
            chunks = batched(len(self), 64)
            with progress(f"checking {self.name}", len(self)) as advance:
                for chunk in threaded(lambda c: [self.hashed_image(i, 32)[1] for i in c], chunks, cores()):
                    found += chunk
                    advance(len(chunk))
            with replacing(cache) as scratch:
                np.array(found, np.uint64).tofile(scratch)
        return np.fromfile(cache, np.uint64)

    def take(self, indices: NDArray[np.intp], name: str | None = None) -> Self:
        blobs = [self.blobs[i] for i in indices]
        return replace(self, blobs=blobs, labels=self.labels[indices], name=name or self.name)

    def labels_for(self, known: Sequence[str], owner: str) -> NDArray[np.int64]:
        """The labels as indices into another class list, matched by name."""
        used, position = np.unique(self.labels, return_inverse=True)
        numbered = self.numbered or self.classes == [str(i) for i in range(len(known))]
        return np.array(match_classes([self.classes[i] for i in used], known, owner, numbered=numbered))[position]


def unlabelled(blob: Blob) -> ZooError:
    return ZooError(f"{blob.name} has no label (-1): this split's labels are withheld, so choose another")


def file_state(path: Path) -> str:
    """A string that changes whenever the file does."""
    try:
        stat = path.stat()
    except OSError as error:
        raise ZooError(f"cannot read {path}: {error.strerror}") from error
    return ascii((os.path.abspath(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))  # noqa: PTH100


def digest(hashes: Hashes) -> str:
    """One digest for a set of images and labels, in any order."""
    return hashlib.sha256(np.sort(hashes).astype("<u8").tobytes()).hexdigest()[:16]


def held_out(labels: NDArray[np.int64], hashes: Hashes) -> NDArray[np.bool_]:
    """A fifth of each class, chosen by hash: the same images under any file names, and copies on one side only."""
    chosen = []
    for label in np.unique(labels):
        distinct = np.unique(hashes[labels == label])
        chosen.append(distinct[: max(round(HOLD_OUT * len(distinct)), min(len(distinct) - 1, 1))])
    return np.isin(hashes, np.concatenate(chosen))
