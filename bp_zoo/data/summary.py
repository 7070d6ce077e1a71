"""How data was read, in words."""

import numpy as np

from bp_zoo.data.copies import conflicting_copies, near_copies
from bp_zoo.data.depth import Scales
from bp_zoo.data.image_set import ImageSet
from bp_zoo.data.images import SUFFIXES
from bp_zoo.data.partition import Partition
from bp_zoo.data.source import Source
from bp_zoo.data.walk import suffix
from bp_zoo.utils.errors import some


def scales_in_words(scales: Scales) -> str:
    return "; ".join(f"{kind} images are scaled from {s.black:g} (black) to {s.white:g}" for kind, s in scales.items())


def leak_in_words(parts: Partition) -> str:
    if not parts.leak.mask.any():
        return "No scored image is a copy of a training image."
    if parts.kept_whole:
        return f"The score includes {parts.leak}: {parts.kept_whole}."
    copies = parts.given_test.where(parts.leak.copies).fingerprints
    exact = np.isin(copies["original"], parts.train.fingerprints["original"]).sum()
    kinds = f" ({exact:,} exact copies, {len(copies) - exact:,} with the same pixels in another file)"
    return f"Left out of the score: {parts.leak}{kinds if 0 < exact < len(copies) else ''}."


def unscored_in_words(parts: Partition) -> str:
    unscored = [parts.train.classes[label] for label in np.setdiff1d(parts.train.labels, parts.test.labels)]
    return f"No image of {some(unscored)} is scored." if unscored else ""


def near_copies_in_words(images: ImageSet, train: ImageSet, what: str, examples: int) -> str:
    pairs = near_copies(images.fingerprints, train.fingerprints)
    pairs = pairs[np.unique(pairs[:, 0], return_index=True)[1]]
    shown = some((f"{images.files[ours]} ~ {train.files[theirs]}" for ours, theirs in pairs), examples)
    return f"{len(pairs):,} {what} images are near-copies of training images ({shown})." if len(pairs) else ""


def score_in_words(parts: Partition, examples: int) -> list[str]:
    """Describe what bears on the score: copies, missing classes and near-copies."""
    near = near_copies_in_words(parts.test, parts.train, "scored", examples)
    if near and not parts.kept_whole:
        near += " --group near-copies leaves them out."
    return list(filter(None, [leak_in_words(parts), unscored_in_words(parts), near]))


def conflicts_in_words(conflicts: list[str], examples: int) -> str:
    return f"The same image is under two classes: {some(conflicts, examples)}." if conflicts else ""


def unread_in_words(source: Source) -> str:
    """Describe the images that the reading left out."""
    reasons = source.reading.left_out.items()
    counts = [f"{len(files):,} ({reason})" for reason, files in reasons if any(suffix(f) in SUFFIXES for f in files)]
    return f"Files not used: {', '.join(counts)}." if counts else ""


def brief(source: Source, parts: Partition) -> list[str]:
    """Return the two lines that `train` and `compare` begin with."""
    train, test = parts.train, parts.test
    groups = len({*train.groups, *test.groups} - {""})
    first = f"{source.name}: {len(train.classes):,} classes ({some(train.classes)}) from {source.reading.labels_from}; "
    first += f"{len(train):,} images to train on, {len(test):,} to score ({source.test_split})"
    details = [f"{groups:,} groups" if groups else "", scales_in_words(train.decoding.scales)]
    second = [
        *score_in_words(parts, 1),
        conflicts_in_words(conflicting_copies(train, test), 1),
        unread_in_words(source),
        "`bp-zoo inspect` has the details.",
    ]
    return ["; ".join(filter(None, [first, *details])) + ".", " ".join(filter(None, second))]
