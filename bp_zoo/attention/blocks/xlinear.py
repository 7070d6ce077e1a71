"""X-Linear attention (Pan, Yao, Li and Mei, 2020), as a pooling head whose query is the mean feature."""

import math

import torch.nn.functional as F
from torch import Tensor, nn

from bp_zoo.attention.base import Head, Heads
from bp_zoo.attention.placements import HEAD
from bp_zoo.attention.pooling import global_mean
from bp_zoo.attention.registry import Kind, zoo_block


class Projection(nn.Module):
    """Linear, ELU and a group norm, split into eight heads."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(channels, channels), nn.GroupNorm(math.gcd(8, channels), channels)

    def forward(self, v: Tensor) -> Tensor:
        return self.norm(F.elu(self.linear(v)).flatten(0, 1)).view(v.shape[0], v.shape[1], self.norm.num_groups, -1)


@zoo_block(
    "xlinear",
    title="X-Linear attention",
    summary="A spatial softmax and a channel gate, from the product of the mean feature with each position.",
    paper="Pan, Yao, Li and Mei, X-Linear Attention Networks for Image Captioning, CVPR 2020",
    kind=Kind.POOLING,
    placement=HEAD,
    adapted=True,
)
class XLinearPooling(Head):
    """With B = ReLU(W (q · k)) at each position: y = σ(W' mean B) · v₁ · Σ softmax(w·B) v₂."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        width = channels // math.gcd(8, channels)
        hidden = max(1, width // 2)
        self.query, self.own_value, self.key, self.value = (Projection(channels) for _ in range(4))
        self.embed = nn.Linear(width, hidden)
        self.spatial, self.channel = nn.Linear(hidden, 1, bias=False), nn.Linear(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        positions, mean = x.flatten(2).mT, global_mean(x)[:, None]
        joint = self.embed(self.query(mean) * self.key(positions)).relu()
        attended = (self.spatial(joint).softmax(1) * self.value(positions)).sum(1)
        return (self.channel(joint.mean(1)).sigmoid() * self.own_value(mean)[:, 0] * attended).flatten(1)

    def heads(self) -> list[Heads]:
        projections = (self.query, self.own_value, self.key, self.value)
        return [Heads(self.key.norm.num_groups, [each.linear.weight for each in projections])]
