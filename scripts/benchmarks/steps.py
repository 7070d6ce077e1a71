"""Single steps in this process: what a block adds, and how close the work is to the processor's limit."""

import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import timm
import torch
import torch.nn.functional as F
from accelerate import Accelerator
from torch import Tensor

from benchmarks.commands import FAST
from benchmarks.harness import DEVICE, Bench, Line
from bp_zoo.evaluation.cost import cost
from bp_zoo.models.insertion import attention_blocks
from bp_zoo.training.learner import Learner
from bp_zoo.training.recipe import load_recipe
from bp_zoo.utils.machine import PRECISIONS, computing_in, keep_freed_memory

CASES = (
    ("resnet18", 224, 64 if DEVICE == "cpu" else 256, 9),
    ("cifar_resnet20", 32, 128, 60),
)  # image_size, batch, rounds
TRAINED = (("cifar_resnet20_bp", 32, 128), ("cifar_resnet18_bp", 32, 128), ("resnet18_bp", 224, 32))


def medians(actions: list[Callable[[], object]], rounds: int) -> list[float]:
    """Each action's median seconds. They take turns, so that a drifting machine treats them alike."""
    times: list[list[float]] = [[] for _ in actions]
    for _ in range(rounds + 2):
        for action, own in zip(actions, times, strict=True):
            start = time.perf_counter()
            action()
            if DEVICE != "cpu":
                torch.accelerator.synchronize()
            own.append(time.perf_counter() - start)
    return [statistics.median(own[2:]) for own in times]


def training_step(name: str, image_size: int, batch: int) -> Callable[[], object]:
    """The trainer's own step, on random pixels."""
    keep_freed_memory()
    model: Any = timm.create_model(name, zero_init_last=False)
    model.pretrained_cfg["input_size"] = (3, image_size, image_size)
    recipe, accelerator = load_recipe("cifar-30", batch_size=batch), Accelerator(cpu=DEVICE == "cpu")
    learner = Learner(model, recipe, 0, accelerator, torch.device(DEVICE), FAST)
    pixels = torch.randint(256, (batch, image_size, image_size, 3), dtype=torch.uint8, device=DEVICE)
    labels = torch.randint(10, (batch,), device=DEVICE)
    return lambda: learner.step(0, 0.001, [(pixels, labels)], batch)


def overhead(bench: Bench) -> Iterator[Line]:
    for backbone, image_size, batch, rounds in CASES:
        steps = [training_step(name, image_size, batch) for name in (backbone, f"{backbone}_bp")]
        plain, bp = medians(steps, max(1, bench.count(rounds, 30)))
        work = f"A step of {backbone}_bp over plain, {image_size} px, batch {batch}, {FAST}"
        yield Line(work, f"{plain * 1000:.1f} ms", f"{bp * 1000:.1f} ms", f"{bp / plain - 1:+.1%}")


def _peak(precision: str) -> float:
    """Multiply-adds a second of a large convolution, the best that this machine does."""
    like = {"dtype": PRECISIONS[precision], "device": DEVICE, "memory_format": torch.channels_last}
    x = torch.randn(16 if DEVICE == "cpu" else 512, 256, 56, 56).to(**like)  # type: ignore[call-overload]
    weight = torch.randn(256, 256, 3, 3).to(**like)  # type: ignore[call-overload]
    with computing_in("fp32", x.device):
        return len(x) * 54 * 54 * weight.numel() / medians([lambda: F.conv2d(x, weight)], 5)[0]


def limits(bench: Bench) -> Iterator[Line]:
    """The speed at which a network's multiply-adds alone would run at the peak. Training needs three times as many."""
    peaks = {precision: _peak(precision) for precision in dict.fromkeys(("fp32", FAST))}

    def macs(name: str, image_size: int) -> int:
        return cost(timm.create_model(name), (3, image_size, image_size))["macs"]

    for precision, peak in peaks.items():
        seconds = 7 * 2500 * macs("resnet18", 224) / peak
        yield Line(
            f"Limit: scoring seven variants on 2,500 images, {precision}",
            f"{peak / 1e9:,.0f} GMAC/s",
            f"{seconds:.0f} s",
            "",
        )
    for name, image_size, _ in TRAINED:
        rate = peaks[FAST] / 3 / macs(name, image_size)
        yield Line(f"Limit: training {name}, {FAST}", f"{peaks[FAST] / 1e9:,.0f} GMAC/s", f"{rate:,.0f}/s", "")


def block_limits(bench: Bench) -> Iterator[Line]:
    """The least that bp can add to a step: its matrix products, and reading or writing each map seven times.

    That is one read to pool, a read and a write to gate, two reads for the gate's gradient, and a read and a write for
    the input's. Here they are three and a half plain copies.
    """
    for backbone, image_size, batch, _ in CASES:
        model = timm.create_model(f"{backbone}_bp").to(DEVICE)
        maps: list[Tensor] = []
        blocks = list(attention_blocks(model).values())
        for block in blocks:
            block.register_forward_pre_hook(
                lambda _, inputs, keep=maps.append: keep(inputs[0].detach().to(PRECISIONS[FAST]))
            )
        with torch.no_grad():
            model(torch.randn(batch, 3, image_size, image_size, device=DEVICE))

        def copies(maps: list[Tensor] = maps) -> None:
            for x in maps:
                x.clone()

        def products(blocks: list[Any] = blocks, maps: list[Tensor] = maps) -> None:
            with computing_in(FAST, maps[0].device):
                pooled = [x[:, :, 0, 0].contiguous().requires_grad_() for x in maps]
                outputs = [block.pointwise(block.fc2(block.fc1(p))) for block, p in zip(blocks, pooled, strict=True)]
            torch.autograd.backward(outputs, outputs)

        actions: list[Callable[[], object]] = [training_step(backbone, image_size, batch), copies, products]
        plain, copying, multiplying = medians(actions, 5)
        parts = f"{3.5 * copying * 1000:.1f} ms of memory traffic and {multiplying * 1000:.1f} ms of products"
        yield Line(
            f"Limit: what bp adds to {backbone}",
            f"{plain * 1000:.1f} ms",
            parts,
            f"{(3.5 * copying + multiplying) / plain:+.1%}",
        )
