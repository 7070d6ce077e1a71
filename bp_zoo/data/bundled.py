"""Small data sets that other libraries read: scikit-learn's digits, and a torchvision CIFAR root."""

import io
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torchvision.datasets import CIFAR10, CIFAR100

from bp_zoo.data.folders import WHOLE, Splits
from bp_zoo.data.image_set import ImageSet, file_state
from bp_zoo.data.packs import Unpacked, packed
from bp_zoo.data.shards import from_packs
from bp_zoo.data.walk import entries
from bp_zoo.errors import ZooError


def _unpacked(classes: list[str], images: Iterable[NDArray[np.uint8]], labels: Iterable[int]) -> Unpacked:
    def as_file(pixels: NDArray[np.uint8]) -> bytes:
        buffer = io.BytesIO()
        Image.fromarray(pixels).save(buffer, "PPM")
        return buffer.getvalue()

    return classes, zip(map(as_file, images), map(int, labels), strict=True)


def digits_splits() -> Splits:
    """1,797 handwritten digits of 8x8 pixels (Alpaydin and Kaynak, UCI), which come with scikit-learn."""

    def unpack() -> Unpacked:
        from sklearn.datasets import load_digits

        digits = load_digits()
        pixels = (digits.images * (255 / 16)).round().astype(np.uint8)
        return _unpacked([str(digit) for digit in digits.target_names], pixels, digits.target)

    return {WHOLE: lambda: from_packs([packed("digits", "digits", unpack)])}


def _cifar(reader: type[CIFAR10], folder: Path, split: str) -> ImageSet:
    def unpack() -> Unpacked:
        try:  # torchvision checks the official checksums before it unpickles anything
            data = reader(folder.parent, train=split == "train")
        except RuntimeError as error:
            raise ZooError(f"{folder} is incomplete or altered; download it again with torchvision") from error
        return _unpacked(data.classes, data.data, data.targets)

    state = split + "".join(map(file_state, entries(folder)))
    return from_packs([packed(f"{folder} {split}", state, unpack)])


def torchvision_splits(root: Path) -> Splits:
    """The splits of the CIFAR that torchvision downloaded to this folder, if it did."""
    folders = {r: root if root.name == r.base_folder else root / r.base_folder for r in (CIFAR10, CIFAR100)}
    found = [(reader, folder) for reader, folder in folders.items() if folder.is_dir()]
    if len(found) > 1:
        raise ZooError(f"{root} holds both CIFARs; pass {found[0][1]} or {found[1][1]}")
    return {split: partial(_cifar, *pair, split) for pair in found for split in ("train", "test")}
