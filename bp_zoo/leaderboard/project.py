"""The parts of the project's own files that are generated from its leaderboard."""

import re
from collections.abc import Sequence
from pathlib import Path

from bp_zoo.analysis.boards import Board, by_evidence
from bp_zoo.analysis.records import Records
from bp_zoo.hub.cards import zoo_cards
from bp_zoo.reporting.tables import BRIEF, as_markdown
from bp_zoo.schema.model import PLAIN
from bp_zoo.utils.errors import ZooError
from bp_zoo.utils.files import write_text
from bp_zoo.utils.text import markdown

GENERATED = re.compile(r"(<!-- generated: (\w+) -->\n)(.*?)(<!-- end -->)", re.DOTALL)
# A figure within a sentence: <!-- bp minus plain on cifar100 resnet18 cifar-30 -->-0.45 ± 0.81<!-- end -->
DIFFERENCE = re.compile(r"(<!-- (\S+) minus (\S+) on ([^>]+) -->).*?(<!-- end -->)")


def _difference(boards: Sequence[Board], one: str, other: str, where: str) -> str:
    """Return the difference between two rows of the board that has this data, backbone and recipe."""
    for board in by_evidence(boards):
        if board.outcome and board.key.startswith("--".join([*where.split(), ""])):
            family = board.outcome.family
            if one in family.tested and other in (*family.tested, PLAIN):
                found = family.between(one, other)
                return f"{found.mean:+z.2f} ± {found.margin:.2f}"
    raise ZooError(f"the docs quote {one} minus {other} on {where}, and no board has several seeds of both")


def _summary(board: Board) -> str:
    return f"**{markdown(board.title)}**\n\n{as_markdown(board.rows, BRIEF)}\n\n{markdown(board.verdict)}\n"


def filled(page: Path, sections: dict[str, str]) -> str:
    """Return a page's text, with these of its generated sections replaced."""
    return GENERATED.sub(lambda m: m[1] + sections.get(m[2], m[3]) + m[4], page.read_text(encoding="utf-8"))


def project_files(root: Path, boards: Sequence[Board]) -> dict[Path, str]:
    """Return what each generated file should hold."""
    ranked = [board for board in boards if board.ranked]
    sections = {"boards": "\n".join(map(_summary, by_evidence(ranked))), "headline": "", "picture": ""}
    if ranked:
        best = by_evidence(ranked)[0]
        sections["headline"] = f"{markdown(best.title)}. {markdown(best.verdict)}\n"
        sections["picture"] = (
            f"![Each block's difference from plain, beside its cost](leaderboard/plots/{best.key}.png)\n"
        )
    files = {
        root / "model_cards" / f"{name}.md": card
        for name, card in zoo_cards(Records(root / "leaderboard"), boards).items()
    }
    for page in (root / "README.md", root / "docs" / "findings.md"):
        files[page] = DIFFERENCE.sub(
            lambda m: m[1] + _difference(boards, m[2], m[3], m[4]) + m[5], filled(page, sections)
        )
    return files


def write_project_files(root: Path, boards: Sequence[Board]) -> None:
    for path, text in project_files(root, boards).items():
        write_text(path, text)
