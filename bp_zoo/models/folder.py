"""Saving a model as a timm folder: config.json and model.safetensors."""

import copy
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import timm
import torch
from torch import nn

from bp_zoo.models.loading import UNTRAINED, attention_is_untrained
from bp_zoo.utils.errors import ZooError, first_line, some
from bp_zoo.utils.files import read_json, replacing, write_tensors
from bp_zoo.utils.private import save_config_for_hf, unwrapped

WEIGHTS, CONFIG = "model.safetensors", "config.json"
# These describe the weights that a model started from, not the ones being saved.
INHERITED = ("tag", "description", "origin_url", "paper_name", "paper_ids", "notes", "test_input_size", "test_crop_pct")


def save_model(model: nn.Module, folder: str | Path, classes: list[str] | None = None, **extra: Any) -> Path:
    """Write a folder that `timm.create_model(f"local-dir:{folder}", pretrained=True)` loads, or else change nothing.

    The model may be compiled, wrapped, channels-last or on any device. `extra` goes into config.json.
    """
    inner: Any = copy.copy(unwrapped(model))
    if not hasattr(inner, "pretrained_cfg"):
        raise ZooError("only timm's models load by name; keep this one with torch.save(model.state_dict(), file)")
    if outputs := [layer for layer in _classifier_layers(inner) if isinstance(layer, nn.Linear)]:
        inner.num_classes = outputs[-1].out_features  # the user may have put a new classifier in
    if classes is not None and len(classes) != inner.num_classes:
        raise ZooError(f"{len(classes)} class names were given for a model with {inner.num_classes} outputs")
    folder, weights = Path(folder), inner.state_dict()
    with replacing(folder / CONFIG) as scratch:
        _write_config(inner, scratch, classes, extra)
        _check_that_it_loads(scratch, weights)
        write_tensors(folder / WEIGHTS, weights, {"format": "pt"})
    return folder


def _classifier_layers(model: Any) -> list[nn.Module]:
    classifier = model.get_classifier() if hasattr(model, "get_classifier") else None
    return list(classifier.modules()) if isinstance(classifier, nn.Module) else []


def _write_config(model: Any, file: Path, classes: list[str] | None, extra: dict[str, Any]) -> None:
    try:
        save_config_for_hf(model, str(file), model_config=extra)
    except (AttributeError, KeyError, ValueError) as error:
        raise ZooError(f"timm cannot describe this {type(model).__name__}: {first_line(error)}") from error
    config = read_json(file)
    config.get("model_args", {}).pop("num_classes", None)  # transformers passes it too, and fails on the pair
    cfg = config["pretrained_cfg"]
    config |= {key: cfg.pop(key) for key in ("label_names", "label_descriptions") if key in cfg}
    if classes is not None:
        config["label_names"] = classes
    config["pretrained_cfg"] = {key: value for key, value in cfg.items() if key not in INHERITED}
    if attention_is_untrained(model):
        config["pretrained_cfg"]["description"] = f"Grafted: {UNTRAINED}."
    file.write_text(json.dumps(config, indent=1))


def _check_that_it_loads(config: Path, weights: dict[str, torch.Tensor]) -> None:
    """Build the network that a config.json describes, and refuse weights that do not fit it."""
    advice = "nothing was written; undo that change, or use torch.save"
    with tempfile.TemporaryDirectory() as trial, torch.random.fork_rng([]):
        shutil.copyfile(config, Path(trial, CONFIG))
        try:
            rebuilt = timm.create_model(f"local-dir:{trial}").state_dict()
        except Exception as error:  # the constructors raise many types
            raise ZooError(f"this model could not be built again ({first_line(error)}): {advice}") from error
    given, needed = (
        {(key, tensor.shape) for key, tensor in each.items() if not key.endswith("num_batches_tracked")}
        for each in (weights, rebuilt)
    )
    if changed := sorted({key for key, _ in given ^ needed}):
        raise ZooError(f"this model would not load again, as it differs from its kind in {some(changed)}: {advice}")
