"""The order of samples and their augmentation.

Both are functions of the seed and the step alone. So every block sees the same batches, a resumed run needs no
random state, and a global batch is the same however many processes or micro-batches it is cut into.
"""

import math
from functools import lru_cache, partial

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
from bp_zoo.utils.feeding import upload

ORDER, AUGMENT, MIX, MODEL, FLIP = range(5)  # the independent random streams of a run
ATTEMPTS = 10
MicroBatch = tuple[Tensor, Tensor]  # uint8 pixels (batch, height, width, channels), and labels


def stream_seed(seed: int, stream: int, *position: int) -> int:
    """Return a 32-bit seed for one position in one stream."""
    return int(np.random.SeedSequence([seed, stream, *position]).generate_state(1)[0])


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


def reflected(positions: NDArray[np.int64], length: int) -> NDArray[np.int64]:
    """Return positions folded into range(length), as by a mirror through the first pixel and one through the last."""
    return length - 1 - np.abs(positions % (2 * length - 2) - (length - 1))


class Batches:
    """The augmented batches of one run. The few images that do not fill an epoch's last batch sit that epoch out.

    `pixels` are the images at the scoring size, which `pad-crop` starts from.
    """

    def __init__(
        self, images: ImageSet, recipe: Recipe, transform: EvalTransform, seed: int, pixels: Pixels | None
    ) -> None:
        self.images, self.recipe, self.transform, self.seed, self.pixels = images, recipe, transform, seed, pixels
        self.batch_size = min(recipe.batch_size, len(images) // 2 * 2)
        self.per_epoch = len(images) // self.batch_size
        self.order = lru_cache(maxsize=2)(partial(epoch_order, seed, count=len(images)))
        self.flipped_first = np.random.default_rng([seed, FLIP]).random(len(images)) < 0.5

    def micro_batches(self, step: int, positions: list[NDArray[np.int64]]) -> list[MicroBatch]:
        """Return the pixels and labels at the given positions of a step's global batch."""
        epoch, number = divmod(step, self.per_epoch)
        indices = self.order(epoch)[number * self.batch_size :][: self.batch_size]
        draws = np.random.default_rng([self.seed, AUGMENT, step]).random((self.batch_size, 3 + 2 * ATTEMPTS))
        return [self._micro_batch(epoch, indices[where], draws[where]) for where in positions]

    def _micro_batch(self, epoch: int, indices: NDArray[np.int64], draws: NDArray[np.float64]) -> MicroBatch:
        if self.recipe.alternate_flips:
            flips = self.flipped_first[indices] ^ bool(epoch % 2)
        else:
            flips = (draws[:, 0] < 0.5) & self.recipe.flip
        if self.pixels:
            pixels = self._pad_crop(self.pixels.get(indices), flips, draws[:, 1:3])
        else:
            size = self.recipe.size_in(epoch) or self.transform.input_size[1]
            crops = [self._resized_crop(size, *each) for each in zip(indices, flips, draws[:, 1:], strict=True)]
            pixels = torch.from_numpy(np.stack(crops))
        return pixels, torch.from_numpy(self.images.labels[indices])

    def _pad_crop(self, pixels: Tensor, flips: NDArray[np.bool_], draws: NDArray[np.float64]) -> Tensor:
        (count, size, _, channels), pad = pixels.shape, self.recipe.padding
        left, top = (draws * (2 * pad + 1)).astype(np.int64).T
        rows = top[:, None] + np.arange(size)
        columns = left[:, None] + np.where(flips[:, None], np.arange(size)[::-1], np.arange(size))
        if self.recipe.padding_mode == "reflect":
            rows, columns = reflected(rows - pad, size), reflected(columns - pad, size)
        else:
            pixels = F.pad(pixels, (0, 0, pad, pad, pad, pad))
        side = pixels.shape[1]
        starts, offsets = upload(np.stack([(np.arange(count)[:, None] * side + rows) * side, columns]), pixels.device)
        return pixels.view(-1, channels)[starts[:, :, None] + offsets[:, None, :]]

    def _resized_crop(self, image_size: int, index: int, flip: bool, draws: NDArray[np.float64]) -> NDArray[np.uint8]:
        # A large photo is decoded smaller, but never so small that a crop must be enlarged because of it.
        image = self.images.image(index, at_least=math.ceil(image_size * math.sqrt(4 / 3 / self.recipe.min_area)))
        crop = image.crop(crop_box(image.size, self.recipe.min_area, draws))
        crop = crop.resize((image_size, image_size), Image.Resampling[self.transform.interpolation.upper()])
        return np.asarray(crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flip else crop)
