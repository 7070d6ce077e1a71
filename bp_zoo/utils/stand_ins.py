"""Running any model with some of torch's functions replaced."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from bp_zoo.utils import winograd
from bp_zoo.utils.machine import computing_in

type Function = Callable[..., Any]


class StandIns(TorchFunctionMode):
    """A context in which each of these functions is replaced by its stand-in."""

    def __init__(self, stand_ins: Mapping[Function, Function]) -> None:
        super().__init__()
        self.stand_ins = stand_ins

    def __torch_function__(
        self, func: Function, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return self.stand_ins.get(func, func)(*args, **kwargs or {})


@contextmanager
def scoring_in(precision: str, device: torch.device) -> Iterator[None]:
    """Compute in a precision, and on a CPU with the faster convolution."""
    faster = StandIns({F.conv2d: winograd.conv2d}) if device.type == "cpu" else nullcontext()
    with computing_in(precision, device), faster:
        yield
