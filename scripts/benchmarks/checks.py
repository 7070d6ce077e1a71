"""Checks that a GPU computes what the CPU does. On a CPU they run too, as a rehearsal."""

import copy
from collections.abc import Iterator
from contextlib import suppress
from unittest.mock import patch

import torch
from safetensors.torch import load_file

import bp_zoo
from benchmarks.harness import DEVICE, Bench, Line
from bp_zoo.attention import BLOCKS
from bp_zoo.training.loop import Loop
from bp_zoo.utils.errors import Stopped
from bp_zoo.utils.machine import PRECISIONS, computing_in

TOLERANCES = {"fp32": 1e-4, "fp16": 0.05, "bf16": 0.2}  # of the norm; rounding flips a few ReLUs and maxima


def verdict(passed: bool) -> str:
    return "passed" if passed else "FAILED"


def _output_and_gradient(block: torch.nn.Module, x: torch.Tensor, precision: str) -> list[torch.Tensor]:
    x = x.clone().requires_grad_()
    with computing_in(precision, x.device):
        y = block(x)
    with computing_in("fp32", x.device):
        wanted = [x, *(p for p in block.parameters() if p.requires_grad)]
        gradients = torch.autograd.grad(y.to(torch.float64).square().sum() / 64, wanted, materialize_grads=True)
    return [y.detach().double().cpu(), torch.cat([g.flatten() for g in gradients]).double().cpu()]


def agreement(bench: Bench) -> Iterator[Line]:
    """Each block's output and gradients, channels-last on the device, against plain float64 on the CPU."""
    torch.manual_seed(0)
    x, errors = torch.randn(4, 64, 7, 7).bfloat16() / 2, dict.fromkeys(TOLERANCES, torch.tensor(0.0))
    for entry in BLOCKS.values():
        block = entry.sample().eval()
        for parameter in block.parameters():  # away from any neutral start
            parameter.data += 0.05 * torch.randn_like(parameter)
        exact = _output_and_gradient(copy.deepcopy(block).double(), x.double(), "fp32")
        for precision, dtype in PRECISIONS.items():
            found = _output_and_gradient(
                block.to(DEVICE), x.to(DEVICE, dtype, memory_format=torch.channels_last), precision
            )
            for got, wanted in zip(found, exact, strict=True):
                errors[precision] = errors[precision].maximum((got - wanted).norm() / wanted.norm())
    for precision, error in errors.items():
        limit = TOLERANCES[precision]
        yield Line(
            f"Worst relative error of any block, {precision}", f"{limit}", f"{error:.1e}", verdict(bool(error < limit))
        )


def resuming(bench: Bench) -> Iterator[Line]:
    """A run stopped after its second epoch ends as an unbroken one does, with deterministic convolutions."""
    real = Loop._epoch

    def stopping(loop: Loop, folder, state, stop) -> None:  # type: ignore[no-untyped-def]
        if len(state.metrics) == 2:
            stop.set()
        real(loop, folder, state, stop)

    for precision in ("bf16", "fp16") if DEVICE != "cpu" else ("auto",):
        whole, broken = bench.scratch / f"whole-{precision}", bench.scratch / f"broken-{precision}"
        with torch.backends.cudnn.flags(enabled=True, deterministic=True):
            top1 = bp_zoo.train("cifar_resnet20_bp", "digits", whole, precision=precision)["top1"]
            with patch.object(Loop, "_epoch", stopping), suppress(Stopped):
                bp_zoo.train("cifar_resnet20_bp", "digits", broken, precision=precision)
            stopped = (broken / "checkpoint.safetensors").exists()
            bp_zoo.train("cifar_resnet20_bp", "digits", broken, precision=precision)
        first, second = (load_file(folder / "model" / "model.safetensors") for folder in (whole, broken))
        gap = max(float((first[key] - second[key]).abs().max()) for key in first)
        outcome = verdict(stopped and gap < 1e-5 and top1 > 95)
        yield Line(
            f"Train on digits and resume, {precision}", f"top-1 {top1:.1f}", f"weights within {gap:.1e}", outcome
        )
