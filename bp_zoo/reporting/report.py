"""Boards as files: results.csv, README.md, index.html, LaTeX and the pictures."""

import csv
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from bp_zoo.analysis.boards import Board
from bp_zoo.reporting.classes import ClassTables
from bp_zoo.reporting.page import Plots, as_page
from bp_zoo.reporting.paper import as_latex, bibliography, method
from bp_zoo.reporting.plots import draw_pictures
from bp_zoo.reporting.scatter import scatters
from bp_zoo.reporting.tables import as_markdown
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
    ranked = [board for board in boards if board.ranked]
    plots = {board.key: Plots(draw_pictures(board, folder / "plots"), scatters(board)) for board in ranked}
    claims = list(csv.reader(PAPER.read_text().splitlines()))[1:] if paper else []
    by_class = classes.shown if classes else lambda _: []
    texts = {
        "results.csv": _as_csv(as_frame(boards)),
        "README.md": render(
            "bp_zoo.reporting",
            "README.md",
            title=title,
            boards=boards,
            plots=plots,
            method=method,
            by_class=by_class,
            as_markdown=as_markdown,
            markdown_table=markdown_table,
            claims=claims and markdown_table(PAPER_HEADER, claims),
        ),
        "index.html": as_page(title, boards, plots, by_class),
    }
    for key, each in plots.items():
        texts |= {f"plots/{key}--{cost.name}.svg": svg for cost, svg in each.scatters.items()}
    if ranked:
        texts |= {"table.tex": "\n".join(map(as_latex, ranked)), "references.bib": bibliography(ranked)}
    if classes:
        texts |= {"recall.csv": _as_csv(classes.recall), "confusion.csv": _as_csv(classes.confusion)}
    for name, text in texts.items():
        write_text(folder / name, text)
