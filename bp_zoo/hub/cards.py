"""Model cards, from the same boards as the leaderboard."""

import json
import re
from collections.abc import Sequence
from typing import Any

from huggingface_hub import EvalResult, ModelCardData

from bp_zoo.analysis.boards import Board, make_boards
from bp_zoo.analysis.records import Records, experiment_key, run_key
from bp_zoo.analysis.rows import command
from bp_zoo.attention import BLOCKS
from bp_zoo.data.known import KNOWN
from bp_zoo.models.custom import source_of
from bp_zoo.models.tags import GRAFT_SOURCES, GRAFTED_BACKBONES, grafts
from bp_zoo.reporting.tables import BRIEF, as_markdown
from bp_zoo.schema.index import Entry, read_index
from bp_zoo.schema.model import PLAIN
from bp_zoo.schema.run import RecipeValues, RunRecord
from bp_zoo.utils.errors import some
from bp_zoo.utils.text import printable, render

SHARED: dict[str, Any] = {"library_name": "timm", "pipeline_tag": "image-classification"}
TAGS = ["timm", "image-classification", "attention", "bp-zoo"]
CREDITS = {
    "cifar": "Krizhevsky, Learning Multiple Layers of Features from Tiny Images, 2009",
    "imagenet": "Russakovsky and others, ImageNet Large Scale Visual Recognition Challenge, IJCV 2015",
    "digits": "Alpaydin and Kaynak, Optical Recognition of Handwritten Digits, UCI Machine Learning Repository, 1998",
}
# Those of timm's licence names that the Hub knows. It refuses a card with any other.
HUB_LICENCES = {
    "apache-2.0",
    "mit",
    "bsd-3-clause",
    "cc-by-4.0",
    "cc-by-nc-4.0",
    "apple-ascl",
    "apple-amlr",
    "gemma",
    "fair-noncommercial-research-license",
    "unknown",
    "other",
}


def licence_fields(name: str | None) -> dict[str, Any]:
    """Return a licence as a card's metadata."""
    if not name or name.lower() in HUB_LICENCES:
        return {"license": name.lower() if name else None}
    return {"license": "other", "license_name": re.sub(r"[^a-z0-9.]+", "-", name.lower()).strip("-")}


def recipe_file(recipe: RecipeValues) -> str:
    """Return a recipe's values as a TOML file that `--recipe` takes."""
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in recipe.items() if value is not None)


def _card(template: str, metadata: ModelCardData, **values: Any) -> str:
    body = render("bp_zoo.hub", template, as_markdown=as_markdown, **values)
    return f"---\n{metadata.to_yaml(line_break=chr(10))}\n---\n\n{body}"


def trained_card(name: str, entry: Entry, records: Records, repo: str | None) -> str:
    """Return the card of a trained weight, beside its recorded siblings.

    With `repo`, its snippets load from the Hub.
    """
    own: RunRecord = {**entry["run"], "weights": name}
    siblings = [
        run for run in records.runs() if experiment_key(run) == experiment_key(own) and run_key(run) != run_key(own)
    ]
    boards = make_boards([*siblings, own], records.scores(), {})
    board, variant, run = next(
        (board, variant, run)
        for board in boards
        for variant in board.variants
        for run in variant.runs.values()
        if run.get("weights") == name
    )
    dataset = KNOWN[run["dataset"]].repo if run["dataset"] in KNOWN else None
    if "dataset" not in run["local"] and "/" in run["dataset"]:
        dataset = run["dataset"]
    results = [
        EvalResult(
            task_type="image-classification",
            dataset_type=dataset or "custom",
            dataset_name=printable(run["data"]["test"]),
            metric_type="accuracy",
            metric_name=f"Top-{k} accuracy",
            metric_value=value,
        )
        for k, value in ((1, run["top1"]), (5, run["top5"]))
    ]
    metadata = ModelCardData(
        **licence_fields(entry["config"]["pretrained_cfg"]["license"]),
        datasets=[dataset] if dataset else None,
        base_model=run["base"]["repo"] if run["base"] else None,
        tags=TAGS,
        model_name=name,
        eval_results=results,
        **SHARED,
    )
    source = source_of(run["block"]) if repo else ""
    return _card(
        "trained.md",
        metadata,
        name=name,
        load=f"hf-hub:{repo}" if repo else name,
        run=run,
        block=BLOCKS.get(run["block"]),
        source=source.rstrip(),
        fence="`" * max(3, 1 + max(map(len, re.findall("`+", source)), default=0)),
        options=variant.block.split(":")[1:],
        classes=some(entry["config"]["label_names"], 10),
        board=board,
        brief=BRIEF,
        recipe=recipe_file(run["recipe"]),
        command=printable(command(run)),
        credit=next((text for prefix, text in CREDITS.items() if run["dataset"].startswith(prefix)), None),
    )


def graft_card(backbone: str, boards: Sequence[Board]) -> str:
    """Return one card for a backbone with any block grafted on. It carries no evaluation metadata."""
    cfgs = grafts(backbone)
    metadata = ModelCardData(
        license=next(iter(cfgs.values())).license,
        datasets=[KNOWN["imagenet"].repo],
        base_model=[f"timm/{backbone}.{tag}" for tag in GRAFT_SOURCES],
        tags=TAGS,
        **SHARED,
    )
    listed = [row for board in boards for row in board.listed if row["backbone"] == backbone]
    rows = [row for row in listed if row["block"] == PLAIN or row["weights"].startswith("graft")]
    blocks = {name: block for name, block in BLOCKS.items() if block.graftable and block.paper}
    load = f"{backbone}_bp.{next(iter(cfgs))}"
    values = {"backbone": backbone, "cfgs": cfgs, "blocks": blocks, "rows": rows, "credit": CREDITS["imagenet"]}
    return _card("graft.md", metadata, load=load, **values)


def zoo_cards(records: Records, boards: Sequence[Board]) -> dict[str, str]:
    """Return every card of the zoo, by file name."""
    cards = {f"{backbone}.graft": graft_card(backbone, boards) for backbone in GRAFTED_BACKBONES}
    for name, entry in read_index().items():
        cards[name] = trained_card(name, entry, records, entry["hub"]["repo"] if "hub" in entry else None)
    return cards
