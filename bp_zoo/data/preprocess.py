"""From decoded images to a model's input, exactly as timm's evaluation transform does it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from timm.data import create_transform, resolve_model_data_config
from torch import Tensor
from torchvision.transforms import Compose

from bp_zoo.data.image_set import ImageSet
from bp_zoo.schema.score import PreprocessingConfig
from bp_zoo.utils.console import progress
from bp_zoo.utils.errors import ZooError
from bp_zoo.utils.feeding import batched, in_parallel, upload

HOLD_BYTES = 512 * 2**20
SMALL_SIZE = 64


def are_small(images: ImageSet) -> bool:
    """Return whether a typical image is a thumbnail like CIFAR's."""
    sample = range(0, len(images), max(1, len(images) // 9))
    return float(np.median([max(images.image(i, 2 * SMALL_SIZE).size) for i in sample])) <= SMALL_SIZE


@dataclass(frozen=True)
class EvalTransform:
    """The resize and the crop. Models that share one share its uint8 pixels."""

    input_size: tuple[int, int, int]
    interpolation: str
    crop_pct: float
    crop_mode: str

    @cached_property
    def _transform(self) -> Callable[[Image.Image], Image.Image]:
        steps = create_transform(
            self.input_size,
            interpolation=self.interpolation,
            crop_pct=self.crop_pct,
            crop_mode=self.crop_mode,
            normalize=False,
        )
        return Compose(steps.transforms[:-1])  # the last step only makes a tensor

    def __call__(self, image: Image.Image) -> NDArray[np.uint8]:
        """Return the pixels as (height, width, channels)."""
        channels, height, width = self.input_size
        if self.crop_pct != 1 or image.size != (width, height):
            image = self._transform(image)
        return np.atleast_3d(np.asarray(image.convert("L") if channels == 1 else image))


@dataclass(frozen=True)
class Preprocessing:
    transform: EvalTransform
    mean: tuple[float, ...]
    std: tuple[float, ...]
    _uploaded: dict[tuple[torch.device, int], Tensor] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )

    @classmethod
    def of(cls, model: Any) -> Self:
        """Return the model's own preprocessing, at its training size."""
        cfg = resolve_model_data_config(model, use_test_size=False)
        channels, height, width = cfg["input_size"]
        if channels not in (1, 3):
            raise ZooError(f"this model takes {channels} channels, and images are read as grey or RGB")
        transform = EvalTransform((channels, height, width), cfg["interpolation"], cfg["crop_pct"], cfg["crop_mode"])
        return cls(transform, tuple(cfg["mean"]), tuple(cfg["std"]))

    def as_cfg(self) -> PreprocessingConfig:
        return PreprocessingConfig(
            input_size=list(self.transform.input_size),
            interpolation=self.transform.interpolation,
            crop_pct=self.transform.crop_pct,
            crop_mode=self.transform.crop_mode,
            mean=list(self.mean),
            std=list(self.std),
        )

    def normalise(self, pixels: Tensor) -> Tensor:
        """Turn uint8 (batch, height, width, channels) into floats (batch, channels, height, width), channels-last."""
        # Whole rows at a time: broadcasting over three channels is not vectorised.
        key = pixels.device, pixels.shape[2]
        if key not in self._uploaded:
            self._uploaded[key] = upload(torch.tensor([self.mean, self.std]).repeat(1, pixels.shape[2]), pixels.device)
        mean, std = self._uploaded[key]
        return pixels.flatten(2).float().div_(255).sub_(mean).div_(std).view(pixels.shape).permute(0, 3, 1, 2)


def resized(images: Tensor, size: int | None) -> Tensor:
    """Return a batch of normalised images at another size, or as it is for None."""
    return images if size in (None, images.shape[2]) else F.interpolate(images, size, mode="bilinear")


class Pixels:
    """A set's resized and cropped images: held on the device if they are small, else decoded on demand."""

    def __init__(self, images: ImageSet, transform: EvalTransform, device: torch.device, threads: int) -> None:
        self.images, self.transform = images, transform
        self.held: Tensor | None = None
        channels, height, width = transform.input_size
        if len(images) * channels * height * width <= HOLD_BYTES:
            held = torch.empty((len(images), height, width, channels), dtype=torch.uint8)
            chunks = batched(len(images), 64)
            with progress(f"loading {images.name}", len(images)) as advance:
                for chunk, pixels in zip(chunks, in_parallel(self._decoded, chunks, threads), strict=True):
                    held[chunk.start : chunk.stop] = torch.from_numpy(pixels)
                    advance(len(chunk))
            self.held = held.to(device)

    def readers(self, available: int) -> int:
        """Return how many readers `get` has use for."""
        return available if self.held is None else 0

    def get(self, indices: Sequence[int] | NDArray[np.int64]) -> Tensor:
        """Return uint8 (batch, height, width, channels): on the device if they are held, else on the host."""
        if self.held is not None:
            return self.held[upload(np.asarray(indices), self.held.device)]
        return torch.from_numpy(self._decoded(indices))

    def _decoded(self, indices: Sequence[int] | NDArray[np.int64]) -> NDArray[np.uint8]:
        return np.stack([self.transform(self.images.image(i)) for i in indices])
