"""Adapters that measure the maps in a forward pass, and attach blocks to modules of any kind."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from typing import NamedTuple

from torch import nn

from bp_zoo.attention import Site
from bp_zoo.attention.placements import Placement, Position
from bp_zoo.models.adapters.base import Adapter, InsertionPoint
from bp_zoo.models.attached import Attached, Undo, attach_after, is_norm
from bp_zoo.models.tracing import Example, Map, find_maps
from bp_zoo.utils.errors import ZooError


class Spot(NamedTuple):
    """A place for a block: the module whose output has the shape of its input, and how to put it in."""

    watched: nn.Module
    attach: Callable[[nn.Module], Undo]


def after(host: nn.Module) -> Spot:
    return Spot(host, partial(attach_after, host))


def _point(spot: Spot, found: Map, stage: int) -> InsertionPoint:
    site = Site(found.channels, found.side, stage=stage, attached=True)
    return InsertionPoint(site, lambda block: spot.attach(Attached(block, found.is_nhwc)))


def _refuse_replacing(placement: Placement) -> None:
    if placement.replaces:
        raise ZooError(f"this block goes {placement.description}, which only timm's plain ResNets allow")


def _unit_points(
    model: nn.Module, branches: dict[nn.Module, list[Spot]], placement: Placement, example: Example
) -> list[InsertionPoint]:
    """Return the points on or between units, given the ends of each one's branches. A stage has one size of map."""
    _refuse_replacing(placement)
    names = {module: name for name, module in model.named_modules()}
    watched = [*branches, *(spot.watched for spots in branches.values() for spot in spots)]
    traced = find_maps(model, map(names.__getitem__, watched), example)
    maps = {module: found for module in watched if isinstance(found := traced[names[module]], Map)}
    if not (units := [unit for unit in branches if unit in maps]):
        raise ZooError(f"no stage of this {type(model).__name__} makes maps; if other modules do, name them in after=")
    depths, seen = Counter(maps[unit].side for unit in units), Counter[int]()
    sides, points = sorted(depths, reverse=True), []
    for unit in units:
        side = maps[unit].side
        at = Position(sides.index(side), seen[side], len(sides), depths[side])
        seen[side] += 1
        spots = [after(unit)] if placement.kind == "between" else branches[unit]
        points += [_point(s, maps[s.watched], at.stage) for s in spots if placement.where(at) and s.watched in maps]
    return points


@dataclass(frozen=True)
class UnitAdapter(Adapter):
    """For any network that holds a family's units. Subclasses of those may compute otherwise, and do not count."""

    units: tuple[type[nn.Module], ...]
    branch_ends: Callable[..., list[Spot]]  # of one unit

    def matches(self, model: nn.Module) -> bool:
        return any(type(module) in self.units for module in model.modules())

    def insertion_points(self, model: nn.Module, placement: Placement, example: Example) -> list[InsertionPoint]:
        branches = {unit: self.branch_ends(unit) for unit in model.modules() if type(unit) in self.units}
        return _unit_points(model, branches, placement, example)


class StageAdapter(Adapter):
    """For any other timm model: after each stage that its `feature_info` names, apart from the stem."""

    def matches(self, model: nn.Module) -> bool:
        return hasattr(model, "feature_info")

    def insertion_points(self, model: nn.Module, placement: Placement, example: Example) -> list[InsertionPoint]:
        modules, levels = dict(model.named_modules()), getattr(model.feature_info, "info", model.feature_info)
        names = [level["module"] for level in levels if level["reduction"] > 2 or len(levels) < 3]  # type: ignore
        stages = [modules[name] for name in names if name and name in modules and not is_norm(modules[name])]
        return _unit_points(model, {stage: [after(stage)] for stage in stages}, placement, example)


def points_after(
    model: nn.Module, names: Sequence[str], placement: Placement, example: Example
) -> list[InsertionPoint]:
    """Return a point after each named module, whatever the block's own place. Each counts as a stage."""
    _refuse_replacing(placement)
    modules = {name: module for name, module in model.named_modules() if name}
    for name in names:
        if name not in modules:
            close = get_close_matches(str(name), modules, 1)
            hint = f"is it {close[0]}?" if close else "model.named_modules() lists them"
            raise ZooError(f"this model has no module {name!r}; {hint}")
        if is_norm(modules[name]):
            raise ZooError(f"no block can follow {name}: freezing or synchronising BN would drop it; name another")
    points = []
    for stage, (name, found) in enumerate(find_maps(model, names, example).items()):
        if isinstance(found, str):
            raise ZooError(f"no block can follow {name}: {found}")
        points.append(_point(after(modules[name]), found, stage))
    return points
