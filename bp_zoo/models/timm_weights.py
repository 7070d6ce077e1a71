"""timm's own ImageNet weights with SE and ECA, which fit our blocks after a change of names."""

from dataclasses import replace
from typing import Any

from timm.models import PretrainedCfg, get_arch_pretrained_cfgs
from torch import Tensor

from bp_zoo.schema.model import Options

CREDIT = "from timm, Ross Wightman's PyTorch Image Models. Its attention is trained."
TIMM_OPTIONS: dict[str, Options] = {"se": {"bias": True}, "eca": {}}
# timm names these `<block><backbone>`.
TIMM_BACKBONES = {
    "se": ("resnet50", "resnet152d", "resnext50_32x4d", "resnext101_32x4d", "resnext101_32x8d", "resnext101_64x4d"),
    "eca": ("resnet26t", "resnet50d", "resnet50t", "resnet101d"),
}


def timm_cfgs(backbone: str, block: str) -> dict[str, PretrainedCfg]:
    """Return timm's weights for a backbone with a block, by timm's own tags. The first is timm's default."""
    cfgs = get_arch_pretrained_cfgs(block + backbone) if backbone in TIMM_BACKBONES.get(block, ()) else {}
    return {
        name.partition(".")[2]: replace(
            cfg,
            url=None,
            hf_hub_filename="model.safetensors",
            description=f"{name} {CREDIT}",
        )
        for name, cfg in cfgs.items()
        if cfg.has_weights
    }


def is_timms(cfg: dict[str, Any]) -> bool:
    return cfg.get("description", "").endswith(CREDIT)


def from_timm(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Turn the 1x1 convolutions of timm's SE into our linear layers. Its ECA has our names."""
    renamed = {key.replace(".se.fc", ".se.mlp.fc"): tensor for key, tensor in weights.items()}
    return {key: t.flatten(1) if ".se.mlp." in key and t.ndim == 4 else t for key, t in renamed.items()}
