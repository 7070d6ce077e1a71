"""Every figure in a row of a board."""

import base64
import json
import math
import shlex
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
from numpy.typing import NDArray

from bp_zoo.analysis.records import variant_name
from bp_zoo.analysis.summary import gates_died, reference
from bp_zoo.analysis.verdict import Outcome, RunsBySeed, VariantResult
from bp_zoo.models.resnet import ANY_MODEL, parts_of
from bp_zoo.schema.data_options import DataOptions
from bp_zoo.schema.model import architecture
from bp_zoo.schema.row import RECORDS_ONLY, Cells, Details, Figures, Row, TrainedRow
from bp_zoo.schema.run import RunRecord
from bp_zoo.schema.score import METRICS, ScoreRecord, Speed
from bp_zoo.utils.text import shared_name

Z = 1.959964
REFERENCES = {"linear_probe": "linear probe", "commonest_class": "commonest class"}
Record = RunRecord | ScoreRecord
Speeds = Mapping[str, Speed]  # by `speed_key`


def wilson(percent: float, images: int) -> tuple[float, float]:
    """Return the 95% CI of an accuracy over test images. SciPy's needs a whole count, which a mean of seeds lacks."""
    p, k = percent / 100, Z * Z / images
    half = math.sqrt(k * p * (1 - p) + k * k / 4)
    low, high = (100 * (p + k / 2 + side * half) / (1 + k) for side in (-1, 1))
    return max(0.0, min(low, percent)), min(100.0, max(high, percent))  # at either end, rounding may cross the score


def data_in_words(run: RunRecord) -> str:
    """Return what a run's board is scored on."""
    return run["data"]["fold"]["whole"] if "fold" in run["data"] else run["data"]["test"]


def scored_in_words(score: ScoreRecord) -> str:
    return score["data"].replace(score["dataset"], shared_name(score["dataset"]), 1)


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
        words += ["--precision", run["train_precision"], *data_options.as_words()]
        if run["micro_batches"] > 1:
            words += ["--accumulate", str(run["micro_batches"])]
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


def _correct(runs: RunsBySeed) -> NDArray[np.float64]:
    """Return for each test image the share of the runs that classified it correctly: (images,)."""
    bits = [np.frombuffer(base64.b64decode(run["hits"]), np.uint8) for run in runs.values()]
    return np.unpackbits(np.stack(bits), axis=1, count=next(iter(runs.values()))["images"]).mean(0)


def _image_margin(result: VariantResult) -> float:
    """Return the half-width of the 95% CI, over test images, of the difference in top-1 from the plain network."""
    by_image = _correct(result.runs) - _correct(result.plain)
    return 100 * Z * float(by_image.std()) / math.sqrt(len(by_image))


def _details(result: VariantResult, outcome: Outcome) -> Details:
    live, gates = result.live_gates or (None, None)
    contenders = outcome.family.contenders if result.ranked else []
    found = {
        **{metric: result.mean(metric) for metric in ("balanced_accuracy", "macro_f1", "auc")},
        "metric": None if outcome.metric == "top1" else outcome.metric,
        "folds": result.first["data"]["fold"]["of"] if outcome.family.folds else None,
        "ruled_out": (result.ranked and result.difference and result.difference.ruled_out) or None,
        "among_best": result.block in contenders if contenders else None,
        "live_gates": live,
        "gates": gates,
        "gates_died": gates_died(result) if gates else None,
        "held_loss": result.held_loss,
        **{name: reference(outcome, name, outcome.metric) for name in REFERENCES},
    }
    return cast(Details, {key: value for key, value in found.items() if value is not None})


def _trained_on(result: VariantResult) -> str:
    setups = [run["setup"] for run in result.runs.values()]
    setups += [run["finished_with"]["setup"] for run in result.runs.values() if "finished_with" in run]
    return "; ".join(sorted({f"{setup['hardware']}, {setup['precision']}" for setup in setups}))


def trained_row(result: VariantResult, outcome: Outcome, speeds: Speeds) -> TrainedRow:
    first, difference = result.first, result.difference
    shipped = next((run for run in result.runs.values() if "weights" in run), None)
    if shipped:
        model, evidence = shipped["weights"], f"seed {shipped['seed']} can be re-evaluated"
        arguments = [f'"{model}"', "pretrained=True"]
    else:
        model, evidence = variant_name(first), RECORDS_ONLY
        options = [f"{key}={value!r}" for key, value in first["options"].items()]
        arguments = [f'"{first["architecture"]}"', f"num_classes={first['classes']}", *options]
        pair = architecture(first["backbone"], first["block"])
        if first["architecture"] == pair and parts_of(pair)[1] != first["block"]:  # timm has no name for it
            arguments[:1] = [f'"{ANY_MODEL}"', f'backbone="{first["backbone"]}"', f'attention="{first["block"]}"']
    plain = next(iter(result.plain.values()), None)
    record: RunRecord = {**(shipped or first), "images": result.images}
    has_image_margin = difference and outcome.metric == "top1" and not outcome.family.folds
    return {
        "model": model,
        "backbone": result.backbone,
        "block": result.block,
        "weights": "trained",
        "data": data_in_words(first),
        "recipe": first["recipe_name"],
        **_figures(record, result.mean("top1") or 0.0, result.mean("top5") or 0.0, "fp32", plain, speeds),
        "seeds": len(result.runs),
        "seed_list": " ".join(map(str, result.runs)),
        "top1_sd": result.top1_sd,
        "difference": difference.mean if difference else None,
        "seed_margin": difference.margin if difference else None,
        "image_margin": _image_margin(result) if has_image_margin else None,
        "verdict": difference.verdict if difference and result.ranked else "",
        "evidence": evidence,
        "trained_on": _trained_on(result),
        "command": command(first),
        "create": f"timm.create_model({', '.join(arguments)})",
        **_details(result, outcome),
    }


def reference_rows(outcome: Outcome) -> list[Cells]:
    """Return a row for each simple classifier that the networks are to be read against."""
    rows: list[Cells] = []
    for name, title in REFERENCES.items():
        scores: dict[str, float | None] = {metric: reference(outcome, name, metric) for metric in METRICS}
        if scores["top1"] is not None:
            rows.append({"model": title, **scores})
    return rows


def listed_row(score: ScoreRecord, others: Sequence[ScoreRecord], speeds: Speeds) -> Row:
    backbone, block = parts_of(score["architecture"])
    plain = next((other for other in others if other["architecture"] == backbone), None)
    return {
        "model": shared_name(score["model"]),
        "backbone": backbone,
        "block": block,
        "weights": "graft: attention untrained" if score["untrained_attention"] else "pretrained",
        "data": scored_in_words(score),
        **_figures(score, score["top1"], score["top5"], score["precision"], plain, speeds),
        "evidence": "can be re-evaluated",
        "create": f"timm.create_model({json.dumps(shared_name(score['model']))}, pretrained=True)",
    }
