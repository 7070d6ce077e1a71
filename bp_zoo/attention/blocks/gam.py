"""The global attention mechanism (Liu, Shao and Hoffmann, 2021)."""

from torch import Tensor, nn

from bp_zoo.attention.base import Attention
from bp_zoo.attention.layers import Excitation, conv_norm_relu, reduced, zero
from bp_zoo.attention.placements import BRANCH
from bp_zoo.attention.registry import Kind, zoo_block


@zoo_block(
    "gam",
    title="the global attention mechanism",
    summary="An MLP's gate at every position, then the gate of two 7x7 convolutions.",
    paper="Liu, Shao and Hoffmann, Global Attention Mechanism: Retain Information to Enhance Channel-Spatial"
    " Interactions, arXiv:2112.05561, 2021",
    kind=Kind.BOTH,
    placement=BRANCH,
)
class GlobalAttention(Attention):
    """x' = x · σ(MLP(x)) at every position, then y = x' · σ(BN(conv7(ReLU(BN(conv7 x')))))."""

    def __init__(self, channels: int, *, reduction: int = 16) -> None:
        super().__init__()
        hidden = reduced(channels, reduction)
        self.mlp = Excitation(channels, reduction, bias=True)
        self.narrow = conv_norm_relu(channels, hidden, 7)
        self.widen = nn.Conv2d(hidden, channels, 7, padding=3)
        self.norm = nn.BatchNorm2d(channels)

    def forward(self, x: Tensor) -> Tensor:
        x = x * self.mlp(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2).sigmoid()
        return x * self.norm(self.widen(self.narrow(x))).sigmoid()

    def neutralise(self) -> float:
        self.mlp.silence()
        zero(self.norm)
        return 0.25
