"""How long a run will take and how much memory it needs, from a few real steps."""

import time
from typing import NamedTuple

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor

from bp_zoo.data.preprocess import Pixels
from bp_zoo.training.batches import Batches
from bp_zoo.training.learner import Learner
from bp_zoo.training.plan import Plan
from bp_zoo.training.replay import WARM_UP
from bp_zoo.training.run_folder import Arithmetic
from bp_zoo.utils.machine import keep_freed_memory

PROCESS_BYTES = 2**30  # the libraries, and the images that a run holds
START_SECONDS = 2


class Estimate(NamedTuple):
    seconds: float
    memory: int
    shares_a_gpu: bool = False  # it is small, and its images are on the card: it leaves most of a GPU idle


def estimate(
    plan: Plan, accelerator: Accelerator, device: torch.device, arithmetic: Arithmetic, readers: int
) -> Estimate:
    """Take a few small steps, which spoils the plan's model, and scale the last to the whole run."""
    keep_freed_memory()
    precision, accumulate = arithmetic
    recipe, images, on_cpu = plan.recipe, plan.images, device.type == "cpu"
    learner = Learner(plan.model, recipe, plan.request.seed, accelerator, device, precision)
    transform, batch = learner.preprocessing.transform, min(recipe.batch_size, len(images.train))
    size = transform.input_size[1]
    count = max(2, min(batch // accumulate, max(8, 2**18 // size**2) if on_cpu else batch) // 2 * 2)
    sample = images.train.take(np.arange(count))
    pixels = Pixels(sample, transform, device, 1) if recipe.augment == "pad-crop" else None
    batches = Batches(sample, recipe.model_copy(update={"sizes": []}), transform, 0, pixels)
    start = time.perf_counter()
    micro_batches = batches.micro_batches(0, [np.arange(count)])
    reading = (time.perf_counter() - start) / readers
    kept: dict[int, int] = {}

    def count_saved(tensor: Tensor) -> Tensor:
        kept[tensor.data_ptr()] = tensor.nbytes if tensor.ndim and len(tensor) == count else 0
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(count_saved, lambda tensor: tensor):
        learner.step(0, 0.0, micro_batches, count).tolist()
    for step in range(1, 2 if on_cpu else WARM_UP + 3):
        start = time.perf_counter()
        learner.step(step, 0.0, micro_batches, count).tolist()
    computing = time.perf_counter() - start
    learner.train_at(None)
    accelerator.free_memory()
    full_epochs = sum(((recipe.size_in(epoch) or size) / size) ** 2 for epoch in range(recipe.epochs))
    per_image = (computing + reading if on_cpu else max(computing, reading)) / count
    seconds = per_image * full_epochs * (len(images.train) + len(images.test) / 3)
    memory = 2 * sum(kept.values()) * batch // accumulate // count + 6 * sum(p.nbytes for p in plan.model.parameters())
    return Estimate(START_SECONDS + seconds, PROCESS_BYTES + memory, learner.replays and pixels is not None)


def in_words(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3_600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} seconds"
