"""Position-sensitive axial attention (Wang and others, 2020)."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from bp_zoo.attention.base import Heads, Replacement, Site, even
from bp_zoo.attention.layers import downsample, relative
from bp_zoo.attention.layout import fitting_the_cache, reordered
from bp_zoo.attention.placements import CONV
from bp_zoo.attention.pooling import no_autocast, widened
from bp_zoo.attention.registry import Kind, zoo_block
from bp_zoo.attention.softmax import LOG2_E, numerators

STAND_INS = 4096  # values at most: enough that BN's correction of a sample's variance no longer matters


def product_moments(a: Tensor, b: Tensor) -> Tensor:
    """For each head, return the mean and the mean square of the dot products of a's vectors with b's, within groups.

    Both are (head, group, width, vector). The products are not formed: means and Gram matrices suffice.
    """
    mean = (widened(a).mean(3) * widened(b).mean(3)).sum(2).mean(1)
    a, b = a * a.shape[3] ** -0.5, b * b.shape[3] ** -0.5
    return torch.stack([mean, (widened(a @ a.mT) * widened(b @ b.mT)).sum((2, 3)).mean(1)])


def attend(
    query: Tensor,
    key: Tensor,
    seeking: Tensor,
    sought: Tensor,
    value: Tensor,
    for_query: Tensor,
    for_key: Tensor,
    for_value: Tensor,
) -> Tensor:
    """Return a v and a r_v, stacked, for a = softmax(query·key + seeking·r_q + sought·r_k).

    Maps are (width, position, lane), with a lane for each head of each line: a head may be one number wide, while
    lanes fill a processor's vectors. The tables r are (query, key, width), and a is (query, key, lane).
    """
    logits = for_query @ seeking.transpose(0, 1)
    logits += (for_key.transpose(0, 1) @ sought.transpose(0, 1)).transpose(0, 1)
    for q, k in zip(query.unbind(0), key.unbind(0), strict=True):
        logits.addcmul_(q[:, None], k)
    weights = numerators(logits, (1,))
    zero = weights.new_zeros(())  # `addcmul` and not a plain product, so that `cost` counts it
    content = torch.stack([zero.addcmul(weights, v).sum(1) for v in value.unbind(0)])
    return torch.stack([content, (for_value.mT @ weights).transpose(0, 1)]) / weights.sum(1)


class AxisAttention(nn.Module):
    """Along the last axis, in eight heads: a = softmax(BN(q·k) + BN(q·r_q) + BN(k·r_k)), y = BN(a v) + BN(a r_v).

    Softmax ignores a shift, so BN of the logits only scales each term, and that is done to its small factors.
    """

    def __init__(self, inputs: int, channels: int, side: int) -> None:
        super().__init__()
        self.head_count = math.gcd(8, channels // 2)
        half = channels // self.head_count // 2
        self.sizes = [half, half, 2 * half]
        self.project = nn.Sequential(nn.Conv2d(inputs, 2 * channels, 1, bias=False), nn.BatchNorm2d(2 * channels))
        self.offsets = nn.Parameter(torch.randn(2 * side - 1, 4 * half) * (2 * half) ** -0.5)
        self.logit_norm, self.output_norm = nn.BatchNorm2d(3 * self.head_count), nn.BatchNorm2d(2 * channels)

    def scales(self, query: Tensor, key: Tensor, for_query: Tensor, for_key: Tensor) -> Tensor:
        """Return BN's factor for each term, (term, head). In training, BN also updates its running statistics."""
        norm: Any = self.logit_norm
        variance = norm.running_var
        if hasattr(norm, "momentum") and (norm.training or variance is None):  # a frozen BN has no momentum
            terms = [(query, key), (query.transpose(1, 3), for_query[None]), (key.transpose(1, 3), for_key[None])]
            mean, square = torch.cat([product_moments(a, b) for a, b in terms], 1)[:, :, None, None].unbind(0)
            deviation = (square - mean.square()).clamp(min=1e-8).sqrt()
            # BN is shown a small batch with the logits' mean and variance, so it acts as it is set to: in step with
            # other processes, with any momentum.
            count = max(2, min(STAND_INS, query.shape[1] * query.shape[3] * query.shape[3]))
            steps = torch.linspace(-1, 1, count, dtype=mean.dtype, device=mean.device)[:, None]
            steps = steps * steps.square().mean().rsqrt()
            outputs = norm((mean + deviation * steps)[None].to(norm.weight.dtype))
            return ((outputs * steps).mean((0, 2, 3)) / deviation.flatten()).view(3, -1)
        # The shift cancels. It is named all the same, since DDP waits for every parameter that needs a gradient.
        return (norm.weight * (widened(variance) + norm.eps).rsqrt() + 0 * norm.bias).view(3, -1)

    def forward(self, x: Tensor) -> Tensor:
        batch, _, rows, length = x.shape
        pixels = self.project(x).permute(0, 2, 3, 1).unflatten(3, (self.head_count, -1))
        features = widened(reordered(pixels, [4, 2, 0, 1, 3])).flatten(2, 3)  # width, position, line, head
        query, key, value = features.split(self.sizes)
        tables = widened(relative(self.offsets, length)).split(self.sizes, 2)
        with no_autocast(x):
            scales = LOG2_E * self.scales(
                query.permute(3, 2, 0, 1), key.permute(3, 2, 0, 1), tables[0].mT, tables[1].permute(1, 2, 0)
            )
            parts = [part.flatten(2) for part in (scales[0] * query, key, scales[1] * query, scales[2] * key, value)]
            if torch.compiler.is_compiling():  # chunks would fix an exported batch's size
                both = attend(*parts, *tables)
            else:
                lanes = fitting_the_cache(parts[0], 2, length * length)
                chunks = zip(*(part.split(lanes, 2) for part in parts), strict=True)
                both = torch.cat([attend(*chunk, *tables) for chunk in chunks], 3)
        both = both.to(pixels.dtype).unflatten(3, (batch, rows, self.head_count))
        y = self.output_norm(reordered(both, [3, 4, 2, 0, 5, 1]).flatten(3).permute(0, 3, 1, 2))
        first, second = y.permute(0, 2, 3, 1).chunk(2, 3)
        return (first + second).permute(0, 3, 1, 2)


@zoo_block(
    "axial",
    title="axial attention",
    summary="Self-attention with relative positions along the height, then along the width.",
    paper="Wang and others, Axial-DeepLab: Stand-Alone Axial-Attention for Panoptic Segmentation, ECCV 2020",
    kind=Kind.PAIRS,
    placement=CONV,
)
class AxialAttention(Replacement):
    """A pass along the height, one along the width, and average pooling for any stride.

    The authors' tables fix the map's size. Here, offsets beyond the native size share the last relative position.
    """

    ends_in_norm = True

    def __init__(self, site: Site) -> None:
        super().__init__()
        self.stride = site.stride
        self.down = AxisAttention(site.inputs, even(site.channels, self), site.side)
        self.across = AxisAttention(site.channels, site.channels, site.side)

    def forward(self, x: Tensor) -> Tensor:
        return downsample(self.across(self.down(x.mT).mT), self.stride)

    def heads(self) -> list[Heads]:
        return [Heads(each.head_count, [each.get_parameter("project.0.weight")]) for each in (self.down, self.across)]
