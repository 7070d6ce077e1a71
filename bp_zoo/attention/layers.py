"""Small layers that several blocks share."""

import math
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bp_zoo.attention.base import one_of, positive

MIN_WIDTH = 4


def reduced(channels: int, reduction: int) -> int:
    return max(MIN_WIDTH, channels // positive("reduction", reduction))


def zero(layer: nn.Module) -> None:
    """Set every parameter of a layer to zero."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)


def conv_norm_relu(
    inputs: int, outputs: int, kernel: int | tuple[int, int], stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    """Return a convolution with a bias that keeps the map's size at stride 1, then BN and ReLU."""
    height, width = (kernel, kernel) if isinstance(kernel, int) else kernel
    padding = (dilation * (height // 2), dilation * (width // 2))
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation), nn.BatchNorm2d(outputs), nn.ReLU()
    )


def relative(table: Tensor, length: int) -> Tensor:
    """Look up each pair's offset in a (2L - 1, width) table: (query, key, width).

    Larger offsets share its last rows.
    """
    reach = table.shape[0] // 2
    position = torch.arange(length, device=table.device)
    return table[(position[None] - position[:, None]).clamp(-reach, reach) + reach]


class Excitation(nn.Module):
    """W2 ReLU(W1 v), through a narrow hidden layer.

    Linear layers, because timm's ResNet gives every Conv2d a start that is up to ten times wider.
    """

    def __init__(self, channels: int, reduction: int, bias: bool) -> None:
        super().__init__()
        hidden = reduced(channels, reduction)
        self.fc1 = nn.Linear(channels, hidden, bias=one_of("bias", bias, (False, True)))
        self.fc2 = nn.Linear(hidden, channels, bias=bias)
        if bias:
            nn.init.zeros_(self.fc1.bias)
            nn.init.zeros_(self.fc2.bias)

    def forward(self, v: Tensor) -> Tensor:
        return self.fc2(self.fc1(v).relu())

    def silence(self, input_scale: float = 1.0) -> None:
        """Give zero for every input, yet learn at the usual pace from inputs that many times the usual size."""
        zero(self.fc2)
        # Hidden units in opposite pairs: were all four off, as happens by chance, no gradient would ever arrive.
        weight, half = self.fc1.weight.detach(), self.fc1.out_features // 2
        weight[half : 2 * half] = -weight[:half]
        weight /= input_scale


def normalised(norm: Any, x: Tensor) -> Tensor:
    """Apply a BN layer, or whatever another tool has put in its place, to a map that may be one image's one pixel.

    That has no statistics of its own, and uses the running ones, unless other processes bring theirs.
    """
    is_shared = isinstance(norm, nn.SyncBatchNorm) and torch.distributed.is_initialized()
    if norm.training and x.numel() == x.shape[1] and not is_shared:
        return F.batch_norm(x, norm.running_mean, norm.running_var, norm.weight, norm.bias, eps=norm.eps)
    return norm(x)


def pooled_norm(norm: Any, z: Tensor) -> Tensor:
    """Apply a BatchNorm2d to (batch, channels). Tools that freeze BN pass over a BatchNorm1d."""
    return normalised(norm, z.to(norm.weight.dtype)[:, :, None, None]).flatten(1)


def through(layers: nn.Sequential, x: Tensor) -> Tensor:
    """Apply layers whose second is BN, to pooled vectors or to a map, even of one image's one pixel."""
    first, norm, *rest = layers
    x = first(x)
    x = pooled_norm(norm, x) if x.ndim == 2 else normalised(norm, x)
    for layer in rest:
        x = layer(x)
    return x


class QueryKeyValue(nn.Module):
    """Three 1x1 convolutions with biases."""

    def __init__(self, channels: int, key_width: int, value_width: int) -> None:
        super().__init__()
        self.query, self.key = nn.Conv2d(channels, key_width, 1), nn.Conv2d(channels, key_width, 1)
        self.value = nn.Conv2d(channels, value_width, 1)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.query(x), self.key(x), self.value(x)


def downsample(x: Tensor, stride: int) -> Tensor:
    """Average-pool a map to the size that a strided convolution would give."""
    return x if stride == 1 else F.avg_pool2d(x, stride, ceil_mode=True)


def overlaps(grid: int, length: int, like: Tensor) -> Tensor:
    """Return adaptive average pooling as a matrix (grid, length): a cell is the mean of the positions it overlaps."""
    cell, position = torch.arange(grid, device=like.device)[:, None], torch.arange(length, device=like.device)
    overlap = (((position + 1) * grid > cell * length) & (position * grid < (cell + 1) * length)).to(like.dtype)
    return overlap / overlap.sum(1, keepdim=True)


def he_start(module: nn.Module, mode: Literal["fan_in", "fan_out"] = "fan_out") -> None:
    """Give each convolution He's start, with the fan of one group, and no bias."""
    for conv in module.modules():
        if isinstance(conv, nn.Conv2d):
            fan = (conv.in_channels if mode == "fan_in" else conv.out_channels) // conv.groups
            nn.init.normal_(conv.weight, std=math.sqrt(2 / (fan * math.prod(conv.kernel_size))))
            if conv.bias is not None:
                nn.init.zeros_(conv.bias)


class NormedExcitation(nn.Sequential):
    """W2 ReLU(LN(W1 v)), with biases."""

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__(nn.Linear(inputs, hidden), nn.LayerNorm(hidden), nn.ReLU(), nn.Linear(hidden, outputs))
