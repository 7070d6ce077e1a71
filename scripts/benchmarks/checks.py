"""Checks that a GPU computes what the CPU does. On a CPU they run too, as a rehearsal."""

import copy
import signal
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import timm
import torch
from accelerate import Accelerator

import bp_zoo
from benchmarks.harness import DEVICE, Bench, Line
from bp_zoo.attention import BLOCKS
from bp_zoo.schema.model import PLAIN, architecture
from bp_zoo.training.learner import Learner
from bp_zoo.training.recipe import RECIPES, load_recipe
from bp_zoo.training.run_folder import RunFolder
from bp_zoo.utils.errors import Stopped
from bp_zoo.utils.machine import PRECISIONS, computing_in, using_threads
from bp_zoo.utils.turns import taking_turns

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


def _weights(folder: Path) -> bytes:
    return (folder / "model" / "model.safetensors").read_bytes()


def _fast_digits(bench: Bench) -> Path:
    """Return a recipe for the digits that has Muon, two sizes and an average of the weights."""
    recipe = bench.scratch / "fast-digits.toml"
    extra = "muon_lr = 0.05\nsizes = [12, 16]\npadding_mode = 'reflect'\nema_decay = 0.5\n"
    recipe.write_text((RECIPES / "digits.toml").read_text() + extra)
    return recipe


def resuming(bench: Bench) -> Iterator[Line]:
    """A run that is stopped inside its third epoch ends exactly as an unbroken one does."""
    real = Learner.step

    def stopping(learner: Learner, step: int, *arguments: Any) -> torch.Tensor:
        if step == 50:
            signal.raise_signal(signal.SIGINT)
        return real(learner, step, *arguments)

    for precision in PRECISIONS if DEVICE != "cpu" else ("auto",):
        whole, broken = bench.scratch / f"whole-{precision}", bench.scratch / f"broken-{precision}"
        train = partial(bp_zoo.train, "cifar_resnet20_bp", "digits", recipe=_fast_digits(bench), precision=precision)
        top1 = train(whole)["top1"]
        with patch.object(Learner, "step", stopping), suppress(Stopped):
            train(broken)
        stopped = (broken / "checkpoint.safetensors").exists()
        train(broken)
        same = _weights(whole) == _weights(broken)
        outcome = verdict(stopped and same and top1 > 95)
        yield Line(f"Train on digits and resume, {precision}", f"top-1 {top1:.1f}", f"same weights: {same}", outcome)


def replaying(bench: Bench, blocks: Sequence[str] = (PLAIN, *BLOCKS)) -> Iterator[Line]:
    """Steps that are replayed as a CUDA graph give the weights that ordinary steps give, with every block."""
    if DEVICE != "cuda":
        return
    device, differing, unrecorded = torch.device(DEVICE), [], []
    for block in blocks:
        learners = []
        for replays in (False, True):
            torch.manual_seed(0)
            model = timm.create_model(architecture("cifar_resnet20", block), zero_init_last=False)
            batches = [(torch.randint(256, (16, 32, 32, 3)).byte(), torch.randint(10, (16,))) for _ in range(6)]
            with taking_turns(device):
                learner = Learner(model, load_recipe("cifar-fast"), 0, Accelerator(), device, "bf16")
                learner.replays = replays
                for step, batch in enumerate(batches):
                    learner.step(step, 0.1 * step, [batch], 16).tolist()
            learners.append(learner)
        ordinary, replayed = (learner.state() for learner in learners)
        differing += [block] * any(not torch.equal(ordinary[key], replayed[key]) for key in ordinary)
        unrecorded += [block] * (learners[1].replay.graph is None)
    found = f"differing: {differing}; not recorded: {unrecorded}"
    yield Line(f"Replay six steps of {len(blocks)} networks", "the same weights", found, verdict(not differing))


def sharing(bench: Bench) -> Iterator[Line]:
    """A run that shares the machine with others ends exactly as it does alone. adl draws random numbers."""
    out, recipe = bench.scratch / "shared", _fast_digits(bench)
    failures = bp_zoo.compare("digits", out, blocks=["bp", "adl"], seeds=3, recipe=recipe).failures
    same = []
    for model in ("cifar_resnet20_bp", "cifar_resnet20_adl"):
        with using_threads(RunFolder(out / model / "seed1").record()["setup"]["threads"]):
            bp_zoo.train(model, "digits", bench.scratch / model, recipe=recipe, seed=1)
        same.append(_weights(bench.scratch / model) == _weights(out / model / "seed1"))
    yield Line("Train nine runs together", "alone", f"same weights: {all(same)}", verdict(all(same) and not failures))
