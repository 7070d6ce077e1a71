"""Boards as files: results.csv, README.md, index.html, LaTeX and the pictures."""

import base64
import csv
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from bp_zoo.analysis.boards import Board
from bp_zoo.reporting.classes import ClassTables
from bp_zoo.reporting.paper import as_latex, bibliography, method
from bp_zoo.reporting.plots import draw
from bp_zoo.reporting.tables import as_markdown, columns_of
from bp_zoo.utils.files import write_text
from bp_zoo.utils.text import markdown_table, render, spreadsheet

PAPER = Path(__file__).with_name("paper.csv")
PAPER_HEADER = ("Table", "Data", "Backbone", "Block", "Params (M)", "MACs (G)", "Claimed top-1", "Claimed top-5")


def as_frame(boards: Sequence[Board]) -> pd.DataFrame:
    """Return every row of every board."""
    frame = pd.DataFrame([{"board": board.key, **row} for board in boards for row in board.rows]).round(4)
    return frame.astype({"seeds": "Int64"}) if "seeds" in frame else frame


def _as_csv(table: pd.DataFrame) -> str:
    return table.map(spreadsheet).to_csv(index=False, lineterminator="\n")


def write_report(
    folder: Path, boards: Sequence[Board], *, title: str, paper: bool = False, classes: ClassTables | None = None
) -> None:
    """Write the boards. With `paper`, the pooling paper's claims follow in a table of their own."""
    pictures = {board.key: folder / "plots" / f"{board.key}.png" for board in boards if board.ranked}
    for board in boards:
        if board.key in pictures:
            draw(board, pictures[board.key])
    claims = list(csv.reader(PAPER.read_text().splitlines()))[1:] if paper else []
    by_class = classes.shown if classes else lambda _: []
    shared = {"title": title, "boards": boards, "method": method, "by_class": by_class}
    texts = {
        "results.csv": _as_csv(as_frame(boards)),
        "README.md": render(
            "bp_zoo.reporting",
            "README.md",
            **shared,
            as_markdown=as_markdown,
            markdown_table=markdown_table,
            claims=claims and markdown_table(PAPER_HEADER, claims),
        ),
        "index.html": render(
            "bp_zoo.reporting",
            "index.html",
            **shared,
            columns_of=columns_of,
            pictures={key: base64.b64encode(path.read_bytes()).decode() for key, path in pictures.items()},
        ),
    }
    if ranked := [board for board in boards if board.ranked]:
        texts |= {"table.tex": "\n".join(map(as_latex, ranked)), "references.bib": bibliography(ranked)}
    if classes:
        texts |= {"recall.csv": _as_csv(classes.recall), "confusion.csv": _as_csv(classes.confusion)}
    for name, text in texts.items():
        write_text(folder / name, text)
