"""Whole commands: scoring and training against timm's scripts, and memory."""

import json
import re
import statistics
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import timm
from PIL import Image

import bp_zoo
from benchmarks.harness import DEVICE, Bench, Finished, Line, ours, run
from bp_zoo.data.image_set import ImageSet
from bp_zoo.data.labels import imagenet_classes
from bp_zoo.data.sources import open_source
from bp_zoo.training.run_folder import RunFolder
from bp_zoo.utils.machine import best_device, choose_precision, cores

SEVEN = ["resnet18", *(f"resnet18_{block}" for block in ("bp", "se", "cbam", "srm", "eca", "fca"))]
FAST = choose_precision("auto", best_device()).replace("fp16", "fp32")
WORKERS = max(1, cores() - 1)
LOADER_CHOICES = (0, WORKERS) if DEVICE == "cpu" else (WORKERS,)  # on a CPU, a worker competes with the model


def _scoring(bench: Bench, precision: str) -> Line:
    count = bench.count(2500, 2500)
    data = bench.sample("val", count, bench.scratch / f"scoring-{precision}")
    class_map = bench.scratch / "classes.txt"
    class_map.write_text("\n".join(imagenet_classes()))
    flags = ["--data-dir", data, "--class-map", class_map, "--pretrained", "--use-train-size"]
    flags += ["-b", 8 if DEVICE == "cpu" else 256]  # on a CPU, small batches stay in the cache

    def validated(model: str, workers: int) -> Finished:
        return bench.timms("validate.py", precision, "--model", model, "-j", workers, *flags)

    trials = {workers: validated(SEVEN[0], workers) for workers in LOADER_CHOICES}
    best = min(trials, key=lambda workers: trials[workers].seconds)
    theirs = [trials[best], *(validated(model, best) for model in SEVEN[1:])]
    mine = ours("eval", *SEVEN, "--data", data, "--precision", precision, "--json")
    their_top1 = [json.loads(each.output.partition("--result")[2])["top1"] for each in theirs]
    our_top1 = [score["top1"] for score in json.loads(mine.output[mine.output.index("[\n") :])]
    gap = max(round(abs(a - b) * count / 100) for a, b in zip(their_top1, our_top1, strict=True))
    seconds = sum(each.seconds for each in theirs)
    work = f"Score seven ResNet-18 variants on {count:,} images, {precision}"
    outcome = f"{seconds / mine.seconds:.2f}x; top-1 within {gap} images"
    return Line(work, f"{seconds:.0f} s", f"{mine.seconds:.0f} s", outcome)


def scoring(bench: Bench) -> Iterator[Line]:
    yield _scoring(bench, "fp32")


def bf16_scoring(bench: Bench) -> Iterator[Line]:
    if FAST == "bf16":
        yield _scoring(bench, FAST)


def _training(bench: Bench, model: str, data: Path, recipe: str, batch: int, *flags: object) -> Line:
    """Images a second in the second epoch, loading included."""
    count, out = len(list(data.glob("train/*/*"))) // batch * batch, bench.scratch / f"train-{model}"
    shared = ["--data-dir", data, "--model", model, "--epochs", 2, "-b", batch, "--output", out / "timm"]
    shared += ["--color-jitter", 0, "--smoothing", 0, "--opt-kwargs", "fused=True", "--log-interval", 10**6]
    shared += ["--num-classes", len(list(data.glob("train/*"))), *flags]
    logs = [bench.timms("train.py", FAST, *shared, "-j", workers).output for workers in LOADER_CHOICES]
    theirs = max(float(re.findall(r"Train: 1 .*?Time: .*?\(.*?, *([\d.]+)/s\)", log)[-1]) for log in logs)
    file = out / "recipe.toml"
    text = (Path(bp_zoo.__file__).parent / "training" / "recipes" / f"{recipe}.toml").read_text()
    file.write_text(re.sub(r"batch_size = \d+", f"batch_size = {batch}", text))
    ours("train", model, "--data", data, "--recipe", file, "--epochs", 2, "--precision", FAST, "--out", out / "ours")
    mine = count / RunFolder(out / "ours").record()["metrics"][-1]["seconds"]
    return Line(f"Train {model}, batch {batch}, {FAST}", f"{theirs:,.0f}/s", f"{mine:,.0f}/s", f"{mine / theirs:.2f}x")


def write_class_folders(images: ImageSet, folder: Path) -> None:
    """Write PNG images as timm's scripts read them."""
    for index, label in enumerate(images.labels):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        (folder / str(label) / f"{index}.png").write_bytes(images.blobs[index].read())


def cifar_training(bench: Bench) -> Iterator[Line]:
    images = open_source("cifar100").read("train")
    for model, count in (
        ("cifar_resnet20_bp", bench.count(7680, 25_600)),
        ("cifar_resnet18_bp", bench.count(1536, 25_600)),
    ):
        data = bench.scratch / f"cifar-{model}"
        write_class_folders(images.take(np.arange(count)), data / "train")
        write_class_folders(images.take(np.arange(count, count + 32)), data / "validation")
        yield _training(bench, model, data, "cifar-30", 128, "--scale", 0.8, 1)


def jpeg_training(bench: Bench) -> Iterator[Line]:
    data = bench.scratch / "jpeg"
    bench.sample("val", bench.count(384, 10_240), data / "train")
    (scored := data / "validation" / min(data.glob("train/*")).name).mkdir(parents=True)
    Image.effect_noise((256, 256), 64).save(scored / "noise.jpg")  # both trainers need an image to score
    batch = 32 if DEVICE == "cpu" else 256
    yield _training(bench, "resnet18_bp", data, "paper-imagenet", batch, "--train-interpolation", "bilinear")


def importing(bench: Bench) -> Iterator[Line]:
    code = "from time import perf_counter as t; a = t(); import timm; b = t(); import bp_zoo; print(b - a, t() - b)"
    timings = [map(float, run("-c", code).output.split()[-2:]) for _ in range(5)]
    before, added = map(statistics.median, zip(*timings, strict=True))
    yield Line(
        "`import bp_zoo` after `import timm`", f"{before:.2f} s", f"{added:.3f} s more", f"{added / before:+.1%}"
    )


def memory(bench: Bench) -> Iterator[Line]:
    """A tiny network stands in where only the number of images matters."""
    tiny = timm.create_model("cifar_resnet20", num_classes=1000, layers=(1, 1, 1))
    folder = bp_zoo.save_model(tiny, bench.scratch / "tiny")
    counts = bench.count(5000, 5000), bench.count(50_000, 50_000)
    sets = [bench.sample("val", count, bench.scratch / f"memory-{count}") for count in counts]
    small, large = (ours("eval", folder, "--data", data).peak_mb for data in sets)
    work = f"Peak memory of scoring {counts[0]:,} and {counts[1]:,} JPEG files"
    yield Line(work, "", f"{small:,.0f} MB and {large:,.0f} MB", f"{large / small - 1:+.1%}")
    fourteen = SEVEN + [name.replace("18", "50") for name in SEVEN]
    few = bench.sample("val", bench.count(40, 500), bench.scratch / "memory-few")
    board = ours("leaderboard", *fourteen, "--data", few, "--out", bench.scratch / "board")
    yield Line("Peak memory of the leaderboard's 14 ImageNet models", "", f"{board.peak_mb:,.0f} MB", "")
