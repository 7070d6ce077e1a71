"""Adding attention to a model that already exists."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from torch import Tensor, nn

from bp_zoo.attention import find_block
from bp_zoo.models.adapters import ResNetAdapter
from bp_zoo.models.insertion import attention_blocks, build_blocks
from bp_zoo.models.loading import GRAFT_PREFIX, graft_while_untrained, neutral_start
from bp_zoo.models.resnet import ANY_MODEL, ANY_RESNET, ARCHITECTURES
from bp_zoo.models.tracing import Example, example_for, output_shapes
from bp_zoo.schema.model import STAGES, Options, architecture
from bp_zoo.utils.errors import ZooError
from bp_zoo.utils.private import unwrapped, update_model_args

SOURCE_KEYS = ("url", "file", "hf_hub_id", "hf_hub_filename", "source")


def add_attention[Model: nn.Module](
    model: Model,
    block: str,
    *,
    stages: int | Sequence[int] | None = None,
    after: str | Sequence[str] | None = None,
    example: Example | None = None,
    **options: Any,
) -> Model:
    """Put a block into a convolutional network, in place, without changing its outputs, and return the model.

    In timm's and torchvision's families the block finds its own places, and `stages` keeps those in some stages,
    from 1. In any model, `after` names the modules whose outputs get one. Widths are found from a forward pass, of
    `example` if the model does not take images of the usual size.

    The new attention is untrained: it starts as a constant and learns in fine-tuning. A model that is refused
    is left as it was.
    """
    if not isinstance(model, nn.Module):
        raise ZooError(f"add_attention takes a model, such as timm.create_model gives, not a {type(model).__name__}")
    if unwrapped(model) is not model:
        raise ZooError("add the block first, and then compile the model or wrap it for several devices")
    names = [after] if isinstance(after, str) else None if after is None else list(after)
    insert(model, block, options | ({} if stages is None else {STAGES: stages}), names, example, neutral=True)
    model.register_load_state_dict_pre_hook(graft_while_untrained)
    return model


def insert(
    model: nn.Module,
    block: str,
    options: Options,
    after: list[str] | None = None,
    example: Example | None = None,
    *,
    neutral: bool,
) -> None:
    """Insert blocks, at their neutral start or at that of a new network, and rename a timm model to match."""
    example = example_for(model) if example is None else example
    built = build_blocks(model, block, options, after, example)
    divisors = {key: gain for _, each in built if neutral for key, gain in neutral_start(each).items()}
    with ExitStack() as on_failure:
        for point, attention in built:
            if undo := point.install(attention):
                on_failure.callback(undo)
        if is_attached := built[0][0].site.attached:
            _check_that_each_runs(model, example)
        on_failure.pop_all()
    weights = model.state_dict()
    for key, gain in divisors.items():
        weights[key].div_(gain)
    if isinstance(getattr(model, "pretrained_cfg", None), dict):
        first = example[0] if isinstance(example, tuple) else example
        places: Options = {"after": after} if after else {}
        if is_attached and isinstance(first, Tensor):
            places["traced_size"] = list(first.shape[-2:])
        _rename(model, block, find_block(block, options).changed(options), places, neutral)


def _check_that_each_runs(model: nn.Module, example: Example) -> None:
    names = list(attention_blocks(model))
    try:
        calls = output_shapes(model, names, example)
    except ZooError as error:
        raise ZooError(f"with the block added, {error}; choose other places with after=") from error
    if odd := next((name for name in names if len(calls[name]) != 1), None):
        raise ZooError(f"{odd} would run {len(calls[odd])} times in a forward pass; choose other places with after=")


def _rename(model: Any, block: str, options: Options, places: Options, neutral: bool) -> None:
    """Record the new architecture where timm's exporter looks for it."""
    cfg = {key: value for key, value in model.pretrained_cfg.items() if key not in SOURCE_KEYS}
    backbone = cfg["architecture"]
    cfg["architecture"] = architecture(backbone, block)
    if places or cfg["architecture"] not in ARCHITECTURES:
        cfg["architecture"] = ANY_RESNET if ResNetAdapter().matches(model) else ANY_MODEL
        options = options | places | {"backbone": backbone, "attention": block}
    if neutral:
        cfg["tag"] = GRAFT_PREFIX + cfg.get("tag", "custom")
        cfg["description"] = f"{backbone} with {block} attention added at a neutral start."
    model.pretrained_cfg = model.default_cfg = cfg
    update_model_args(model, **options)
