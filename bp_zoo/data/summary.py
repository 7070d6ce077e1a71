"""How data was read, in words."""

import numpy as np

from bp_zoo.data.copies import conflicting_copies, near_copies
from bp_zoo.data.depth import Scales
from bp_zoo.data.images import SUFFIXES
from bp_zoo.data.partition import Partition
from bp_zoo.data.source import Source
from bp_zoo.data.walk import suffix
from bp_zoo.errors import some


def scales_in_words(scales: Scales) -> str:
    return "; ".join(f"{kind} images are scaled from {s.black:g} (black) to {s.white:g}" for kind, s in scales.items())


def leak_in_words(parts: Partition) -> str:
    if not parts.leak.mask.any():
        return "No scored image is a copy of a training image."
    if parts.kept_whole:
        return f"The score includes {parts.leak}: {parts.kept_whole}."
    text = f"Left out of the score: {parts.leak}"
    copies = parts.given_test.where(parts.leak.copies).fingerprints
    exact = np.isin(copies["original"], parts.train.fingerprints["original"]).sum()
    if 0 < exact < len(copies):
        text += f" ({exact:,} exact copies, {len(copies) - exact:,} with the same pixels in another file)"
    scored = {label.casefold() for label in parts.test.label_names()}
    if emptied := sorted({label for label in parts.given_test.label_names() if label.casefold() not in scored}):
        text += f". That leaves no image of {some(emptied)} to score"
    return f"{text}."


def near_copies_in_words(parts: Partition, examples: int) -> str:
    pairs = near_copies(parts.test, parts.train)
    pairs = pairs[np.unique(pairs[:, 0], return_index=True)[1]]
    if not len(pairs):
        return ""
    shown = some((f"{parts.test.files[ours]} ~ {parts.train.files[theirs]}" for ours, theirs in pairs), examples)
    advice = "" if parts.kept_whole else "; --group near-copies leaves them out"
    return f"{len(pairs):,} scored images are near-copies of training images ({shown}){advice}."


def conflicts_in_words(conflicts: list[str], examples: int) -> str:
    return f"The same image is under two classes: {some(conflicts, examples)}." if conflicts else ""


def unread_in_words(source: Source) -> str:
    """What the reading left out, but for files that could not have been data."""
    reasons = source.reading.left_out.items()
    counts = [f"{len(files):,} ({reason})" for reason, files in reasons if any(suffix(f) in SUFFIXES for f in files)]
    return f"Files not used: {', '.join(counts)}." if counts else ""


def brief(source: Source, parts: Partition) -> list[str]:
    """The two lines that `train` and `compare` begin with."""
    train, test = parts.train, parts.test
    groups = len({*train.groups, *test.groups} - {""})
    first = f"{source.name}: {len(train.classes):,} classes ({some(train.classes)}) from {source.reading.labels_from}; "
    first += f"{len(train):,} images to train on, {len(test):,} to score ({source.test_split})"
    details = [f"{groups:,} groups" if groups else "", scales_in_words(train.decoding.scales)]
    second = [
        leak_in_words(parts),
        near_copies_in_words(parts, 1),
        conflicts_in_words(conflicting_copies(train, test), 1),
        unread_in_words(source),
        "`bp-zoo inspect` has the details.",
    ]
    return ["; ".join(filter(None, [first, *details])) + ".", " ".join(filter(None, second))]
