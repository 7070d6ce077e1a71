"""From whatever users call a model to the model, and to what is stored with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from timm.data import ImageNetInfo, infer_imagenet_subset
from timm.models import get_model_args, get_pretrained_cfg, parse_model_name
from timm.models._hub import download_from_hf

from bp_zoo.attention import PLAIN, find_block
from bp_zoo.errors import Unreachable, ZooError, first_line
from bp_zoo.files import read_json
from bp_zoo.models.folder import CONFIG, WEIGHTS
from bp_zoo.models.index import read_index
from bp_zoo.models.resnet import ANY_RESNET, parts_of


def folder_of(name: str | Path) -> Path | None:
    """The timm folder that a name means: `local-dir:FOLDER`, a bare folder, or a run folder."""
    path = Path(str(name).removeprefix("local-dir:")).expanduser()
    if isinstance(name, str) and timm.is_model(name):
        return None
    return next((folder for folder in (path, path / "model") if (folder / CONFIG).is_file()), None)


def check_name(name: str | Path) -> None:
    """Refuse a name that can mean no model, before any slow work."""
    text = str(name)
    if folder_of(name) or text.startswith(("hf-hub:", "hf_hub:")):
        return
    if text.startswith("local-dir:") or Path(text).exists():
        raise ZooError(f"{text} is not a folder with a config.json, nor a finished run")
    if not timm.is_model(text):
        close = get_close_matches(text.lower(), timm.list_models(), 1)
        hint = (
            f"write hf-hub:{text} for a Hub model"
            if "/" in text
            else f"is it {close[0]}?"
            if close
            else "see bp-zoo list"
        )
        raise ZooError(f"there is no model {text!r}; {hint}")


@contextmanager
def _explained(name: str | Path) -> Iterator[None]:
    try:
        yield
    except ZooError:
        raise
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        raise Unreachable(f"cannot download {name}: check the name and the network ({first_line(error)})") from error
    except Exception as error:  # timm and safetensors raise many types
        cause = first_line(error)
        if cause.startswith("No pretrained weights"):
            cause = "it has no pretrained weights; `bp-zoo list --pretrained` shows the models that do"
        raise ZooError(f"cannot load {name}: {cause}") from error


def load_model(name: str | Path, *, pretrained: bool = True, **kwargs: Any) -> Any:
    """`timm.create_model`, which also takes folders, and whose failures are one line."""
    check_name(name)
    folder = folder_of(name)
    with _explained(name):
        return timm.create_model(f"local-dir:{folder}" if folder else str(name), pretrained=pretrained, **kwargs)


def class_names(model: Any) -> list[str] | None:
    """The model's classes in output order, if it names them or is one of timm's ImageNet models."""
    names = model.pretrained_cfg.get("label_names")
    if isinstance(names, dict):
        return [names.get(str(i), str(i)) for i in range(model.num_classes)]
    if names:
        return list(names)
    subset = infer_imagenet_subset(model)
    return list(ImageNetInfo(subset).label_names()) if subset else None


def weights_file(model: Any) -> Path | None:
    """The safetensors file from which a pretrained model was loaded."""
    cfg = model.pretrained_cfg
    if "file" in cfg:
        path = Path(cfg["file"], WEIGHTS) if cfg.get("source") == "local-dir" else Path(cfg["file"])
        return path if path.is_file() else None
    repo, _, revision = cfg.get("hf_hub_id", "").partition("@")
    cached = repo and try_to_load_from_cache(repo, WEIGHTS, revision=revision or None)
    return Path(cached) if cached and isinstance(cached, str) else None


def parts_of_model(model: Any) -> tuple[str, str]:
    """The model's backbone and block."""
    backbone, block = parts_of(model.pretrained_cfg["architecture"])
    if backbone == ANY_RESNET:
        return get_model_args(model).get("backbone", "resnet18"), get_model_args(model).get("attention", "bp")
    return backbone, block


def options_of(model: Any) -> dict[str, Any]:
    """Those options of the model's block that differ from their defaults."""
    block = parts_of_model(model)[1]
    return {} if block == PLAIN else find_block(block, {}).changed(get_model_args(model))


def full_name(name: str) -> str:
    """A registered name with its tag spelt out, since the default tag can change."""
    cfg = get_pretrained_cfg(name) if "." not in name and timm.is_model(name) else None
    return f"{name}.{cfg.tag}" if cfg and cfg.tag else name


def stored_config(name: str | Path) -> dict[str, Any]:
    """The config.json that was saved with a folder's, a Hub model's or an indexed weight's tensors."""
    if folder := folder_of(name):
        return read_json(folder / CONFIG)
    source, repo = parse_model_name(str(name))
    if source == "hf-hub":
        with _explained(name):
            return read_json(Path(download_from_hf(repo, CONFIG)))
    entry = read_index().get(full_name(str(name)))
    return entry["config"] if entry else {}
