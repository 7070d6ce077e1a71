"""Images without labels as users pass them: files, folders, Pillow's images, arrays and tensors."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from bp_zoo.data.walk import images_in
from bp_zoo.utils.errors import ZooError

OneImage = str | Path | Image.Image | NDArray[Any] | torch.Tensor
LooseImages = OneImage | Sequence[OneImage]
PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")  # TIFF holds the others, but no palette's transparency


class ImageFiles(NamedTuple):
    files: list[str]
    names: list[str]  # a file's path, or `image 0` and so on


def _from_values(values: NDArray[Any] | torch.Tensor) -> list[Image.Image]:
    """Return the images in an array, whose channels come last, or in a tensor, whose channels come first."""
    is_tensor, shape = isinstance(values, torch.Tensor), tuple(values.shape)
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu().movedim(-3, -1) if values.ndim > 2 else values.detach().cpu()
        values = (values.float() if values.is_floating_point() else values).numpy()
    values = values[..., None] if values.ndim == 2 else values
    if values.ndim not in (3, 4) or values.shape[-1] not in (1, 3, 4) or not values.size:
        axes = "channels, height, width" if is_tensor else "height, width, channels"
        raise ZooError(f"the shape {shape} is not ({axes}), with 1, 3 or 4 channels and an optional batch axis")
    if values.dtype.kind == "f" and values.min() >= 0 and values.max() <= 1:
        values = (values * 255).round().astype(np.uint8)
    if values.dtype != np.uint8:
        raise ZooError(f"pixels are uint8, or floats from 0 to 1, and not normalised; these are {values.dtype} beyond")
    batch = values.reshape(-1, *values.shape[-3:])
    return [Image.fromarray(each[..., 0] if each.shape[2] == 1 else each) for each in batch]


def _expanded(given: object) -> Sequence[str | Image.Image]:
    if isinstance(given, np.ndarray | torch.Tensor):
        return _from_values(given)
    if isinstance(given, Image.Image):
        return [given]
    if not isinstance(given, str | Path):
        raise ZooError(f"an image is a path, a Pillow image, an array or a tensor, not a {type(given).__name__}")
    found = images_in(path) if (path := Path(given)).is_dir() else [str(path)]
    if not (path.exists() and found):
        raise ZooError(f"there is no image at {path}")
    return found


@contextmanager
def as_files(images: LooseImages) -> Iterator[ImageFiles]:
    """Yield a file for each image, so that those in memory are read exactly as they would be once saved."""
    is_one = isinstance(images, str | np.ndarray | torch.Tensor) or not isinstance(images, Iterable)
    listed: Any = [images] if is_one else images
    found = ImageFiles([], [])
    with tempfile.TemporaryDirectory() as scratch:
        for number, image in enumerate(each for given in listed for each in _expanded(given)):
            file = image
            if not isinstance(image, str):
                file = str(Path(scratch, f"{number}.{'png' if image.mode in PNG_MODES else 'tiff'}"))
                image.save(file, exif=image.getexif(), compress_level=0)
            found.files.append(str(file))
            found.names.append(image if isinstance(image, str) else f"image {number}")
        yield found
