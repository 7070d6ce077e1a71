"""A row of a board. Its keys are the columns of results.csv, which docs/leaderboard.md explains."""

from collections.abc import Mapping
from typing import Any, TypedDict


class Figures(TypedDict):
    """What every row has."""

    images: int
    params: int
    flops: int  # MACs
    params_increase: float | None  # percent over the plain network
    flops_increase: float | None
    top1: float
    top1_low: float
    top1_high: float
    top5: float
    top5_low: float
    top5_high: float
    images_per_second: float | None
    latency_ms: float | None
    peak_mb: float | None
    speed_hardware: str | None
    sha256: str | None
    data_digest: str
    preprocessing: str
    precision: str
    versions: str


class Row(Figures):
    model: str
    backbone: str
    block: str
    weights: str
    data: str
    evidence: str
    create: str


class TrainedRow(Row):
    """A row of one variant's training runs."""

    recipe: str
    seeds: int
    seed_list: str
    top1_sd: float | None
    difference: float | None  # in top-1, from the plain network
    seed_margin: float | None
    image_margin: float | None
    verdict: str
    trained_on: str
    command: str


def cell(row: Mapping[str, object], column: str) -> Any:
    """Return the value of a column that is chosen at run time; None if the row has none."""
    return row.get(column)
