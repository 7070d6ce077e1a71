"""The hardware at hand: what it is, and how to use it well."""

import ctypes
import os
import platform
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import torch

from bp_zoo.utils.errors import ZooError
from bp_zoo.utils.version import __version__

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def cores() -> int:
    """Return the cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def hardware(device: torch.device) -> str:
    """Return the name of the GPU or processor."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.machine())


def versions() -> dict[str, str]:
    packages = ("torch", "timm", "accelerate", "numpy", "pillow")
    return {"python": platform.python_version(), "bp-zoo": __version__} | {name: version(name) for name in packages}


def choose_precision(name: str, device: torch.device) -> str:
    """Check a precision's name. `auto` is the fastest that the device runs natively."""
    if name in PRECISIONS:
        return name
    if name != "auto":
        raise ZooError(f"precision must be auto or one of {', '.join(PRECISIONS)}, not {name!r}")
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16") else "fp32"


@contextmanager
def computing_in(precision: str, device: torch.device) -> Iterator[None]:
    """Autocast to a precision. fp32 is true fp32: GPUs would otherwise convolve in TF32."""
    before = torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    try:
        with torch.autocast(device.type, PRECISIONS[precision], enabled=precision != "fp32"):
            yield
    finally:
        torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32 = before


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def keep_freed_memory() -> None:
    """Have glibc reuse freed activations. By default it returns them, and each step pays for new pages."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**29)


def threaded[T, R](function: Callable[[T], R], items: Iterable[T], threads: int) -> Generator[R]:
    """Map a function on threads, in order, and never more than a few results ahead of the reader."""
    pool = ThreadPoolExecutor(threads)
    waiting: deque[Future[R]] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def feeding[T, R](function: Callable[[T], R], items: Sequence[T], threads: int, device: torch.device) -> Generator[R]:
    """Map a function that prepares batches: beside a GPU's work, but in turns with a CPU's.

    A CPU's threads wait for each other at every operator, so one that shares its core holds up all of them.
    """
    if device.type != "cpu":
        yield from threaded(function, items, threads)
    elif threads == 1:
        yield from map(function, items)
    else:
        with ThreadPoolExecutor(threads) as pool:
            for start in range(0, len(items), threads):
                yield from list(pool.map(function, items[start : start + threads]))


def batched(count: int, size: int) -> list[range]:
    """Return the indices below `count`, in runs of `size`."""
    return [range(start, min(start + size, count)) for start in range(0, count, size)]
