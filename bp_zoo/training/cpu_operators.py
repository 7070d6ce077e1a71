"""Stand-ins for the torch operators that train slowly or wrongly on a CPU."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from bp_zoo.training.small_maps import convolve


def layer_norm(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Run `F.layer_norm` in fp32 under autocast.

    In half precision, its parameters' gradients lose most rows to rounding.
    """
    wide = input.float() if torch.is_autocast_enabled("cpu") else input
    return F.layer_norm(wide, *args, **kwargs).to(input.dtype)


STAND_INS: dict[Callable[..., Any], Callable[..., Any]] = {F.conv2d: convolve, F.layer_norm: layer_norm}


class CpuOperators(TorchFunctionMode):
    """A context in which any model uses the stand-ins."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return STAND_INS.get(func, func)(*args, **kwargs or {})
