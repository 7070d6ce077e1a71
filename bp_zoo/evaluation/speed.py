"""Measured speed and memory of inference."""

import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from bp_zoo.schema.score import Speed
from bp_zoo.utils.console import progress
from bp_zoo.utils.machine import best_device, computing_in, hardware, keep_freed_memory
from bp_zoo.utils.private import TorchDispatchMode

BATCH = 32
ROUNDS = 8


@dataclass(frozen=True)
class TimedModel:
    """A model to time. It is built anew for each turn, so that only one is in memory."""

    build: Callable[[], nn.Module]
    input_size: Sequence[int]


class _PeakMemory(TorchDispatchMode):
    """The most bytes that the tensors made inside it hold at one time, on any device."""

    def __init__(self, existing: list[Tensor]) -> None:
        super().__init__()
        self.alive = {tensor.untyped_storage().data_ptr(): tensor.nbytes for tensor in existing}
        self.peak = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **kwargs or {})
        for tensor in result if isinstance(result, tuple | list) else [result]:
            if isinstance(tensor, Tensor) and (storage := tensor.untyped_storage()).data_ptr() not in self.alive:
                self.alive[storage.data_ptr()] = storage.nbytes()
                weakref.finalize(storage, self.alive.pop, storage.data_ptr())
        self.peak = max(self.peak, sum(self.alive.values()))
        return result


def _fastest(model: nn.Module, x: Tensor, budget: float) -> float:
    """Return the seconds of the fastest forward pass among those that fit the budget, after one to warm up."""
    times: list[float] = []
    while len(times) < 2 or sum(times[1:]) < budget:
        start = time.perf_counter()
        model(x).sum().item()  # waits for a GPU
        times.append(time.perf_counter() - start)
    return min(times[1:])


@torch.no_grad()
def _turn(timed: TimedModel, device: torch.device, budget: float, with_memory: bool) -> tuple[float, float, int]:
    """Return the seconds for a batch, the seconds for one image and, if asked, the peak bytes for a batch."""
    model = timed.build().eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    x = torch.randn(BATCH, *timed.input_size, device=device).contiguous(memory_format=torch.channels_last)
    memory = _PeakMemory([x, *model.parameters(), *model.buffers()])
    with computing_in("fp32", device):
        batch, single = _fastest(model, x, budget), _fastest(model, x[:1], budget / 2)
        if with_memory:
            with memory:
                model(x)
    return batch, single, memory.peak


def measure_speeds(models: Mapping[str, TimedModel], rounds: int = ROUNDS, budget: float = 0.3) -> dict[str, Speed]:
    """For each model, return images a second and peak memory at a batch of 32, and the latency of one image, in fp32.

    A machine's speed drifts, and other work only ever slows it. So the models take turns, and each keeps its fastest
    pass of all the rounds.
    """
    keep_freed_memory()
    device = best_device()
    turns = defaultdict(list)
    with progress("measuring speed", rounds * len(models)) as advance:
        for number, name in product(range(rounds), models):
            turns[name].append(_turn(models[name], device, budget, with_memory=number == 0))
            advance(1)
    threads = f", {torch.get_num_threads()} threads" if device.type == "cpu" else ""
    speeds: dict[str, Speed] = {}
    for name, own in turns.items():
        batches, singles, peaks = zip(*own, strict=True)
        speeds[name] = {
            "images_per_second": round(BATCH / min(batches), 1),
            "latency_ms": round(1000 * min(singles), 2),
            "peak_mb": round(peaks[0] / 1e6, 1),
            "speed_hardware": f"{hardware(device)}{threads}, fp32, channels-last, batch {BATCH}",
        }
    return speeds
