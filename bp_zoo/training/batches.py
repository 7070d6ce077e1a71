"""The order of samples and their augmentation.

Both are functions of the seed and the step alone. So every block sees the same batches, a resumed run needs no
random state, and a global batch is the same however many processes or micro-batches it is cut into.
"""

import math
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from bp_zoo.data.image_set import ImageSet
from bp_zoo.data.preprocess import EvalTransform, Pixels
from bp_zoo.schema.recipe import Recipe
from bp_zoo.utils.errors import ZooError

ORDER, AUGMENT, MIX, MODEL = range(4)  # the independent random streams of a run
ATTEMPTS = 10
MicroBatch = tuple[Tensor, Tensor]  # uint8 pixels (batch, height, width, channels), and labels


def stream_seed(seed: int, stream: int, *position: int) -> int:
    """Return a 32-bit seed for one position in one stream."""
    return int(np.random.SeedSequence([seed, stream, *position]).generate_state(1)[0])


@lru_cache(maxsize=2)
def epoch_order(seed: int, epoch: int, count: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, ORDER, epoch]).permutation(count)


def split_batch(batch: int, parts: int) -> list[NDArray[np.int64]]:
    """Split a batch's positions into `parts` micro-batches.

    Mixup's partners, first with last and so on, stay together.
    """
    if batch < 2 * parts:
        raise ZooError(
            f"a batch of {batch} cannot be split into {parts} micro-batches (processes times accumulation) of two"
        )
    micro_batches = [
        np.concatenate([front, batch - 1 - front[::-1]]) for front in np.array_split(np.arange(batch // 2), parts)
    ]
    if batch % 2:
        micro_batches[-1] = np.sort(np.append(micro_batches[-1], batch // 2))
    return micro_batches


def crop_box(size: tuple[int, int], min_area: float, draws: NDArray[np.float64]) -> tuple[int, int, int, int]:
    """Return Inception's random crop: a share of the area from `min_area` up, of an aspect from 3:4 to 4:3."""
    width, height = size
    for share, tilt in draws[2:].reshape(ATTEMPTS, 2).tolist():
        area, aspect = width * height * (min_area + share * (1 - min_area)), (4 / 3) ** (2 * tilt - 1)
        w, h = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < w <= width and 0 < h <= height:
            break
    else:
        w, h = min(width, round(height * 4 / 3)), min(height, round(width * 4 / 3))
    left, top = int(draws[0] * (width - w + 1)), int(draws[1] * (height - h + 1))
    return left, top, left + w, top + h


class Batches:
    """The augmented batches of one run. The few images that do not fill an epoch's last batch sit that epoch out."""

    def __init__(
        self, images: ImageSet, recipe: Recipe, transform: EvalTransform, seed: int, device: torch.device, threads: int
    ) -> None:
        self.images, self.recipe, self.transform, self.seed, self.device = images, recipe, transform, seed, device
        self.batch_size = min(recipe.batch_size, len(images) // 2 * 2)
        self.per_epoch = len(images) // self.batch_size
        self.pixels = Pixels(images, transform, device, threads) if recipe.augment == "pad-crop" else None

    def micro_batches(self, step: int, positions: list[NDArray[np.int64]]) -> list[MicroBatch]:
        """Return the pixels and labels at the given positions of a step's global batch."""
        epoch, number = divmod(step, self.per_epoch)
        indices = epoch_order(self.seed, epoch, len(self.images))[number * self.batch_size :][: self.batch_size]
        draws = np.random.default_rng([self.seed, AUGMENT, step]).random((self.batch_size, 3 + 2 * ATTEMPTS))
        return [self._micro_batch(indices[where], draws[where]) for where in positions]

    def _micro_batch(self, indices: NDArray[np.int64], draws: NDArray[np.float64]) -> MicroBatch:
        flips = (draws[:, 0] < 0.5) & self.recipe.flip
        if self.pixels:
            pixels = self._pad_crop(self.pixels.get(indices.tolist()), flips, draws[:, 1:3])
        else:
            crops = [self._resized_crop(*each) for each in zip(indices, flips, draws[:, 1:], strict=True)]
            pixels = torch.from_numpy(np.stack(crops)).to(self.device)
        return pixels, torch.from_numpy(self.images.labels[indices]).to(self.device)

    def _pad_crop(self, pixels: Tensor, flips: NDArray[np.bool_], draws: NDArray[np.float64]) -> Tensor:
        (count, image_size, _, channels), pad = pixels.shape, self.recipe.padding
        padded_size = image_size + 2 * pad
        left, top = (draws * (2 * pad + 1)).astype(np.int64).T
        rows = (np.arange(count) * padded_size + top)[:, None] + np.arange(image_size)
        columns = left[:, None] + np.where(flips[:, None], np.arange(image_size)[::-1], np.arange(image_size))
        picks = torch.from_numpy(rows[:, :, None] * padded_size + columns[:, None, :]).to(self.device)
        return F.pad(pixels, (0, 0, pad, pad, pad, pad)).view(-1, channels)[picks]

    def _resized_crop(self, index: int, flip: bool, draws: NDArray[np.float64]) -> NDArray[np.uint8]:
        image_size = self.transform.input_size[1]
        # A large photo is decoded smaller, but never so small that a crop must be enlarged because of it.
        image = self.images.image(index, at_least=math.ceil(image_size * math.sqrt(4 / 3 / self.recipe.min_area)))
        crop = image.crop(crop_box(image.size, self.recipe.min_area, draws))
        crop = crop.resize((image_size, image_size), Image.Resampling[self.transform.interpolation.upper()])
        return np.asarray(crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flip else crop)
