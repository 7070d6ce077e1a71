"""What happens to pretrained weights on their way into a model: grafting, and a strict check of the keys."""

import copy
import logging
from typing import Any

import torch
from torch import Tensor, nn

from bp_zoo.attention import Attention, Head, Replacement
from bp_zoo.models.insertion import attention_blocks
from bp_zoo.models.timm_weights import from_timm, is_timms
from bp_zoo.utils.errors import ZooError, some

GRAFT_PREFIX = "graft_"
UNTRAINED = "its attention is untrained, and the accuracy is the backbone's"
LOG = logging.getLogger("bp_zoo")


def _is_constant(block: Attention) -> bool:
    like = next(block.parameters())
    x = torch.randint(1, 3, (2, block.site.channels, 3, 3), generator=torch.Generator().manual_seed(0)).to(like)
    training = block.training
    gates = block.eval()(x) / x
    block.train(training)
    return bool(gates.max() - gates.min() <= 2 * torch.finfo(like.dtype).eps)


@torch.no_grad()
def attention_is_untrained(model: nn.Module) -> bool:
    """Return whether the model has attention, and every block still multiplies its input by one constant."""
    blocks = attention_blocks(model).values()
    if not blocks or any(isinstance(block, Head | Replacement) for block in blocks):
        return False
    if not any(list(block.parameters()) for block in blocks):  # nothing in it could show training
        return _has_graft_tag(model)
    return all(map(_is_constant, blocks))


def _has_graft_tag(model: nn.Module) -> bool:
    return getattr(model, "pretrained_cfg", {}).get("tag", "").startswith(GRAFT_PREFIX)


def neutral_start(block: Attention) -> dict[str, float]:
    """Make a placed block a constant factor, and return what to divide which of the backbone's weights by."""
    gain = block.neutralise()
    if gain != 1 and not (block.compensators or block.site.attached):
        raise ZooError(
            f"{type(block).__name__} starts as a factor of {gain}, which nothing at its insertion point can undo"
        )
    return dict.fromkeys(block.compensators, gain)


def graft(weights: dict[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    """Return a plain backbone's weights, extended so that the model with attention computes the same function."""
    weights = dict(weights)
    for name, block in attention_blocks(model).items():
        weights |= {key: weights[key] / gain for key, gain in neutral_start(block).items() if key in weights}
        weights |= block.state_dict(prefix=f"{name}.")
    return weights


def graft_while_untrained(model: nn.Module, weights: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Let a checkpoint from before `add_attention` load, and give the outputs that it gave. A hook for loading."""
    blocks = {f"{prefix}{name}.": block for name, block in attention_blocks(model).items()}
    if not any(key.startswith(tuple(blocks)) for key in weights) and attention_is_untrained(model):
        for name, block in blocks.items():
            divisors = {prefix + key: gain for key, gain in neutral_start(copy.deepcopy(block)).items()}
            weights |= {key: weights[key] / gain for key, gain in divisors.items() if key in weights}
            weights |= block.state_dict(prefix=name)


def check_keys(weights: dict[str, Tensor], model: nn.Module) -> None:
    """Refuse weights of another network, which timm loads in silence once the classifier differs."""
    classifier = getattr(model, "pretrained_cfg", {}).get("classifier") or "fc"
    heads = tuple(f"{name}." for name in ([classifier] if isinstance(classifier, str) else classifier))
    if not isinstance(getattr(model, "global_pool", None), Head):
        heads += ("global_pool.",)
    ours, theirs = (
        {key for key in keys if not key.startswith(heads) and not key.endswith("num_batches_tracked")}
        for keys in (model.state_dict(), weights)
    )
    problems = {"missing": ours - theirs, "unexpected": theirs - ours}
    if found := [f"{kind} keys {some(sorted(keys))}" for kind, keys in problems.items() if keys]:
        raise RuntimeError(f"the weights do not fit this model: {'; '.join(found)}")


def prepare_weights(weights: dict[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    """Graft the weights if they need it, and check their keys. This is every zoo model's `pretrained_filter_fn`."""
    blocks = tuple(f"{name}." for name in attention_blocks(model))
    cfg = getattr(model, "pretrained_cfg", {})
    exported = "source" in cfg  # and so whole, whatever its tag
    grafts = _has_graft_tag(model) and not exported and not any(key.startswith(blocks) for key in weights)
    weights = graft(weights, model) if grafts else from_timm(weights) if is_timms(cfg) else weights
    check_keys(weights, model)
    if grafts or UNTRAINED in cfg.get("description", ""):
        warn_of_graft(cfg["architecture"])
    return weights


def warn_of_graft(name: str) -> None:
    LOG.warning("%s is a graft: %s until you fine-tune it.", name, UNTRAINED)
