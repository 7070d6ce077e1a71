"""Adding attention to a model that already exists."""

from typing import Any

from torch import nn

from bp_zoo.models.insertion import build_blocks
from bp_zoo.models.loading import GRAFT_PREFIX, neutral_start
from bp_zoo.models.resnet import ANY_RESNET, ARCHITECTURES
from bp_zoo.schema.model import Options, architecture
from bp_zoo.utils.errors import ZooError
from bp_zoo.utils.private import update_model_args

SOURCE_KEYS = ("url", "file", "hf_hub_id", "hf_hub_filename", "source")


def add_attention(model: nn.Module, block: str, **options: Any) -> nn.Module:
    """Put a block into a model of a family that has an adapter, in place, without changing its outputs.

    The new attention is untrained: it starts as a constant and learns in fine-tuning. A model that is refused
    is left as it was. Returns the model.
    """
    built = build_blocks(model, block, options)
    if not hasattr(model, "pretrained_cfg"):
        raise ZooError("build the model with timm.create_model, which records what is needed to save and reload it")
    divisors = {key: gain for _, attention in built for key, gain in neutral_start(attention).items()}
    for point, attention in built:
        point.install(attention)
    for key, gain in divisors.items():
        model.get_parameter(key).detach().div_(gain)
    _rename(model, block, options)
    return model


def _rename(model: Any, block: str, options: Options) -> None:
    """Record the new architecture where timm's exporter looks for it."""
    cfg = {key: value for key, value in model.pretrained_cfg.items() if key not in SOURCE_KEYS}
    backbone = cfg["architecture"]
    cfg["architecture"] = architecture(backbone, block)
    if cfg["architecture"] not in ARCHITECTURES:
        cfg["architecture"] = ANY_RESNET
        options = options | {"backbone": backbone, "attention": block}
    cfg["tag"] = GRAFT_PREFIX + cfg.get("tag", "custom")
    cfg["description"] = f"{backbone} with {block} attention added at a neutral start."
    model.pretrained_cfg = model.default_cfg = cfg
    update_model_args(model, **options)
