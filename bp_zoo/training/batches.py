"""The order of samples and their augmentation.

Both are functions of the seed and the step alone. So every block sees the same batches, a resumed run needs no
random state, and a global batch is the same however many processes or pieces it is cut into.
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
from bp_zoo.data.preprocess import Framing, Pixels
from bp_zoo.errors import ZooError
from bp_zoo.training.recipe import Recipe

ORDER, AUGMENT, MIX, MODEL = range(4)  # the independent random streams of a run
ATTEMPTS = 10
Piece = tuple[Tensor, Tensor]  # uint8 pixels (batch, height, width, channels), and labels


def stream_seed(seed: int, stream: int, *position: int) -> int:
    """A 32-bit seed for one place in one stream."""
    return int(np.random.SeedSequence([seed, stream, *position]).generate_state(1)[0])


@lru_cache(maxsize=2)
def epoch_order(seed: int, epoch: int, count: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, ORDER, epoch]).permutation(count)


def cut(batch: int, parts: int) -> list[NDArray[np.int64]]:
    """The positions of a batch in `parts` pieces. Mixup's partners, first with last and so on, stay together."""
    if batch < 2 * parts:
        raise ZooError(f"a batch of {batch} cannot be cut into {parts} pieces (processes times accumulation) of two")
    pieces = [
        np.concatenate([front, batch - 1 - front[::-1]]) for front in np.array_split(np.arange(batch // 2), parts)
    ]
    if batch % 2:
        pieces[-1] = np.sort(np.append(pieces[-1], batch // 2))
    return pieces


def crop_box(size: tuple[int, int], min_area: float, draws: NDArray[np.float64]) -> tuple[int, int, int, int]:
    """Inception's random crop: a share of the area from `min_area` up, of an aspect from 3:4 to 4:3."""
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
        self, images: ImageSet, recipe: Recipe, framing: Framing, seed: int, device: torch.device, threads: int
    ) -> None:
        self.images, self.recipe, self.framing, self.seed, self.device = images, recipe, framing, seed, device
        self.batch_size = min(recipe.batch_size, len(images) // 2 * 2)
        self.per_epoch = len(images) // self.batch_size
        self.pixels = Pixels(images, framing, device, threads) if recipe.augment == "pad-crop" else None

    def pieces(self, step: int, positions: list[NDArray[np.int64]]) -> list[Piece]:
        """The given positions of a step's global batch."""
        epoch, number = divmod(step, self.per_epoch)
        indices = epoch_order(self.seed, epoch, len(self.images))[number * self.batch_size :][: self.batch_size]
        draws = np.random.default_rng([self.seed, AUGMENT, step]).random((self.batch_size, 3 + 2 * ATTEMPTS))
        return [self._piece(indices[where], draws[where]) for where in positions]

    def _piece(self, indices: NDArray[np.int64], draws: NDArray[np.float64]) -> Piece:
        flips = (draws[:, 0] < 0.5) & self.recipe.flip
        if self.pixels:
            pixels = self._pad_crop(self.pixels.get(indices.tolist()), flips, draws[:, 1:3])
        else:
            crops = [self._resized_crop(*each) for each in zip(indices, flips, draws[:, 1:], strict=True)]
            pixels = torch.from_numpy(np.stack(crops)).to(self.device)
        return pixels, torch.from_numpy(self.images.labels[indices]).to(self.device)

    def _pad_crop(self, pixels: Tensor, flips: NDArray[np.bool_], draws: NDArray[np.float64]) -> Tensor:
        (count, side, _, channels), pad = pixels.shape, self.recipe.padding
        padded_side = side + 2 * pad
        left, top = (draws * (2 * pad + 1)).astype(np.int64).T
        rows = (np.arange(count) * padded_side + top)[:, None] + np.arange(side)
        columns = left[:, None] + np.where(flips[:, None], np.arange(side)[::-1], np.arange(side))
        picks = torch.from_numpy(rows[:, :, None] * padded_side + columns[:, None, :]).to(self.device)
        return F.pad(pixels, (0, 0, pad, pad, pad, pad)).view(-1, channels)[picks]

    def _resized_crop(self, index: int, flip: bool, draws: NDArray[np.float64]) -> NDArray[np.uint8]:
        side = self.framing.input_size[1]
        # A large photo is decoded smaller, but never so small that a crop must be enlarged because of it.
        image = self.images.image(index, at_least=math.ceil(side * math.sqrt(4 / 3 / self.recipe.min_area)))
        crop = image.crop(crop_box(image.size, self.recipe.min_area, draws))
        crop = crop.resize((side, side), Image.Resampling[self.framing.interpolation.upper()])
        return np.asarray(crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flip else crop)
