"""Stand-alone self-attention (Ramachandran and others, 2019)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bp_zoo.attention.base import Replacement, Site
from bp_zoo.attention.layers import downsample


class StandAloneSelfAttention(Replacement):
    """Eight heads of softmax(q·(k + r)) v over a zero-padded 7x7 window, where r joins a row and a column offset."""

    def __init__(self, site: Site) -> None:
        super().__init__()
        self.stride, half = site.stride, site.channels // 16
        self.project = nn.Conv2d(site.inputs, 3 * site.channels, 1, bias=False)
        self.rows, self.columns = (nn.Parameter(torch.randn(7, half) * half**-0.5) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[2], x.shape[3]
        query, key, value = self.project(x).contiguous().unflatten(1, (3, 8, -1)).unbind(1)
        key, value = F.pad(key, (3, 3, 3, 3)), F.pad(value, (3, 3, 3, 3))
        # One offset at a time: an unfolded window would take 49 times the map's memory.
        logits = []
        for offset in range(49):
            row, column = offset // 7, offset % 7
            position = torch.cat([self.rows[row], self.columns[column]])[:, None, None].to(query.dtype)
            shifted = key[..., row : row + height, column : column + width]
            logits.append((query * shifted + query * position).sum(2, keepdim=True))
        weights = torch.stack(logits).softmax(0).to(value.dtype).unbind(0)
        y = torch.zeros_like(query)
        for offset in range(49):
            row, column = offset // 7, offset % 7
            y = y + weights[offset] * value[..., row : row + height, column : column + width]
        return downsample(y.flatten(1, 2), self.stride)
