"""Building attention blocks for a model of any family, and finding them in it."""

from collections.abc import Sequence
from dataclasses import replace

from torch import nn

from bp_zoo.attention import Attention, find_block
from bp_zoo.attention.registry import stage_numbers
from bp_zoo.models.adapters import adapter_for
from bp_zoo.models.adapters.base import InsertionPoint
from bp_zoo.models.adapters.traced import points_after
from bp_zoo.models.tracing import Example
from bp_zoo.schema.model import STAGES, Options
from bp_zoo.utils.errors import ZooError, some


def attention_blocks(model: nn.Module) -> dict[str, Attention]:
    """Return the model's attention blocks by module name, without those that are parts of another."""
    found: dict[str, Attention] = {}
    for name, module in model.named_modules():
        if isinstance(module, Attention) and not name.startswith(tuple(f"{outer}." for outer in found)):
            found[name] = module
    return found


def build_blocks(
    model: nn.Module, block: str, options: Options, after: Sequence[str] | None, example: Example
) -> list[tuple[InsertionPoint, Attention]]:
    """Return a fresh block for each of its insertion points. The model is not changed."""
    info = find_block(block, options)
    if existing := attention_blocks(model):
        raise ZooError(f"this model already has attention, first at {next(iter(existing))}")
    if after is not None:
        if not after or options.get(STAGES) is not None:
            raise ZooError("after= names one module or more, and goes without stages=")
        points = points_after(model, after, info.placement, example)
    elif adapter := adapter_for(model):
        points = adapter.insertion_points(model, info.placement, example)
    else:
        children = some((name for name, _ in model.named_children()), 6)
        raise ZooError(f"say where blocks go in a {type(model).__name__}, with after=[...]; it has {children}")
    if not points:
        raise ZooError(f"{block} goes {info.placement.description}, and this model has no such place; use after=")
    if (stages := options.get(STAGES)) is not None:
        wanted, offered = stage_numbers(stages), sorted({point.site.stage + 1 for point in points})
        if absent := [number for number in wanted if number not in offered]:
            raise ZooError(f"{block} has no place in stage {some(absent)} here; choose from {some(offered, 9)}")
        points = [point for point in points if point.site.stage + 1 in wanted]
    like, own = next(model.parameters()), {key: value for key, value in options.items() if key != STAGES}
    built, features = [], getattr(model, "head_hidden_size", 0)
    for point in points:
        attention = (
            info.layer.at(replace(point.site, features=features), **own)
            .to(like.device, like.dtype)
            .train(model.training)
        )
        attention.site, attention.compensators = point.site, list(point.compensators)
        built.append((point, attention))
    return built
