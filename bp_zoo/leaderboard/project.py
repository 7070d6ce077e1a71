"""The parts of the project's own files that are generated from its leaderboard."""

import re
from collections.abc import Sequence
from pathlib import Path

import timm
import torch

from bp_zoo.attention import BLOCKS, PLAIN
from bp_zoo.evaluation.cost import cost
from bp_zoo.files import write_text
from bp_zoo.hub.cards import zoo_cards
from bp_zoo.leaderboard.boards import Board
from bp_zoo.leaderboard.records import Records
from bp_zoo.leaderboard.tables import BRIEF, as_markdown
from bp_zoo.text import markdown, markdown_table

GENERATED = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _summary(board: Board) -> str:
    return f"**{markdown(board.title)}**\n\n{as_markdown(board.rows, BRIEF)}\n\n{markdown(board.verdict)}\n"


def _cost(name: str) -> str:
    with torch.device("meta"):
        found = cost(timm.create_model(name), (3, 224, 224))
    return f"{found['params'] / 1e6:.2f} / {found['macs'] / 1e9:.2f}"


def _catalogue() -> str:
    backbones = ("resnet18", "resnet50")
    rows = [[PLAIN, "", "", *map(_cost, backbones), "", "", ""]]
    for name, block in BLOCKS.items():
        if block.paper:  # a user's own has none
            place = block.placement.description + " (adapted)" * block.adapted
            costs = [_cost(f"{backbone}_{name}") for backbone in backbones]
            rows.append(
                [
                    name,
                    block.summary,
                    place,
                    *costs,
                    "yes" if block.graftable else "no",
                    ", ".join(block.options),
                    block.paper,
                ]
            )
    header = ("Name", "What it does", "Where", "ResNet-18", "ResNet-50", "Graft", "Options", "Paper")
    return markdown_table(header, rows) + "\n"


def project_files(root: Path, boards: Sequence[Board]) -> dict[Path, str]:
    """What each generated file should hold."""
    ranked = [board for board in boards if board.standings]
    sections = {"boards": "\n".join(map(_summary, ranked)), "headline": "", "blocks": _catalogue()}
    if ranked:
        lead = max(ranked, key=lambda board: len(board.rows))
        sections["headline"] = f"{_summary(lead)}\n![The board in plots](leaderboard/plots/{lead.key}.png)\n"
    files = {
        root / "model_cards" / f"{name}.md": card
        for name, card in zoo_cards(Records(root / "leaderboard"), boards).items()
    }
    for page in (root / "README.md", *root.glob("docs/*.md")):
        if GENERATED.search(text := page.read_text(encoding="utf-8")):
            files[page] = GENERATED.sub(lambda match: match[1] + sections[match[2]] + match[3], text)
    return files


def write_project_files(root: Path, boards: Sequence[Board]) -> None:
    for path, text in project_files(root, boards).items():
        write_text(path, text)
