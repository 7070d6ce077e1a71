"""Stand-ins for the torch operators that train slowly or wrongly on a CPU."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from bp_zoo.training.small_maps import convolve
from bp_zoo.utils.stand_ins import StandIns


def layer_norm(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Run `F.layer_norm` in fp32 under autocast.

    In half precision, its parameters' gradients lose most rows to rounding.
    """
    wide = input.float() if torch.is_autocast_enabled("cpu") else input
    return F.layer_norm(wide, *args, **kwargs).to(input.dtype)


def cpu_operators() -> StandIns:
    """Return a context in which any model uses the stand-ins."""
    return StandIns({F.conv2d: convolve, F.layer_norm: layer_norm})
