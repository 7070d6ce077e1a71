"""A model with its optimisers: one step, and the state that a checkpoint holds."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import chain
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from numpy.typing import NDArray
from timm.utils import ModelEmaV3
from torch import Tensor

from bp_zoo.data.preprocess import Preprocessing, resized
from bp_zoo.models.insertion import attention_blocks
from bp_zoo.schema.recipe import Recipe
from bp_zoo.training.batches import MODEL, MicroBatch, stream_seed
from bp_zoo.training.cpu_operators import cpu_operators
from bp_zoo.training.optimizers import make_optimizers
from bp_zoo.training.replay import MAX_PIXELS, Replay, is_replayable
from bp_zoo.training.tasks import find_task
from bp_zoo.utils.feeding import upload
from bp_zoo.utils.machine import computing_in, memory_format, switched, true_fp32


class Learner:
    def __init__(
        self, model: Any, recipe: Recipe, seed: int, accelerator: Accelerator, device: torch.device, precision: str
    ) -> None:
        self.recipe, self.seed, self.accelerator = recipe, seed, accelerator
        self.device, self.precision = device, precision
        self.preprocessing = Preprocessing.of(model)
        self.model = model.to(device, memory_format=memory_format(device))
        self.ema = ModelEmaV3(model, recipe.ema_decay, use_warmup=True) if recipe.ema_decay else None
        self.parallel = accelerator.prepare_model(model, device_placement=False)
        self.optimizers = make_optimizers(model, recipe, precision)
        self.scaler = torch.amp.GradScaler(device.type, enabled=precision == "fp16")
        self.task = find_task(recipe.task)(model, recipe, seed)
        added = {module for block in attention_blocks(model).values() for module in block.modules()}
        norms = [each for each in model.modules() if getattr(each, "track_running_stats", False) and each not in added]
        self.frozen = norms if recipe.pretrained and recipe.freeze_statistics else []
        self.offset_fed = []
        if recipe.optimizer == "adamw":
            self.offset_fed = [matrix for block in attention_blocks(model).values() for matrix in block.offset_fed()]
        self.is_small = recipe.batch_size * self.preprocessing.transform.input_size[1] ** 2 <= MAX_PIXELS
        self.replays = (
            device.type == "cuda"
            and self.is_small
            and self.parallel is model
            and precision != "fp16"
            and self.task.is_replayable
            and is_replayable(model)
        )
        self.margins: Tensor | None = None
        self.train_at(None)
        if device.type == "cuda":
            # A graph draws from the state that it was recorded with, so runs that share a card each need their own.
            self.generator = torch.cuda.default_generators[next(model.parameters()).device.index]
            self.random_state = self.generator.clone_state()

    @property
    def reported(self) -> Any:
        """The model that is scored and exported."""
        return self.ema.module if self.ema else self.model

    def favour_rare_classes(self, labels: NDArray[np.int64]) -> None:
        """Have a class with under half the images of the largest win by a margin in training (Menon and others, 2021).

        The margin is the logarithm of that shortfall. Fine-tuning would otherwise drift towards the common classes.
        """
        counts = np.bincount(labels, minlength=self.model.num_classes)
        margins = np.log(np.maximum(counts.max() / 2 / np.where(counts, counts, np.inf), 1))
        self.margins = upload(margins.astype(np.float32), self.device)

    def train_at(self, size: int | None) -> None:
        """Resize the images of the coming steps to `size`, or leave them as they come. This frees any CUDA graph."""
        self.size, self.replay = size, Replay()

    def step(self, step: int, rate_factor: float, micro_batches: list[MicroBatch], batch_size: int) -> Tensor:
        """Learn from this process's micro-batches of a batch. Return their summed loss and their number correct."""

        def learn(factor: float | Tensor, *tensors: Tensor) -> Tensor:
            # Tuning pays on large maps only, and may pick other kernels next time, and so other last bits.
            tuning = switched(torch.backends.cudnn, benchmark=not self.is_small, deterministic=self.is_small)
            with true_fp32(), tuning:
                totals = self._backward(step, list(zip(tensors[::2], tensors[1::2], strict=True)), batch_size)
                self._update(factor)
            return totals

        seed = stream_seed(self.seed, MODEL, step, self.accelerator.process_index)
        tensors = [upload(tensor, self.device) for tensor in chain(*micro_batches)]
        if self.device.type == "cuda":
            self.generator.graphsafe_set_state(self.random_state)
            self.generator.manual_seed(seed)
            torch.default_generator.manual_seed(seed)
            tensors.insert(0, torch.full((), rate_factor, device=self.device))
            totals = self.replay(learn, *tensors) if self.replays else learn(*tensors)
        else:
            torch.manual_seed(seed)
            totals = learn(rate_factor, *tensors)
        if self.ema:
            self.ema.update(self.model, step=step + 1)
        return totals

    def _forward(self, images: Tensor, network: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        with computing_in(self.precision, images.device), cpu_operators() if images.is_cpu else nullcontext():
            if network is not None:
                return network(images).float()
            logits = self.parallel(images).float()
        return logits if self.margins is None else logits - self.margins

    def _backward(self, step: int, micro_batches: list[MicroBatch], batch_size: int) -> Tensor:
        self.parallel.train()
        for norm in self.frozen:
            norm.training = False
        totals = torch.zeros(2, device=self.device)
        for number, (pixels, labels) in enumerate(micro_batches, 1):
            images = resized(self.preprocessing.normalise(pixels), self.size)
            is_last = number == len(micro_batches)
            with nullcontext() if is_last else self.accelerator.no_sync(self.parallel):
                loss, logits = self.task(self._forward, images, labels, step)
                # Processes average their gradients, and micro-batches may differ in size.
                self.scaler.scale(loss * (self.accelerator.num_processes / batch_size)).backward()
            totals += torch.stack([loss.detach(), (logits.argmax(1) == labels).sum()])
        return totals

    def _update(self, rate_factor: float | Tensor) -> None:
        for optimizer in self.optimizers:
            self.scaler.unscale_(optimizer)
        self.task.adjust_gradients()
        for matrix in self.offset_fed:
            # Adam moves every entry by about the rate. Fed values near 1/2, a row of C entries would shift its
            # output by C/2 times that, for all images alike. A centred gradient keeps what depends on the image.
            assert matrix.grad is not None
            matrix.grad -= matrix.grad.mean(1, keepdim=True)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group["peak"] * rate_factor
            self.scaler.step(optimizer)
        self.scaler.update()
        self.model.zero_grad()

    def _moments(self) -> Iterator[tuple[str, Tensor, dict[str, Tensor]]]:
        """Yield each trained parameter's prefix in a checkpoint, the parameter, and its optimiser's state for it."""
        owners = {p: each for each in self.optimizers for group in each.param_groups for p in group["params"]}
        for name, parameter in self.model.named_parameters():
            if parameter in owners:
                yield f"optimizer/{name}/", parameter, owners[parameter].state[parameter]

    def state(self) -> dict[str, Tensor]:
        tensors = self.model.state_dict(prefix="model/")
        if self.ema:
            tensors |= self.ema.module.state_dict(prefix="ema/")
        for prefix, _, moments in self._moments():
            tensors |= {prefix + key: value for key, value in moments.items() if value is not None}
        return tensors | {f"scaler/{key}": torch.tensor(value) for key, value in self.scaler.state_dict().items()}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        def part(prefix: str) -> dict[str, Tensor]:
            return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}

        self.model.load_state_dict(part("model/"))
        if self.ema:
            self.ema.module.load_state_dict(part("ema/"))
        for prefix, parameter, moments in self._moments():
            for key, value in part(prefix).items():
                # Fused optimisers walk memory in order, so a moment must have its parameter's layout.
                blank = torch.empty_like(parameter if key != "step" else value, device=parameter.device)
                moments.setdefault(key, blank).copy_(value)
        if scaler := part("scaler/"):
            self.scaler.load_state_dict({key: value.item() for key, value in scaler.items()})
