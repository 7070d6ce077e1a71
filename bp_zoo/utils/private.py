"""Every private name of another library that bp-zoo uses. tests/utils/test_private.py fails when one moves."""

from timm.models import _efficientnet_blocks as mobile
from timm.models._features import feature_take_indices
from timm.models._hub import download_from_hf, save_config_for_hf
from timm.models._input import update_model_args
from timm.utils import ModelEmaV2, ModelEmaV3
from torch import nn
from torch.optim.swa_utils import AveragedModel
from torch.utils._python_dispatch import TorchDispatchMode

__all__ = [
    "HUB_RETRY_LOGGER",
    "MOBILE_UNITS",
    "TorchDispatchMode",
    "download_from_hf",
    "feature_take_indices",
    "save_config_for_hf",
    "unwrapped",
    "update_model_args",
]

HUB_RETRY_LOGGER = "huggingface_hub.utils._http"
WRAPPERS = (nn.DataParallel, nn.parallel.DistributedDataParallel, AveragedModel, ModelEmaV2, ModelEmaV3)
# Of EfficientNet and the MobileNets.
MOBILE_UNITS = (
    mobile.DepthwiseSeparableConv,
    mobile.InvertedResidual,
    mobile.EdgeResidual,
    mobile.UniversalInvertedResidual,
)


def unwrapped(model: nn.Module) -> nn.Module:
    """Return the model within the wrappers of `torch.compile`, of several devices and of weight averaging."""
    inner = getattr(model, "_orig_mod", None) or (model.module if isinstance(model, WRAPPERS) else None)
    return unwrapped(inner) if isinstance(inner, nn.Module) else model
