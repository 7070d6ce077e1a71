"""The binary pooling block (Chen and Zhang, 2023)."""

import math

from torch import Tensor, nn

from bp_zoo.attention.base import Attention, one_of, positive
from bp_zoo.attention.bp_poolings import POOLINGS
from bp_zoo.attention.layers import zero
from bp_zoo.attention.placements import BRANCH
from bp_zoo.attention.pooling import scale_channels
from bp_zoo.attention.registry import Kind, zoo_block

# Each outer activation of Table 5, with the input at which it gives 1/2.
ACTIVATIONS: dict[str, tuple[type[nn.Module], float]] = {
    "sigmoid": (nn.Sigmoid, 0.0),
    "tanh": (nn.Tanh, math.atanh(0.5)),
    "relu": (nn.ReLU, 0.5),
}


@zoo_block(
    "bp",
    title="binary pooling",
    summary="It pools each channel to the midpoint of its mean and maximum, widens that vector eightfold, narrows"
    " it again, and gates the channels through two sigmoids.",
    paper="Chen and Zhang, Attention Block Based on Binary Pooling, Applied Sciences 13(18):10012, 2023",
    kind=Kind.CHANNELS,
    placement=BRANCH,
)
class BinaryPoolingAttention(Attention):
    """y = x · σ(W3 σ(W2 ReLU(W1 p)) + b3), with p = (GAP(x) + GMP(x)) / 2.

    The paper's prose puts the ReLU between W1 and W2, as here. Its Equation 2 puts it after W2, which would
    merge the two matrices into one: `relu_position="after"`. A bias on W3 alone gives every published count.
    """

    def __init__(
        self,
        channels: int,
        *,
        expansion: int = 8,
        gate_activation: str = "sigmoid",
        pooling: str = "binary",
        relu_position: str = "between",
    ) -> None:
        super().__init__()
        hidden = channels * positive("expansion", expansion)
        activation, self.half_input = ACTIVATIONS[one_of("gate_activation", gate_activation, ACTIVATIONS)]
        self.relu_between = one_of("relu_position", relu_position, ("between", "after")) == "between"
        self.pool = POOLINGS[one_of("pooling", pooling, POOLINGS)](channels)
        self.fc1, self.fc2, self.pointwise = self.projections(channels, hidden)
        self.gate = activation()

    def projections(self, channels: int, hidden: int) -> tuple[nn.Module, nn.Module, nn.Linear]:
        """Return the layers W1, W2, and W3 with its bias."""
        return (
            nn.Linear(channels, hidden, bias=False),
            nn.Linear(hidden, channels, bias=False),
            nn.Linear(channels, channels),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.gate_channels(x)

    def gate_channels(self, x: Tensor) -> Tensor:
        wide = self.fc1(self.pool(x))
        narrow = self.fc2(wide.relu()) if self.relu_between else self.fc2(wide).relu()
        return scale_channels(x, self.gate(self.pointwise(narrow.sigmoid())))

    def neutralise(self) -> float:
        zero(self.pointwise)
        nn.init.constant_(self.pointwise.bias, self.half_input)
        return 0.5

    def fixed_gains(self) -> dict[nn.Parameter, float]:
        return dict.fromkeys([*self.fc1.parameters(), *self.fc2.parameters()], 1 / 4)  # the inner sigmoid's slope

    def offset_fed(self) -> list[nn.Parameter]:
        return [self.pointwise.weight]  # type: ignore[list-item]
