"""What bp-zoo needs to know of a family of backbones."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

from bp_zoo.attention import Attention, Site
from bp_zoo.attention.placements import Placement
from bp_zoo.models.attached import Undo
from bp_zoo.models.tracing import Example


@dataclass(frozen=True)
class InsertionPoint:
    """Where one attention block goes."""

    site: Site
    install: Callable[[Attention], Undo | None]  # at an attached site, it returns how to take the block out
    # The backbone's parameters that undo a constant factor at this point when they are divided by it.
    compensators: tuple[str, ...] = ()


class Adapter(ABC):
    @abstractmethod
    def matches(self, model: nn.Module) -> bool:
        """Return whether the model is of this family."""

    @abstractmethod
    def insertion_points(self, model: nn.Module, placement: Placement, example: Example) -> list[InsertionPoint]:
        """Return the placement's points, from the input on, without changing the model; or raise a ZooError."""

    def last_norm_scales(self, model: nn.Module) -> list[nn.Parameter]:
        """Return the scale of the norm layer that ends each residual branch, which `zero_init_last` sets."""
        return []
