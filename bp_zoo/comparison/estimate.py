"""How long a run will take and how much memory it needs, from a few real steps."""

import time
from dataclasses import dataclass

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor

from bp_zoo.training.batches import Batches
from bp_zoo.training.learner import Learner
from bp_zoo.training.plan import Plan
from bp_zoo.training.run_folder import Arithmetic

PROCESS_BYTES = 2**30  # the libraries, and the images that a run holds
START_SECONDS = 2


@dataclass(frozen=True)
class Estimate:
    seconds: float
    memory: int


def estimate(plan: Plan, accelerator: Accelerator, arithmetic: Arithmetic) -> Estimate:
    """Take two small steps, which spoils the plan's model, and scale the second to the whole run."""
    precision, accumulate = arithmetic
    recipe, images, device = plan.recipe, plan.images, accelerator.device
    learner = Learner(plan.model, recipe, plan.request.seed, accelerator, precision)
    transform, batch = learner.preprocessing.transform, min(recipe.batch_size, len(images.train))
    affordable = max(8, 2**18 // transform.input_size[1] ** 2) if device.type == "cpu" else batch
    count = max(2, min(batch // accumulate, affordable) // 2 * 2)
    batches = Batches(images.train.take(np.arange(count)), recipe, transform, 0, device, 1)
    kept: dict[int, int] = {}

    def count_saved(tensor: Tensor) -> Tensor:
        kept[tensor.data_ptr()] = tensor.nbytes if tensor.ndim and len(tensor) == count else 0
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(count_saved, lambda tensor: tensor):
        learner.step(0, 0.0, batches.micro_batches(0, [np.arange(count)]), count).tolist()
    start = time.perf_counter()
    learner.step(1, 0.0, batches.micro_batches(1, [np.arange(count)]), count).tolist()
    per_image = (time.perf_counter() - start) / count
    accelerator.free_memory()
    seconds = per_image * recipe.epochs * (len(images.train) + len(images.test) / 3)
    memory = 2 * sum(kept.values()) * batch // accumulate // count + 6 * sum(p.nbytes for p in plan.model.parameters())
    return Estimate(START_SECONDS + seconds, PROCESS_BYTES + memory)


def in_words(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3_600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} seconds"
