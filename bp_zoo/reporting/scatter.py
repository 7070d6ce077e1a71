"""Gain against one cost, as an SVG in which every point has its name beside it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bp_zoo.analysis.boards import Board
from bp_zoo.reporting.axes import LATENCY, MACS, PARAMETERS, Cost, colour, gain_label, gains
from bp_zoo.schema.row import TrainedRow
from bp_zoo.utils.text import render

# In pixels. The plot is narrow enough to be read on a phone.
WIDTH, LEAST_HEIGHT, PADDING = 330, 240, 14
LETTER, LINE, DOT = 7, 15, 6  # a label's letter, its height, and the radius that is kept clear around a point


class Point(NamedTuple):
    x: int
    y: int


class Label(NamedTuple):
    """A name's centre and width, and the place on its edge that is nearest to its point."""

    x: int
    y: int
    width: int
    edge: Point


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


def _width(name: str) -> int:
    return min(LETTER * len(name), WIDTH // 2 + 100)


def height_for(names: Sequence[str]) -> int:
    """Return a height at which the labels cover a quarter of the plot at most."""
    return max(LEAST_HEIGHT, 4 * LINE * sum(_width(name) + 2 * DOT for name in names) // WIDTH)


def place_labels(points: Sequence[Point], names: Sequence[str], height: int) -> list[Label]:
    """Put each name in turn at the nearest place where it covers no point and no other name."""
    from scipy.ndimage import maximum_filter  # slow to import

    taken, labels = np.zeros((height, WIDTH), bool), []
    ys, xs = np.ogrid[:height, :WIDTH]
    for point in points:
        taken |= (abs(xs - point.x) <= DOT) & (abs(ys - point.y) <= DOT)
    for point, name in zip(points, names, strict=True):
        across, down = _width(name) // 2 + 2, LINE // 2
        blocked = maximum_filter(taken, (2 * down + 1, 2 * across + 1), mode="constant", cval=True)
        distance = np.maximum(abs(xs - point.x) - across, 0) ** 2 + (ys - point.y) ** 2
        y, x = divmod(int(np.where(blocked, np.inf, distance).argmin()), WIDTH)
        taken[y - down : y + down + 1, x - across : x + across + 1] = True
        edge = Point(min(max(point.x, x - across), x + across), min(max(point.y, y - down), y + down))
        labels.append(Label(x, y, _width(name), edge))
    return labels


def _round_ticks(low: float, high: float) -> list[float]:
    """Return up to seven round numbers between two others."""
    power = 10 ** math.floor(math.log10((high - low) / 6))
    step = next(power * factor for factor in (1, 2, 5, 10) if (high - low) / (power * factor) <= 6)
    return [round(step * count, 10) for count in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _scatter(board: Board, cost: Cost) -> str:
    measured = [(row, gain) for row, gain in zip(board.trained, gains(board), strict=True) if cost.of(row)]
    rows, names = [row for row, _ in measured], [row["block"] for row, _ in measured]
    height, values = height_for(names), [gain for _, gain in measured]
    cheapest, dearest = min(map(cost.of, rows)) / 1.08, max(map(cost.of, rows)) * 1.08
    low, high = min(values) - 0.1, max(values) + 0.1

    def x_of(value: float) -> int:
        return round(PADDING + (WIDTH - 2 * PADDING) * math.log(value / cheapest, dearest / cheapest))

    def y_of(gain: float) -> int:
        return round(PADDING + (height - 2 * PADDING) * (high - gain) / (high - low))

    points = [Point(x_of(cost.of(row)), y_of(gain)) for row, gain in measured]
    contenders = with_several_seeds(rows)
    front = pareto([(cost.of(row), gain) for row, gain in measured if row in contenders])
    costs = sorted({float(f"{value:.2g}") for value in np.geomspace(cheapest, dearest, 5)})
    return render(
        "bp_zoo.reporting",
        "scatter.xml",
        width=WIDTH,
        height=height,
        cost=cost,
        gain=gain_label(board),
        x_ticks=[(x_of(value), f"{value:,g}") for value in costs if 0 <= x_of(value) <= WIDTH],
        y_ticks=[(y_of(value), f"{value:g}") for value in _round_ticks(low, high)],
        front=[Point(x_of(value), y_of(gain)) for value, gain in front],
        marks=zip(rows, values, map(colour, rows), points, place_labels(points, names, height), strict=True),
    )


def scatters(board: Board) -> dict[Cost, str]:
    """Return a plot for each cost that was measured."""
    return {cost: _scatter(board, cost) for cost in (LATENCY, PARAMETERS, MACS) if any(map(cost.of, board.trained))}
