"""Pixel-wise contextual attention (Liu, Han and Yang, 2018), in its local form."""

import torch.nn.functional as F
from torch import Tensor, nn

from bp_zoo.attention.layers import reduced
from bp_zoo.attention.placements import FINAL_MAP
from bp_zoo.attention.registry import Kind, zoo_block
from bp_zoo.attention.residual import Residual


@zoo_block(
    "picanet",
    title="pixel-wise contextual attention",
    summary="Each position predicts softmax weights over a dilated 7x7 grid around it.",
    paper="Liu, Han and Yang, PiCANet: Learning Pixel-wise Contextual Attention for Saliency Detection, CVPR 2018",
    kind=Kind.PAIRS,
    placement=FINAL_MAP,
    adapted=True,
)
class PixelContext(Residual):
    """f(x) = Σ softmax(W conv7(x)) V x, over the zero-padded 7x7 grid of dilation 2 that conv7 sees too."""

    def __init__(self, channels: int) -> None:
        width, hidden = reduced(channels, 4), min(128, reduced(channels, 2))
        super().__init__(channels, width)
        self.look, self.score = nn.Conv2d(channels, hidden, 7, padding=6, dilation=2), nn.Conv2d(hidden, 49, 1)
        self.value = nn.Conv2d(channels, width, 1, bias=False)

    def context(self, x: Tensor) -> Tensor:
        weights = self.score(self.look(x)).softmax(1).flatten(2).contiguous()
        neighbours = F.unfold(self.value(x), 7, dilation=2, padding=6).unflatten(1, (-1, 49))
        return (neighbours * weights[:, None].to(neighbours.dtype)).sum(2).unflatten(2, x.shape[2:])
