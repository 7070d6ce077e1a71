"""Bayesian attention modules (Fan, Zhang, Chen and Zhou, 2020)."""

import math

import torch
from torch import Tensor

from bp_zoo.attention.placements import FINAL_MAP
from bp_zoo.attention.registry import Kind, zoo_block
from bp_zoo.attention.residual import SequenceAttention

DIVERGENCE_WEIGHT = 0.01  # the authors raise theirs during training


@zoo_block(
    "bayes",
    title="Bayesian attention",
    summary="Self-attention whose weights are log-normal in training, and are drawn towards a prior.",
    paper="Fan and others, Bayesian Attention Modules, NeurIPS 2020",
    kind=Kind.PAIRS,
    placement=FINAL_MAP,
    adapted=True,
)
class BayesianAttention(SequenceAttention):
    """In training, each weight of softmax(q·k / √width) is multiplied by exp(ε − 1/2), and they are normalised again.

    The prior is log-normal too, with the same spread, around equal weights. The divergence from it is half the squared
    difference of the logarithms, and its mean over pairs joins the loss.
    """

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        logits = query / math.sqrt(self.width) @ key.mT
        if self.training:
            logits = logits.log_softmax(2)
            uniform = torch.ones_like(logits[:1, :1]).log_softmax(2)
            self.kept = (logits - uniform).square().mean((1, 2)) / 2
            logits = logits + torch.randn_like(logits)
        return logits.softmax(2) @ value

    def auxiliary_loss(self, target: Tensor) -> Tensor | None:
        divergences = self.take_kept()
        return None if divergences is None else DIVERGENCE_WEIGHT * divergences.sum()
