"""Registers `<backbone>_<block>` with timm. timm groups models by the last name of their module, hence this one's."""

from collections.abc import Callable
from functools import partial
from typing import Any

from timm.models import (
    DefaultCfg,
    PretrainedCfg,
    build_model_with_cfg,
    generate_default_cfgs,
    is_model,
    model_entrypoint,
    register_model,
    register_notrace_module,
    resolve_pretrained_cfg,
)
from torch import nn

from bp_zoo.attention import BLOCKS, PAPER_BLOCKS, find_block
from bp_zoo.models import tags
from bp_zoo.models.cifar import CIFAR_BACKBONES, CifarResNet
from bp_zoo.models.insertion import build_blocks
from bp_zoo.models.loading import prepare_weights
from bp_zoo.schema.index import local_file, read_index
from bp_zoo.schema.model import PLAIN, Options, architecture
from bp_zoo.utils.errors import ZooError, some
from bp_zoo.utils.private import update_model_args

BACKBONES = ("resnet18", "resnet34", "resnet50", "resnet101", *CIFAR_BACKBONES)
ANY_RESNET = "attention_resnet"

ARCHITECTURES: dict[str, tuple[str, str]] = {}  # each name registered here, with its backbone and block
default_cfgs: dict[str, DefaultCfg] = {}  # timm looks for this name
_index = read_index()


def parts_of(name: str) -> tuple[str, str]:
    """Return the backbone and the block of an architecture. Any that is not the zoo's counts as plain."""
    return ARCHITECTURES.get(name, (name, PLAIN))


def _construct(backbone: str, block: str, options: Options, **kwargs: Any) -> nn.Module:
    # The backbone is complete before the first block draws a random number, so a seed gives every block the
    # same backbone, and timm's initialisation of convolutions never reaches into a block.
    if backbone in CIFAR_BACKBONES:
        model = CifarResNet(**CIFAR_BACKBONES[backbone] | kwargs)
    else:
        model = model_entrypoint(backbone)(pretrained=False, **kwargs)
    if block != PLAIN:
        for point, attention in build_blocks(model, block, options):
            point.install(attention)
    return model


def _trained_arguments(name: str, kwargs: dict[str, Any]) -> Options | None:
    """Return the arguments with which the requested weights were trained, or None if their attention is untrained."""
    cfg = resolve_pretrained_cfg(name, kwargs.get("pretrained_cfg"))
    if cfg.source:
        return kwargs.get("pretrained_model_args", {})
    entry = _index.get(f"{name}.{cfg.tag}")
    return entry["config"].get("model_args", {}) if entry else None


def _overlaid(kwargs: dict[str, Any]) -> bool:
    """Return whether the caller brings weights of their own."""
    return bool(kwargs.get("pretrained_cfg_overlay")) or not isinstance(kwargs.get("pretrained_cfg"), str | None)


def _create(name: str, backbone: str, block: str, pretrained: bool, kwargs: dict[str, Any]) -> nn.Module:
    defaults = {} if block == PLAIN else find_block(block, {}).options
    options = {key: kwargs.pop(key) for key in defaults if key in kwargs}
    arguments = _trained_arguments(name, kwargs) if pretrained else None
    if pretrained and arguments is None and block != PLAIN and not (BLOCKS[block].graftable or _overlaid(kwargs)):
        reason = f"it goes {BLOCKS[block].placement.description} and has no neutral start, so it cannot be grafted"
        raise ZooError(f"{name} has no pretrained weights: {reason}")
    if arguments is not None:
        stored = {key: arguments.get(key, default) for key, default in defaults.items()}
        if changed := [f"{key}={stored[key]!r}" for key in options if options[key] != stored[key]]:
            raise ZooError(f"these weights were trained with {some(changed)} and mean nothing with another value")
        options = {key: arguments[key] for key in defaults if key in arguments}
    levels = len(CIFAR_BACKBONES[backbone]["layers"]) + 1 if backbone in CIFAR_BACKBONES else 5
    model = build_model_with_cfg(
        partial(_construct, backbone, block, options),
        name,
        pretrained,
        feature_cfg={"out_indices": tuple(range(levels))},
        pretrained_filter_fn=prepare_weights,
        **kwargs,
    )
    update_model_args(model, **options)
    return model


def _register(entrypoint: Callable[..., nn.Module], backbone: str, cfgs: dict[str, PretrainedCfg]) -> None:
    name = entrypoint.__name__
    entries = {full: entry for full, entry in _index.items() if full.startswith(f"{name}.")}
    tagged: dict[str, Any] = {f"{name}.{tag}": cfg for tag, cfg in cfgs.items()}
    # Publishing a weight must not change what the bare name means, unless that was asked for.
    chosen = [full for full, entry in entries.items() if entry.get("default")]
    shipped = [full for full in entries if local_file(full)]
    default = next(iter([*chosen, *tagged, *shipped]), f"{name}.")
    tagged |= {full: tags.trained(full, entry) for full, entry in entries.items()}
    tagged[f"{default}*"] = tagged.pop(default, None) or tags.untrained(backbone)
    default_cfgs.update(generate_default_cfgs(tagged))
    register_model(entrypoint)


def _register_variant(backbone: str, block: str) -> None:
    name = architecture(backbone, block)

    def entrypoint(pretrained: bool = False, **kwargs: Any) -> nn.Module:
        return _create(name, backbone, block, pretrained, kwargs)

    entrypoint.__name__ = entrypoint.__qualname__ = name
    globals()[name] = entrypoint  # timm adds the name to this module's __all__
    ARCHITECTURES[name] = backbone, block
    _register(entrypoint, backbone, tags.grafts(backbone) if block != PLAIN and BLOCKS[block].graftable else {})


def attention_resnet(
    pretrained: bool = False, backbone: str = "resnet18", attention: str = "bp", **kwargs: Any
) -> nn.Module:
    """Create any of timm's ResNets with any block. `add_attention`'s results are saved under this name."""
    if not is_model(backbone):
        raise ZooError(f"timm has no backbone {backbone!r}")
    return _create(ANY_RESNET, backbone, attention, pretrained, kwargs)


def register_variants(block: str) -> None:
    """Register a block on every backbone. The plain ImageNet backbones are timm's own."""
    backbones = CIFAR_BACKBONES if block == PLAIN else BACKBONES
    for backbone in backbones:
        _register_variant(backbone, block)
    if block not in (PLAIN, *PAPER_BLOCKS):
        register_notrace_module(BLOCKS[block].layer)  # timm's FX feature extractor takes it whole


for _block in (PLAIN, *BLOCKS):
    register_variants(_block)
_register(attention_resnet, "resnet18", {})
