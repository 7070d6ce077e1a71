"""A ranked board's two pictures: the ranking beside each block's cost, and the training curves."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from bp_zoo.analysis.boards import Board
from bp_zoo.reporting.axes import LATENCY, PARAMETERS, colour, gain_label, gains
from bp_zoo.schema.model import PLAIN
from bp_zoo.schema.row import cell
from bp_zoo.utils.files import replacing
from bp_zoo.utils.text import printable

PALETTE = ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e6b800", "#7f3c8d")  # for the curves of the best blocks
WIDEST = 5  # times the median interval: a wider one runs off the axis, which would otherwise flatten the rest


def _cut_wide_intervals(axes: Any, board: Board) -> None:
    """Fit the axis to the usual intervals, and write out the far wider ones."""
    margins = [row["seed_margin"] or 0.0 for row in board.trained]
    limit = WIDEST * np.median([margin for margin in margins if margin] or [0])
    if max(margins) <= limit:
        return
    usual = [margin if margin <= limit else 0.0 for margin in margins]
    reach = 1.2 * np.maximum(usual, [row["image_margin"] or 0.0 for row in board.trained])
    axes.set_xlim(min(gains(board) - reach), max(gains(board) + reach))
    for y, margin in enumerate(margins):
        if margin > limit:
            label = {"ha": "right", "va": "center", "size": 8, "bbox": {"color": "white", "pad": 1}}
            axes.text(0.99, y, f"±{margin:.1f} →", transform=axes.get_yaxis_transform(), **label)


def _differences(axes: Any, board: Board) -> None:
    rows = board.trained
    for y, (row, gain) in enumerate(zip(rows, gains(board), strict=True)):
        axes.errorbar(gain, y, xerr=row["image_margin"], color=colour(row), lw=7, alpha=0.2)
        axes.errorbar(gain, y, xerr=row["seed_margin"], color=colour(row), fmt="o", ms=4, lw=1.2, capsize=3)
    _cut_wide_intervals(axes, board)
    if any(row["block"] == PLAIN for row in rows):
        axes.axvline(0, color="black", lw=0.8)
    names = [f"{row['block']}{', gates died' if row.get('gates_died') else ''} ({row['seeds']})" for row in rows]
    axes.set_yticks(range(len(rows)), names, fontsize=9, parse_math=False)
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel=gain_label(board))
    key = ["In brackets: runs"]
    if any(row["seed_margin"] for row in rows):
        key.append(f"whiskers: 95% CI over {'folds' if 'folds' in rows[0] else 'seeds'}")
    if any(row["image_margin"] for row in rows):
        key.append("band: 95% CI over test images")
    axes.set_title("; ".join(key), fontsize=8)


def _ranking(figure: Any, board: Board) -> None:
    costs = [cost for cost in (PARAMETERS, LATENCY) if any(map(cost.of, board.trained))]
    figure.set_size_inches(10, 1.6 + 0.2 * len(board.trained))
    first, *others = figure.subplots(1, 1 + len(costs), sharey=True, width_ratios=[3] + [1] * len(costs))
    _differences(first, board)
    for axes, cost in zip(others, costs, strict=True):
        values = [cost.of(row) for row in board.trained]
        bars = axes.barh(range(len(values)), values, color="#bbbbbb")
        axes.bar_label(bars, [f"{value:,.2f}" if value else "unmeasured" for value in values], padding=2, fontsize=8)
        axes.set(xlabel=cost.label, xlim=(0, 1.45 * max(values)), xticks=[])
        axes.tick_params(left=False)


def _curves(figure: Any, board: Board) -> None:
    best = [variant.block for variant in board.variants if variant.block != PLAIN]
    colours = {PLAIN: "black", **dict(zip(best, PALETTE, strict=False))}
    figure.set_size_inches(10, 4.2)
    for axes, (name, label) in zip(figure.subplots(1, 2), (("top1", "Top-1 (%)"), ("loss", "Loss")), strict=True):
        for variant in board.variants:
            named = variant.block in colours
            for split, style in (("test", "-"), ("train", ":")):
                runs = [[cell(epoch, f"{split}_{name}") for epoch in run["metrics"]] for run in variant.runs.values()]
                [line] = axes.plot(range(1, len(runs[0]) + 1), np.mean(runs, 0), style, lw=1, marker=".", ms=2)
                line.set(color=colours.get(variant.block, "#cccccc"), zorder=2 + named)
                if named and (name, split) == ("top1", "test"):
                    line.set_label(variant.block)
        axes.set(xlabel="Epoch", ylabel=label)
        axes.locator_params(axis="x", integer=True)
        axes.set_title(
            "Solid: test; dotted: training" + "; grey: the other blocks" * (len(best) > len(PALETTE)), size=9
        )
    figure.legend(loc="outside lower center", ncols=len(colours), frameon=False)


def _draw(paint: Callable[[Any, Board], None], board: Board, path: Path) -> None:
    """Write a picture, unless the one there shows the same figures: renderers differ in their bytes."""
    curves = [[run["metrics"] for run in variant.runs.values()] for variant in board.variants]
    shown = [{key: round(v, 6) if isinstance(v, float) else v for key, v in row.items()} for row in board.trained]
    code = [Path(__file__).with_name(name).read_bytes() for name in ("plots.py", "axes.py")]
    stamp = hashlib.sha256(ascii((board.title, shown, curves, code)).encode()).hexdigest()
    if path.exists():
        with Image.open(path) as old:
            if old.info.get("Source") == stamp:
                return
    from matplotlib.figure import Figure  # slow to import

    figure = Figure(layout="constrained")
    paint(figure, board)
    figure.suptitle(printable(board.title), parse_math=False, fontsize=11)
    with replacing(path) as scratch:
        figure.savefig(scratch, format="png", dpi=100, metadata={"Software": None, "Source": stamp})


def draw_pictures(board: Board, folder: Path) -> dict[str, Path]:
    """Write the board's pictures, and return their files by what they show."""
    ranking, curves = folder / f"{board.key}.png", folder / f"{board.key}--curves.png"
    _draw(_ranking, board, ranking)
    _draw(_curves, board, curves)
    return {"Each block's difference from plain, beside its cost": ranking, "Training curves": curves}
