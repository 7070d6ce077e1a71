"""Measured speed and memory of inference."""

import statistics
import time
import weakref
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from bp_zoo.machine import best_device, computing_in, hardware, keep_freed_memory

BATCH = 32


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


def _seconds(model: nn.Module, x: Tensor, budget: float) -> float:
    """The median time of a forward pass, after one to warm up."""
    times: list[float] = []
    while len(times) < 4 or sum(times[1:]) < budget:
        start = time.perf_counter()
        model(x).sum().item()  # waits for a GPU
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


@torch.no_grad()
def measure_speed(model: nn.Module, input_size: tuple[int, int, int], budget: float = 1.0) -> dict[str, Any]:
    """Images a second and peak tensor memory at a batch of 32, and the latency of one image, in fp32."""
    keep_freed_memory()
    device = best_device()
    model = model.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    x = torch.randn(BATCH, *input_size, device=device).contiguous(memory_format=torch.channels_last)
    with computing_in("fp32", device):
        rate, latency = BATCH / _seconds(model, x, budget), _seconds(model, x[:1], budget / 2)
        with _PeakMemory([x, *model.parameters(), *model.buffers()]) as memory:
            model(x)
    threads = f", {torch.get_num_threads()} threads" * (device.type == "cpu")
    return {
        "images_per_second": round(rate, 1),
        "latency_ms": round(1000 * latency, 2),
        "peak_mb": round(memory.peak / 1e6, 1),
        "speed_hardware": f"{hardware(device)}{threads}, fp32, channels-last, batch {BATCH}",
    }
