"""Pretrained configurations: which weights each architecture has, and how their input is prepared."""

from dataclasses import replace
from typing import Any

from timm.models import PretrainedCfg, get_pretrained_cfg

from bp_zoo.models.cifar import CIFAR_BACKBONES
from bp_zoo.models.loading import GRAFT_PREFIX
from bp_zoo.schema.index import Entry, local_file

GRAFTED_BACKBONES = ("resnet18", "resnet34", "resnet50")
GRAFT_SOURCES = ("a1_in1k", "tv_in1k")  # the first is the default


def untrained(backbone: str) -> PretrainedCfg:
    """Return the configuration of an architecture that has no weights."""
    cfg = PretrainedCfg(pool_size=(7, 7), first_conv="conv1", classifier="fc")
    if backbone not in CIFAR_BACKBONES:
        return cfg
    side = 32 >> (len(CIFAR_BACKBONES[backbone]["layers"]) - 1)
    return replace(cfg, input_size=(3, 32, 32), pool_size=(side, side), crop_pct=1.0, num_classes=10)


def grafts(backbone: str) -> dict[str, PretrainedCfg]:
    """Return timm's own weights for the backbone, by the tag under which they are grafted."""
    if backbone not in GRAFTED_BACKBONES:
        return {}
    cfgs = {}
    for tag in GRAFT_SOURCES:
        source = get_pretrained_cfg(f"{backbone}.{tag}")
        assert source is not None
        cfgs[GRAFT_PREFIX + tag] = replace(
            source,
            url=None,
            hf_hub_filename="model.safetensors",
            description=f"timm's {backbone}.{tag} with untrained attention: the accuracy is the backbone's.",
        )
    return cfgs


def trained(name: str, entry: Entry) -> PretrainedCfg:
    """Return the configuration of an indexed weight. A local file comes before the Hub."""
    config = entry["config"]
    labels = {key: config.get(key) for key in ("label_names", "label_descriptions")}
    fields: dict[str, Any] = config["pretrained_cfg"] | labels
    if path := local_file(name):
        fields["file"] = str(path)
    elif pin := entry.get("hub"):
        fields |= {"hf_hub_id": f"{pin['repo']}@{pin['commit']}", "hf_hub_filename": "model.safetensors"}
    fields |= {key: tuple(value) for key, value in fields.items() if isinstance(value, list)}
    return PretrainedCfg(**fields)
