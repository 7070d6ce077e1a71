"""Double attention, A²-Net (Chen, Kalantidis, Li, Yan and Feng, 2018)."""

from torch import Tensor, nn

from bp_zoo.attention.base import Attention
from bp_zoo.attention.layers import zero
from bp_zoo.attention.placements import MIDDLE
from bp_zoo.attention.registry import Kind, zoo_block


@zoo_block(
    "a2",
    title="double attention",
    summary="x + W (A softmax(B)ᵀ) softmax(V).",
    paper="Chen and others, A²-Nets: Double Attention Networks, NeurIPS 2018",
    kind=Kind.PAIRS,
    placement=MIDDLE,
)
class DoubleAttention(Attention):
    """Gather G = A softmax(B)ᵀ over the positions, distribute Z = G softmax(V) over the entries, and y = x + W Z."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        width = max(1, channels // 4)
        self.a, self.b, self.v = (nn.Conv2d(channels, width, 1) for _ in range(3))
        self.out = nn.Conv2d(width, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        gathered = self.a(x).flatten(2) @ self.b(x).flatten(2).softmax(2).mT
        return x + self.out((gathered @ self.v(x).flatten(2).softmax(1)).unflatten(2, x.shape[2:]))

    def neutralise(self) -> float:
        zero(self.out)
        return 1.0
