"""xSlot, SCOUTER's slot attention (Li and others, 2021), as a pooling head."""

import math

import torch
from torch import Tensor, nn

from bp_zoo.attention.base import Head
from bp_zoo.attention.layers import conv_norm_relu, pooled_norm, through
from bp_zoo.attention.placements import HEAD
from bp_zoo.attention.pooling import no_autocast, widened
from bp_zoo.attention.registry import Kind, zoo_block

WIDTH = 64
AREA_WEIGHT = 0.02  # at the authors' 1, a network without pretraining closes all its slots before it learns


def sine_code(x: Tensor) -> Tensor:
    """Return the transformer's code of each position's row and column, which run to 2π: (positions, WIDTH)."""
    rows, columns = [torch.ones_like(widened(line)).cumsum(0) for line in (x[0, 0, :, 0], x[0, 0, 0])]
    turns = torch.stack(torch.meshgrid(rows / rows[-1], columns / columns[-1], indexing="ij"), 2).flatten(0, 1)
    periods = 10_000 ** (torch.arange(WIDTH // 4, device=x.device, dtype=turns.dtype) / (WIDTH // 4))
    angles = 2 * math.pi * turns[:, :, None] / periods
    return torch.stack([angles.sin(), angles.cos()], 3).flatten(1).to(x.dtype)


@zoo_block(
    "xslot",
    title="xSlot",
    summary="Each slot looks for its own pattern through a sigmoid, and reports how much of it there is.",
    paper="Li and others, SCOUTER: Slot Attention-based Classifier for Explainable Image Recognition, ICCV 2021",
    kind=Kind.POOLING,
    placement=HEAD,
    adapted=True,
)
class ExplainingSlots(Head):
    """For three rounds: A = σ(slots · keysᵀ / 8), and a GRU takes A F / 64.

    A slot's evidence is the sum of its last input, and the mean of A joins the loss, squared, to keep areas small.
    The authors have a slot for each class, whose evidence is its logit. Here there is one for each channel, and BN and
    the model's classifier follow. Their code also divides each slot's logits by their sum. That sum can be near
    zero, so we do not.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.embed = conv_norm_relu(channels, WIDTH, 1)
        self.slots = nn.Parameter(torch.randn(WIDTH) + torch.randn(WIDTH).abs() * torch.randn(channels, WIDTH))
        layers = [part for _ in range(3) for part in (nn.Linear(WIDTH, WIDTH), nn.ReLU())]
        self.key, self.gru = nn.Sequential(*layers[:-1]), nn.GRUCell(WIDTH, WIDTH)
        self.norm = nn.BatchNorm2d(channels, eps=0.01)  # the first evidence is faint, and must not be blown up
        for layer in self.key[::2]:  # with the default start, the keys of all positions are nearly the same
            nn.init.kaiming_normal_(layer.get_parameter("weight"))

    def attention(self, slots: Tensor, keys: Tensor) -> Tensor:
        with no_autocast(keys):
            products = widened(slots) @ widened(keys).mT / math.sqrt(WIDTH)
        return products.sigmoid().to(keys.dtype)

    def forward(self, x: Tensor) -> Tensor:
        features = through(self.embed, x).flatten(2).mT
        keys, slots = self.key(features + sine_code(x)), self.slots.expand(x.shape[0], -1, -1)
        for _ in range(2):
            update = self.attention(slots, keys) @ (features / WIDTH)
            slots = self.gru(update.flatten(0, 1).to(slots.dtype), slots.flatten(0, 1)).view(slots.shape)
        weights = widened(self.attention(slots, keys))
        if self.training:
            self.kept = weights.mean((1, 2))
        evidence = (weights * widened(features).mean(2)[:, None]).mean(2)
        # What all slots share would drown the rest. The authors' softmax ignores it too.
        return pooled_norm(self.norm, evidence - evidence.mean(1, keepdim=True)).to(x.dtype)

    def auxiliary_loss(self, target: Tensor) -> Tensor | None:
        areas = self.take_kept()
        return None if areas is None else AREA_WEIGHT * areas.square().sum()
