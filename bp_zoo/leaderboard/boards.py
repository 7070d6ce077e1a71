"""From records to boards: which rows stand together, and every figure in a row."""

import json
import math
import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bp_zoo.attention import PLAIN
from bp_zoo.comparison.verdict import Standing, sentence, standings
from bp_zoo.data.options import DataOptions
from bp_zoo.evaluation.scoring import unpack_hits
from bp_zoo.leaderboard.records import Record, setting, slug, study, variant
from bp_zoo.models.resnet import parts_of

Z = 1.959964
Row = dict[str, Any]
SPEED_KEYS = ("images_per_second", "latency_ms", "peak_mb", "speed_hardware")


@dataclass
class Board:
    """Rows on the same images. Those of runs also share the backbone and the recipe, and have a verdict."""

    title: str
    key: str
    rows: list[Row]
    verdict: str = ""
    standings: list[Standing] = field(default_factory=list)

    @property
    def ranked(self) -> bool:
        return any(standing.ranked for standing in self.standings)


def wilson(percent: float, images: int) -> tuple[float, float]:
    """The 95% interval of an accuracy, for the luck of the test images."""
    p, k = percent / 100, Z * Z / images
    half = math.sqrt(k * p * (1 - p) + k * k / 4)
    return 100 * (p + k / 2 - half) / (1 + k), 100 * (p + k / 2 + half) / (1 + k)


def speed_subject(model: str, options: dict[str, Any], side: int, params: int) -> str:
    """Networks that agree on this are equally fast, whatever their weights."""
    return "-".join([model, *(f"{key}={value}" for key, value in sorted(options.items())), f"{side}px", str(params)])


def command(run: Record) -> str:
    """The command that makes a run again."""
    words = ["bp-zoo", "train", run["model"], "--data", run["dataset"], "--recipe", run["recipe_name"]]
    words += ["--epochs", str(run["recipe"]["epochs"]), "--seed", str(run["seed"])]
    words += ["--pretrained"] * run["recipe"]["pretrained"]
    words += DataOptions.given(run.get("data_options", {})).as_words()
    for option in variant(run).split(":")[1:]:
        words += ["--option", option]
    return shlex.join([*words, "--out", f"runs/{run['architecture']}"])


def _figures(first: Record, top1: float, top5: float, plain: Record | None, speeds: dict[str, Record]) -> Row:
    """The columns that every row has."""
    row: Row = {"images": first["images"], "params": first["params"], "flops": first["macs"]}
    for column, key in (("params_increase", "params"), ("flops_increase", "macs")):
        row[column] = 100 * (first[key] / plain[key] - 1) if plain else None
    for column, value in (("top1", top1), ("top5", top5)):
        low, high = wilson(value, first["images"])
        row |= {column: value, f"{column}_low": low, f"{column}_high": high}
    framing = first["preprocessing"]
    subject = speed_subject(first["architecture"], first["options"], framing["input_size"][1], first["params"])
    row |= {key: speeds.get(subject, {}).get(key) for key in SPEED_KEYS}
    return row | {
        "sha256": first["sha256"],
        "data_digest": first["data_digest"],
        "preprocessing": ", ".join(f"{key} {value}" for key, value in framing.items()),
        "precision": first.get("precision", "fp32"),
        "versions": ", ".join(f"{name} {number}" for name, number in first["versions"].items()),
    }


