"""Attention within a zero-padded 7x7 window around each position.

Maps are (width, sample, row, column, head): a head may be two numbers wide, while a row of heads fills a processor's
vectors. The weights are (7, 7, sample, row, column, head), up to 25 times the size of a map.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from bp_zoo.attention.layout import fitting_the_cache
from bp_zoo.attention.pooling import no_autocast, widened
from bp_zoo.attention.softmax import LOG2_E, numerators


def windows(x: Tensor) -> Tensor:
    """Return each position's neighbours as (..., 7, 7, sample, row, column, head), a view of the padded map."""
    return F.pad(x, (0, 0, 3, 3, 3, 3)).unfold(-3, 7, 1).unfold(-3, 7, 1).movedim((-2, -1), (-6, -5))


def add_dots(total: Tensor, x: Tensor, neighbours: Tensor) -> Tensor:
    """Add the dot products of each position of x with the positions of another map in its window, in place."""
    for own, others in zip(x.unbind(0), windows(neighbours).unbind(0), strict=True):
        total.addcmul_(own, others)
    return total


def gathered(weights: Tensor, x: Tensor) -> Tensor:
    """Return each position's weighted sum over its window."""
    by_column = x.new_zeros(x.shape[0], *weights.shape[1:])
    for row, neighbours in zip(weights.unbind(0), windows(x).unbind(1), strict=True):
        by_column.addcmul_(row, neighbours)
    return by_column.sum(1)


def received(weights: Tensor) -> Tensor:
    """Return the weights that each position gets from its neighbours. Gathering with them is gathering's transpose."""
    return windows(weights.flip(0, 1)).diagonal(0, 0, 2).diagonal(0, 0, 1).movedim((-2, -1), (0, 1))


def output_and_weights(features: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the output map, and softmax's numerators and denominators."""
    query, key, value = features.unbind(0)
    query = query * LOG2_E
    by_row, by_column = (offsets @ query.flatten(1).unflatten(0, (2, -1))).unflatten(2, query.shape[1:]).unbind(0)
    weights = numerators(add_dots(by_row[:, None] + by_column, query, key), (0, 1))
    totals = weights.sum((0, 1))
    return gathered(weights, value) / totals, weights, totals


def gradients(
    upstream: Tensor, offsets: Tensor, features: Tensor, y: Tensor, weights: Tensor, totals: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the gradients of the features and of the offsets."""
    query, key, value = features
    slope = upstream / totals
    start = (slope * y).sum(0).neg().expand_as(weights).contiguous()
    of_logits = add_dots(start, slope, value).mul_(weights)
    of_terms = torch.stack([of_logits.sum(1), of_logits.sum(0)]).flatten(2)
    of_query = gathered(of_logits, key) + (offsets.mT @ of_terms).view_as(query)
    of_features = torch.stack([of_query, gathered(received(of_logits), query), gathered(received(weights), slope)])
    return of_features, of_terms @ query.flatten(1).unflatten(0, (2, -1)).mT


class InChunks(torch.autograd.Function):
    """On a CPU, as many samples at a time as its cache holds; in fp32 at least.

    Autograd would take several times longer over the gradients of the overlapping views.
    """

    @staticmethod
    def forward(ctx: Any, features: Tensor, offsets: Tensor, learning: bool) -> Tensor:
        ctx.samples = fitting_the_cache(features, 2, 49 * features[0, 0, 0].numel())
        outputs, kept, offsets = [], [], widened(offsets)
        with no_autocast(features):
            for chunk in features.split(ctx.samples, 2):
                chunk = widened(chunk).contiguous()
                found = output_and_weights(chunk, offsets)
                outputs.append(found[0].to(features.dtype))
                if learning:
                    kept += [chunk, *found]
        ctx.save_for_backward(offsets, *kept)
        return torch.cat(outputs, 1)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None]:
        offsets, *kept = ctx.saved_tensors
        of_chunks, of_offsets = [], torch.zeros_like(offsets)
        with no_autocast(upstream):
            for number, chunk in enumerate(upstream.split(ctx.samples, 1)):
                of_chunk, share = gradients(widened(chunk).contiguous(), offsets, *kept[4 * number : 4 * number + 4])
                of_chunks.append(of_chunk.to(upstream.dtype))
                of_offsets += share
        return torch.cat(of_chunks, 2), of_offsets, None


def attend(features: Tensor, offsets: Tensor) -> Tensor:
    """Return softmax(q·(k + r)) v, from the stacked maps q, k and v.

    `offsets` is (2, 7, width / 2): the first half of r for each row of the window, and the second for each column.
    """
    if torch.compiler.is_compiling():  # chunks would fix an exported batch's size
        return output_and_weights(features, offsets)[0]
    return InChunks.apply(features, offsets, torch.is_grad_enabled())
