"""A row of a board. Its keys are the columns of results.csv, which docs/leaderboard.md explains."""

from collections.abc import Mapping
from typing import Any, TypedDict

RECORDS_ONLY = "run records"  # the evidence of a row whose weights were not kept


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


class Details(TypedDict, total=False):
    """The columns that a board has only if its runs give them."""

    balanced_accuracy: float
    macro_f1: float
    auc: float
    metric: str  # that `difference` is in, if it is not top-1
    folds: int  # of a cross-validation, in which `seeds` counts the runs and `seed_margin` is over folds
    ruled_out: str
    among_best: bool
    live_gates: float
    gates: int
    gates_died: bool
    held_loss: float
    linear_probe: float  # the references' scores in the board's metric
    commonest_class: float


class TrainedRow(Row, Details):
    """A row of one variant's training runs."""

    recipe: str
    seeds: int
    seed_list: str
    top1_sd: float | None
    difference: float | None  # from the plain network
    seed_margin: float | None
    image_margin: float | None
    verdict: str
    trained_on: str
    command: str


Cells = Mapping[str, object]  # any row of a table: a network's, or a reference's with its `model` and scores


def cell(row: Cells, column: str) -> Any:
    """Return the value of a column that is chosen at run time; None if the row has none."""
    return row.get(column)
