"""Attention within a zero-padded 7x7 window around each position.

Maps are (width, row, column, lane), with a lane for each head of each sample: a head may be two numbers wide, while
lanes fill a processor's vectors. The weights are (7, 7, row, column, lane), up to 25 times the size of a map.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from bp_zoo.attention.pooling import widened

CACHED_WEIGHTS = 2**19
VECTOR = 16
LOG2_E = math.log2(math.e)  # exp2 is several times faster than exp on some CPUs


def padded(x: Tensor) -> Tensor:
    return F.pad(x, (0, 0, 3, 3, 3, 3))


def windows(x: Tensor) -> Tensor:
    """Return a view of a padded map as (width, 7, 7, row, column, lane)."""
    return x.unfold(1, 7, 1).unfold(2, 7, 1).permute(0, 4, 5, 1, 2, 3)


def add_dots(total: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Add the products of a and b, summed over their first axis, to the total in place. The other axes broadcast."""
    for left, right in zip(a.unbind(0), b.unbind(0), strict=True):
        total.addcmul_(left, right)
    return total


def gathered(weights: Tensor, x: Tensor) -> Tensor:
    """Return each position's weighted sum over its window."""
    total = torch.zeros_like(x)
    for row, neighbours in enumerate(windows(padded(x)).unbind(1)):
        add_dots(total, weights[row], neighbours.transpose(0, 1))
    return total


def scattered(weights: Tensor, x: Tensor) -> Tensor:
    """Return what each position receives from the windows that hold it: the transpose of `gathered`."""
    total = padded(torch.zeros_like(x))
    for row, targets in zip(weights, windows(total).unbind(1), strict=True):
        for weight, target in zip(row, targets.unbind(1), strict=True):
            target.addcmul_(weight, x)
    return total[:, 3:-3, 3:-3]


def output_and_weights(features: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the output map, and softmax's numerators (7, 7, row, column, lane) and denominators."""
    query, key, value = features.unbind(0)
    logits = add_dots(torch.tensordot(offsets, query, 1), query, windows(padded(key)))
    weights = logits.sub_(logits.detach().amax((0, 1))).mul_(LOG2_E).exp2_()
    totals = weights.sum((0, 1))
    return gathered(weights, value) / totals, weights, totals


def gradients(
    upstream: Tensor, offsets: Tensor, features: Tensor, y: Tensor, weights: Tensor, totals: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the gradients of the features (3, width, row, column, lane) and of the offsets (7, 7, width)."""
    query, key, value = features
    slope = upstream / totals
    start = (slope * y).sum(0).neg().expand_as(weights).contiguous()
    of_logits = add_dots(start, slope, windows(padded(value))).mul_(weights)
    of_query = gathered(of_logits, key) + torch.tensordot(offsets, of_logits, ([0, 1], [0, 1]))
    of_features = torch.stack([of_query, scattered(of_logits, query), scattered(weights, slope)])
    return of_features, of_logits.flatten(2) @ query.flatten(1).T


class InChunks(torch.autograd.Function):
    """On a CPU, as many lanes at a time as its cache holds; in fp32 at least.

    Autograd would build a whole padded map for the gradient of each of the 49 shifted views.
    """

    @staticmethod
    def forward(ctx: Any, features: Tensor, offsets: Tensor, learning: bool) -> Tensor:
        rows, columns, lanes = features.shape[2:]
        ctx.lanes = VECTOR * max(1, CACHED_WEIGHTS // (VECTOR * 49 * rows * columns)) if features.is_cpu else lanes
        outputs, kept, offsets = [], [], widened(offsets)
        with torch.autocast(features.device.type, enabled=False):
            for chunk in features.split(ctx.lanes, -1):
                chunk = widened(chunk).contiguous()
                found = output_and_weights(chunk, offsets)
                outputs.append(found[0].to(features.dtype))
                if learning:
                    kept += [chunk, *found]
        ctx.save_for_backward(offsets, *kept)
        return torch.cat(outputs, -1)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None]:
        offsets, *kept = ctx.saved_tensors
        of_chunks, of_offsets = [], torch.zeros_like(offsets)
        with torch.autocast(upstream.device.type, enabled=False):
            for number, chunk in enumerate(upstream.split(ctx.lanes, -1)):
                of_chunk, share = gradients(widened(chunk).contiguous(), offsets, *kept[4 * number : 4 * number + 4])
                of_chunks.append(of_chunk.to(upstream.dtype))
                of_offsets += share
        return torch.cat(of_chunks, -1), of_offsets, None


def attend(features: Tensor, offsets: Tensor) -> Tensor:
    """Return softmax(q·(k + r)) v, from the stacked maps q, k and v, and r as (7, 7, width)."""
    # Chunks would fix an exported batch's size, and the meta device has no autocast to turn off.
    if torch.compiler.is_compiling() or features.is_meta:
        return output_and_weights(features, offsets)[0]
    return InChunks.apply(features, offsets, torch.is_grad_enabled())
