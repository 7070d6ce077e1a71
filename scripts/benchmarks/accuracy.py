"""Time to an accuracy: the default recipe for small images, against `cifar-30` and against timm's train.py."""

import csv
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.commands import FAST, LOADER_CHOICES, write_class_folders
from benchmarks.harness import Bench, Line, ours
from bp_zoo.data.sources import open_source
from bp_zoo.training.recipe import load_recipe
from bp_zoo.training.run_folder import RunFolder

MODEL, DATA = "cifar_resnet20", "cifar100"
GOAL = 2  # train.py gets this many times our time
TRIAL = 0.25  # of our epochs, over which its settings are compared
TIMM_SETTINGS = {
    "Muon, rate 0.03": ["--opt", "muon", "--lr", 0.03, "--weight-decay", 0.1],
    "Muon, rate 0.01": ["--opt", "muon", "--lr", 0.01, "--weight-decay", 0.1],
    "SGD, rate 0.2": ["--opt", "nesterov", "--lr", 0.2, "--weight-decay", 5e-4, "--opt-kwargs", "fused=True"],
}


def _epochs(bench: Bench, recipe: str) -> int:
    """Return the recipe's epochs, or the benchmark's share of them. The images are always all."""
    return max(2, round(bench.share * load_recipe(recipe).epochs))


def _ours(bench: Bench, recipe: str) -> tuple[float, float]:
    """Return the whole command's seconds, and its top-1. A second call finds both in the first one's folder."""
    out = bench.scratch / recipe
    if not (clock := out.with_suffix(".seconds")).exists():
        length = ["--recipe", recipe, "--epochs", _epochs(bench, recipe)]
        clock.write_text(str(ours("train", MODEL, "--data", DATA, *length, "--out", out).seconds))
    return float(clock.read_text()), RunFolder(out).record()["top1"]


def recipes(bench: Bench) -> Iterator[Line]:
    (fast, fast_top1), (slow, slow_top1) = _ours(bench, "cifar-fast"), _ours(bench, "cifar-30")
    outcomes = f"{slow_top1:.2f} in {slow:.0f} s", f"{fast_top1:.2f} in {fast:.0f} s"
    yield Line(f"Train {MODEL} on CIFAR-100: cifar-30 and cifar-fast", *outcomes, f"{slow / fast:.2f}x")


def time_to_accuracy(bench: Bench) -> Iterator[Line]:
    """Try each of train.py's settings briefly, then give the best one as many epochs as fit the goal's time."""
    data, source = bench.scratch / "cifar100-files", open_source(DATA)
    for split, folder in (("train", "train"), ("test", "validation")):
        write_class_folders(source.read(split), data / folder)
    flags = ["--data-dir", data, "--model", MODEL, "--num-classes", 100, "-b", 128, "-j", LOADER_CHOICES[0]]
    flags += ["--scale", 0.8, 1, "--color-jitter", 0, "--smoothing", load_recipe("cifar-fast").label_smoothing]
    flags += ["--sched", "poly", "--decay-rate", 1, "--sched-on-updates"]  # a linear decay, as ours
    flags += ["--train-img-sizes", *sorted(set(load_recipe("cifar-fast").sizes)), "--val-interval", 10**6]
    one_step = ["--epochs", 1, "--warmup-epochs", 0, "--train-steps-per-epoch", 1]
    start = bench.timms("train.py", FAST, *flags, *one_step, "--output", bench.scratch / "timm").seconds

    def theirs(setting: str, length: int) -> tuple[float, float]:
        """Return the whole command's seconds, and its top-1."""
        output = Path(tempfile.mkdtemp(dir=bench.scratch))
        schedule = ["--epochs", length, "--warmup-epochs", 1, "--train-size-schedule", "progressive"]
        took = bench.timms("train.py", FAST, *flags, *TIMM_SETTINGS[setting], *schedule, "--output", output).seconds
        with next(output.glob("*/summary.csv")).open() as summary:
            return took, float(list(csv.DictReader(summary))[-1]["eval_top1"])

    trials, short = {}, max(2, round(TRIAL * _epochs(bench, "cifar-fast")))
    for setting in TIMM_SETTINGS:
        took, reached = trials[setting] = theirs(setting, short)
        yield Line(f"Trial: {short} epochs of train.py with {setting}", f"{reached:.2f} in {took:.0f} s", "", "")
    best = max(trials, key=lambda setting: trials[setting][1])
    seconds, top1 = _ours(bench, "cifar-fast")
    epochs = max(2, math.ceil(short * (GOAL * seconds - start) / (trials[best][0] - start)))
    took, reached = theirs(best, epochs)
    yield Line(
        f"Train {MODEL} on CIFAR-100: {epochs} epochs of train.py with {best}; ours {_epochs(bench, 'cifar-fast')}",
        f"{reached:.2f} in {took:.0f} s",
        f"{top1:.2f} in {seconds:.0f} s",
        f"{'more' if reached < top1 else 'no more'} than {took / seconds:.2f}x",
    )
