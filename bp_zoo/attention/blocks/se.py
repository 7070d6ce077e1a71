"""Squeeze and excitation (Hu, Shen and Sun, 2018)."""

from torch import Tensor, nn

from bp_zoo.attention.base import Attention, one_of
from bp_zoo.attention.bp_poolings import POOLINGS
from bp_zoo.attention.layers import Excitation
from bp_zoo.attention.placements import BRANCH
from bp_zoo.attention.pooling import scale_channels
from bp_zoo.attention.registry import Kind, zoo_block


@zoo_block(
    "se",
    title="squeeze and excitation",
    summary="It gates the channels with a narrow two-layer network of their means.",
    paper="Hu, Shen and Sun, Squeeze-and-Excitation Networks, CVPR 2018",
    kind=Kind.CHANNELS,
    placement=BRANCH,
)
class SqueezeExcitation(Attention):
    """y = x · σ(W2 ReLU(W1 GAP(x))). Bias-free as in the pooling paper's Table 1; the authors have `bias=True`.

    `pooling="binary"` feeds it as bp is fed, which tells that pooling's effect from the effect of bp's parameters.
    """

    def __init__(self, channels: int, *, reduction: int = 16, bias: bool = False, pooling: str = "avg") -> None:
        super().__init__()
        self.pool = POOLINGS[one_of("pooling", pooling, POOLINGS)](channels)
        self.mlp = Excitation(channels, reduction, bias)
        self.gate = nn.Sigmoid()

    def forward(self, x: Tensor) -> Tensor:
        return scale_channels(x, self.gate(self.mlp(self.pool(x))))

    def neutralise(self) -> float:
        self.mlp.silence()
        return 0.5
