"""The processes of a run, as torchrun or `accelerate launch` starts them."""

import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.tracking import get_available_trackers
from accelerate.utils import InitProcessGroupKwargs

from bp_zoo.training.run_folder import RunFolder
from bp_zoo.utils.errors import ZooError
from bp_zoo.utils.machine import best_device

PATIENCE = timedelta(hours=24)  # of the other processes, while the first downloads and checks a large data set


def local_processes() -> int:
    """Return how many of the run's processes share this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def make_accelerator(folder: RunFolder, device: torch.device, trackers: Sequence[str] = ()) -> Accelerator:
    available = [str(tracker) for tracker in get_available_trackers()]
    if unknown := [name for name in trackers if name not in available]:
        choices = ", ".join(available) or "none"
        raise ZooError(f"the tracker {unknown[0]!r} is unknown or not installed; available: {choices}")
    for plugin in ("DeepSpeed", "FSDP", "Megatron_LM"):
        if os.environ.get(f"ACCELERATE_USE_{plugin.upper()}", "").lower() == "true":
            raise ZooError(f"Accelerate's config asks for {plugin}; bp-zoo trains with plain data parallelism only")
    several = int(os.environ.get("WORLD_SIZE", 1)) > 1
    if several and device.index is not None:
        raise ZooError(f"several processes take a GPU each, so --device cannot be {device}; set CUDA_VISIBLE_DEVICES")
    # Without cpu=True, torchrun's processes on a CPU would not cooperate. Precision and a lone process's device are
    # left to the learner, because Accelerate fixes them for the life of the process.
    cpu = (device if several else best_device()).type == "cpu"
    return Accelerator(
        cpu=cpu,
        mixed_precision="no",
        log_with=list(trackers) or None,
        project_dir=folder.path,
        kwargs_handlers=[InitProcessGroupKwargs(timeout=PATIENCE)],
    )


def once_per_machine[R](function: Callable[[], R], accelerator: Accelerator) -> R:
    """Call a function in each machine's first process, and return its result in all of them."""
    if accelerator.num_processes == 1 or local_processes() == 1:
        return function()
    machine, _ = torch.distributed.new_subgroups(local_processes(), timeout=PATIENCE)
    result: list[Any] = [function() if accelerator.is_local_main_process else None]
    torch.distributed.broadcast_object_list(result, group=machine, group_src=0)
    return result[0]