def trained_row(standing: Standing, speeds: dict[str, Record]) -> Row:
    first, difference = standing.first, standing.difference
    shipped = next((run for run in standing.runs.values() if "weights" in run), None)
    model = shipped["weights"] if shipped else variant(first)
    plain = next(iter(standing.plain.values()), None)
    row = {"model": model, "backbone": standing.backbone, "block": standing.block, "weights": "trained"}
    row |= {"data": first["data"]["test"], "recipe": first["recipe_name"]}
    row |= _figures(shipped or first, standing.mean("top1"), standing.mean("top5"), plain, speeds)
    image_margin = None
    if difference:
        pairs = [(run, standing.plain[seed]) for seed, run in standing.runs.items() if seed in standing.plain]
        leads = np.mean([unpack_hits(ours).astype(int) - unpack_hits(theirs) for ours, theirs in pairs], axis=0)
        image_margin = 100 * Z * float(leads.std()) / math.sqrt(len(leads))
    setups = [each["setup"] for run in standing.runs.values() for each in (run, run.get("finished_with", run))]
    arguments = [f'"{model}"', "pretrained=True"]
    if not shipped:
        options = [f"{key}={value!r}" for key, value in first["options"].items()]
        arguments = [f'"{first["architecture"]}"', f"num_classes={first['classes']}", *options]
    return row | {
        "seeds": len(standing.runs),
        "seed_list": " ".join(map(str, standing.runs)),
        "top1_sd": standing.spread,
        "difference": difference and difference.mean,
        "seed_margin": difference and difference.margin,
        "image_margin": image_margin,
        "verdict": difference.verdict if difference and standing.ranked else "",
        "evidence": "run records" if not shipped else f"seed {shipped['seed']} can be re-evaluated",
        "trained_on": "; ".join(sorted({f"{setup['hardware']}, {setup['precision']}" for setup in setups})),
        "command": command(first),
        "create": f"timm.create_model({', '.join(arguments)})",
    }


def listed_row(score: Record, others: Sequence[Record], speeds: dict[str, Record]) -> Row:
    backbone, block = parts_of(score["architecture"])
    plain = next((other for other in others if other["architecture"] == backbone), None)
    row = {"model": score["model"], "backbone": backbone, "block": block}
    row |= {"weights": "graft: attention untrained" if score["untrained_attention"] else "pretrained"}
    row |= {"data": score["data"]} | _figures(score, score["top1"], score["top5"], plain, speeds)
    create = f"timm.create_model({json.dumps(score['model'])}, pretrained=True)"
    return row | {"evidence": "can be re-evaluated", "create": create}


def make_boards(runs: Sequence[Record], scores: Sequence[Record], speeds: dict[str, Record]) -> list[Board]:
    """The boards of the runs, then one unranked board for each set of images with other scores."""
    loose = {(score["model"], score["data_digest"]): score for score in scores}
    studies: dict[tuple[Any, ...], list[Record]] = defaultdict(list)
    settings: dict[object, list[str]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: (run["dataset"], study(run))):
        score = loose.pop((run.get("weights"), run["data_digest"]), None)
        if score and score["sha256"] == run["sha256"]:  # the latest scoring of the same file has the last word
            run = run | {key: score[key] for key in ("top1", "top5", "hits")}
        known = settings[study(run), run["backbone"]]
        known += [setting(run)] * (setting(run) not in known)
        studies[*study(run), known.index(setting(run))].append(run)
    boards = []
    for (digest, _, recipe, epochs, edition), members in studies.items():
        found = standings(members)
        recipe += f" (form {edition + 1})" * bool(edition)
        for backbone in dict.fromkeys(standing.backbone for standing in found):
            own = [standing for standing in found if standing.backbone == backbone]
            title = f"{backbone} on {members[0]['data']['test']}, recipe {recipe}, {epochs} epochs"
            key = slug(members[0]["dataset"], backbone, recipe, epochs, digest[:3] + members[0]["test_digest"][:3])
            boards.append(Board(title, key, [trained_row(standing, speeds) for standing in own], sentence(own), own))
    by_images = defaultdict(list)
    for score in loose.values():
        by_images[score["data_digest"]].append(score)
    for digest, members in by_images.items():
        rows = [listed_row(score, members, speeds) for score in members]
        rows.sort(key=lambda row: (row["backbone"], row["block"] != PLAIN, row["model"]))
        boards.append(Board(f"Listed, not ranked: {members[0]['data']}", slug(members[0]["dataset"], digest[:6]), rows))
    return boards
