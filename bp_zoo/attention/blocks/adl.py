"""The attention-based dropout layer (Choe and Shim, 2019)."""

import torch
from torch import Tensor

from bp_zoo.attention.base import Attention
from bp_zoo.attention.placements import LATE
from bp_zoo.attention.registry import Kind, zoo_block


@zoo_block(
    "adl",
    title="attention-based dropout",
    summary="In training, it hides the strongest positions or gates by strength; in evaluation, nothing.",
    paper="Choe and Shim, Attention-based Dropout Layer for Weakly Supervised Object Localization, CVPR 2019",
    kind=Kind.POSITIONS,
    placement=LATE,
)
class AttentionDropout(Attention):
    """With a the mean over channels: in 3 training batches of 4, x · [a < 0.9 max a]; else x · σ(a).

    It has no parameters, and in evaluation it is the identity.
    """

    sees_image = False

    def __init__(self, channels: int) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        a = x.mean(1, keepdim=True)
        dropped = (a < 0.9 * a.amax((2, 3), keepdim=True)).to(x.dtype)
        return x * torch.where(torch.rand((), device=x.device) < 0.75, dropped, a.sigmoid())

    def neutralise(self) -> float:
        return 1.0
