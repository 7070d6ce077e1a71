"""One split of a data set, as a table of file, label and group: what every source is turned into."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bp_zoo.data.images import Blob, Decoding, decode
from bp_zoo.data.labels import clean, imagenet_classes, in_natural_order, match_classes
from bp_zoo.data.walk import LeftOut
from bp_zoo.utils.errors import ZooError


class Withheld(ZooError):
    """A split has images and no labels, as a competition's test split does."""


@dataclass(frozen=True)
class ImageSet:
    """Columns with a value for each image. `labels` index `classes`, and an empty group is none."""

    blobs: Sequence[Blob]
    files: Sequence[str]  # relative to the data
    groups: Sequence[str]
    labels: NDArray[np.int64]
    classes: list[str]
    decoding: Decoding
    numbered: bool = False  # the source gives class indices and no names
    by_position: bool = False  # the user says that the class names are indices
    name: str = ""
    fingerprints: NDArray[Any] = field(default_factory=lambda: np.empty(0))  # empty until the set is checked

    @classmethod
    def of(
        cls,
        blobs: Sequence[Blob],
        files: Sequence[str],
        labels: Sequence[str],
        groups: Sequence[str] = (),
        classes: list[str] | None = None,
    ) -> Self:
        """Build a set from one class name for each image, and the source's class list if it has one."""
        spelling = {name: clean(name) for name in set(labels)}
        classes = classes or in_natural_order(spelling.values())
        index = {name: i for i, name in enumerate(classes)}
        indices = np.array([index[spelling[name]] for name in labels], np.int64)
        # Published ImageNet figures rest on the way that timm reads its images.
        as_timm = bool(classes) and classes[0] in imagenet_classes() and classes[-1] in imagenet_classes()
        return cls(blobs, files, groups or [""] * len(blobs), indices, classes, Decoding(as_timm))

    @classmethod
    def joined(cls, sets: Sequence["ImageSet"]) -> Self:
        """Join several unchecked sets into one."""
        classes = sets[0].classes if all(each.classes == sets[0].classes for each in sets) else None
        whole = cls.of(
            [blob for each in sets for blob in each.blobs],
            [file for each in sets for file in each.files],
            [name for each in sets for name in each.label_names()],
            [group for each in sets for group in each.groups],
            classes,
        )
        return replace(whole, numbered=all(each.numbered for each in sets))

    def __len__(self) -> int:
        return len(self.blobs)

    @property
    def is_imagenet(self) -> bool:
        return self.decoding.as_timm

    @property
    def hashes(self) -> NDArray[np.uint64]:
        """Of a checked set: the hash of each image with its class."""
        return self.fingerprints["labelled"]

    def label_names(self) -> list[str]:
        return [self.classes[label] for label in self.labels.tolist()]

    def image(self, index: int, at_least: int | None = None) -> Image.Image:
        blob = self.blobs[index]
        return decode(blob.read(), blob.name, self.decoding, at_least)

    def take(self, indices: NDArray[np.intp]) -> Self:
        rows = indices.tolist()
        return replace(
            self,
            blobs=[self.blobs[i] for i in rows],
            files=[self.files[i] for i in rows],
            groups=[self.groups[i] for i in rows],
            labels=self.labels[indices],
            fingerprints=self.fingerprints[indices] if len(self.fingerprints) else self.fingerprints,
        )

    def where(self, mask: NDArray[np.bool_]) -> Self:
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def are_indices_into(self, known: Sequence[str]) -> bool:
        """Return whether the labels are positions in `known`. Bare numbers are, unless its names are numbers too."""
        return self.by_position or (self.numbered and not any(map(str.isdecimal, known)))

    def labels_for(self, known: Sequence[str], owner: str) -> NDArray[np.int64]:
        """Return the labels as indices into another class list."""
        used, position = np.unique(self.labels, return_inverse=True)
        present = [self.classes[i] for i in used]
        return np.array(match_classes(present, known, owner, are_indices=self.are_indices_into(known)))[position]


@dataclass(frozen=True)
class Reading:
    """How a source was understood. Each split is loaded, and downloaded, only when it is asked for."""

    splits: dict[str, Callable[[], ImageSet]]
    labels_from: str
    left_out: LeftOut = field(default_factory=dict)
