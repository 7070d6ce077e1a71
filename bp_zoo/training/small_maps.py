"""Training convolutions on a CPU where the map is only a few pixels across, as a small image's is after many stages."""

from collections.abc import Sequence
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from bp_zoo.utils import winograd

Pair = int | Sequence[int]
VECTOR = 16  # channels, on the widest processors


def both(value: Pair) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else (value[0], value[-1])


@cache
def taps(side: int, kernel: int, stride: int, padding: int, dilation: int) -> Tensor | None:
    """Along one axis, return the kernel's entry that joins each output to each input, if every pair has one."""
    outputs = (side + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
    reach = torch.arange(side) + padding - stride * torch.arange(max(outputs, 0))[:, None]
    joined = (reach % dilation == 0) & (reach >= 0) & (reach < kernel * dilation)
    return reach // dilation if outputs > 0 and joined.all() else None


def as_linear(x: Tensor, weight: Tensor, bias: Tensor | None, rows: Tensor, columns: Tensor) -> Tensor:
    """Convolve as one matrix product, where every output sees the whole map. Products with the padding are saved."""
    picks = rows[:, None, :, None] * weight.shape[3] + columns[:, None, :]
    matrix = weight.permute(0, 2, 3, 1).flatten(1, 2).index_select(1, picks.flatten())
    pixels = x.permute(0, 2, 3, 1).flatten(1)
    offsets = None if bias is None else bias.repeat_interleave(len(rows) * len(columns))
    y = F.linear(pixels, matrix.view(-1, pixels.shape[1]), offsets)
    return y.unflatten(1, (-1, len(rows), len(columns))).contiguous(memory_format=torch.channels_last)


def convolve(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair | str = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Tensor:
    """Compute `F.conv2d`, but faster on the smallest maps, and with right gradients there.

    oneDNN's half-precision gradient can be garbage if a strided convolution's input is one pixel wide, or if the
    padding exceeds the input. Those that are not linear layers run in fp32. A strided 1x1 convolution of fewer
    channels than a vector holds overruns a buffer (oneDNN#6035), so its pixels are picked beforehand.
    """
    sides, kernel, strides, dilations = input.shape[-2:], weight.shape[2:], both(stride), both(dilation)
    if isinstance(padding, str):
        pads = both([d * (k - 1) // 2 * (padding == "same") for d, k in zip(dilations, kernel, strict=True)])
    else:
        pads = both(padding)
        if groups == 1 and input.ndim == 4:
            rows, columns = map(taps, sides, kernel, strides, pads, dilations)
            if rows is not None and columns is not None:
                return as_linear(input, weight, bias, rows, columns)
    if kernel == (1, 1) and pads == (0, 0) and max(strides) > 1 and weight.shape[1] < VECTOR:
        picked = input[..., :: strides[0], :: strides[1]]
        return F.conv2d(picked, weight, bias, groups=groups)
    risky = pads[0] > sides[0] or pads[1] > sides[1] or (strides[1] > 1 and sides[1] == 1)
    if risky and torch.is_autocast_enabled("cpu"):
        with torch.autocast("cpu", enabled=False):
            bias = None if bias is None else bias.float()
            y = F.conv2d(input.float(), weight.float(), bias, stride, padding, dilation, groups)
        return y.to(torch.get_autocast_dtype("cpu"))
    return winograd.conv2d(input, weight, bias, stride, padding, dilation, groups)
