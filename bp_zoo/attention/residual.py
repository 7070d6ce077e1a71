"""The frame of the non-local block, for mechanisms that were published for other tasks or networks."""

from torch import Tensor, nn

from bp_zoo.attention.base import Attention
from bp_zoo.attention.layers import MIN_WIDTH, zero
from bp_zoo.attention.pooling import no_autocast, widened


class Residual(Attention):
    """y = x + BN(W f(x)), where f gives `width` channels. BN starts at zero, and so the block as the identity."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.out, self.norm = nn.Conv2d(width, channels, 1, bias=False), nn.BatchNorm2d(channels)
        zero(self.norm)

    def context(self, x: Tensor) -> Tensor:
        """Return f(x)."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        return x + self.norm(self.out(self.context(x).to(x.dtype)))

    def neutralise(self) -> float:
        zero(self.norm)
        return 1.0


class SequenceAttention(Residual):
    """With the positions as a sequence, and one head of width C/2."""

    def __init__(self, channels: int) -> None:
        self.width = max(MIN_WIDTH, channels // 2)
        super().__init__(channels, self.width)
        self.project = nn.Conv2d(channels, 3 * self.width, 1, bias=False)

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Return each query's result. All are (batch, positions, width), in fp32 at least."""
        raise NotImplementedError

    def context(self, x: Tensor) -> Tensor:
        query, key, value = widened(self.project(x).flatten(2).mT).chunk(3, 2)
        with no_autocast(x):
            return self.attend(query, key, value).mT.unflatten(2, x.shape[2:])
