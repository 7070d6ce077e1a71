"""Where the time goes in the work that has a goal."""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterator

import torch

import bp_zoo
from benchmarks.commands import FAST, SEVEN
from benchmarks.harness import DEVICE, Bench, Line
from benchmarks.steps import CASES, TRAINED, medians, training_step

# An operator is of the first kind that matches its name.
KINDS = {
    "convolutions": "conv",
    "BN": "batch_norm",
    "ReLU": "relu|threshold|clamp_min",
    "pooling": "pool|max|mean|sum",
    "matrix products": "mm$",
    "other operators": "",
}
OUTSIDE = "outside operators"
ROUNDS = 5


def seconds_by_kind(action: Callable[[], object], rounds: int) -> dict[str, float]:
    """Return the seconds that one call spends in each kind of operator, and outside them."""
    with torch.profiler.profile() as profile:
        start = time.perf_counter()
        for _ in range(rounds):
            action()
        if DEVICE != "cpu":
            torch.accelerator.synchronize()
        whole = time.perf_counter() - start
    spent = Counter[str]()
    for event in profile.key_averages():
        if event.key.startswith("aten::"):
            kind = next(kind for kind, pattern in KINDS.items() if re.search(pattern, event.key))
            spent[kind] += event.self_cpu_time_total if DEVICE == "cpu" else event.self_device_time_total
    seconds = {kind: spent[kind] / 1e6 / rounds for kind in KINDS}
    return seconds | {OUTSIDE: whole / rounds - sum(seconds.values())}


def _step(name: str, image_size: int, batch: int) -> dict[str, float]:
    step = training_step(name, image_size, batch)
    medians([step], 1)  # to warm it up
    return seconds_by_kind(step, ROUNDS)


def _shares(work: str, seconds: dict[str, float]) -> Line:
    whole = sum(seconds.values())
    shares = ", ".join(f"{kind} {part / whole:.0%}" for kind, part in seconds.items())
    return Line(f"Profile: {work}", "", f"{whole * 1000:,.0f} ms", shares)


def profiles(bench: Bench) -> Iterator[Line]:
    count = bench.count(500, 2500)
    data = bench.sample("val", count, bench.scratch / "profiled")
    scoring = seconds_by_kind(lambda: bp_zoo.evaluate(SEVEN, data), 1)
    yield _shares(f"loading seven variants and scoring {count:,} images, fp32", scoring)
    for name, image_size, batch in TRAINED:
        yield _shares(f"a step of {name}, {FAST}", _step(name, image_size, batch))
    for backbone, image_size, batch, _ in CASES:
        plain, bp = (_step(name, image_size, batch) for name in (backbone, f"{backbone}_bp"))
        added = ", ".join(f"{kind} {(bp[kind] - plain[kind]) * 1000:+.1f} ms" for kind in bp)
        totals = [f"{sum(each.values()) * 1000:,.0f} ms" for each in (plain, bp)]
        yield Line(f"Profile: what bp adds to a step of {backbone}, {FAST}", totals[0], totals[1], added)
