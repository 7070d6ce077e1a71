"""An entry of the catalogue."""

import inspect
from dataclasses import dataclass
from typing import Any

from bp_zoo.attention.base import Attention, Site
from bp_zoo.attention.placements import BRANCH, Placement


@dataclass(frozen=True)
class Block:
    """A block's layer, and what the docs and cards say of it."""

    layer: type[Attention]
    title: str
    summary: str
    paper: str
    placement: Placement = BRANCH
    adapted: bool = False  # published for another task or network, so that its place here is our choice

    @property
    def options(self) -> dict[str, Any]:
        """The options, with their defaults."""
        parameters = inspect.signature(self.layer).parameters.values()
        return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}

    def changed(self, options: dict[str, Any]) -> dict[str, Any]:
        """Those of the options that differ from their defaults."""
        return {key: options[key] for key, default in self.options.items() if options.get(key, default) != default}

    def sample(self, **options: Any) -> Attention:
        """A small instance, which also checks the options' values."""
        return self.layer.at(Site(64, 7, 64, signed=False), **options)

    @property
    def graftable(self) -> bool:
        """Whether it can be added to trained weights without changing their outputs."""
        return self.layer.neutralise is not Attention.neutralise and self.placement.kind in ("branch", "between")
