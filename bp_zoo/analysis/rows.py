"""Every figure in a row of a board."""

import base64
import json
import math
import shlex
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from bp_zoo.analysis.records import variant_name
from bp_zoo.analysis.verdict import VariantResult
from bp_zoo.models.resnet import parts_of
from bp_zoo.schema.data_options import DataOptions
from bp_zoo.schema.row import Figures, Row, TrainedRow
from bp_zoo.schema.run import RunRecord
from bp_zoo.schema.score import ScoreRecord, Speed

Z = 1.959964
Record = RunRecord | ScoreRecord
Speeds = Mapping[str, Speed]  # by `speed_key`


def wilson(percent: float, images: int) -> tuple[float, float]:
    """Return the 95% CI of an accuracy over test images. SciPy's needs a whole count, which a mean of seeds lacks."""
    p, k = percent / 100, Z * Z / images
    half = math.sqrt(k * p * (1 - p) + k * k / 4)
    return 100 * (p + k / 2 - half) / (1 + k), 100 * (p + k / 2 + half) / (1 + k)


def speed_key(record: Record) -> str:
    """Return a name that networks share if they are equally fast, whatever their weights."""
    options = [f"{key}={value}" for key, value in sorted(record["options"].items())]
    image_size = record["preprocessing"]["input_size"][1]
    return "-".join([record["architecture"], *options, f"{image_size}px", str(record["params"])])


def command(run: RunRecord) -> str:
    """Return the command that makes a run again."""
    words = ["bp-zoo", "train", run["model"], "--data", run["dataset"], "--recipe", run["recipe_name"]]
    words += ["--epochs", str(run["recipe"]["epochs"]), "--seed", str(run["seed"])]
    if run["recipe"]["pretrained"]:
        words.append("--pretrained")
    if not (data_options := DataOptions.given(run["data_options"])).format1:
        words += data_options.as_words()
    for option in variant_name(run).split(":")[1:]:
        words += ["--option", option]
    return shlex.join([*words, "--out", f"runs/{run['architecture']}"])


def _figures(record: Record, top1: float, top5: float, precision: str, plain: Record | None, speeds: Speeds) -> Figures:
    top1_low, top1_high = wilson(top1, record["images"])
    top5_low, top5_high = wilson(top5, record["images"])
    speed = speeds.get(speed_key(record))
    return Figures(
        images=record["images"],
        params=record["params"],
        flops=record["macs"],
        params_increase=100 * (record["params"] / plain["params"] - 1) if plain else None,
        flops_increase=100 * (record["macs"] / plain["macs"] - 1) if plain else None,
        top1=top1,
        top1_low=top1_low,
        top1_high=top1_high,
        top5=top5,
        top5_low=top5_low,
        top5_high=top5_high,
        images_per_second=speed["images_per_second"] if speed else None,
        latency_ms=speed["latency_ms"] if speed else None,
        peak_mb=speed["peak_mb"] if speed else None,
        speed_hardware=speed["speed_hardware"] if speed else None,
        sha256=record["sha256"],
        data_digest=record["data_digest"],
        preprocessing=", ".join(f"{key} {value}" for key, value in record["preprocessing"].items()),
        precision=precision,
        versions=", ".join(f"{name} {number}" for name, number in record["versions"].items()),
    )


def _correct(run: RunRecord) -> NDArray[np.int64]:
    """Return 1 for each test image that a run classified correctly, and 0 for the others: (images,)."""
    bits = np.frombuffer(base64.b64decode(run["hits"]), np.uint8)
    return np.unpackbits(bits, count=run["images"]).astype(np.int64)


def _image_margin(result: VariantResult) -> float:
    """Return the half-width of the 95% CI, over test images, of the difference from the plain network."""
    by_seed = [_correct(result.runs[seed]) - _correct(result.plain[seed]) for seed in result.shared_seeds]
    by_image = np.mean(by_seed, axis=0)
    return 100 * Z * float(by_image.std()) / math.sqrt(len(by_image))


def _trained_on(result: VariantResult) -> str:
    setups = [run["setup"] for run in result.runs.values()]
    setups += [run["finished_with"]["setup"] for run in result.runs.values() if "finished_with" in run]
    return "; ".join(sorted({f"{setup['hardware']}, {setup['precision']}" for setup in setups}))


def trained_row(result: VariantResult, speeds: Speeds) -> TrainedRow:
    first, difference = result.first, result.difference
    shipped = next((run for run in result.runs.values() if "weights" in run), None)
    if shipped:
        model, evidence = shipped["weights"], f"seed {shipped['seed']} can be re-evaluated"
        arguments = [f'"{model}"', "pretrained=True"]
    else:
        model, evidence = variant_name(first), "run records"
        options = [f"{key}={value!r}" for key, value in first["options"].items()]
        arguments = [f'"{first["architecture"]}"', f"num_classes={first['classes']}", *options]
    plain = next(iter(result.plain.values()), None)
    return {
        "model": model,
        "backbone": result.backbone,
        "block": result.block,
        "weights": "trained",
        "data": first["data"]["test"],
        "recipe": first["recipe_name"],
        **_figures(shipped or first, result.mean("top1"), result.mean("top5"), "fp32", plain, speeds),
        "seeds": len(result.runs),
        "seed_list": " ".join(map(str, result.runs)),
        "top1_sd": result.top1_sd,
        "difference": difference.mean if difference else None,
        "seed_margin": difference.margin if difference else None,
        "image_margin": _image_margin(result) if difference else None,
        "verdict": difference.verdict if difference and result.ranked else "",
        "evidence": evidence,
        "trained_on": _trained_on(result),
        "command": command(first),
        "create": f"timm.create_model({', '.join(arguments)})",
    }


def listed_row(score: ScoreRecord, others: Sequence[ScoreRecord], speeds: Speeds) -> Row:
    backbone, block = parts_of(score["architecture"])
    plain = next((other for other in others if other["architecture"] == backbone), None)
    return {
        "model": score["model"],
        "backbone": backbone,
        "block": block,
        "weights": "graft: attention untrained" if score["untrained_attention"] else "pretrained",
        "data": score["data"],
        **_figures(score, score["top1"], score["top5"], score["precision"], plain, speeds),
        "evidence": "can be re-evaluated",
        "create": f"timm.create_model({json.dumps(score['model'])}, pretrained=True)",
    }
