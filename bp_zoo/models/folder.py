"""timm folders (config.json and model.safetensors): saving one, and loading any model by name."""

import json
from pathlib import Path
from typing import Any

import timm
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from timm.data import ImageNetInfo, infer_imagenet_subset
from timm.models._hub import save_config_for_hf
from torch import nn

from bp_zoo.errors import Unreachable, ZooError, first_line
from bp_zoo.files import read_json, replacing, write_tensors
from bp_zoo.models.loading import attention_is_untrained

WEIGHTS, CONFIG = "model.safetensors", "config.json"
UNTRAINED = "its attention is untrained, and the accuracy is the backbone's"
# These describe the weights that a model started from, not the ones being saved.
INHERITED = ("tag", "description", "origin_url", "paper_name", "paper_ids", "notes", "test_input_size", "test_crop_pct")


def save_model(model: nn.Module, folder: str | Path, classes: list[str] | None = None, **extra: Any) -> Path:
    """Write a folder that `timm.create_model(f"local-dir:{folder}", pretrained=True)` loads.

    The model may be compiled, channels-last or on any device. `extra` goes into config.json.
    """
    inner: Any = getattr(model, "_orig_mod", model)
    if classes is not None and len(classes) != inner.num_classes:
        raise ZooError(f"{len(classes)} class names were given for a model with {inner.num_classes} outputs")
    folder = Path(folder)
    write_tensors(folder / WEIGHTS, inner.state_dict(), {"format": "pt"})
    with replacing(folder / CONFIG) as scratch:
        save_config_for_hf(inner, str(scratch), model_config=extra)
        config = read_json(scratch)
        config.get("model_args", {}).pop("num_classes", None)  # transformers passes it too, and fails on the pair
        cfg = config["pretrained_cfg"]
        config |= {key: cfg.pop(key) for key in ("label_names", "label_descriptions") if key in cfg}
        if classes is not None:
            config["label_names"] = classes
        config["pretrained_cfg"] = {key: value for key, value in cfg.items() if key not in INHERITED}
        if attention_is_untrained(inner):
            config["pretrained_cfg"]["description"] = f"Grafted: {UNTRAINED}."
        scratch.write_text(json.dumps(config, indent=1))
    return folder


def folder_of(name: str | Path) -> Path | None:
    """The timm folder that a name means: `local-dir:FOLDER`, a bare folder, or a run folder."""
    path = Path(str(name).removeprefix("local-dir:")).expanduser()
    if isinstance(name, str) and timm.is_model(name):
        return None
    return next((folder for folder in (path, path / "model") if (folder / CONFIG).is_file()), None)


def load_model(name: str | Path, *, pretrained: bool = True, **kwargs: Any) -> Any:
    """`timm.create_model`, which also takes folders, and whose failures are one line."""
    folder = folder_of(name)
    try:
        return timm.create_model(f"local-dir:{folder}" if folder else str(name), pretrained=pretrained, **kwargs)
    except ZooError:
        raise
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        raise Unreachable(f"cannot download {name}: check the name and the network ({first_line(error)})") from error
    except Exception as error:  # timm and safetensors raise many types
        cause = first_line(error)
        if cause.startswith("Unknown model"):
            cause = "no such model; `bp-zoo list` shows the zoo's"
        elif cause.startswith("No pretrained weights"):
            cause = "it has no pretrained weights; `bp-zoo list --pretrained` shows the models that do"
        raise ZooError(f"cannot load {name}: {cause}") from error


def class_names(model: Any) -> list[str] | None:
    """The model's classes in output order, if it names them or is one of timm's ImageNet models."""
    names = model.pretrained_cfg.get("label_names")
    if isinstance(names, dict):
        return [names.get(str(i), str(i)) for i in range(model.num_classes)]
    if names:
        return list(names)
    subset = infer_imagenet_subset(model)
    return list(ImageNetInfo(subset).label_names()) if subset else None
