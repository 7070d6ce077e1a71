"""The images that a run trains on and those that it is scored on, with none on both sides."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bp_zoo.data.copies import identities, is_among, is_related
from bp_zoo.data.fingerprints import Hashes, checked
from bp_zoo.data.hold_out import clusters_by_hash, clusters_of, fold_numbers, held_out
from bp_zoo.data.image_set import ImageSet
from bp_zoo.data.source import Source
from bp_zoo.data.split_names import HOLD_OUT, WHOLE
from bp_zoo.schema.data_options import NEAR_COPIES
from bp_zoo.utils.errors import ZooError, some

NO_HASHES: Hashes = np.empty(0, np.uint64)


@dataclass(frozen=True)
class Leak:
    """Among images to be scored: the copies of training images, and the others that are related to one."""

    copies: NDArray[np.bool_]
    related: NDArray[np.bool_]

    @classmethod
    def of(cls, source: Source, images: ImageSet, trained: Sequence[ImageSet], known: Hashes) -> "Leak":
        """Find the leak in `images`. `trained` are the training images at hand, and `known` identifies all of them."""
        copies = is_among(images, known)
        near = source.options.group == NEAR_COPIES
        related = np.any([is_related(images, each, near=near) for each in (*trained, images.where(copies))], axis=0)
        return cls(copies, related & ~copies)

    @property
    def mask(self) -> NDArray[np.bool_]:
        return self.copies | self.related

    def __str__(self) -> str:
        counts = {
            "copies of training images": self.copies.sum(),
            "images from a training image's group": self.related.sum(),
        }
        return " and ".join(f"{count:,} {what}" for what, count in counts.items() if count)

    def removed_from(self, images: ImageSet) -> ImageSet:
        if self.mask.all():
            advice = (
                "if they are not groups, pass --group none"
                if self.related.any()
                else "score other images, or these with `eval --split all`"
            )
            raise ZooError(f"nothing is left to score in {images.name}: it is {self}; {advice}")
        return images.where(~self.mask)


@dataclass(frozen=True)
class Partition:
    train: ImageSet
    test: ImageSet
    given_test: ImageSet  # before its leak was left out
    leak: Leak
    is_held_out: bool
    kept_whole: str  # why the leak is scored all the same, if it is

    @property
    def left_out(self) -> int:
        return 0 if self.kept_whole else int(self.leak.mask.sum())


def hold_out(source: Source, images: ImageSet) -> NDArray[np.bool_]:
    """Return a mask of the checked images that are held out."""
    if source.options.format1:
        return held_out(images, clusters_by_hash(images))
    clusters = clusters_of(images, near=source.options.group == NEAR_COPIES)
    if not source.options.fold:
        return held_out(images, clusters)
    number, folds = map(int, source.options.fold.split("/"))
    if len(clusters) < folds:
        raise ZooError(f"{images.name} has {len(clusters)} groups or distinct images, too few for {folds} folds")
    numbers, present = fold_numbers(images, clusters, folds), np.unique(images.labels).tolist()
    if lone := [images.classes[label] for label in present if not np.ptp(numbers[images.labels == label])]:
        raise ZooError(f"{some(lone)} has one image or group only, so it cannot be both trained on and scored")
    return numbers == number


def partition(source: Source, trained_before: Hashes = NO_HASHES) -> Partition:
    """Check the images and divide them. `trained_before` is what the starting weights were trained on."""
    train, split = source.read(source.train_split), source.test_split
    if len(np.unique(train.labels)) < 2:
        raise ZooError(f"{train.name} has one class only, and training needs two")
    if split in (source.train_split, WHOLE):
        raise ZooError(f"a run cannot be scored on the {split} split, which it trains on; use --split {HOLD_OUT}")
    if is_held_out := split == HOLD_OUT:
        [whole] = checked([train], source.options.pixel_range)
        held = hold_out(source, whole)
        if not held.any():
            cause = "groups" if any(whole.groups) else "images"
            advice = "; if they are not groups, pass --group none" if any(whole.groups) else ""
            raise ZooError(f"{train.name} has too few {cause} to hold any out for scoring{advice}")
        split = f"fold {source.options.fold}" if source.options.fold else split
        train, test = source.named(whole.where(~held), f"less its {split}"), source.named(whole.where(held), split)
    else:
        train, test = checked([train, source.read(split)], source.options.pixel_range)
    leak = Leak.of(source, test, [train], np.union1d(identities(train), trained_before))
    given_test, kept_whole = test, ""
    if source.is_official(test):
        kept_whole = "the official split stays whole"
    elif source.options.format1:
        kept_whole = "the run began with these images; `bp-zoo eval` leaves them out"
    elif leak.mask.any():
        test = source.named(leak.removed_from(test), split, f", without {leak}")
    labels = test.labels_for(train.classes, f"{train.name}, unlike {test.name},")
    test = replace(test, labels=labels, classes=train.classes)
    return Partition(train, test, given_test, leak, is_held_out, kept_whole)
