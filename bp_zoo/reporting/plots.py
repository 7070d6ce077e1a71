"""One picture for each ranked board: accuracy against cost, differences from plain, and training curves."""

import colorsys
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from bp_zoo.analysis.boards import Board
from bp_zoo.attention import PAPER_BLOCKS
from bp_zoo.schema.model import PLAIN
from bp_zoo.schema.row import Row, TrainedRow, cell
from bp_zoo.schema.score import METRICS
from bp_zoo.utils.files import replacing
from bp_zoo.utils.text import printable

COSTS = (
    ("params", "Parameters (M)", 1e-6, 1),
    ("flops", "MACs (M)", 1e-6, 1),
    ("images_per_second", "Measured images a second", 1, -1),
)
PALETTE = ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#882255", "#999933", "#332288")


def pareto(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Return the (cost, accuracy) points that no other matches on one and beats on the other, cheapest first."""
    front: list[tuple[float, float]] = []
    for cost, accuracy in sorted(points, key=lambda point: (point[0], -point[1])):
        if not front or accuracy > front[-1][1]:
            front.append((cost, accuracy))
    return front


def with_several_seeds(rows: Sequence[TrainedRow]) -> list[TrainedRow]:
    """Return the rows with several seeds, if there are any. One seed may be ahead by chance."""
    return [row for row in rows if row["seeds"] > 1] or list(rows)


def block_colours(rows: Sequence[Row]) -> dict[str, str | tuple[float, float, float]]:
    """Return a different colour for each row. Plain and the paper's blocks keep theirs from board to board."""
    order = [*PAPER_BLOCKS, *sorted({row["block"] for row in rows} - {PLAIN, *PAPER_BLOCKS})]
    more = len(order) - len(PALETTE)
    wheel = [colorsys.hsv_to_rgb(i / more, 0.85, 0.55 if i % 2 else 0.9) for i in range(more)]
    colours: list[str | tuple[float, float, float]] = ["black", *PALETTE, *wheel]
    return dict(zip([PLAIN, *order], colours, strict=False))


def _against_cost(axes: Any, board: Board, key: str, label: str, factor: float, sign: int) -> None:
    colours, rows = block_colours(board.trained), [row for row in board.trained if cell(row, key)]
    for row in rows:
        errors = [[row["top1"] - row["top1_low"]], [row["top1_high"] - row["top1"]]]
        axes.errorbar(
            cell(row, key) * factor, row["top1"], errors, fmt="o", color=colours[row["block"]], lw=0.8, capsize=2
        )
    front = np.array(pareto([(sign * cell(row, key) * factor, row["top1"]) for row in with_several_seeds(rows)]))
    axes.plot(sign * front[:, 0], front[:, 1], "--o", color="grey", mfc="none", ms=12, lw=1, drawstyle="steps-post")
    axes.set(xlabel=label, ylabel="Top-1 (%)")
    axes.ticklabel_format(useOffset=False)
    axes.locator_params(axis="x", nbins=5)


def _differences(axes: Any, rows: Sequence[TrainedRow]) -> None:
    colours, rows = block_colours(rows), [row for row in rows if row["difference"] is not None]
    for y, row in enumerate(rows):
        colour = colours[row["block"]]
        axes.errorbar(row["difference"], y, xerr=row["image_margin"], color=colour, lw=7, alpha=0.3)
        axes.errorbar(row["difference"], y, xerr=row["seed_margin"], color=colour, fmt="o", lw=1.2, capsize=4)
    metric, units = METRICS[cell(rows[0], "metric") or "top1"], "folds" if "folds" in rows[0] else "seeds"
    axes.axvline(0, color="black", lw=0.8)
    axes.set_yticks(range(len(rows)), [row["block"] for row in rows])
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel=f"Δ {metric} from the plain network (points)")
    band = "band: test images; " if any(row["image_margin"] is not None for row in rows) else ""
    whiskers = (
        f"whiskers: {units}" if any(row["seed_margin"] for row in rows) else "one seed, so no interval over seeds"
    )
    axes.set_title(f"{band}{whiskers}".capitalize(), fontsize=9)


def _curves(axes: Any, board: Board, figure: str, label: str) -> None:
    colours = block_colours(board.trained)
    for variant in board.variants:
        for split, style in (("test", "-"), ("train", ":")):
            values = np.mean(
                [[cell(m, f"{split}_{figure}") for m in run["metrics"]] for run in variant.runs.values()], 0
            )
            axes.plot(range(1, len(values) + 1), values, style, color=colours[variant.block], lw=1, marker=".", ms=2)
    axes.set(xlabel="Epoch", ylabel=label)
    axes.locator_params(axis="x", integer=True)
    axes.set_title("Solid: test; dotted: training", fontsize=9)


def draw(board: Board, path: Path) -> None:
    """Write the board's picture, unless the one there shows the same figures: renderers differ in their bytes."""
    curves = [[run["metrics"] for run in variant.runs.values()] for variant in board.variants]
    shown = [{key: round(v, 6) if isinstance(v, float) else v for key, v in row.items()} for row in board.trained]
    stamp = hashlib.sha256(ascii((board.title, shown, curves, Path(__file__).read_text())).encode()).hexdigest()
    if path.exists():
        with Image.open(path) as old:
            if old.info.get("Source") == stamp:
                return
    from matplotlib.figure import Figure  # slow to import
    from matplotlib.lines import Line2D

    figure = Figure(figsize=(12, 7.2), layout="constrained")
    top, bottom = figure.subplots(2, 3)
    for axes, (key, label, factor, sign) in zip(top, COSTS, strict=True):
        if any(cell(row, key) for row in board.trained):
            _against_cost(axes, board, key, label, factor, sign)
        else:
            axes.set_axis_off()
            axes.text(0.5, 0.5, "Speed was not measured", ha="center", color="grey")
    top[0].set_title("Bars: 95% over test images", fontsize=9)
    top[1].set_title("Rings: Pareto front", fontsize=9)
    if any(row["difference"] is not None for row in board.trained):
        _differences(bottom[0], board.trained)
    else:
        bottom[0].set_axis_off()
    _curves(bottom[1], board, "top1", "Top-1 (%)")
    _curves(bottom[2], board, "loss", "Loss")
    colours = block_colours(board.trained)
    keys = [Line2D([], [], color=colours[row["block"]], marker="o", label=row["block"]) for row in board.trained]
    figure.legend(handles=keys, loc="outside lower center", ncols=8, frameon=False)
    figure.suptitle(printable(board.title), parse_math=False)
    with replacing(path) as scratch:
        figure.savefig(scratch, format="png", dpi=90, metadata={"Software": None, "Source": stamp})
