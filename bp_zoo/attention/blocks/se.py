"""Squeeze and excitation (Hu, Shen and Sun, 2018)."""

from torch import Tensor, nn

from bp_zoo.attention.base import Attention
from bp_zoo.attention.layers import Excitation
from bp_zoo.attention.placements import BRANCH
from bp_zoo.attention.pooling import global_mean, scale_channels
from bp_zoo.attention.registry import zoo_block


@zoo_block(
    "se",
    title="squeeze and excitation",
    summary="It gates the channels with a narrow two-layer network of their means.",
    paper="Hu, Shen and Sun, Squeeze-and-Excitation Networks, CVPR 2018",
    placement=BRANCH,
)
class SqueezeExcitation(Attention):
    """y = x · σ(W2 ReLU(W1 GAP(x))). Bias-free as in the pooling paper's Table 1; the authors have `bias=True`."""

    def __init__(self, channels: int, *, reduction: int = 16, bias: bool = False) -> None:
        super().__init__()
        self.mlp = Excitation(channels, reduction, bias)
        self.gate = nn.Sigmoid()

    def forward(self, x: Tensor) -> Tensor:
        return scale_channels(x, self.gate(self.mlp(global_mean(x))))

    def neutralise(self) -> float:
        self.mlp.silence()
        return 0.5
