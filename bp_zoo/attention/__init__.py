"""The attention blocks, one to a file. They need only torch and timm's layers."""

from bp_zoo.attention.base import Attention, Head, Replacement, Site
from bp_zoo.attention.block import Block
from bp_zoo.attention.catalogue import BLOCKS, PAPER_BLOCKS, PLAIN, find_block

__all__ = ["BLOCKS", "PAPER_BLOCKS", "PLAIN", "Attention", "Block", "Head", "Replacement", "Site", "find_block"]
