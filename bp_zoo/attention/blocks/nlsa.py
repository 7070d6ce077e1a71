"""Non-local sparse attention (Mei, Fan and Zhou, 2021)."""

import torch
from torch import Tensor, nn

from bp_zoo.attention.base import Attention, positive
from bp_zoo.attention.chunks import ROUNDS, attend_in_chunks
from bp_zoo.attention.layers import reduced, zero
from bp_zoo.attention.placements import MIDDLE
from bp_zoo.attention.pooling import no_autocast, widened
from bp_zoo.attention.registry import Kind, zoo_block


@zoo_block(
    "nlsa",
    title="non-local sparse attention",
    summary="Positions are sorted by the bucket of their direction, and attend within a chunk and its two neighbours.",
    paper="Mei, Fan and Zhou, Image Super-Resolution with Non-Local Sparse Attention, CVPR 2021",
    kind=Kind.PAIRS,
    placement=MIDDLE,
    adapted=True,
)
class NonLocalSparse(Attention):
    """y = x + softmax(q · k/|k|) v / 10, within chunks, in four rounds. One 3x3 convolution gives both q and k.

    A position's bucket is the largest of ±R q, with a bucket for each chunk, up to 128. The authors draw R at every
    call; here it is fixed. Their chunks of 144 are larger than a classifier's late maps.
    """

    rotations: Tensor

    def __init__(self, channels: int, *, chunk: int = 16) -> None:
        super().__init__()
        self.chunk, width = positive("chunk", chunk), reduced(channels, 4)
        self.match, self.value = nn.Conv2d(channels, width, 3, padding=1), nn.Conv2d(channels, channels, 1)
        self.register_buffer("rotations", torch.randn(ROUNDS, width, 64))

    def buckets(self, query: Tensor) -> Tensor:
        used = torch.sym_max(1, (query.shape[1] // self.chunk + 1) // 2)
        rotations = widened(self.rotations if torch.compiler.is_exporting() else self.rotations[..., :used])
        rotated = query[:, None] @ rotations
        is_used = torch.arange(rotations.shape[2], device=query.device) < used
        return (torch.cat([rotated, -rotated], 3) * is_used.repeat(2)).argmax(3)

    def forward(self, x: Tensor) -> Tensor:
        query, value = widened(self.match(x).flatten(2).mT), widened(self.value(x).flatten(2).mT)
        with no_autocast(x):
            key = query * query.square().sum(2, keepdim=True).clamp(min=5e-5**2).rsqrt()
            # Within a bucket, positions keep their order, also where an exported sort is not stable.
            buckets = self.buckets(query.detach()) * query.shape[1] + torch.arange(query.shape[1], device=x.device)
            found = attend_in_chunks(query, key, value, (buckets, buckets), self.chunk, neighbours=True)
        return x + (found / 10).to(x.dtype).mT.unflatten(2, x.shape[2:])

    def neutralise(self) -> float:
        zero(self.value)
        return 1.0
