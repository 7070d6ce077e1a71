"""The register of blocks. A block in it is a model on every backbone, and is tested, trained and listed."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from bp_zoo.attention.base import Attention, Site
from bp_zoo.attention.placements import BRANCH, Placement
from bp_zoo.schema.model import STAGES, Options
from bp_zoo.utils.errors import ZooError, some


class Kind(StrEnum):
    """What a block attends to."""

    CHANNELS = "channels"
    POSITIONS = "positions"
    BOTH = "channels and positions"
    PAIRS = "pairs of positions"
    KERNELS = "kernels"
    POOLING = "positions, as the final pooling"
    OTHER = "something else"


@dataclass(frozen=True)
class BlockInfo:
    """A block's layer, and what the docs and cards say of it."""

    layer: type[Attention]
    title: str
    summary: str
    paper: str
    placement: Placement = BRANCH
    adapted: bool = False  # published for another task or network, so that its placement here is our choice
    kind: Kind = Kind.OTHER

    @property
    def year(self) -> int | None:
        """That of its paper, whose citation ends in it."""
        return int(found[0]) if (found := re.search(r"\d{4}$", self.paper)) else None

    @property
    def options(self) -> Options:
        """The options, with their defaults."""
        parameters = inspect.signature(self.layer.__init__).parameters.values()
        return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}

    def changed(self, options: Options) -> Options:
        """Return the options that differ from their defaults, and any choice of stages."""
        own = {key: options[key] for key, default in self.options.items() if options.get(key, default) != default}
        return own if options.get(STAGES) is None else own | {STAGES: stage_numbers(options[STAGES])}

    def sample(self, **options: object) -> Attention:
        """Return a small instance, which also checks the options' values."""
        if (stages := options.pop(STAGES, None)) is not None:
            stage_numbers(stages)
        return self.layer.at(Site(64, 7, 64, signed=False), **options)

    @property
    def graftable(self) -> bool:
        """Whether it can be added to trained weights without changing their outputs."""
        return self.layer.neutralise is not Attention.neutralise and not self.placement.replaces


def stage_numbers(stages: object) -> list[int]:
    """Return one stage or several as a sorted list."""
    listed: list[Any] = list(stages) if isinstance(stages, list | tuple | set | range) else [stages]
    if not listed or not all(type(number) is int and number > 0 for number in listed):
        raise ZooError(f"stages are numbered from 1, as in [3, 4] or, in a command, 3+4; not {stages!r}")
    return sorted(set(listed))


BLOCKS: dict[str, BlockInfo] = {}


def zoo_block[A: Attention](
    name: str,
    *,
    title: str,
    summary: str,
    paper: str,
    placement: Placement,
    kind: Kind = Kind.OTHER,
    adapted: bool = False,
) -> Callable[[type[A]], type[A]]:
    """Return a class decorator that enters a block of `bp_zoo.attention.blocks` in the register."""

    def register(layer: type[A]) -> type[A]:
        if name in BLOCKS:
            raise ZooError(f"{layer.__name__} and {BLOCKS[name].layer.__name__} are both called {name}")
        BLOCKS[name] = BlockInfo(layer, title, summary, paper, placement, adapted, kind)
        return layer

    return register


def find_block(name: str, options: Options) -> BlockInfo:
    """Return the block of that name, provided that it has those options."""
    if name not in BLOCKS:
        raise ZooError(f"there is no block {name!r}; choose from {', '.join(BLOCKS)}")
    block = BLOCKS[name]
    if unknown := [key for key in options if key not in (*block.options, STAGES)]:
        raise ZooError(f"{name} has no option {some(unknown)}; it has {', '.join(block.options) or 'none'}")
    return block
