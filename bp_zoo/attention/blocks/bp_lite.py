"""The binary pooling block with under a tenth of its parameters."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from bp_zoo.attention.base import one_of
from bp_zoo.attention.blocks.bp import BinaryPoolingAttention
from bp_zoo.attention.layers import reduced
from bp_zoo.attention.placements import BRANCH
from bp_zoo.attention.registry import Kind, zoo_block


class GroupedLinear(nn.Module):
    """A block-diagonal matrix: each group of inputs feeds its own group of outputs."""

    def __init__(self, inputs: int, outputs: int, groups: int) -> None:
        super().__init__()
        bound = (inputs // groups) ** -0.5
        self.weight = nn.Parameter(torch.empty(outputs, inputs // groups).uniform_(-bound, bound))
        self.groups = groups

    def forward(self, v: Tensor) -> Tensor:
        blocks = self.weight.unflatten(0, (self.groups, -1))
        return torch.einsum("bgi,goi->bgo", v.unflatten(1, (self.groups, -1)), blocks).flatten(1)


def low_rank(inputs: int, outputs: int, rank: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, rank, bias=False), nn.Linear(rank, outputs, bias=False))


@zoo_block(
    "bp_lite",
    title="lightweight binary pooling",
    summary="bp's pooling and two sigmoids, with W₁ and W₂ cut to about C²/2 parameters.",
    paper="This project, after Chen and Zhang, 2023",
    kind=Kind.CHANNELS,
    placement=BRANCH,
)
class LiteBinaryPooling(BinaryPoolingAttention):
    """bp's pooling, two sigmoids and full W3, with W1 and W2 cut from 16 C² parameters to about C² / 2.

    `narrow` has a hidden width of C/4. The other forms keep 8C: `grouped` in 32 groups, `low-rank` through rank C/32.
    """

    def __init__(self, channels: int, *, form: str = "narrow") -> None:
        self.form = one_of("form", form, ("narrow", "grouped", "low-rank"))
        super().__init__(channels)

    def projections(self, channels: int, hidden: int) -> tuple[nn.Module, nn.Module, nn.Linear]:
        if self.form == "narrow":
            return super().projections(channels, reduced(channels, 4))
        make: Callable[[int, int, int], nn.Module]
        if self.form == "grouped":
            make, size = GroupedLinear, math.gcd(channels, 32)
        else:
            make, size = low_rank, max(1, channels // 32)
        return make(channels, hidden, size), make(hidden, channels, size), nn.Linear(channels, channels)
