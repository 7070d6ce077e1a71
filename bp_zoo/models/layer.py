"""`create_block`: a block as a layer of the user's own network."""

from typing import Any

import torch
from torch import nn

from bp_zoo.attention import Site, find_block
from bp_zoo.attention.base import DEFAULT_SIDE, positive
from bp_zoo.models.attached import Attached
from bp_zoo.schema.model import STAGES
from bp_zoo.utils.errors import ZooError


def create_block(
    name: str,
    channels: int,
    *,
    side: int = DEFAULT_SIDE,
    neutral: bool = False,
    device: torch.device | str | None = None,
    dtype: torch.dtype | None = None,
    **options: Any,
) -> nn.Module:
    """Return a block that maps (batch, channels, height, width) to that shape; or, if a head, to (batch, channels).

    Every block takes maps of any size. `side` is their usual one, for the few that have weights by position. With
    `neutral`, the layer starts as the identity, so that it can join a trained network.
    """
    info = find_block(name, options)
    if STAGES in options:
        raise ZooError("stages chooses places in a network, so it goes with add_attention")
    site = Site(positive("channels", channels), positive("side", side), channels, attached=neutral)
    block = info.layer.at(site, **options).to(device, dtype)
    block.site, block.compensators = site, []
    if not neutral:
        return block
    block.neutralise()
    return Attached(block)
