"""Attention blocks for image classifiers. Importing this package registers its models with timm."""

from importlib import import_module
from typing import Any

from bp_zoo.errors import ZooError
from bp_zoo.models.add import add_attention
from bp_zoo.models.custom import load_named_blocks, register_block

__version__ = "0.1.0"

# Loaded on first use, so that `import bp_zoo` costs little more than `import timm`.
_LAZY = {
    "compare": "bp_zoo.comparison.compare",
    "evaluate": "bp_zoo.evaluation.evaluate",
    "explain": "bp_zoo.evaluation.explain",
    "export_onnx": "bp_zoo.hub.onnx",
    "gate_values": "bp_zoo.evaluation.gates",
    "inspect": "bp_zoo.inspection.inspect",
    "list_models": "bp_zoo.models.listing",
    "predict": "bp_zoo.evaluation.predict",
    "publish": "bp_zoo.hub.publish",
    "save_model": "bp_zoo.models.folder",
    "train": "bp_zoo.training.train",
    "update_leaderboard": "bp_zoo.leaderboard.update",
}
__all__ = ["ZooError", "add_attention", "register_block", *_LAZY]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'bp_zoo' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)


load_named_blocks()
