"""Second-order channel attention (Dai, Cai, Zhang, Xia and Zhang, 2019)."""

import torch
from torch import Tensor, nn

from bp_zoo.attention.base import Attention
from bp_zoo.attention.layers import Excitation
from bp_zoo.attention.placements import BRANCH
from bp_zoo.attention.pooling import scale_channels, widened
from bp_zoo.attention.registry import Kind, zoo_block


@zoo_block(
    "soca",
    title="second-order channel attention",
    summary="x · σ(MLP(row means of the square root of the channels' covariance)).",
    paper="Dai and others, Second-order Attention Network for Single Image Super-Resolution, CVPR 2019",
    kind=Kind.CHANNELS,
    placement=BRANCH,
    adapted=True,
)
class SecondOrderAttention(Attention):
    """y = x · σ(MLP(row means of √Σ)), with Σ the channels' covariance and its root by five Newton-Schulz steps.

    The trace has 1e-5 added, because the authors' block divides by zero on a constant map.
    """

    def __init__(self, channels: int, *, reduction: int = 8) -> None:
        super().__init__()
        self.mlp = Excitation(channels, reduction, bias=True)
        self.gate = nn.Sigmoid()

    def forward(self, x: Tensor) -> Tensor:
        flat = widened(x.flatten(2))
        positions = torch.ones_like(flat[:1, :1]).sum()  # as a tensor, so that an exported size stays free
        centred = (flat - flat.mean(2, keepdim=True)) / positions.sqrt()
        root_trace = (centred.square().sum((1, 2), keepdim=True) + 1e-5).sqrt()
        centred = centred / root_trace
        root = centred @ centred.mT
        identity = torch.eye(x.shape[1], dtype=root.dtype, device=x.device)
        inverse = identity.expand_as(root)
        for _ in range(5):
            step = 1.5 * identity - 0.5 * inverse @ root
            root, inverse = root @ step, step @ inverse
        return scale_channels(x, self.gate(self.mlp((root * root_trace).mean(1).to(x.dtype))))

    def neutralise(self) -> float:
        self.mlp.silence()
        return 0.5
