"""A board's rows as people read them: the same cells in the terminal, in Markdown and on the page."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from bp_zoo.schema.row import Row, cell
from bp_zoo.utils.text import markdown_table


class Column(NamedTuple):
    title: str
    key: str  # the figure that it sorts by. A row without it has an empty cell, and a board without it no column.
    show: Callable[[Row], str]

    def text(self, row: Row) -> str:
        return "" if cell(row, self.key) in (None, "") else self.show(row)


def _plain(title: str, key: str, spec: str = "") -> Column:
    return Column(title, key, lambda row: format(cell(row, key), spec))


def _margin(title: str, key: str) -> Column:
    return Column(title, key, lambda row: f"±{cell(row, key):.2f}")


def _cost(title: str, key: str) -> Column:
    def show(row: Row) -> str:
        increase = cell(row, f"{key}_increase")
        return f"{cell(row, key) / 1e6:,.2f}" + (f" ({increase:+,.1f}%)" if increase else "")

    return Column(title, key, show)


def _accuracy(title: str, key: str) -> Column:
    return Column(
        title, key, lambda row: f"{cell(row, key):.2f} ({cell(row, f'{key}_low'):.1f}–{cell(row, f'{key}_high'):.1f})"
    )


COLUMNS = (
    _plain("Model", "model"),
    _accuracy("Top-1", "top1"),
    _accuracy("Top-5", "top5"),
    _plain("Seeds", "seeds"),
    _plain("SD", "top1_sd", ".2f"),
    _plain("Δ top-1", "difference", "+.2f"),
    _margin("95% CI (seeds)", "seed_margin"),
    _margin("95% CI (images)", "image_margin"),
    _plain("Verdict", "verdict"),
    _cost("Params (M)", "params"),
    _cost("MACs (M)", "flops"),
    _plain("Images/s", "images_per_second", ",.0f"),
    _plain("Latency (ms)", "latency_ms", ".2f"),
    _plain("Memory (MB)", "peak_mb", ",.0f"),
    _plain("Weights", "weights"),
    _plain("Evidence", "evidence"),
)
BRIEF = ("model", "params", "top1", "seeds", "difference", "seed_margin", "image_margin", "verdict")


def columns_of(rows: Sequence[Row], keys: Sequence[str] | None = None) -> list[Column]:
    return [c for c in COLUMNS if (keys is None or c.key in keys) and any(c.text(row) for row in rows)]


def cells(rows: Sequence[Row], keys: Sequence[str] | None = None) -> tuple[list[str], list[list[str]]]:
    """Return the header, and the text of each cell."""
    columns = columns_of(rows, keys)
    return [column.title for column in columns], [[column.text(row) for column in columns] for row in rows]


def as_markdown(rows: Sequence[Row], keys: Sequence[str] | None = None) -> str:
    return markdown_table(*cells(rows, keys))
