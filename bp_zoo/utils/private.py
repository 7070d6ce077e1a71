"""Every private name of another library that bp-zoo uses. tests/utils/test_private.py fails when one moves."""

from timm.models._features import feature_take_indices
from timm.models._hub import download_from_hf, save_config_for_hf
from timm.models._input import update_model_args
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

__all__ = [
    "HUB_RETRY_LOGGER",
    "TorchDispatchMode",
    "download_from_hf",
    "feature_take_indices",
    "save_config_for_hf",
    "uncompiled",
    "update_model_args",
]

HUB_RETRY_LOGGER = "huggingface_hub.utils._http"


def uncompiled(model: nn.Module) -> nn.Module:
    """Return the module that `torch.compile` wrapped, or the model itself."""
    return getattr(model, "_orig_mod", model)
