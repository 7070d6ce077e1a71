"""Softmax in two halves, for attention whose time goes into its logits: the small sums are divided, not the weights."""

import math

from torch import Tensor

LOG2_E = math.log2(math.e)  # exp2 is several times faster than exp on some CPUs


def numerators(logits: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Turn logits that were multiplied by LOG2_E, in place, into softmax's numerators over some axes."""
    return logits.sub_(logits.detach().amax(axes, keepdim=True)).exp2_()
