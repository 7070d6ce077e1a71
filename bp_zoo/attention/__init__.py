"""The attention blocks, in `blocks`, and the machinery that they share. They need only torch and timm's layers."""

import pkgutil
from importlib import import_module

from bp_zoo.attention import blocks, placements
from bp_zoo.attention.base import Attention, Head, Replacement, Site
from bp_zoo.attention.registry import BLOCKS, BlockInfo, find_block

__all__ = [
    "BLOCKS",
    "PAPER_BLOCKS",
    "Attention",
    "BlockInfo",
    "Head",
    "Replacement",
    "Site",
    "find_block",
    "placements",
]

PAPER_BLOCKS = ("bp", "se", "cbam", "srm", "eca", "fca")  # those of the pooling paper's Table 1

_modules = [module.name for module in pkgutil.iter_modules(blocks.__path__)]
for _name in (*PAPER_BLOCKS, *_modules):
    import_module(f"{blocks.__name__}.{_name}")
