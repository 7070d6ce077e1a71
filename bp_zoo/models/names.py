"""From whatever users call a model to its spec, to the model, and to what is stored with it."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from timm.data import ImageNetInfo, infer_imagenet_subset
from timm.models import get_model_args, get_pretrained_cfg
from torch import nn

from bp_zoo.attention import BLOCKS, find_block
from bp_zoo.models.add import SOURCE_KEYS, insert
from bp_zoo.models.folder import CONFIG, WEIGHTS
from bp_zoo.models.loading import GRAFT_PREFIX, LOG, warn_of_graft
from bp_zoo.models.resnet import ANY_MODEL, ANY_RESNET, default_cfgs, parts_of
from bp_zoo.models.tracing import example_for, output_shapes
from bp_zoo.schema.index import read_index
from bp_zoo.schema.model import PLAIN, STAGES, ModelConfig, ModelSpec, Options
from bp_zoo.utils.errors import Unreachable, ZooError, first_line
from bp_zoo.utils.files import read_json
from bp_zoo.utils.private import download_from_hf, unwrapped

ModelName = str | Path | nn.Module


def parse_model(name: ModelName | ModelSpec) -> ModelSpec:
    """Parse a timm name, one with `_<block>` added, `hf-hub:ID`, `local-dir:FOLDER`, a folder, or a model itself."""
    if isinstance(name, ModelSpec):
        return name
    if isinstance(name, nn.Module):
        return _in_memory(unwrapped(name))
    if not isinstance(name, str | Path):
        raise ZooError(f"a model is a name, a folder or an nn.Module, not a {type(name).__name__}")
    text = str(name)
    path = Path(text.removeprefix("local-dir:")).expanduser()
    folder = next((each for each in (path, path / "model") if (each / CONFIG).is_file()), None)
    if timm.is_model(text) and not (folder and isinstance(name, Path)):
        architecture, _, tag = text.partition(".")
        return ModelSpec(text, architecture, tag, *parts_of(architecture))
    if folder:
        read_json(folder / CONFIG)  # timm would not name the file if it is damaged
        return ModelSpec(text, folder=folder)
    if text.startswith(("hf-hub:", "hf_hub:")):
        return ModelSpec(text, repo=text.partition(":")[2])
    architecture, _, tag = text.partition(".")
    for block in sorted(BLOCKS, key=len, reverse=True):
        if timm.is_model(backbone := architecture.removesuffix(f"_{block}")):
            return ModelSpec(text, architecture, tag, backbone, block)
    if text.startswith("local-dir:") or Path(text).exists():
        raise ZooError(f"{text} is not a folder with a config.json, nor a finished run")
    if "/" in text:
        hint = f"write hf-hub:{text} for a Hub model"
    elif close := get_close_matches(text.lower(), timm.list_models(), 1):
        hint = f"is it {close[0]}?"
    else:
        hint = "see bp-zoo list"
    raise ZooError(f"there is no model {text!r}; {hint}")


def _in_memory(model: nn.Module) -> ModelSpec:
    """Return a model with the source of its weights, which says what images they have seen."""
    cfg = getattr(model, "pretrained_cfg", {})
    name, source = cfg.get("architecture", type(model).__name__), cfg.get("source")
    if source == "local-dir" and Path(cfg["file"], CONFIG).is_file():
        return ModelSpec(name, folder=Path(cfg["file"]), module=model)
    repo = cfg["hf_hub_id"] if source == "hf-hub" else ""
    return ModelSpec(name, name, cfg.get("tag", ""), repo=repo, module=model)


@contextmanager
def _explained(spec: ModelSpec) -> Iterator[None]:
    try:
        yield
    except ZooError:
        raise
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        raise Unreachable(f"cannot download {spec}: check the name and the network ({first_line(error)})") from error
    except Exception as error:  # timm and safetensors raise many types
        cause = first_line(error)
        if cause.startswith("No pretrained weights"):
            cause = "it has no pretrained weights; `bp-zoo list --pretrained` shows the models that do"
        elif cause.startswith("Unknown model"):
            cause += "; if its block is not one of the zoo's, name the file that registers it in BP_ZOO_BLOCKS"
        raise ZooError(f"cannot load {spec}: {cause}") from error


def load_model(name: ModelName | ModelSpec, *, pretrained: bool = True, **kwargs: Any) -> Any:
    """Call `timm.create_model`, also for a folder, with failures in one line. A model in memory is copied."""
    spec = parse_model(name)
    timm_name = f"local-dir:{spec.folder}" if spec.folder else spec.name
    with _explained(spec):
        if spec.module is not None:
            return _as_timm_model(copy.deepcopy(spec.module).float())
        registered = default_cfgs[spec.architecture].tags if spec.architecture in default_cfgs else None
        is_new_graft = spec.tag.startswith(GRAFT_PREFIX) and spec.tag not in (registered or ())
        if spec.block != PLAIN and (registered is None or is_new_graft):
            return _with_block_added(spec, pretrained, kwargs)
        return timm.create_model(timm_name, pretrained=pretrained, **kwargs)


def _with_block_added(spec: ModelSpec, pretrained: bool, kwargs: dict[str, Any]) -> nn.Module:
    """Return a backbone with a block, where timm has no name for the pair."""
    if spec.tag and not spec.tag.startswith(GRAFT_PREFIX):
        raise ZooError(f"{spec.architecture} has no trained weights; its graft is .{GRAFT_PREFIX}{spec.tag}")
    options = {key: kwargs.pop(key) for key in (*BLOCKS[spec.block].options, STAGES) if key in kwargs}
    tag = spec.tag.removeprefix(GRAFT_PREFIX)
    model: Any = timm.create_model(f"{spec.backbone}.{tag}".rstrip("."), pretrained=pretrained, **kwargs)
    source = {key: value for key, value in model.pretrained_cfg.items() if key in SOURCE_KEYS}
    insert(model, spec.block, options, neutral=pretrained)
    model.pretrained_cfg |= source
    if pretrained:
        warn_of_graft(spec.architecture)
    return model


def _as_timm_model(model: Any) -> nn.Module:
    """Give a model in memory its true number of classes and, if it has no preprocessing, torchvision's."""
    if not hasattr(model, "pretrained_cfg"):
        model.pretrained_cfg = {"architecture": type(model).__name__, "interpolation": "bilinear"}
        LOG.warning("%s has no pretrained_cfg, so it gets ImageNet's usual input at 224 px.", type(model).__name__)
    [shape] = output_shapes(model, [""], example_for(model))[""]
    if len(shape) != 2:
        raise ZooError(f"{type(model).__name__} is no classifier: it returns {shape or 'no tensor'} for two images")
    if shape[1] != model.pretrained_cfg.get("num_classes", shape[1]):
        model.pretrained_cfg = {key: value for key, value in model.pretrained_cfg.items() if "label" not in key}
    model.num_classes = shape[1]
    return model


