"""What happens to pretrained weights on their way into a model: grafting, and a strict check of the keys."""

import torch
from timm.models.resnet import ResNet
from torch import Tensor, nn

from bp_zoo.errors import some
from bp_zoo.models.placement import attention_blocks, last_norm, residuals

GRAFT_PREFIX = "graft_"


@torch.no_grad()
def attention_is_untrained(model: nn.Module) -> bool:
    """Whether the model has attention, and every block still multiplies its input by one constant."""
    if not isinstance(model, ResNet) or not attention_blocks(model):
        return False
    for _, _, unit in residuals(model):
        like = unit.get_parameter(f"{last_norm(unit)}.weight")
        x = torch.randn(2, len(like), 3, 3, generator=torch.Generator().manual_seed(0)).sign().to(like)
        training = unit.se.training
        gates = unit.se.eval()(x) / x
        unit.se.train(training)
        if gates.min() != gates.max():
            return False
    return True


def graft(weights: dict[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    """A plain backbone's weights, extended so that the model with attention computes the same function.

    Each gate starts as a constant, and the BN before it is divided by that constant.
    """
    weights = dict(weights)
    for name, _, unit in residuals(model):
        gain = unit.se.neutralise()
        weights |= unit.se.state_dict(prefix=f"{name}.se.")
        for key in (f"{name}.{last_norm(unit)}.weight", f"{name}.{last_norm(unit)}.bias"):
            if key in weights:  # a missing one is reported with the rest
                weights[key] = weights[key] / gain
    return weights


def check_keys(weights: dict[str, Tensor], model: nn.Module) -> None:
    """Refuse weights of another network, which timm loads in silence once the classifier differs."""
    ours, theirs = (
        {key for key in keys if not key.startswith("fc.") and not key.endswith("num_batches_tracked")}
        for keys in (model.state_dict(), weights)
    )
    problems = {"missing": ours - theirs, "unexpected": theirs - ours}
    if found := [f"{kind} keys {some(sorted(keys))}" for kind, keys in problems.items() if keys]:
        raise RuntimeError(f"the weights do not fit this model: {'; '.join(found)}")


def prepare_weights(weights: dict[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    """timm's `pretrained_filter_fn` for every model of the zoo."""
    blocks = tuple(f"{name}." for name in attention_blocks(model))
    cfg = getattr(model, "pretrained_cfg", {})
    grafted = (
        cfg.get("tag", "").startswith(GRAFT_PREFIX) and "source" not in cfg
    )  # an export is whole, whatever its tag
    if grafted and not any(key.startswith(blocks) for key in weights):
        weights = graft(weights, model)
    check_keys(weights, model)
    return weights
