"""The non-local block (Wang, Girshick, Gupta and He, 2018)."""

import torch.nn.functional as F
from torch import Tensor, nn

from bp_zoo.attention.base import Attention
from bp_zoo.attention.layers import zero
from bp_zoo.attention.placements import MIDDLE
from bp_zoo.attention.registry import Kind, zoo_block


@zoo_block(
    "nl",
    title="non-local blocks",
    summary="x + BN(W softmax(θ·φ / √width) g).",
    paper="Wang, Girshick, Gupta and He, Non-local Neural Networks, CVPR 2018",
    kind=Kind.PAIRS,
    placement=MIDDLE,
)
class NonLocal(Attention):
    """y = x + BN(W softmax(θ·φ / √width) g), at width C/2, with φ and g on the 2x2 max-pooled map."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        width = max(1, channels // 2)
        self.theta, self.phi, self.g = (nn.Conv2d(channels, width, 1) for _ in range(3))
        self.out = nn.Conv2d(width, channels, 1)
        self.norm = nn.BatchNorm2d(channels)
        for conv in (self.theta, self.phi, self.g, self.out):
            zero(conv)
            nn.init.normal_(conv.weight, std=0.01)
        zero(self.norm)

    def forward(self, x: Tensor) -> Tensor:
        pooled = F.max_pool2d(x, 2, ceil_mode=True)
        # As one head: the fused kernels and the ONNX exporter take four axes only.
        query, key, value = [each.flatten(2).mT[:, None] for each in (self.theta(x), self.phi(pooled), self.g(pooled))]
        attended = F.scaled_dot_product_attention(query, key, value)[:, 0]
        return x + self.norm(self.out(attended.mT.unflatten(2, x.shape[2:])))

    def neutralise(self) -> float:
        zero(self.norm)
        return 1.0
