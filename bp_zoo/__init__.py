"""Attention blocks for image classifiers. Importing this package registers its models with timm."""

from importlib import import_module
from typing import TYPE_CHECKING

from bp_zoo.models.add import add_attention
from bp_zoo.models.custom import load_named_blocks, register_block
from bp_zoo.models.folder import save_model
from bp_zoo.models.layer import create_block
from bp_zoo.models.listing import list_models
from bp_zoo.utils.errors import ZooError
from bp_zoo.utils.version import __version__

__all__ = [
    "ZooError",
    "__version__",
    "add_attention",
    "analyse",
    "compare",
    "create_block",
    "evaluate",
    "explain",
    "export_onnx",
    "gate_values",
    "import_checkpoint",
    "inspect",
    "list_blocks",
    "list_models",
    "predict",
    "publish",
    "register_block",
    "save_model",
    "train",
    "update_leaderboard",
]

# The rest is loaded on first use, so that `import bp_zoo` costs little more than `import timm`. Editors and type
# checkers read the first branch.
if TYPE_CHECKING:
    from bp_zoo.analysis.analyse import analyse
    from bp_zoo.comparison.compare import compare
    from bp_zoo.evaluation.catalogue import list_blocks
    from bp_zoo.evaluation.evaluate import evaluate
    from bp_zoo.evaluation.explain import explain
    from bp_zoo.evaluation.gates import gate_values
    from bp_zoo.evaluation.predict import predict
    from bp_zoo.hub.onnx import export_onnx
    from bp_zoo.hub.publish import publish
    from bp_zoo.inspection.inspect import inspect
    from bp_zoo.leaderboard.update import update_leaderboard
    from bp_zoo.models.authors import import_checkpoint
    from bp_zoo.training.train import train
else:
    _MODULES = {
        "analyse": "analysis.analyse",
        "compare": "comparison.compare",
        "evaluate": "evaluation.evaluate",
        "explain": "evaluation.explain",
        "export_onnx": "hub.onnx",
        "gate_values": "evaluation.gates",
        "import_checkpoint": "models.authors",
        "inspect": "inspection.inspect",
        "list_blocks": "evaluation.catalogue",
        "predict": "evaluation.predict",
        "publish": "hub.publish",
        "train": "training.train",
        "update_leaderboard": "leaderboard.update",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'bp_zoo' has no attribute {name!r}")
        return getattr(import_module(f"bp_zoo.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


load_named_blocks()
