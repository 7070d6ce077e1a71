"""What every attention block has in common."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from bp_zoo.utils.errors import ZooError


@dataclass(frozen=True)
class Site:
    """The shape of a block's input. `side` is the map's height and width at the backbone's native image size."""

    channels: int
    side: int
    inputs: int = 0  # for a block in place of a convolution: its input channels, and its stride
    stride: int = 1
    signed: bool = True  # whether the input can be negative
    dilation: int = 1  # of the convolution that the block stands in for
    stage: int = 0  # from 0
    features: int = 0  # the width of the classifier's input, if that is known
    attached: bool = False  # outside timm's plain ResNets, where nothing is known of the input's sign


class Heads(NamedTuple):
    """One attention layer's weights. Each has `stacked` parts along its first axis, with rows for every head."""

    number: int
    weights: list[Tensor]
    stacked: int = 1


DEFAULT_SIDE = 14  # of a block that is built without a network around it


class _LikeTorchLayers(type):
    """Lets a block be built as timm builds an `attn_layer`: from a number of channels, a `device` and a `dtype`."""

    def __call__(
        cls, *arguments: Any, device: torch.device | str | None = None, dtype: torch.dtype | None = None, **options: Any
    ) -> Any:
        if issubclass(cls, Replacement) and isinstance(arguments[0], int):
            arguments = (Site(arguments[0], DEFAULT_SIDE, arguments[0]),)
        block = super().__call__(*arguments, **options)
        return block.to(device, dtype) if device or dtype else block


class Attention(nn.Module, metaclass=_LikeTorchLayers):
    """A block. Its keyword-only arguments are its options, and most map a feature map to one of the same shape."""

    site: Site  # these two are set when the block is placed
    compensators: list[str]
    sees_image = True  # False for a block that is meant to treat all images alike once it is trained
    kept: Tensor | None = None  # what a training pass leaves for the block's own loss

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"kept": None}  # part of a graph, which cannot be copied

    def take_kept(self) -> Tensor | None:
        """Return what the last training pass left, once."""
        kept, self.kept = self.kept, None
        return kept

    @classmethod
    def at(cls, site: Site, **options: Any) -> Self:
        """Build the block for one site."""
        return cls(site.channels, **options)

    def neutralise(self) -> float:
        """Make the block multiply every input by one constant, and return that constant."""
        raise ZooError(
            f"{type(self).__name__} has no neutral start, so it cannot join trained weights; train it from scratch"
        )

    def auxiliary_loss(self, target: Tensor) -> Tensor | None:
        """Return a loss of the block's own for its last forward pass, summed over the images; or None if it has none.

        `target` holds class indices (batch,) or, under mixup, probabilities (batch, classes).
        """
        return None

    def auxiliary_features(self) -> Tensor | None:
        """Return vectors of the last forward pass that the model's classifier should classify too; or None."""
        return None

    def heads(self) -> list[Heads]:
        """Return the weights of each of its layers that has several attention heads."""
        return []

    def undecayed(self) -> list[nn.Parameter]:
        """Return the parameters that the block's authors exempt from weight decay."""
        return []

    def fixed_gains(self) -> dict[nn.Parameter, float]:
        """Return the matrices whose product the block's definition scales by a constant, each with that constant.

        It scales their learning under SGD as much, so a recipe's `block_lr` is divided by it.
        """
        return {}

    def offset_fed(self) -> list[nn.Parameter]:
        """Return the matrices whose inputs share a large constant offset, which makes Adam's steps overshoot."""
        return []


class SizedAttention(Attention):
    """A block that is also told the side of its map."""

    @classmethod
    def at(cls, site: Site, **options: Any) -> Self:
        return cls(site.channels, site.side, **options)


class Replacement(Attention):
    """A block in place of a 3x3 convolution, built from the whole site."""

    ends_in_norm = False  # whether it also stands in for the BN after the convolution

    @classmethod
    def at(cls, site: Site, **options: Any) -> Self:
        return cls(site, **options)


class Head(Attention):
    """A block in place of the final pooling: from a map to one vector of as many channels."""

    pool_type = "avg"  # what timm is told, and saves: the model's default pooling

    def feat_mult(self) -> int:
        return 1


def one_of[T](option: str, value: T, choices: Collection[T]) -> T:
    """Return the value if it is among the choices, or else refuse it."""
    if value not in list(choices):
        raise ZooError(f"{option} must be one of {', '.join(map(str, choices))}, not {value!r}")
    return value


def even(channels: int, block: Attention) -> int:
    """Return the number of channels if it is even, or else refuse it."""
    if channels % 2:
        raise ZooError(f"{type(block).__name__} splits its channels in halves, so it cannot take {channels}")
    return channels


def positive(option: str, value: int) -> int:
    """Return the value if it is a whole number above zero, or else refuse it."""
    if type(value) is not int or value < 1:
        raise ZooError(f"{option} must be a positive whole number, not {value!r}")
    return value
