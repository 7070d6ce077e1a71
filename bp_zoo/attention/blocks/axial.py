"""Position-sensitive axial attention (Wang and others, 2020)."""

import torch
from torch import Tensor, nn

from bp_zoo.attention.base import Replacement, Site
from bp_zoo.attention.layers import downsample, relative
from bp_zoo.attention.layout import dense, reordered
from bp_zoo.attention.placements import CONV
from bp_zoo.attention.pooling import widened
from bp_zoo.attention.registry import zoo_block


def product_moments(a: Tensor, b: Tensor) -> Tensor:
    """For each head, return the mean and the mean square of the dot products of a's vectors with b's, within groups.

    Both are (head, group, width, vector). The products are not formed: means and Gram matrices suffice.
    """
    mean = (widened(a).mean(3) * widened(b).mean(3)).sum(2).mean(1)
    a, b = a * a.shape[3] ** -0.5, b * b.shape[3] ** -0.5
    return torch.stack([mean, (widened(a @ a.mT) * widened(b @ b.mT)).sum((2, 3)).mean(1)])


class AxisAttention(nn.Module):
    """Along the last axis, in eight heads: a = softmax(BN(q·k) + BN(q·r_q) + BN(k·r_k)), y = BN(a v) + BN(a r_v).

    Softmax ignores a shift, so BN of the logits only scales each term, and that is done to its small factors.
    """

    def __init__(self, inputs: int, channels: int, side: int) -> None:
        super().__init__()
        half = channels // 16
        self.sizes = [half, half, 2 * half]
        self.project = nn.Sequential(nn.Conv2d(inputs, 2 * channels, 1, bias=False), nn.BatchNorm2d(2 * channels))
        self.offsets = nn.Parameter(torch.randn(2 * side - 1, 4 * half) * (2 * half) ** -0.5)
        self.logit_norm, self.output_norm = nn.BatchNorm2d(3 * 8), nn.BatchNorm2d(2 * channels)
        self.logit_norm.bias.requires_grad_(False)

    def scales(self, query: Tensor, key: Tensor, for_query: Tensor, for_key: Tensor) -> Tensor:
        """Return BN's factor for each term, (term, head, 1, 1, 1). In training, also update BN's running statistics."""
        means, variance = self.logit_norm.running_mean, self.logit_norm.running_var
        assert means is not None and variance is not None
        if self.logit_norm.training:
            terms = [(query, key), (query.transpose(1, 3), for_query[None]), (key.transpose(1, 3), for_key[None])]
            mean, square = torch.cat([product_moments(a, b) for a, b in terms], 1).unbind(0)
            tracked, variance = variance, (square - mean.square()).clamp(min=0)
            count = query.shape[1] * query.shape[3] * query.shape[3]
            means.lerp_(mean.detach().to(means.dtype), 0.1)
            tracked.lerp_(variance.detach().to(tracked.dtype) * (count / max(count - 1, 1)), 0.1)
        return (self.logit_norm.weight * (variance + 1e-5).rsqrt()).view(3, 8, 1, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        batch, _, rows, length = x.shape
        pixels = self.project(x).permute(0, 2, 3, 1).unflatten(3, (8, -1))
        query, key, value = reordered(pixels, [3, 0, 1, 4, 2]).flatten(1, 2).split(self.sizes, 2)  # head, row, d, i
        for_query, for_key, for_value = relative(self.offsets, length).to(query.dtype).split(self.sizes, 2)
        scales = self.scales(query, key, for_query.mT, for_key.permute(1, 2, 0)).to(query.dtype)
        # Products with the tables are batched over positions, and so have the rows last; the others have them first.
        by_query = for_query @ reordered((scales[1] * query).flatten(0, 1), [2, 1, 0])
        by_key = for_key.transpose(0, 1) @ reordered((scales[2] * key).flatten(0, 1), [2, 1, 0])
        by_position = reordered((by_query + dense(by_key).transpose(0, 1)).flatten(0, 1), [1, 0])
        by_content = (scales[0] * query).flatten(0, 1).mT @ key.flatten(0, 1)
        weights = (by_content + by_position.view(-1, length, length)).softmax(2).to(query.dtype)
        content = dense(weights @ value.flatten(0, 1).mT).mT
        position = for_value.mT @ reordered(weights.flatten(1), [1, 0]).view(length, length, -1)
        both = torch.stack([content, reordered(position, [2, 1, 0])]).view(2, 8, batch, rows, -1, length)
        y = self.output_norm(reordered(both, [2, 3, 5, 0, 1, 4]).flatten(3).permute(0, 3, 1, 2))
        first, second = y.permute(0, 2, 3, 1).chunk(2, 3)
        return (first + second).permute(0, 3, 1, 2)


@zoo_block(
    "axial",
    title="axial attention",
    summary="Self-attention with relative positions along the height, then along the width.",
    paper="Wang and others, Axial-DeepLab, ECCV 2020",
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
        self.down = AxisAttention(site.inputs, site.channels, site.side)
        self.across = AxisAttention(site.channels, site.channels, site.side)

    def forward(self, x: Tensor) -> Tensor:
        return downsample(self.across(self.down(x.mT).mT), self.stride)
