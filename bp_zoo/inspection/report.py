"""The text that `inspect` prints."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd

from bp_zoo.data.copies import conflicting_copies, identities, is_among
from bp_zoo.data.image_set import ImageSet
from bp_zoo.data.labels import in_natural_order
from bp_zoo.data.partition import Partition
from bp_zoo.data.source import Source
from bp_zoo.data.summary import conflicts_in_words, near_copies_in_words, scales_in_words, score_in_words
from bp_zoo.utils.errors import some
from bp_zoo.utils.text import printable

MAX_CLASSES = 100
DEPTHS = {"1": "black and white", "L": "8-bit grey", "RGB": "8-bit RGB", "P": "palette"}
DEPTHS |= {"integer": "deep integer", "float": "float"}
Splits = list[tuple[str, ImageSet]]


def report(source: Source, splits: Splits, parts: Partition | None, obstacle: str) -> str:
    sets = [images for _, images in splits]
    lines = [
        f"{source.name}: {sum(map(len, sets)):,} images, labelled by {source.reading.labels_from}",
        "",
        *_counts(splits),
        "",
        *_images(sets),
        *_copies(sets),
        "",
        *(_use(source, splits, parts) if parts else [f"It cannot be trained on: {obstacle}."]),
        *_left_out(source),
    ]
    return "\n".join(map(printable, lines))


def _counts(splits: Splits) -> list[str]:
    counts: dict[str, Counter[str]] = {}
    for split, images in splits:
        counts.setdefault(split, Counter()).update(images.label_names())
    classes = in_natural_order(name for count in counts.values() for name in count)
    rows = [[count[name] for count in counts.values()] for name in classes[:MAX_CLASSES]]
    names = [*map(printable, classes[:MAX_CLASSES]), f"all {len(classes):,} classes"]
    table = pd.DataFrame([*rows, [count.total() for count in counts.values()]], index=names, columns=list(counts))
    return table.to_string().split("\n")


def _images(sets: list[ImageSet]) -> Iterator[str]:
    found = np.concatenate([images.fingerprints[["width", "height", "depth"]] for images in sets])
    sizes = Counter(zip(found["width"].tolist(), found["height"].tolist(), strict=True))
    if len(sizes) == 1:
        yield "Sizes: all {}x{}".format(*next(iter(sizes)))
    else:
        smallest, largest = min(sizes, key=np.prod), max(sizes, key=np.prod)
        (width, height), count = sizes.most_common(1)[0]
        yield (
            "Sizes: from {}x{} to {}x{}; ".format(*smallest, *largest)
            + f"the commonest is {width}x{height} ({count:,})"
        )
    depths = Counter(depth.decode() for depth in found["depth"].tolist()).most_common()
    counts = ", ".join(f"{count:,} {DEPTHS.get(depth, depth)}" for depth, count in depths)
    yield "; ".join(filter(None, [f"Depths: {counts}", scales_in_words(sets[0].decoding.scales)]))
    groups = Counter(group for images in sets for group in images.groups if group)
    yield f"Groups: {len(groups):,}, of up to {max(groups.values()):,} images" if groups else "Groups: none"


def _copies(sets: list[ImageSet]) -> Iterator[str]:
    pixels = np.concatenate([images.fingerprints["pixels"] for images in sets])
    yield f"Copies: {len(pixels) - len(np.unique(pixels)):,} images repeat another one"
    if conflicts := conflicting_copies(*sets):
        yield conflicts_in_words(conflicts, 20)


def _use(source: Source, splits: Splits, parts: Partition) -> Iterator[str]:
    scored = "held out, as val" if parts.is_held_out else source.test_split
    yield f"A run trains on {len(parts.train):,} images and is scored on {len(parts.test):,} ({scored})."
    yield from score_in_words(parts, 5)
    for split, images in splits:
        if split != "train" and images.files[0] != parts.given_test.files[0]:
            if copies := is_among(images, identities(parts.train)).sum():
                yield f"{copies:,} {split} images are copies of training images."
            if near := near_copies_in_words(images, parts.train, split, 5):
                yield near


def _left_out(source: Source) -> Iterator[str]:
    left_out = dict(source.reading.left_out)
    if withheld := [split for split in source.splits if not source.has_labels(split)]:
        left_out["a split whose labels are withheld"] = withheld
    if left_out:
        yield from ("", "Left out:")
    for reason, files in left_out.items():
        yield f"  {len(files):,}, {reason}: {some(files)}"
