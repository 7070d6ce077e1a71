"""Stand-alone self-attention (Ramachandran and others, 2019)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bp_zoo.attention.base import Replacement, Site
from bp_zoo.attention.layers import downsample
from bp_zoo.attention.layout import reordered


class StandAloneSelfAttention(Replacement):
    """Eight heads of softmax(q·(k + r)) v over a zero-padded 7x7 window, where r joins a row and a column offset."""

    def __init__(self, site: Site) -> None:
        super().__init__()
        self.stride, half = site.stride, site.channels // 16
        self.project = nn.Conv2d(site.inputs, 3 * site.channels, 1, bias=False)
        self.rows, self.columns = (nn.Parameter(torch.randn(7, half) * half**-0.5) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[2], x.shape[3]
        # The batch goes last, so that a shifted window is still long runs of memory: (width, row, column, head).
        pixels = self.project(x).permute(0, 2, 3, 1).unflatten(3, (3, 8, -1))
        query, key, value = reordered(pixels, [3, 5, 1, 2, 0, 4]).flatten(4).unbind(0)
        key, value = F.pad(key, (0, 0, 3, 3, 3, 3)), F.pad(value, (0, 0, 3, 3, 3, 3))
        front, back = query.flatten(1).chunk(2)
        by_row, by_column = (self.rows @ front).unbind(0), (self.columns @ back).unbind(0)
        # One offset at a time: an unfolded window would take 49 times the map's memory.
        logits = []
        for column in range(7):
            keys = key[:, :, column : column + width]
            for row in range(7):
                logits.append((query * keys[:, row : row + height]).sum(0).view(-1) + by_row[row] + by_column[column])
        weights = torch.stack(logits).softmax(0).to(value.dtype).view(49, height, width, -1).unbind(0)
        y = torch.zeros_like(query)
        for column in range(7):
            values = value[:, :, column : column + width]
            for row in range(7):
                y = y + weights[7 * column + row] * values[:, row : row + height]
        y = reordered(y.unflatten(3, (-1, 8)), [3, 1, 2, 4, 0]).flatten(3).permute(0, 3, 1, 2)
        return downsample(y, self.stride)
