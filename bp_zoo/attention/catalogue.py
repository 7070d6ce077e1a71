"""Every block of the zoo. A line here registers it on all backbones, and has it tested, trained and listed."""

import inspect
from dataclasses import dataclass
from typing import Any

from bp_zoo.attention.base import Attention
from bp_zoo.attention.bp import BinaryPoolingAttention
from bp_zoo.attention.cbam import ConvolutionalBlockAttention
from bp_zoo.attention.eca import EfficientChannelAttention
from bp_zoo.attention.fca import FrequencyChannelAttention
from bp_zoo.attention.se import SqueezeExcitation
from bp_zoo.attention.srm import StyleRecalibration
from bp_zoo.errors import ZooError, some

PLAIN = "plain"  # stands for "no block" wherever a block is named


@dataclass(frozen=True)
class Block:
    """A block's layer, and what the docs and cards say of it."""

    layer: type[Attention]
    title: str
    summary: str
    paper: str

    @property
    def options(self) -> dict[str, Any]:
        """The options, with their defaults."""
        parameters = inspect.signature(self.layer).parameters.values()
        return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}

    def changed(self, options: dict[str, Any]) -> dict[str, Any]:
        """Those of the options that differ from their defaults."""
        return {key: options[key] for key, default in self.options.items() if options.get(key, default) != default}


BLOCKS: dict[str, Block] = {
    "bp": Block(
        BinaryPoolingAttention,
        "binary pooling",
        "It pools each channel to the midpoint of its mean and maximum, widens that vector eightfold, narrows it "
        "again, and gates the channels through two sigmoids.",
        "Chen and Zhang, Attention Block Based on Binary Pooling, Applied Sciences 13(18):10012, 2023",
    ),
    "se": Block(
        SqueezeExcitation,
        "squeeze and excitation",
        "It gates the channels with a narrow two-layer network of their means.",
        "Hu, Shen and Sun, Squeeze-and-Excitation Networks, CVPR 2018",
    ),
    "cbam": Block(
        ConvolutionalBlockAttention,
        "CBAM",
        "It gates the channels by their means and maxima, then the positions by a 7x7 convolution.",
        "Woo, Park, Lee and Kweon, CBAM: Convolutional Block Attention Module, ECCV 2018",
    ),
    "srm": Block(
        StyleRecalibration,
        "style-based recalibration",
        "It gates each channel by a weighted sum of its own mean and deviation.",
        "Lee, Kim and Nam, SRM: A Style-based Recalibration Module for Convolutional Neural Networks, ICCV 2019",
    ),
    "eca": Block(
        EfficientChannelAttention,
        "efficient channel attention",
        "It gates the channels with one short convolution along their means.",
        "Wang and others, ECA-Net: Efficient Channel Attention for Deep Convolutional Neural Networks, CVPR 2020",
    ),
    "fca": Block(
        FrequencyChannelAttention,
        "frequency channel attention",
        "It gates the channels with a narrow two-layer network of one cosine-transform coefficient each.",
        "Qin, Zhang, Wu and Li, FcaNet: Frequency Channel Attention Networks, ICCV 2021",
    ),
}


def find_block(name: str, options: dict[str, Any]) -> Block:
    """The block of that name, provided that it has those options."""
    if name not in BLOCKS:
        raise ZooError(f"there is no block {name!r}; choose from {', '.join(BLOCKS)}")
    block = BLOCKS[name]
    if unknown := [key for key in options if key not in block.options]:
        raise ZooError(f"{name} has no option {some(unknown)}; it has {', '.join(block.options) or 'none'}")
    return block
