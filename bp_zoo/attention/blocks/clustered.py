"""Clustered attention (Vyas, Katharopoulos and Fleuret, 2020)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from bp_zoo.attention.base import positive
from bp_zoo.attention.placements import MIDDLE
from bp_zoo.attention.pooling import widened
from bp_zoo.attention.registry import Kind, zoo_block
from bp_zoo.attention.residual import SequenceAttention


@zoo_block(
    "clustered",
    title="clustered attention",
    summary="Queries are clustered by their hashes, and each cluster's mean query attends for all its members.",
    paper="Vyas, Katharopoulos and Fleuret, Fast Transformers with Clustered Attention, NeurIPS 2020",
    kind=Kind.PAIRS,
    placement=MIDDLE,
    adapted=True,
)
class ClusteredAttention(SequenceAttention):
    """Queries are hashed to 32 signs and clustered by ten steps of Lloyd's method in Hamming distance.

    The authors draw the hyperplanes and the first centres at every call. Here the planes are fixed, and the centres
    start from evenly spaced positions.
    """

    planes: Tensor

    def __init__(self, channels: int, *, clusters: int = 16) -> None:
        super().__init__(channels)
        self.clusters = positive("clusters", clusters)
        self.register_buffer("planes", torch.randn(self.width, 32))

    def members(self, query: Tensor) -> Tensor:
        """Return which cluster each query is in, as ones and zeros: (batch, positions, clusters)."""
        codes = (query @ widened(self.planes) > 0).to(query.dtype) * 2 - 1
        numbers = torch.arange(self.clusters, device=query.device)
        centres = codes[:, numbers * query.shape[1] // self.clusters]
        for _ in range(10):
            # The small term gives a tie to the first centre.
            likeness = codes @ centres.mT - numbers / self.clusters
            members = (likeness == likeness.amax(2, keepdim=True)).to(query.dtype)
            centres = (members.mT @ codes + centres / 2).sign()  # a tied bit stays as it is
        return members

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        members = self.members(query.detach())
        means = members.mT @ query / members.sum(1).clamp(min=1)[..., None]
        return members @ F.scaled_dot_product_attention(means[:, None], key[:, None], value[:, None])[:, 0]
