"""Saving a model as a timm folder: config.json and model.safetensors."""

import json
from pathlib import Path
from typing import Any

from torch import nn

from bp_zoo.models.loading import attention_is_untrained
from bp_zoo.utils.errors import ZooError
from bp_zoo.utils.files import read_json, replacing, write_tensors
from bp_zoo.utils.private import save_config_for_hf, uncompiled

WEIGHTS, CONFIG = "model.safetensors", "config.json"
UNTRAINED = "its attention is untrained, and the accuracy is the backbone's"
# These describe the weights that a model started from, not the ones being saved.
INHERITED = ("tag", "description", "origin_url", "paper_name", "paper_ids", "notes", "test_input_size", "test_crop_pct")


def save_model(model: nn.Module, folder: str | Path, classes: list[str] | None = None, **extra: Any) -> Path:
    """Write a folder that `timm.create_model(f"local-dir:{folder}", pretrained=True)` loads.

    The model may be compiled, channels-last or on any device. `extra` goes into config.json.
    """
    inner: Any = uncompiled(model)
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
