"""Soft, sequential, spatial top-down attention (Zoran and others, 2020), from the survey's description."""

import torch
from torch import Tensor, nn

from bp_zoo.attention.base import Head, Heads, positive
from bp_zoo.attention.placements import HEAD
from bp_zoo.attention.pooling import softmax_of_products
from bp_zoo.attention.positions import fourier_features
from bp_zoo.attention.registry import Kind, zoo_block

QUERIES, BANDS = 4, 4


@zoo_block(
    "s3ta",
    title="sequential top-down attention",
    summary="An LSTM asks four questions of the map at each step, and its last state is the image's vector.",
    paper="Zoran and others, Towards Robust Image Classification Using Sequential Attention Models, CVPR 2020",
    kind=Kind.POOLING,
    placement=HEAD,
)
class TopDownAttention(Head):
    """The first eighth of the channels are keys and the rest values; both get the positions' Fourier features.

    At each step the LSTM's state gives the queries, and their answers softmax(q·k) v are its next input.
    """

    def __init__(self, channels: int, *, steps: int = 2) -> None:
        super().__init__()
        self.steps, self.key_width, hidden = positive("steps", steps), max(1, channels // 8), min(2 * channels, 512)
        self.ask = nn.Linear(hidden, QUERIES * (self.key_width + 4 * BANDS))
        self.hear = nn.Linear(QUERIES * (channels - self.key_width + 4 * BANDS), hidden)
        self.lstm, self.out = nn.LSTMCell(hidden, hidden), nn.Linear(hidden, channels)

    def forward(self, x: Tensor) -> Tensor:
        positions, basis = x.flatten(2).mT, fourier_features(x, BANDS)
        key, value = [torch.cat([each, basis], 2) for each in positions.tensor_split([self.key_width], 2)]
        state = memory = self.out.weight.new_zeros(x.shape[0], self.lstm.hidden_size)
        for _ in range(self.steps):
            answers = softmax_of_products(self.ask(state).unflatten(1, (QUERIES, -1)), key.mT) @ value
            state, memory = self.lstm(self.hear(answers.flatten(1)).relu().to(state.dtype), (state, memory))
        return self.out(state)

    def heads(self) -> list[Heads]:
        return [Heads(QUERIES, [self.ask.weight])]
