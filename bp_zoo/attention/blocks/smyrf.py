"""SMYRF (Daras, Kitaev, Odena and Dimakis, 2020)."""

import math

import torch
from torch import Tensor

from bp_zoo.attention.base import positive
from bp_zoo.attention.chunks import ROUNDS, attend_in_chunks
from bp_zoo.attention.placements import MIDDLE
from bp_zoo.attention.pooling import widened
from bp_zoo.attention.registry import Kind, zoo_block
from bp_zoo.attention.residual import SequenceAttention


@zoo_block(
    "smyrf",
    title="SMYRF",
    summary="Queries and keys are sorted by an asymmetric hash, and attend within matching clusters.",
    paper="Daras and others, SMYRF: Efficient Attention using Asymmetric Clustering, NeurIPS 2020",
    kind=Kind.PAIRS,
    placement=MIDDLE,
    adapted=True,
)
class AsymmetricClustering(SequenceAttention):
    """With M² the largest |q|² plus the largest |k|², q becomes (q, 0, √(M² − |q|²)) and k (k, √(M² − |k|²), 0).

    Near vectors then have large products. In each of four rounds both are sorted along a direction, and cut into
    clusters. The authors draw the directions at every call; here they are fixed.
    """

    directions: Tensor

    def __init__(self, channels: int, *, cluster_size: int = 32) -> None:
        super().__init__(channels)
        self.size = positive("cluster_size", cluster_size)
        self.register_buffer("directions", torch.randn(self.width + 2, ROUNDS))

    def hashes(self, query: Tensor, key: Tensor) -> tuple[Tensor, Tensor]:
        shared, for_key, for_query = widened(self.directions).split([self.width, 1, 1])
        of_query, of_key = query.square().sum(2, keepdim=True), key.square().sum(2, keepdim=True)
        bound = of_query.amax(1, keepdim=True) + of_key.amax(1, keepdim=True)
        return (
            (query @ shared + (bound - of_query).sqrt() * for_query).mT,
            (key @ shared + (bound - of_key).sqrt() * for_key).mT,
        )

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        hashes = self.hashes(query.detach(), key.detach())
        return attend_in_chunks(query / math.sqrt(self.width), key, value, hashes, self.size)
