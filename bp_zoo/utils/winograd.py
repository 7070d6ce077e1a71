"""Wide 3x3 convolutions in a quarter of the multiplications: Winograd's F(4x4, 3x3), after Lavin and Gray (2016).

A convolution is a product of polynomials. So each 6x6 patch and each kernel is turned into its values at 6x6 points,
the values are multiplied, which over the channels is one matrix product for each point, and a 4x4 tile is turned back.
"""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_input, conv2d_weight

TILE, KERNEL, PATCH = 4, 3, 6
POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)  # and infinity. With these, fp32 errs by about one part in a million.

# Short of these limits, the transforms cost more than they save.
MIN_CHANNELS = 64
MIN_TILES = 32  # in the batch
MAX_COVER = 1.5  # the tiles' area over the map's

CHUNK = 2**17  # the numbers of a map that one thread transforms at a time, so that they stay in its cache


class Transforms(NamedTuple):
    """The matrices that take one axis of a patch, a kernel and a tile to the six points."""

    patch: Tensor
    kernel: Tensor
    tile: Tensor


@cache
def _transforms(dtype: torch.dtype) -> Transforms:
    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS, count, increasing=True), np.eye(count)[-1]])

    matrices = np.linalg.inv(powers(PATCH)).T, powers(KERNEL), powers(TILE)
    return Transforms(*(torch.from_numpy(matrix).to(dtype) for matrix in matrices))


def _on_both_axes(matrix: Tensor, squares: Tensor) -> Tensor:
    """Multiply (side, side, n) by a matrix along each of its first two axes."""
    rows, side = matrix.shape
    return matrix @ (matrix @ squares.reshape(side, -1)).view(rows, side, -1)


def _tiles(side: int) -> int:
    return -(-side // TILE)


@lru_cache(64)
def _cutting(images: int, height: int, width: int, side: int) -> Tensor:
    """Return the pixels of each tile's square, numbered in the padded maps, in the order (row, column, tile)."""
    numbers = torch.arange(images * height * width, device="cpu").view(images, height, width)
    return numbers.unfold(1, side, TILE).unfold(2, side, TILE).permute(3, 4, 0, 1, 2).flatten()


@lru_cache(64)
def _joining(images: int, height: int, width: int) -> Tensor:
    """Return where each pixel of the maps is among the tiles' pixels."""
    whole = images, _tiles(height) * TILE, _tiles(width) * TILE
    return _cutting(*whole, TILE).argsort().view(whole)[:, :height, :width].flatten()


def _at_points(maps: Tensor, matrix: Tensor) -> Tensor:
    """Cut (images, height, width, channels) into patches or tiles, and return them as (36, tiles, channels)."""
    (_, height, width, channels), side = maps.shape, matrix.shape[1]
    border = (side - TILE) // 2
    padded = F.pad(maps, (0, 0, border, border + -width % TILE, border, border + -height % TILE))
    squares = padded.reshape(-1, channels).index_select(0, _cutting(*padded.shape[:3], side))
    return _on_both_axes(matrix, squares).view(PATCH**2, -1, channels)


def _write_tiles(products: Tensor, maps: Tensor) -> None:
    """Turn (36, tiles, channels) back into pixels, and write them into (images, height, width, channels)."""
    pixels = _on_both_axes(_transforms(maps.dtype).tile.T, products).view(-1, maps.shape[3])
    torch.index_select(pixels, 0, _joining(*maps.shape[:3]), out=maps.view(-1, maps.shape[3]))


def _kernels(weight: Tensor) -> Tensor:
    """Return a convolution's weight as (36, outputs, inputs)."""
    return _on_both_axes(_transforms(weight.dtype).kernel, weight.permute(2, 3, 0, 1)).view(-1, *weight.shape[:2])


def _blank(x: Tensor, channels: int) -> Tensor:
    shape = len(x), channels, *x.shape[2:]
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)


def _chunks(*batches: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Yield a few images of each batch at a time, channels last. Every chunk reads all kernels, so none is tiny."""
    channels, area = max(batch.shape[1] for batch in batches), batches[0][0, 0].numel()
    pixels = max(CHUNK * torch.get_num_threads() // channels, 2 * channels * TILE**2)
    return zip(*(batch.permute(0, 2, 3, 1).split(max(1, pixels // area)) for batch in batches), strict=True)


class Winograd(torch.autograd.Function):
    """`F.conv2d(x, weight, padding=1)`. Like it, this keeps only x and the weight for the backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        y, kernels = _blank(x, len(weight)), _kernels(weight).mT
        for inputs, outputs in _chunks(x, y):
            _write_tiles(_at_points(inputs, _transforms(x.dtype).patch) @ kernels, outputs)
        return y

    @staticmethod
    def backward(ctx: Any, y_grad: Tensor) -> tuple[Tensor, Tensor]:
        """The input's gradient is a convolution with the flipped kernels, and its patches serve the weight's too."""
        x, weight = ctx.saved_tensors
        if torch.is_grad_enabled():  # these gradients will be differentiated
            return (
                conv2d_input(x.shape, weight, y_grad, padding=1),
                conv2d_weight(x, weight.shape, y_grad, padding=1),
            )
        transforms, flipped = _transforms(x.dtype), _kernels(weight.flip(2, 3))
        x_grad, flipped_grad = _blank(x, x.shape[1]), torch.zeros_like(flipped)
        for inputs, input_grads, output_grads in _chunks(x, x_grad, y_grad):
            patches = _at_points(output_grads, transforms.patch)
            _write_tiles(patches @ flipped, input_grads)
            flipped_grad.baddbmm_(patches.mT, _at_points(inputs, transforms.tile))
        weight_grad = _on_both_axes(transforms.kernel.T, flipped_grad).view(KERNEL, KERNEL, *weight.shape[:2])
        return x_grad, weight_grad.permute(2, 3, 0, 1).flip(2, 3)


def suits_the_processor() -> bool:
    """Say whether the widest vectors here are AVX2's. Wider ones leave less to gain, and no others were measured."""
    return torch.backends.cpu.get_cpu_capability() == "AVX2"


def pays(x: Tensor, weight: Tensor) -> bool:
    """Say whether this is faster than torch's convolution, for a stride and a padding of 1."""
    if not x.is_cpu or x.ndim != 4 or x.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return False
    images, channels, height, width = x.shape
    tiles = _tiles(height) * _tiles(width)
    return (
        weight.shape[1:] == (channels, KERNEL, KERNEL)
        and min(weight.shape[:2]) >= MIN_CHANNELS
        and images * tiles >= MIN_TILES
        and tiles * TILE**2 <= MAX_COVER * height * width
        and suits_the_processor()
    )


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> Tensor:
    """Compute `F.conv2d`, in Winograd's way where that pays."""
    if all(each in (1, (1, 1)) for each in (stride, padding, dilation, groups)) and pays(input, weight):
        y: Tensor = Winograd.apply(input, weight)
        y = y if bias is None else y + bias[:, None, None]
        return y.contiguous() if input.is_contiguous() and weight.is_contiguous() else y  # torch's choice of layout
    return F.conv2d(input, weight, bias, stride, padding, dilation, groups)
