"""Slot attention (Locatello and others, 2020), as a pooling head."""

import math

import torch
from torch import Tensor, nn

from bp_zoo.attention.base import Head
from bp_zoo.attention.placements import HEAD
from bp_zoo.attention.pooling import widened
from bp_zoo.attention.positions import coordinates
from bp_zoo.attention.registry import Kind, zoo_block

WIDTH, SLOTS = 64, 4


@zoo_block(
    "slot",
    title="slot attention",
    summary="Four slots compete for the positions over three rounds, and are joined.",
    paper="Locatello and others, Object-Centric Learning with Slot Attention, NeurIPS 2020",
    kind=Kind.POOLING,
    placement=HEAD,
    adapted=True,
)
class SlotPooling(Head):
    """For three rounds, four slots compete for the positions and are updated by a GRU and an MLP; then they are joined.

    The authors draw all slots from one Gaussian. Here each has its own mean, and evaluation uses that, without noise.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.embed, self.place = nn.Linear(channels, WIDTH), nn.Linear(4, WIDTH)
        self.mean = nn.Parameter(nn.init.xavier_uniform_(torch.empty(SLOTS, WIDTH)))
        self.log_deviation = nn.Parameter(torch.full((WIDTH,), -2.0))
        self.input_norm, self.slot_norm, self.mlp_norm = (nn.LayerNorm(WIDTH) for _ in range(3))
        self.query, self.key, self.value = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(3))
        self.gru = nn.GRUCell(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 128), nn.ReLU(), nn.Linear(128, WIDTH))
        self.out = nn.Linear(SLOTS * WIDTH, channels)

    def forward(self, x: Tensor) -> Tensor:
        grid = coordinates(x).to(x.dtype)
        inputs = self.input_norm(self.embed(x.flatten(2).mT) + self.place(torch.cat([grid, 1 - grid], 1)))
        key, value = self.key(inputs), self.value(inputs)
        slots = self.mean.expand(x.shape[0], -1, -1)
        if self.training:
            slots = slots + self.log_deviation.exp() * torch.randn_like(slots)
        for _ in range(3):
            weights = widened(self.query(self.slot_norm(slots)) @ key.mT / math.sqrt(key.shape[2])).softmax(1) + 1e-8
            update = (weights / weights.sum(2, keepdim=True)).to(value.dtype) @ value
            slots = self.gru(update.flatten(0, 1).to(slots.dtype), slots.flatten(0, 1)).view(slots.shape)
            slots = slots + self.mlp(self.mlp_norm(slots))
        return self.out(slots.flatten(1))
