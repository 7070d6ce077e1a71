"""The attention blocks, one to a file. They need only torch."""

from bp_zoo.attention.base import Attention, Site
from bp_zoo.attention.catalogue import BLOCKS, PLAIN, Block, find_block

__all__ = ["BLOCKS", "PLAIN", "Attention", "Block", "Site", "find_block"]
