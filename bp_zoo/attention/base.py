"""What every attention block has in common."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from torch import Tensor, nn

from bp_zoo.errors import ZooError

T = TypeVar("T")
MIN_WIDTH = 4


@dataclass(frozen=True)
class Site:
    """Where a block sits: its channel count, and the side of its map at the backbone's native input size."""

    channels: int
    side: int


class Attention(nn.Module):
    """A block that maps a feature map to one of the same shape. Keyword-only arguments are its options."""

    @classmethod
    def at(cls, site: Site, **options: Any) -> Self:
        """Build the block for one site."""
        return cls(site.channels, **options)

    def neutralise(self) -> float:
        """Make the block multiply every input by one constant, and return that constant."""
        raise ZooError(f"{type(self).__name__} has no neutral start, so it cannot be added to trained weights")

    def undecayed(self) -> list[nn.Parameter]:
        """The parameters that the block's authors exempt from weight decay."""
        return []

    def offset_fed(self) -> list[nn.Parameter]:
        """The matrices whose inputs share a large constant offset, which makes Adam's steps overshoot."""
        return []


class Excitation(nn.Module):
    """W2 ReLU(W1 v), through a narrow hidden layer.

    Linear layers, because timm's ResNet gives every Conv2d a start that is up to ten times wider.
    """

    def __init__(self, channels: int, reduction: int, bias: bool) -> None:
        super().__init__()
        hidden = max(MIN_WIDTH, channels // positive("reduction", reduction))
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


def zero(layer: nn.Module) -> None:
    """Set every parameter of a layer to zero."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)


def one_of(option: str, value: T, choices: Collection[T]) -> T:
    """The value, if it is among the choices."""
    if value not in list(choices):
        raise ZooError(f"{option} must be one of {', '.join(map(str, choices))}, not {value!r}")
    return value


def positive(option: str, value: int) -> int:
    """The value, if it is a whole number above zero."""
    if type(value) is not int or value < 1:
        raise ZooError(f"{option} must be a positive whole number, not {value!r}")
    return value
