"""The global context block (Cao, Xu, Lin, Wei and Hu, 2019)."""

from torch import Tensor, nn

from bp_zoo.attention.base import Attention
from bp_zoo.attention.layers import NormedExcitation, he_start, reduced, zero
from bp_zoo.attention.placements import LATER_BRANCHES
from bp_zoo.attention.pooling import attention_pool, over_positions
from bp_zoo.attention.registry import Kind, zoo_block


@zoo_block(
    "gc",
    title="global context",
    summary="It adds to every position one vector, made from an attention-weighted mean of the map.",
    paper="Cao and others, GCNet: Non-local Networks Meet Squeeze-Excitation Networks and Beyond, ICCV Workshops 2019",
    kind=Kind.BOTH,
    placement=LATER_BRANCHES,
)
class GlobalContext(Attention):
    """y = x + W2 ReLU(LN(W1 Σ softmax(w·x) x)). W2 starts at zero. The authors' bias of w cancels, and is left out."""

    def __init__(self, channels: int, *, reduction: int = 16) -> None:
        super().__init__()
        self.mask = nn.Conv2d(channels, 1, 1, bias=False)
        self.mlp = NormedExcitation(channels, reduced(channels, reduction), channels)
        he_start(self, "fan_in")
        zero(self.mlp[-1])

    def forward(self, x: Tensor) -> Tensor:
        return x + self.mlp(attention_pool(x, over_positions(self.mask(x)))).to(x.dtype)[:, :, None, None]

    def neutralise(self) -> float:
        zero(self.mlp[-1])
        return 1.0
