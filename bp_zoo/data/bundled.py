"""Small data sets that other libraries read: scikit-learn's digits, and a torchvision CIFAR root."""

import io
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torchvision.datasets import CIFAR10, CIFAR100

from bp_zoo.data.cache import cache_file, file_state, store, stored
from bp_zoo.data.image_set import ImageSet, Reading
from bp_zoo.data.packs import packed
from bp_zoo.data.split_names import WHOLE
from bp_zoo.data.walk import entries
from bp_zoo.utils.errors import ZooError

Arrays = tuple[Iterable[NDArray[np.uint8]], list[str], Iterable[int]]  # the images, the class list, the labels


def _as_file(pixels: NDArray[np.uint8]) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PPM")
    return buffer.getvalue()


def _image_set(name: str, state: str, load: Callable[[], Arrays]) -> ImageSet:
    """Return the images that `load` gives. It is slow, so its results are cached."""
    blobs = packed(name, state, lambda: map(_as_file, load()[0]))
    files = cache_file("classes", state), cache_file("labels", state)
    classes, labels = map(stored, files)
    if classes is None or labels is None:
        classes, labels = map(np.array, load()[1:])
        store(files[0], classes)
        store(files[1], labels)
    rows = [f"{name}/{row}" for row in range(len(blobs))]
    return ImageSet.of(blobs, rows, classes[labels].tolist(), classes=classes.tolist())


def read_digits() -> Reading:
    """Read scikit-learn's 1,797 handwritten digits of 8x8 pixels (Alpaydin and Kaynak, UCI)."""

    def load() -> Arrays:
        from sklearn.datasets import load_digits

        digits = load_digits()
        return (digits.images * (255 / 16)).round().astype(np.uint8), list(map(str, range(10))), digits.target

    return Reading({WHOLE: partial(_image_set, "digits", "digits", load)}, "scikit-learn")


def _cifar(reader: type[CIFAR10], folder: Path, split: str) -> ImageSet:
    def load() -> Arrays:
        try:  # torchvision checks the official checksums before it unpickles anything
            data = reader(folder.parent, train=split == "train")
        except RuntimeError as error:
            raise ZooError(f"{folder} is incomplete or altered; download it again with torchvision") from error
        return data.data, data.classes, data.targets

    return _image_set(split, split + "".join(map(file_state, entries(folder))), load)


def read_torchvision(root: Path) -> Reading | None:
    """Return the CIFAR that torchvision downloaded to this folder, if it did."""
    folders = {r: root if root.name == r.base_folder else root / r.base_folder for r in (CIFAR10, CIFAR100)}
    found = [(reader, folder) for reader, folder in folders.items() if folder.is_dir()]
    if len(found) > 1:
        raise ZooError(f"{root} holds both CIFARs; pass {found[0][1]} or {found[1][1]}")
    if not found:
        return None
    return Reading({split: partial(_cifar, *found[0], split) for split in ("train", "test")}, "torchvision")
