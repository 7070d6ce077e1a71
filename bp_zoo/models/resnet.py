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
from bp_zoo.attention.registry import stage_numbers
from bp_zoo.models import tags
from bp_zoo.models.cifar import CIFAR_BACKBONES, CifarResNet
from bp_zoo.models.insertion import build_blocks
from bp_zoo.models.loading import GRAFT_PREFIX, prepare_weights
from bp_zoo.models.timm_weights import TIMM_BACKBONES, TIMM_OPTIONS, is_timms, timm_cfgs
from bp_zoo.models.tracing import example_for
from bp_zoo.schema.index import local_file, read_index
from bp_zoo.schema.model import PLAIN, STAGES, Options, architecture
from bp_zoo.utils.errors import ZooError, some
from bp_zoo.utils.private import update_model_args

BACKBONES = ("resnet18", "resnet34", "resnet50", "resnet101", *CIFAR_BACKBONES)
ANY_RESNET, ANY_MODEL = "attention_resnet", "attention_model"  # the names under which other backbones are saved
PLACES = ("after", "traced_size")  # what `add_attention` records of such a model, beside the block's options

ARCHITECTURES: dict[str, tuple[str, str]] = {}  # each name registered here, with its backbone and block
default_cfgs: dict[str, DefaultCfg] = {}  # timm looks for this name
_index = read_index()


def parts_of(name: str) -> tuple[str, str]:
    """Return the backbone and the block of an architecture. Any that is not the zoo's counts as plain."""
    return ARCHITECTURES.get(name, (name, PLAIN))


def _construct(backbone: str, block: str, options: Options, places: Any, **kwargs: Any) -> nn.Module:
    # The backbone is complete before the first block draws a random number, so a seed gives every block the
    # same backbone, and timm's initialisation of convolutions never reaches into a block.
    if backbone in CIFAR_BACKBONES:
        model = CifarResNet(**CIFAR_BACKBONES[backbone] | kwargs)
    else:
        model = model_entrypoint(backbone)(pretrained=False, **kwargs)
    if block != PLAIN:
        example = example_for(model, places.get("traced_size"))
        for point, attention in build_blocks(model, block, options, places.get("after"), example):
            point.install(attention)
    return model


def _trained_arguments(name: str, kwargs: dict[str, Any]) -> Options | None:
    """Return the arguments with which the requested weights were trained, or None if their attention is untrained."""
    cfg = resolve_pretrained_cfg(name, kwargs.get("pretrained_cfg"))
    if cfg.source:
        return kwargs.get("pretrained_model_args", {})
    if is_timms(cfg.to_dict()):
        return TIMM_OPTIONS[parts_of(name)[1]]
    entry = _index.get(f"{name}.{cfg.tag}")
    return entry["config"].get("model_args", {}) if entry else None


def _overlaid(kwargs: dict[str, Any]) -> bool:
    """Return whether the caller brings weights of their own."""
    return bool(kwargs.get("pretrained_cfg_overlay")) or not isinstance(kwargs.get("pretrained_cfg"), str | None)


def _prefer_a_graft(name: str, pretrained: bool, options: Options, kwargs: dict[str, Any]) -> None:
    """Where timm's trained weights are a bare name's default but do not fit the request, choose the graft."""
    graft = GRAFT_PREFIX + tags.GRAFT_SOURCES[0]
    if kwargs.get("pretrained_cfg") is None and graft in default_cfgs[name].tags:
        block, is_default = parts_of(name)[1], is_timms(resolve_pretrained_cfg(name).to_dict())
        fitting = is_default and BLOCKS[block].options | TIMM_OPTIONS[block]
        if fitting and (not pretrained or _overlaid(kwargs) or fitting | options != fitting):
            kwargs["pretrained_cfg"] = graft


def _require_a_tag(name: str, kwargs: dict[str, Any]) -> None:
    """Refuse a name that has no weights as it stands, but has some under a tag."""
    tagged = [full for full in _index if full.startswith(f"{name}.")]
    if tagged and not resolve_pretrained_cfg(name, kwargs.get("pretrained_cfg")).has_weights:
        raise ZooError(f"{name} has no pretrained weights by default; name the ones you want: {some(tagged)}")


