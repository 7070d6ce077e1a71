"""Finding the shapes of a network's maps from a forward pass, which leaves the network as it was."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from bp_zoo.utils.errors import ZooError, first_line

Example = Tensor | tuple[Any, ...]  # a model's input, or all its arguments
Shape = tuple[int, ...]  # of one call's output; empty if that is no tensor


class Map(NamedTuple):
    channels: int
    side: int
    is_nhwc: bool


def example_for(model: nn.Module, size: Sequence[int] | None = None) -> Tensor:
    """Return two blank images: of `size` (height, width), or else of the model's own size, or else of 224 pixels."""
    first = next((module for module in model.modules() if isinstance(module, nn.Conv2d)), None)
    if first is None:
        raise ZooError(f"this {type(model).__name__} has no Conv2d; if it makes maps, give an input as example=")
    size = size or getattr(model, "pretrained_cfg", {}).get("input_size", (3, 224, 224))[1:]
    return first.weight.new_zeros(2, getattr(model, "in_chans", first.in_channels), *size)


@torch.no_grad()
def output_shapes(model: nn.Module, names: Iterable[str], example: Example) -> dict[str, list[Shape]]:
    """Run the model in evaluation, and return the shape of each named module's output, once for each call."""
    shapes: dict[str, list[Shape]] = defaultdict(list)

    def note(name: str, _: nn.Module, __: Any, output: Any) -> None:
        shapes[name].append(tuple(output.shape) if isinstance(output, Tensor) else ())

    with ExitStack() as undo, torch.random.fork_rng([]):
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
        for name in dict.fromkeys(names):
            undo.enter_context(model.get_submodule(name).register_forward_hook(partial(note, name)))
        arguments = example if isinstance(example, tuple) else (example,)
        try:
            model.eval()
            model(*arguments)
        except Exception as error:  # the user's own code
            given = tuple(arguments[0].shape) if isinstance(arguments[0], Tensor) else "the example"
            raise ZooError(f"the model fails on {given} ({first_line(error)})") from error
    return shapes


def find_maps(model: nn.Module, names: Iterable[str], example: Example) -> dict[str, Map | str]:
    """Return each named module's map, or why no block can follow it."""
    names = list(names)
    try:
        shapes = output_shapes(model, names, example)
    except ZooError as error:
        raise ZooError(f"{error}; give an input that it takes as example=") from error
    found: dict[str, Map | str] = {}
    wider: dict[str, list[Shape]] | None = None
    for name in names:
        if len(calls := shapes[name]) != 1:
            found[name] = f"it runs {len(calls)} times in a forward pass, and not once"
        elif len(shape := calls[0]) != 4:
            found[name] = f"it returns {f'the shape {shape}' if shape else 'no tensor'}, and not a batch of maps"
        else:
            _, first, middle, last = shape
            is_nhwc = first == middle != last
            if (first == middle) == (middle == last) or not _is_square(example):
                # Of the axes, only the channels stay the same for larger images.
                wider = _with_larger_images(model, names, example) if wider is None else wider
                is_nhwc = any(other[1] != first and other[3] == last for other in wider.get(name, ()))
            found[name] = Map(last, max(first, middle), True) if is_nhwc else Map(first, max(middle, last), False)
    return found


def _is_square(example: Example) -> bool:
    return isinstance(example, Tensor) and example.shape[-1] == example.shape[-2]


def _with_larger_images(model: nn.Module, names: list[str], example: Example) -> dict[str, list[Shape]]:
    """Return the shapes for images of twice the size, or none if the model takes one size only."""
    arguments = example if isinstance(example, tuple) else (example,)
    larger = tuple(x.tile(2, 2) if isinstance(x, Tensor) and x.ndim == 4 else x for x in arguments)
    try:
        return output_shapes(model, names, larger)
    except ZooError:
        return {}


def last_map(model: nn.Module) -> str:
    """Return the name of the module that makes a classifier's last feature map, on which Grad-CAM is computed."""
    levels = getattr(model, "feature_info", None)
    if levels is None:
        shapes = output_shapes(model, dict(model.named_modules()), example_for(model))  # in the order of their ends
        maps = [name for name, calls in shapes.items() if len(calls) == 1 and len(calls[0]) == 4 and calls[0][2] > 1]
        if maps:
            return maps[-1]
    has_stages = isinstance(levels, list) and len({each["reduction"] for each in levels}) > 1
    if levels and has_stages and not hasattr(model, "output_fmt"):
        return levels[-1]["module"]
    raise ZooError(f"a {type(model).__name__} is not a convolutional network, which Grad-CAM needs")
