"""Parameters and operations."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from bp_zoo.schema.score import Cost


def trainable(model: Any) -> int:
    return sum(p.numel() for p in model.parameters() if p.requires_grad)


@torch.enable_grad()  # without it, the counter fails on a view of a parameter
def cost(model: Any, input_size: Sequence[int]) -> Cost:
    """Return the trainable parameters, and one image's multiply-adds (MACs) in convolutions and matrix products."""
    x = torch.zeros(1, *input_size, device=next(model.parameters()).device)
    # Attention with narrow heads sums its products term by term.
    summed = dict.fromkeys(
        (torch.ops.aten.addcmul, torch.ops.aten.addcmul_), lambda *_, out_shape, **__: 2 * math.prod(out_shape)
    )
    counter = FlopCounterMode(display=False, custom_mapping=summed)
    with counter, sdpa_kernel(SDPBackend.MATH):  # the CPU's fused one is not counted
        model.eval()(x)
    return {"params": trainable(model), "macs": counter.get_total_flops() // 2}