def _create(name: str, backbone: str, block: str, pretrained: bool, kwargs: dict[str, Any]) -> nn.Module:
    defaults = {} if block == PLAIN else find_block(block, {}).options | {STAGES: None}
    options = {key: kwargs.pop(key) for key in defaults if key in kwargs}
    places = {key: kwargs.pop(key) for key in PLACES if key in kwargs and name in (ANY_RESNET, ANY_MODEL)}
    if options.get(STAGES) is not None:
        options[STAGES] = stage_numbers(options[STAGES])
    _prefer_a_graft(name, pretrained, options, kwargs)
    arguments = _trained_arguments(name, kwargs) if pretrained else None
    if pretrained and arguments is None and not _overlaid(kwargs):
        _require_a_tag(name, kwargs)
    if pretrained and arguments is None and block != PLAIN and not (BLOCKS[block].graftable or _overlaid(kwargs)):
        reason = f"it goes {BLOCKS[block].placement.description} and has no neutral start, so it cannot be grafted"
        raise ZooError(f"{name} has no pretrained weights: {reason}")
    if arguments is not None:
        stored = {key: arguments.get(key, default) for key, default in defaults.items()}
        if changed := [f"{key}={stored[key]!r}" for key in options if options[key] != stored[key]]:
            raise ZooError(f"these weights were trained with {some(changed)} and mean nothing with another value")
        options = {key: arguments[key] for key in defaults if key in arguments}
    if "dilate" in defaults and kwargs.get("output_stride", 32) != 32:
        # Weights that were saved without this option were trained undilated.
        options.setdefault("dilate", not (arguments or {}).get("output_stride"))
    levels = len(CIFAR_BACKBONES[backbone]["layers"]) + 1 if backbone in CIFAR_BACKBONES else 5
    features: dict[str, Any] = {"out_indices": tuple(range(levels))}
    if name == ANY_MODEL:
        features = {"out_indices": None, "feature_cls": "getter"}
    model = build_model_with_cfg(
        partial(_construct, backbone, block, options, places),
        name,
        pretrained,
        feature_cfg=features,
        pretrained_filter_fn=prepare_weights,
        **kwargs,
    )
    update_model_args(model, **options)
    return model


def _register(entrypoint: Callable[..., nn.Module], backbone: str, cfgs: dict[str, PretrainedCfg]) -> None:
    name = entrypoint.__name__
    entries = {full: entry for full, entry in _index.items() if full.startswith(f"{name}.")}
    tagged: dict[str, Any] = {f"{name}.{tag}": cfg for tag, cfg in cfgs.items()}
    # Publishing or shipping a weight must not change what the bare name means, unless that was asked for.
    chosen = [full for full, entry in entries.items() if entry.get("default")]
    usual = tags.untrained(backbone).num_classes
    shipped = [full for full, entry in entries.items() if local_file(full) and entry["run"]["classes"] == usual]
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
    grafts = tags.grafts(backbone) if block != PLAIN and BLOCKS[block].graftable else {}
    _register(entrypoint, backbone, timm_cfgs(backbone, block) | grafts)


def _register_any(name: str) -> None:
    def entrypoint(
        pretrained: bool = False, backbone: str = "resnet18", attention: str = "bp", **kwargs: Any
    ) -> nn.Module:
        """Create any of timm's convolutional networks with any block."""
        if not is_model(backbone):
            raise ZooError(f"timm has no backbone {backbone!r}")
        return _create(name, backbone, attention, pretrained, kwargs)

    entrypoint.__name__ = entrypoint.__qualname__ = name
    globals()[name] = entrypoint
    _register(entrypoint, "resnet18", {})


def register_variants(block: str) -> None:
    """Register a block on every backbone. The plain ImageNet backbones are timm's own."""
    backbones = CIFAR_BACKBONES if block == PLAIN else BACKBONES
    for backbone in dict.fromkeys([*backbones, *TIMM_BACKBONES.get(block, ())]):
        _register_variant(backbone, block)
    if block not in (PLAIN, *PAPER_BLOCKS):
        register_notrace_module(BLOCKS[block].layer)  # timm's FX feature extractor takes it whole


for _block in (PLAIN, *BLOCKS):
    register_variants(_block)
_register_any(ANY_RESNET)
_register_any(ANY_MODEL)
