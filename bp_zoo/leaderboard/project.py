"""The parts of the project's own files that are generated from its leaderboard."""

import re
from collections.abc import Sequence
from pathlib import Path

from bp_zoo.analysis.boards import Board
from bp_zoo.analysis.records import Records
from bp_zoo.hub.cards import zoo_cards
from bp_zoo.reporting.tables import BRIEF, as_markdown
from bp_zoo.utils.files import write_text
from bp_zoo.utils.text import markdown

GENERATED = re.compile(r"(<!-- generated: (\w+) -->\n)(.*?)(<!-- end -->)", re.DOTALL)


def _summary(board: Board) -> str:
    return f"**{markdown(board.title)}**\n\n{as_markdown(board.rows, BRIEF)}\n\n{markdown(board.verdict)}\n"


def filled(page: Path, sections: dict[str, str]) -> str:
    """Return a page's text, with these of its generated sections replaced."""
    return GENERATED.sub(lambda m: m[1] + sections.get(m[2], m[3]) + m[4], page.read_text(encoding="utf-8"))


def project_files(root: Path, boards: Sequence[Board]) -> dict[Path, str]:
    """Return what each generated file should hold."""
    ranked = [board for board in boards if board.ranked]
    sections = {"boards": "\n".join(map(_summary, ranked)), "headline": ""}
    if ranked:
        headline = max(
            ranked, key=lambda board: sum(row["seeds"] ** 2 for row in board.trained)
        )  # seeds before breadth
        sections["headline"] = f"{_summary(headline)}\n![The board in plots](leaderboard/plots/{headline.key}.png)\n"
    files = {
        root / "model_cards" / f"{name}.md": card
        for name, card in zoo_cards(Records(root / "leaderboard"), boards).items()
    }
    return files | {page: filled(page, sections) for page in (root / "README.md", root / "docs" / "findings.md")}


def write_project_files(root: Path, boards: Sequence[Board]) -> None:
    for path, text in project_files(root, boards).items():
        write_text(path, text)
