"""Uncertainty-aware attention (Heo and others, 2018), as a gate for the channels."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bp_zoo.attention.base import Attention
from bp_zoo.attention.layers import zero
from bp_zoo.attention.placements import BRANCH
from bp_zoo.attention.pooling import global_mean, scale_channels
from bp_zoo.attention.registry import Kind, zoo_block

PRIOR_WEIGHT = 1e-5


@zoo_block(
    "ua",
    title="uncertainty-aware attention",
    summary="A tanh gate for each channel, whose logit has a learned mean and, in training, a learned noise.",
    paper="Heo and others, Uncertainty-Aware Attention for Reliable Interpretation and Prediction, NeurIPS 2018",
    kind=Kind.CHANNELS,
    placement=BRANCH,
    adapted=True,
)
class UncertaintyAwareAttention(Attention):
    """y = x · (1 + tanh z), with z ~ N(W p, softplus(W' p)²) for p = GAP(x). Evaluation takes the mean of z.

    Training is variational. The posterior of the weights is dropout, and its divergence from the prior is a multiple
    of their squared norm, which joins the loss.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mean, self.spread = nn.Linear(channels, channels), nn.Linear(channels, channels)
        self.gate = nn.Tanh()
        for layer in (self.mean, self.spread):
            zero(layer)
            nn.init.normal_(layer.weight, std=0.01)

    def forward(self, x: Tensor) -> Tensor:
        pooled = F.dropout(global_mean(x), 0.1, self.training)
        z = self.mean(pooled)
        if self.training:
            z = z + F.softplus(self.spread(pooled)) * torch.randn_like(z)
        return scale_channels(x, (1 + self.gate(z)).to(x.dtype))

    def neutralise(self) -> float:
        zero(self.mean)
        zero(self.spread)
        nn.init.constant_(self.spread.bias, -4.0)  # little noise, but enough to learn from
        return 1.0

    def auxiliary_loss(self, target: Tensor) -> Tensor:
        return len(target) * PRIOR_WEIGHT * (self.mean.weight.square().sum() + self.spread.weight.square().sum())
