"""From whatever users call a model to its spec, to the model, and to what is stored with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from timm.data import ImageNetInfo, infer_imagenet_subset
from timm.models import get_model_args, get_pretrained_cfg

from bp_zoo.attention import find_block
from bp_zoo.models.folder import CONFIG, WEIGHTS
from bp_zoo.models.resnet import ANY_RESNET, parts_of
from bp_zoo.schema.index import read_index
from bp_zoo.schema.model import PLAIN, ModelConfig, ModelSpec, Options
from bp_zoo.utils.errors import Unreachable, ZooError, first_line
from bp_zoo.utils.files import read_json
from bp_zoo.utils.private import download_from_hf


def parse_model(name: str | Path | ModelSpec) -> ModelSpec:
    """Parse a timm name, `hf-hub:ID`, `local-dir:FOLDER`, a bare folder or a run folder; and refuse anything else."""
    if isinstance(name, ModelSpec):
        return name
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
    if text.startswith("local-dir:") or Path(text).exists():
        raise ZooError(f"{text} is not a folder with a config.json, nor a finished run")
    if "/" in text:
        hint = f"write hf-hub:{text} for a Hub model"
    elif close := get_close_matches(text.lower(), timm.list_models(), 1):
        hint = f"is it {close[0]}?"
    else:
        hint = "see bp-zoo list"
    raise ZooError(f"there is no model {text!r}; {hint}")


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
        raise ZooError(f"cannot load {spec}: {cause}") from error


def load_model(name: str | Path | ModelSpec, *, pretrained: bool = True, **kwargs: Any) -> Any:
    """Call `timm.create_model`, also for a folder, with failures in one line."""
    spec = parse_model(name)
    timm_name = f"local-dir:{spec.folder}" if spec.folder else spec.name
    with _explained(spec):
        return timm.create_model(timm_name, pretrained=pretrained, **kwargs)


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
    if backbone == ANY_RESNET:
        return get_model_args(model).get("backbone", "resnet18"), get_model_args(model).get("attention", "bp")
    return backbone, block


def options_of(model: Any) -> Options:
    """Return the options of the model's block that differ from their defaults."""
    block = parts_of_model(model)[1]
    return {} if block == PLAIN else find_block(block, {}).changed(get_model_args(model))


def full_name(spec: ModelSpec) -> str:
    """Return the name with a registered model's tag spelt out, since the default tag can change."""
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
