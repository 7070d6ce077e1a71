"""A board's rows as people read them: the same cells in the terminal, in Markdown and on the page."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from bp_zoo.schema.row import RECORDS_ONLY, Cells, cell
from bp_zoo.schema.score import METRICS, Metric
from bp_zoo.utils.text import markdown_table

NO_WEIGHTS = "none"


class Column(NamedTuple):
    title: str
    key: str  # the figure that it sorts by. A row without it has an empty cell, and a board without it no column.
    show: Callable[[Cells], str]

    def text(self, row: Cells) -> str:
        return "" if cell(row, self.key) in (None, "") else self.show(row)


def _plain(title: str, key: str, spec: str = "") -> Column:
    return Column(title, key, lambda row: format(cell(row, key), spec))


def _margin(title: str, key: str) -> Column:
    return Column(title, key, lambda row: f"±{cell(row, key):.2f}")


def _cost(title: str, key: str) -> Column:
    def show(row: Cells) -> str:
        increase = cell(row, f"{key}_increase")
        return f"{cell(row, key) / 1e6:,.2f}" + (f" ({increase:+,.1f}%)" if increase else "")

    return Column(title, key, show)


def _accuracy(title: str, key: str) -> Column:
    def show(row: Cells) -> str:
        low, high = cell(row, f"{key}_low"), cell(row, f"{key}_high")
        return f"{cell(row, key):.2f}" + ("" if low is None else f" ({low:.1f}–{high:.1f})")

    return Column(title, key, show)


def _verdict(row: Cells) -> str:
    verdict = ": ".join(filter(None, [cell(row, "verdict"), cell(row, "ruled_out")]))
    return f"{verdict}; gates died" if cell(row, "gates_died") else verdict


def loaded_weights(row: Cells) -> str:
    """Return which weights the row's `create` line loads."""
    return NO_WEIGHTS if cell(row, "evidence") == RECORDS_ONLY else str(cell(row, "weights"))


COLUMNS = (
    _plain("Model", "model"),
    _accuracy("Top-1", "top1"),
    _accuracy("Top-5", "top5"),
    _plain("Balanced accuracy", "balanced_accuracy", ".2f"),
    _plain("Macro F1", "macro_f1", ".2f"),
    _plain("AUC", "auc", ".2f"),
    _plain("Seeds", "seeds"),
    _plain("SD", "top1_sd", ".2f"),
    _plain("Δ top-1", "difference", "+z.2f"),
    _margin("95% CI (seeds)", "seed_margin"),
    _margin("95% CI (images)", "image_margin"),
    Column("Verdict", "verdict", _verdict),
    Column("Live gates", "live_gates", lambda row: f"{round(cell(row, 'live_gates'), 1):g} of {row['gates']}"),
    _plain("Lost if held", "held_loss", "z.2f"),
    _cost("Params (M)", "params"),
    _cost("MACs (M)", "flops"),
    _plain("Images/s", "images_per_second", ",.0f"),
    _plain("Latency (ms)", "latency_ms", ".2f"),
    _plain("Memory (MB)", "peak_mb", ",.0f"),
    Column("Weights", "weights", loaded_weights),
    _plain("Evidence", "evidence"),
)
BRIEF = ("model", "params", "top1", "seeds", "difference", "seed_margin", "image_margin", "verdict", "live_gates")
FOR_PAPERS = (
    "model",
    "top1",
    "balanced_accuracy",
    "macro_f1",
    "auc",
    "seeds",
    "difference",
    "seed_margin",
    "params",
    "flops",
)


def columns_of(rows: Sequence[Cells], keys: Sequence[str] | None = None) -> list[Column]:
    """Return the columns that have a figure: those with the keys, and that of the metric which is compared."""
    metric: Metric = next((cell(row, "metric") for row in rows if "metric" in row), "top1")
    titles = {"difference": f"Δ {METRICS[metric]}"}
    if any("folds" in row for row in rows):
        titles |= {"seeds": "Runs", "seed_margin": "95% CI (folds)"}
    wanted = [column for column in COLUMNS if keys is None or column.key in (*keys, metric)]
    return [c._replace(title=titles.get(c.key, c.title)) for c in wanted if any(c.text(row) for row in rows)]


def cells(rows: Sequence[Cells], keys: Sequence[str] | None = None) -> tuple[list[str], list[list[str]]]:
    """Return the header, and the text of each cell."""
    columns = columns_of(rows, keys)
    return [column.title for column in columns], [[column.text(row) for column in columns] for row in rows]


def as_markdown(rows: Sequence[Cells], keys: Sequence[str] | None = None) -> str:
    return markdown_table(*cells(rows, keys))
