"""Write the catalogue into docs/blocks.md, or with --check fail if it is stale."""

import sys
from pathlib import Path

import timm
import torch

from bp_zoo.attention import BLOCKS
from bp_zoo.evaluation.cost import cost
from bp_zoo.leaderboard.project import filled
from bp_zoo.schema.model import PLAIN
from bp_zoo.utils.files import write_text
from bp_zoo.utils.text import markdown_table

PAGE = Path(__file__).parents[1] / "docs" / "blocks.md"


def _cost(name: str) -> str:
    with torch.device("meta"):
        found = cost(timm.create_model(name), (3, 224, 224))
    return f"{found['params'] / 1e6:.2f} / {found['macs'] / 1e9:.2f}"


def _catalogue() -> str:
    backbones = ("resnet18", "resnet50")
    rows = [[PLAIN, "", "", *map(_cost, backbones), "", "", ""]]
    for name, block in BLOCKS.items():
        if block.paper:  # a user's own has none
            where = f"{block.placement.description} (adapted)" if block.adapted else block.placement.description
            costs = [_cost(f"{backbone}_{name}") for backbone in backbones]
            rows.append(
                [
                    name,
                    block.summary,
                    where,
                    *costs,
                    "yes" if block.graftable else "no",
                    ", ".join(block.options),
                    block.paper,
                ]
            )
    header = ("Name", "What it does", "Where", "ResNet-18", "ResNet-50", "Graft", "Options", "Paper")
    return markdown_table(header, rows) + "\n"


text = filled(PAGE, {"blocks": _catalogue()})
if "--check" not in sys.argv:
    write_text(PAGE, text)
elif text != PAGE.read_text(encoding="utf-8"):
    raise SystemExit(f"{PAGE} is stale: run scripts/blocks_page.py")
