"""The hardware at hand: what it is, and how to use it well."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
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


def choose_device(name: str) -> torch.device:
    """Check a device's name, such as `cpu`, `cuda:1` or `mps`. `auto` is a GPU if there is one."""
    best, name = best_device(), name.strip().lower()
    gpus = torch.accelerator.device_count() if best.type != "cpu" else 0
    names = dict.fromkeys(["auto", "cpu", best.type, *(f"{best.type}:{index}" for index in range(gpus))])
    if name not in names:
        raise ZooError(f"there is no device {name!r} here; choose from {', '.join(names)}")
    return best if name == "auto" else torch.device(name)


def memory_format(device: torch.device) -> torch.memory_format:
    """Return the layout to compute in. On Apple's GPUs, channels-last BN can give wrong gradients (pytorch#175189)."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def hardware(device: torch.device) -> str:
    """Return the name of the GPU or processor."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type != "cpu":
        return f"{platform.machine()} {device.type}"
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
def switched(backend: object, **switches: object) -> Iterator[None]:
    """Set an object's attributes, such as the switches of `torch.backends`, and put them back afterwards."""
    with ExitStack() as undo:
        for name, value in switches.items():
            undo.callback(setattr, backend, name, getattr(backend, name))
            setattr(backend, name, value)
        yield


@contextmanager
def true_fp32() -> Iterator[None]:
    """Keep fp32 products and convolutions out of TF32, whatever the user has set."""
    with (
        switched(torch.backends.cudnn.conv, fp32_precision="ieee"),  # type: ignore[attr-defined]
        switched(torch.backends.cuda.matmul, fp32_precision="ieee"),
    ):
        yield


@contextmanager
def computing_in(precision: str, device: torch.device) -> Iterator[None]:
    """Autocast to a precision. What stays in fp32 is true fp32."""
    with true_fp32(), torch.autocast(device.type, PRECISIONS[precision], enabled=precision != "fp32"):
        yield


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
