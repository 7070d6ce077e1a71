"""A model with its optimiser: one step, and the state that a checkpoint holds."""

import math
from collections import defaultdict
from contextlib import nullcontext
from typing import Any

import torch
from accelerate import Accelerator
from timm.utils import ModelEmaV3
from torch import Tensor, nn

from bp_zoo.data.preprocess import Preprocessing
from bp_zoo.models.insertion import attention_blocks
from bp_zoo.schema.recipe import Recipe
from bp_zoo.training.batches import MODEL, MicroBatch, stream_seed
from bp_zoo.training.cpu_operators import CpuOperators
from bp_zoo.training.tasks import find_task
from bp_zoo.utils.machine import computing_in


def make_optimizer(model: Any, recipe: Recipe) -> torch.optim.Optimizer:
    """Return the recipe's optimiser, with the parameters grouped by their peak rate and their weight decay."""
    blocks = attention_blocks(model).values()
    peaks: dict[nn.Parameter, float] = {}
    if recipe.head_lr:
        peaks |= dict.fromkeys(model.get_classifier().parameters(), recipe.head_lr)
    if recipe.gate_lr:
        # Adam's step on a layer's output grows with its number of inputs, and would saturate the wide gates.
        peaks |= {p: recipe.gate_lr / math.sqrt(p[0].numel()) for block in blocks for p in block.parameters()}
        # Behind a sigmoid, inputs vary a quarter as much.
        peaks |= {matrix: 4 * peaks[matrix] for block in blocks for matrix in block.offset_fed()}
    exempt = {p for block in blocks for p in block.undecayed()}
    grouped = defaultdict(list)
    for p in model.parameters():
        decays = p not in exempt and (recipe.decay_norms or p.ndim > 1)
        grouped[peaks.get(p, recipe.lr), recipe.weight_decay if decays else 0.0].append(p)
    groups = [{"params": params, "peak": peak, "weight_decay": decay} for (peak, decay), params in grouped.items()]
    if recipe.optimizer == "adamw":
        return torch.optim.AdamW(groups, betas=(recipe.momentum, 0.999), fused=True)
    return torch.optim.SGD(groups, momentum=recipe.momentum, nesterov=recipe.nesterov, fused=True)


class Learner:
    def __init__(self, model: Any, recipe: Recipe, seed: int, accelerator: Accelerator, precision: str) -> None:
        self.recipe, self.seed, self.accelerator, self.precision = recipe, seed, accelerator, precision
        self.preprocessing = Preprocessing.of(model)
        self.model = model.to(accelerator.device, memory_format=torch.channels_last)
        self.ema = ModelEmaV3(model, recipe.ema_decay, use_warmup=True) if recipe.ema_decay else None
        self.parallel = accelerator.prepare_model(model)
        self.optimizer = make_optimizer(model, recipe)
        self.scaler = torch.amp.GradScaler(accelerator.device.type, enabled=precision == "fp16")
        self.task = find_task(recipe.task)(model, recipe, seed)
        self.offset_fed = []
        if recipe.optimizer == "adamw":
            self.offset_fed = [matrix for block in attention_blocks(model).values() for matrix in block.offset_fed()]

    @property
    def reported(self) -> Any:
        """The model that is scored and exported."""
        return self.ema.module if self.ema else self.model

    def _forward(self, images: Tensor) -> Tensor:
        with computing_in(self.precision, images.device), CpuOperators() if images.is_cpu else nullcontext():
            return self.parallel(images).float()

    def step(self, step: int, rate_factor: float, micro_batches: list[MicroBatch], batch_size: int) -> Tensor:
        """Learn from this process's micro-batches of a batch. Return their summed loss and their number correct."""
        self.parallel.train()
        torch.manual_seed(stream_seed(self.seed, MODEL, step, self.accelerator.process_index))
        totals = torch.zeros(2, device=self.accelerator.device)
        for number, (pixels, labels) in enumerate(micro_batches, 1):
            images = self.preprocessing.normalise(pixels)
            is_last = number == len(micro_batches)
            with nullcontext() if is_last else self.accelerator.no_sync(self.parallel):
                loss, logits = self.task(self._forward, images, labels, step)
                # Processes average their gradients, and micro-batches may differ in size.
                self.scaler.scale(loss * (self.accelerator.num_processes / batch_size)).backward()
            totals += torch.stack([loss.detach(), (logits.argmax(1) == labels).sum()])
        for matrix in self.offset_fed:
            # Adam moves every entry by about the rate. Fed values near 1/2, a row of C entries would shift its
            # output by C/2 times that, for all images alike. A centred gradient keeps what depends on the image.
            assert matrix.grad is not None
            matrix.grad -= matrix.grad.mean(1, keepdim=True)
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * rate_factor
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        if self.ema:
            self.ema.update(self.model, step=step + 1)
        return totals

    def state(self) -> dict[str, Tensor]:
        tensors = self.model.state_dict(prefix="model/")
        if self.ema:
            tensors |= self.ema.module.state_dict(prefix="ema/")
        for name, parameter in self.model.named_parameters():
            moments = self.optimizer.state.get(parameter, {})
            tensors |= {f"optimizer/{name}/{key}": value for key, value in moments.items() if value is not None}
        return tensors | {f"scaler/{key}": torch.tensor(value) for key, value in self.scaler.state_dict().items()}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        def part(prefix: str) -> dict[str, Tensor]:
            return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}

        self.model.load_state_dict(part("model/"))
        if self.ema:
            self.ema.module.load_state_dict(part("ema/"))
        for name, parameter in self.model.named_parameters():
            for key, value in part(f"optimizer/{name}/").items():
                # Fused optimisers walk memory in order, so a moment must have its parameter's layout.
                blank = torch.empty_like(parameter if key != "step" else value, device=parameter.device)
                self.optimizer.state[parameter][key] = blank.copy_(value)
        if scaler := part("scaler/"):
            self.scaler.load_state_dict({key: value.item() for key, value in scaler.items()})
