"""Copies, near-copies and groups: the ways in which an image to be scored can be one that was trained on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bp_zoo.data.fingerprints import Hashes
from bp_zoo.data.image_set import ImageSet

Pairs = NDArray[np.intp]  # (pair, 2): an index into each of two sets

MAX_BITS = 10  # of the perceptual hash's 64 that may differ
MAX_RESIDUAL = 0.12  # the thumbnails' difference, as a share of their contrast
MAX_TINT = 12  # levels by which the mean colours may differ
MIN_SIDE = 16  # smaller images have too little detail to tell a copy from a lookalike
NEIGHBOURS = 4


def identities(images: ImageSet) -> Hashes:
    """Return the hashes by which these images are known again, under any name and label."""
    return np.union1d(images.fingerprints["original"], images.fingerprints["pixels"])


def is_among(images: ImageSet, known: Hashes) -> NDArray[np.bool_]:
    return np.isin(images.fingerprints["original"], known) | np.isin(images.fingerprints["pixels"], known)


def is_related(images: ImageSet, trained: ImageSet, *, near: bool) -> NDArray[np.bool_]:
    """Return a mask of the images that share a group with a training image or, with `near`, are near-copies of one."""
    groups = set(trained.groups) - {""}
    related = np.array([group in groups for group in images.groups], bool)
    if near:
        related[near_copies(images.fingerprints, trained.fingerprints)[:, 0]] = True
    return related


def exact_copies(images: ImageSet) -> Pairs:
    """Return each image that repeats an earlier one of its set, with the first of those."""
    _, firsts, inverse = np.unique(images.fingerprints["pixels"], return_index=True, return_inverse=True)
    pairs = np.stack([np.arange(len(images)), firsts[inverse]], 1)
    return pairs[pairs[:, 0] != pairs[:, 1]]


def conflicting_copies(*sets: ImageSet) -> list[str]:
    """Return the images that stand under two classes, in words."""
    first: dict[int, tuple[str, str]] = {}
    conflicts = []
    for images in sets:
        rows = zip(images.fingerprints["pixels"].tolist(), images.files, images.label_names(), strict=True)
        for pixels, file, label in rows:
            other_file, other_label = first.setdefault(pixels, (file, label))
            if other_label.casefold() != label.casefold():
                conflicts.append(f"{other_file} ({other_label}) = {file} ({label})")
    return conflicts


def near_copies(ours: NDArray[Any], theirs: NDArray[Any]) -> Pairs:
    """Return the pairs of fingerprints whose images differ only as resizing or re-encoding makes them differ.

    Comparing all pairs would take quadratic time. Close hashes share a long run of bits, so for each of 16 rotations
    of the bits, an image is compared only with its neighbours in sorted order.
    """
    found = [np.empty((0, 2), np.intp)]
    if not len(ours) or not len(theirs):
        return found[0]
    for shift in range(0, 64, 4):
        wanted, rotated = (_rotated(each["perceptual"], shift) for each in (ours, theirs))
        order = np.argsort(rotated, kind="stable")
        position = np.searchsorted(rotated[order], wanted)
        for step in range(-NEIGHBOURS, NEIGHBOURS):
            neighbour = order[(position + step).clip(0, len(order) - 1)]
            close = np.flatnonzero(np.bitwise_count(wanted ^ rotated[neighbour]) <= MAX_BITS)
            close = close[_look_alike(ours[close], theirs[neighbour[close]])]
            found.append(np.stack([close, neighbour[close]], 1))
    return np.unique(np.concatenate(found), axis=0)


def _rotated(hashes: Hashes, shift: int) -> Hashes:
    return (hashes << np.uint64(shift)) | (hashes >> np.uint64(-shift % 64))


def _look_alike(ours: NDArray[Any], theirs: NDArray[Any]) -> NDArray[np.bool_]:
    """Return a mask of the pairs whose thumbnails agree. The hash alone would match any two scans of one organ."""
    first, second = ours["thumbnail"].astype(np.float32), theirs["thumbnail"].astype(np.float32)
    same_pattern = (first - second).std(1) < MAX_RESIDUAL * first.std(1)
    same_tint = np.abs(ours["colour"].astype(int) - theirs["colour"]).max(1) <= MAX_TINT
    large = np.minimum(ours["width"], ours["height"]) >= MIN_SIDE
    return same_pattern & same_tint & large & (ours["pixels"] != theirs["pixels"])
