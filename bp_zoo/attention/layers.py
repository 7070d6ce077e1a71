"""Small layers that several blocks share."""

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


@torch.fx.wrap
def batch_norm(z: Tensor, mean: Tensor, variance: Tensor, scale: Tensor, shift: Tensor, training: bool) -> Tensor:
    """Apply BN to (batch, channels). A batch of one has no statistics of its own, and uses the running ones."""
    return F.batch_norm(z.to(scale.dtype), mean, variance, scale, shift, training and z.shape[0] > 1)


class PooledNorm(nn.BatchNorm1d):
    """BN of pooled vectors that also trains on a batch of one."""

    running_mean: Tensor
    running_var: Tensor

    def forward(self, z: Tensor) -> Tensor:
        return batch_norm(z, self.running_mean, self.running_var, self.weight, self.bias, self.training)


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
