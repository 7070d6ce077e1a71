"""Which optimiser trains each parameter, at what peak rate and with what weight decay."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import nn

from bp_zoo.attention import Head, Replacement
from bp_zoo.models.insertion import attention_blocks
from bp_zoo.schema.recipe import Recipe
from bp_zoo.training.muon import Muon


def backbone_filters(model: Any) -> list[nn.Parameter]:
    """Return the filters of the backbone's convolutions, and of the blocks that stand in for one of those."""
    added = [block for block in attention_blocks(model).values() if not isinstance(block, Replacement)]
    others = {p for module in (*added, model.get_classifier()) for p in module.parameters()}
    filters = [module.weight for module in model.modules() if isinstance(module, nn.Conv2d)]
    return [p for p in filters if isinstance(p, nn.Parameter) and p.requires_grad and p not in others]


def make_optimizers(model: Any, recipe: Recipe, precision: str) -> list[torch.optim.Optimizer]:
    """Return the recipe's optimiser and, if it has a `muon_lr`, Muon for the filters. Each group has a `peak` rate."""
    if not (recipe.muon_lr and (filters := backbone_filters(model))):
        return [_main_optimizer(model, recipe, set())]
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    return [_main_optimizer(model, recipe, set(filters)), Muon(filters, recipe.muon_lr, recipe.muon_momentum, dtype)]


def _main_optimizer(model: Any, recipe: Recipe, left_out: set[nn.Parameter]) -> torch.optim.Optimizer:
    blocks = attention_blocks(model).values()
    peaks: dict[nn.Parameter, float] = {}
    if recipe.head_lr:
        heads = [model.get_classifier(), *(block for block in blocks if isinstance(block, Head))]
        peaks |= {p: recipe.head_lr for head in heads for p in head.parameters()}
    if recipe.gate_lr:
        # Adam's step on a layer's output grows with its number of inputs, and would saturate the wide gates.
        peaks |= {p: recipe.gate_lr / math.sqrt(math.prod(p.shape[1:])) for block in blocks for p in block.parameters()}
        # Behind a sigmoid, inputs vary a quarter as much.
        peaks |= {matrix: 4 * peaks[matrix] for block in blocks for matrix in block.offset_fed()}
    decays: dict[nn.Parameter, float] = {}
    if recipe.block_lr:
        for block in (block for block in blocks if not isinstance(block, Head)):
            gains = block.fixed_gains()
            for matrix in (p for p in block.parameters() if p.ndim > 1):
                peaks[matrix] = recipe.block_lr / gains.get(matrix, 1)
                # Decay is multiplied by the rate, and must not shrink these weights faster than any other.
                decays[matrix] = recipe.weight_decay * recipe.lr / peaks[matrix]
    exempt = {p for block in blocks for p in (block.undecayed() if recipe.decay_blocks else block.parameters())}
    grouped = defaultdict(list)
    for p in model.parameters():
        is_decayed = p not in exempt and (recipe.decay_norms or p.ndim > 1)
        if p.requires_grad and p not in left_out:
            grouped[peaks.get(p, recipe.lr), decays.get(p, recipe.weight_decay) if is_decayed else 0.0].append(p)
    groups = [{"params": params, "peak": peak, "weight_decay": decay} for (peak, decay), params in grouped.items()]
    if recipe.optimizer == "adamw":
        on_cuda = next(model.parameters()).is_cuda
        return torch.optim.AdamW(groups, betas=(recipe.momentum, 0.999), fused=True, capturable=on_cuda)
    optimizer = torch.optim.SGD(groups, momentum=recipe.momentum, nesterov=recipe.nesterov, fused=True)
    # Fused SGD would allocate its momentum unfilled, and leave it so if fp16's scaler skips the first step.
    for params in grouped.values() if recipe.momentum else ():
        for p in params:
            optimizer.state[p]["momentum_buffer"] = torch.zeros_like(p)
    return optimizer
