"""A small Perceiver (Jaegle and others, 2021), as a pooling head."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bp_zoo.attention.base import Head, Heads
from bp_zoo.attention.placements import HEAD
from bp_zoo.attention.positions import fourier_features
from bp_zoo.attention.registry import Kind, zoo_block

BANDS = 4


class Layer(nn.Module):
    """z = x + W attention(LN(x), LN(source)), then z + MLP(LN(z))."""

    def __init__(self, width: int, source_width: int, heads: int) -> None:
        super().__init__()
        self.head_count, self.norm, self.source_norm = heads, nn.LayerNorm(width), nn.LayerNorm(source_width)
        self.query, self.out = nn.Linear(width, width), nn.Linear(width, width)
        self.key, self.value = nn.Linear(source_width, width, bias=False), nn.Linear(source_width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))

    def forward(self, x: Tensor, source: Tensor) -> Tensor:
        source = self.source_norm(source)
        parts = self.query(self.norm(x)), self.key(source), self.value(source)
        query, key, value = [each.unflatten(2, (self.head_count, -1)).transpose(1, 2) for each in parts]
        x = x + self.out(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


@zoo_block(
    "perceiver",
    title="a Perceiver",
    summary="Eight latents read the map, attend to each other, and are read by one query.",
    paper="Jaegle and others, Perceiver: General Perception with Iterative Attention, ICML 2021",
    kind=Kind.POOLING,
    placement=HEAD,
    adapted=True,
)
class PerceiverPooling(Head):
    """Latents attend to the positions with their Fourier features, then to each other; a learned query reads them."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        width = 4 * max(16, channels // 16)
        self.latents, self.query = (nn.Parameter(0.02 * torch.randn(1, count, width)) for count in (8, 1))
        self.read, self.think, self.answer = (
            Layer(width, channels + 4 * BANDS, 1),
            Layer(width, width, 4),
            Layer(width, width, 1),
        )
        self.out = nn.Linear(width, channels)

    def forward(self, x: Tensor) -> Tensor:
        inputs = torch.cat([x.flatten(2).mT, fourier_features(x, BANDS)], 2)
        latents = self.read(self.latents.expand(x.shape[0], -1, -1), inputs)
        latents = self.think(latents, latents)
        return self.out(self.answer(self.query.expand(x.shape[0], -1, -1), latents)[:, 0])

    def heads(self) -> list[Heads]:
        return [Heads(4, [self.think.query.weight, self.think.key.weight, self.think.value.weight])]
