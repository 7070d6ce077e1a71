"""GATCluster's Gaussian attention (Niu, Zhang, Wang and Liang, 2020), as a pooling head."""

from torch import Tensor, nn

from bp_zoo.attention.base import Head
from bp_zoo.attention.layers import overlaps
from bp_zoo.attention.placements import HEAD
from bp_zoo.attention.pooling import attention_pool, widened
from bp_zoo.attention.positions import coordinates
from bp_zoo.attention.registry import Kind, zoo_block


@zoo_block(
    "gaussian",
    title="Gaussian attention",
    summary="It pools under one Gaussian window, whose centre and width it predicts.",
    paper="Niu and others, GATCluster: Self-Supervised Gaussian-Attention Network for Image Clustering, ECCV 2020",
    kind=Kind.POOLING,
    placement=HEAD,
    adapted=True,
)
class GaussianPooling(Head):
    """The mean weighted by exp(−|u − μ|² / (δ/10 + 1e-5)), on coordinates u from 0 to 1, with (μ, δ) = σ(W maps).

    The authors' W reads a map for each cluster, at one size. Ours reads eight maps, pooled to a 4x4 grid.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.maps, self.locate = nn.Conv2d(channels, 8, 1, bias=False), nn.Linear(8 * 16, 3)

    def forward(self, x: Tensor) -> Tensor:
        maps = self.maps(x)
        grid = overlaps(4, x.shape[2], maps) @ maps @ overlaps(4, x.shape[3], maps).mT
        centre, width = widened(self.locate(grid.flatten(1))).sigmoid().split([2, 1], 1)
        distances = (coordinates(x) - centre[:, None]).square().sum(2)
        return attention_pool(x, (-distances / (width / 10 + 1e-5)).softmax(1)[:, None])
