"""Write the catalogue into docs/blocks.md, or with --check fail if it is stale."""

import sys
from itertools import groupby
from pathlib import Path

from bp_zoo.evaluation.catalogue import ListedBlock, list_blocks
from bp_zoo.leaderboard.project import filled
from bp_zoo.utils.files import write_text
from bp_zoo.utils.text import markdown_table

PAGE = Path(__file__).parents[1] / "docs" / "blocks.md"


def _cost(row: ListedBlock) -> str:
    return f"{row['params_increase']:+.1f}% / {row['macs_increase']:+.1f}%"


def _catalogue() -> str:
    on_resnet50 = {row["block"]: _cost(row) for row in list_blocks(backbone="resnet50")}
    header = ("Name", "What it does", "Where", "ResNet-18", "ResNet-50", "Graft", "Options", "Year", "Paper")
    sections = []
    for kind, members in groupby(list_blocks(), key=lambda row: row["attends_to"]):
        rows = [
            [
                *(row["block"], row["summary"], row["place"], _cost(row), on_resnet50[row["block"]]),
                *("yes" if row["graftable"] else "no", ", ".join(row["options"]), str(row["year"] or ""), row["paper"]),
            ]
            for row in members
            if row["paper"]  # a user's own has none
        ]
        sections += [f"## Attention to {kind}\n\n{markdown_table(header, rows)}\n"] if rows else []
    return "\n".join(sections)


text = filled(PAGE, {"blocks": _catalogue()})
if "--check" not in sys.argv:
    write_text(PAGE, text)
elif text != PAGE.read_text(encoding="utf-8"):
    raise SystemExit(f"{PAGE} is stale: run scripts/blocks_page.py")