def class_names(model: Any) -> list[str] | None:
    """Return the model's classes in output order, if it names them or is one of timm's ImageNet models."""
    names = model.pretrained_cfg.get("label_names")
    if isinstance(names, dict):
        return [names.get(str(i), str(i)) for i in range(model.num_classes)]
    if names:
        return list(names)
    subset = infer_imagenet_subset(model)
    return list(ImageNetInfo(subset).label_names()) if subset else None


def weights_file(model: Any) -> Path | None:
    """Return the safetensors file from which a pretrained model was loaded."""
    cfg = model.pretrained_cfg
    if "file" in cfg:
        path = Path(cfg["file"], WEIGHTS) if cfg.get("source") == "local-dir" else Path(cfg["file"])
        return path if path.is_file() else None
    repo, _, revision = cfg.get("hf_hub_id", "").partition("@")
    cached = repo and try_to_load_from_cache(repo, WEIGHTS, revision=revision or None)
    return Path(cached) if cached and isinstance(cached, str) else None


def parts_of_model(model: Any) -> tuple[str, str]:
    """Return the model's backbone and block."""
    backbone, block = parts_of(model.pretrained_cfg["architecture"])
    if backbone in (ANY_RESNET, ANY_MODEL):
        return get_model_args(model).get("backbone", "resnet18"), get_model_args(model).get("attention", "bp")
    return backbone, block


def options_of(model: Any) -> Options:
    """Return the options of the model's block that differ from their defaults."""
    block = parts_of_model(model)[1]
    return {} if block == PLAIN else find_block(block, {}).changed(get_model_args(model))


def full_name(spec: ModelSpec) -> str:
    """Return the name with a registered model's tag spelt out, since the default tag can change."""
    if spec.module is not None:
        return f"{spec}.{spec.tag}"
    cfg = None if spec.names_weights else get_pretrained_cfg(spec.name)
    return f"{spec}.{cfg.tag}" if cfg and cfg.tag else spec.name


def stored_config(spec: ModelSpec) -> ModelConfig:
    """Return the config.json that was saved with a folder's, a Hub model's or an indexed weight's tensors."""
    with _explained(spec):
        if spec.folder:
            return read_json(spec.folder / CONFIG)
        if spec.repo:
            return read_json(Path(download_from_hf(spec.repo, CONFIG)))
    entry = read_index().get(full_name(spec))
    return entry["config"] if entry else {}


def model_list(models: ModelName | Sequence[ModelName]) -> list[ModelSpec]:
    """Parse one model or several."""
    return [parse_model(each) for each in ([models] if isinstance(models, ModelName) else models)]
