"""Checking a set's images: each is decoded once, and what identifies it is kept."""

import hashlib
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import imagehash
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bp_zoo.data.cache import cache_file, file_state, store, stored
from bp_zoo.data.depth import USUAL_WHITES, Scales, choose_scale, kind_of, value_range
from bp_zoo.data.image_set import ImageSet
from bp_zoo.data.images import DeepImage, load, to_rgb
from bp_zoo.utils.console import progress
from bp_zoo.utils.feeding import batched, in_parallel
from bp_zoo.utils.machine import cores

Hashes = NDArray[np.uint64]
FINGERPRINT = np.dtype(  # runs store these records, so a change needs a migration
    [
        ("width", "u4"),
        ("height", "u4"),
        ("depth", "S7"),  # Pillow's mode; for a deep image, integer or float
        ("low", "f8"),  # the range of a deep image's values
        ("peak", "f8"),
        ("original", "u8"),  # a hash that no decoder or scale changes: of a JPEG's bytes, or a deep image's values
        ("pixels", "u8"),  # a hash that neither metadata nor lossless re-encoding changes
        ("labelled", "u8"),  # a hash of the image with its class
        ("perceptual", "u8"),
        ("thumbnail", "u1", (64,)),  # 8x8, grey
        ("colour", "u1", (3,)),  # the mean
    ]
)
CHUNK = 2048  # the mean number of images in a cache entry


def _is_jpeg(content: bytes) -> bool:
    return content.startswith(b"\xff\xd8")


def _pixel_bytes(image: Image.Image) -> bytes:
    return f"{image.size}".encode() + image.tobytes()


def _hash(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def labelled_hash(content: bytes, image: Image.Image, label: str) -> int:
    """Hash an image with its class: by its pixels or, since a JPEG's depend on the decoder, by a JPEG's bytes."""
    return _hash((content if _is_jpeg(content) else _pixel_bytes(image)) + label.encode())


def digest(hashes: Hashes) -> str:
    """Return one digest for a set of images and labels, in any order."""
    return hashlib.sha256(np.sort(hashes).astype("<u8").tobytes()).hexdigest()[:16]


def _fingerprint(images: ImageSet, index: int) -> tuple[Any, ...]:
    """Return one image's FINGERPRINT. A deep image whose scale is not yet known gets no hashes."""
    blob = images.blobs[index]
    content = blob.read()
    loaded = load(content, blob.name, images.decoding)
    original = _hash(content) if _is_jpeg(content) else None
    if isinstance(loaded, DeepImage):
        depth, (low, peak) = kind_of(loaded.values), value_range(loaded.colour)
        if depth not in images.decoding.scales:
            return 0, 0, depth, low, peak, 0, 0, 0, 0, 0, 0
        original = _hash(f"{loaded.values.shape}".encode() + loaded.values.astype("<f8").tobytes())
    else:
        depth, low, peak = loaded.mode, 0.0, 0.0
    image = to_rgb(loaded, blob.name, images.decoding)
    pixels = _hash(_pixel_bytes(image))
    labelled = labelled_hash(content, image, images.classes[images.labels[index]])
    small = image.resize((32, 32), Image.Resampling.BICUBIC, reducing_gap=3)
    grey = small.convert("L")
    perceptual = int.from_bytes(np.packbits(imagehash.phash(grey).hash).tobytes())
    sketch = np.frombuffer(grey.reduce(4).tobytes(), np.uint8), small.reduce(32).getpixel((0, 0))
    return *image.size, depth, low, peak, original or pixels, pixels, labelled, perceptual, *sketch


def fingerprints_of(images: ImageSet) -> NDArray[Any]:
    """Return each image's FINGERPRINT.

    They are cached in chunks whose ends depend on the files alone, so that a change or an interruption costs one chunk.
    """
    state_of = cache(file_state)
    keys = [
        hashlib.sha256(ascii((state_of(blob.file), blob.offset, label)).encode()).digest()[:16]
        for blob, label in zip(images.blobs, images.label_names(), strict=True)
    ]
    ends = [i + 1 for i, key in enumerate(keys[:-1]) if int.from_bytes(key) % CHUNK == 0]
    found = np.empty(len(images), FINGERPRINT)
    missing: list[tuple[Path, list[range]]] = []  # each chunk's file, and its batches
    for start, stop in pairwise([0, *ends, len(images)]):
        file = cache_file("fingerprints", f"{FINGERPRINT}{images.decoding}".encode() + b"".join(keys[start:stop]))
        if (known := stored(file)) is not None:
            found[start:stop] = known
        elif start < stop:
            missing.append((file, [range(start + part.start, start + part.stop) for part in batched(stop - start, 32)]))

    def examine(batch: range) -> NDArray[Any]:
        return np.array([_fingerprint(images, i) for i in batch], FINGERPRINT)

    batches = [batch for _, chunk in missing for batch in chunk]
    with (
        progress(f"checking {images.name}", sum(map(len, batches))) as advance,
        closing(in_parallel(examine, batches, cores())) as results,
    ):
        for file, chunk in missing:
            for batch in chunk:
                found[batch.start : batch.stop] = next(results)
                advance(len(batch))
            store(file, found[chunk[0].start : chunk[-1].stop])
    return found


def measure_scales(
    fingerprints: NDArray[Any], given: Sequence[float] | None, known: Scales, *, whole: bool = True
) -> Scales:
    """Return a scale for each kind of deep image that is present. `choose_scale` explains the arguments."""
    scales = {}
    for kind in USUAL_WHITES:
        if len(deep := fingerprints[fingerprints["depth"] == kind.encode()]):
            scales[kind] = choose_scale(kind, deep["low"], deep["peak"], given, known.get(kind), whole)
    return scales


def with_scales(images: ImageSet, scales: Scales) -> ImageSet:
    return replace(images, decoding=replace(images.decoding, scales=scales))


def checked(sets: Sequence[ImageSet], pixel_range: Sequence[float] | None = None) -> list[ImageSet]:
    """Return the sets with their fingerprints, and with one scale for all their deep images.

    Unreadable images are refused.
    """
    sets = [with_scales(images, {}) for images in sets]
    found = [fingerprints_of(images) for images in sets]
    if scales := measure_scales(np.concatenate(found), pixel_range, {}):
        sets = [with_scales(images, scales) for images in sets]
        found = [fingerprints_of(images) for images in sets]
    return [replace(images, fingerprints=prints) for images, prints in zip(sets, found, strict=True)]
