"""Expectation-maximisation attention (Li and others, 2019)."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from bp_zoo.attention.base import Attention, Site
from bp_zoo.attention.layers import zero
from bp_zoo.attention.placements import FINAL_MAP
from bp_zoo.attention.pooling import no_autocast, widened
from bp_zoo.attention.registry import Kind, zoo_block


def unit_length(bases: Tensor) -> Tensor:
    return bases / (1e-6 + bases.square().sum(-2, keepdim=True).sqrt())


@zoo_block(
    "ema",
    title="expectation-maximisation attention",
    summary="ReLU(x + BN(W · the map rebuilt from 64 bases that EM fits)). The EMA of YOLO users is emsa.",
    paper="Li and others, Expectation-Maximization Attention Networks for Semantic Segmentation, ICCV 2019",
    kind=Kind.PAIRS,
    placement=FINAL_MAP,
    adapted=True,
)
class ExpectationMaximisation(Attention):
    """Three rounds of EM fit 64 bases μ to W x, and y = ReLU(x + BN(W' ReLU(μ Zᵀ))), with Z their responsibilities.

    The rounds carry no gradient, so the authors' W never learns. Here it is held in buffers, which DDP does not wait
    for. Outside timm's plain ResNets the input may be negative, so the last ReLU is left out there.
    """

    bases: Tensor

    def __init__(self, channels: int, signed: bool = False, rectifies: bool = True) -> None:
        super().__init__()
        self.signed, self.rectifies = signed, rectifies
        self.project, self.out = nn.Conv2d(channels, channels, 1), nn.Conv2d(channels, channels, 1, bias=False)
        for conv in (self.project, self.out):
            nn.init.kaiming_normal_(conv.weight, mode="fan_out")
        for name, parameter in list(self.project.named_parameters()):
            delattr(self.project, name)
            self.project.register_buffer(name, parameter.detach())
        self.norm = nn.BatchNorm2d(channels)
        self.register_buffer("bases", unit_length(torch.randn(channels, 64)))

    @classmethod
    def at(cls, site: Site, **options: Any) -> Self:
        return cls(site.channels, site.signed, not site.attached, **options)

    def forward(self, x: Tensor) -> Tensor:
        flat = widened(self.project(x.detach()).flatten(2))
        bases = widened(self.bases)
        with no_autocast(x):
            for _ in range(3):
                shares = (flat.mT @ bases).softmax(2)
                bases = unit_length(flat @ (shares / (1e-6 + shares.sum(1, keepdim=True))))
        if self.training:
            self.bases.lerp_(bases.mean(0).to(self.bases.dtype), 0.1)
        rebuilt = (bases @ shares.mT).relu().to(x.dtype).view(x.shape)
        y = x + self.norm(self.out(rebuilt))
        return y.relu() if self.rectifies else y

    def neutralise(self) -> float:
        if self.signed and self.rectifies:  # the last ReLU would cut off the input's negative part
            return super().neutralise()
        zero(self.norm)
        return 1.0
