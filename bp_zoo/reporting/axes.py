"""What the plots show of a row: its gain, its costs, and its verdict as a colour."""

from typing import NamedTuple

from bp_zoo.analysis.boards import Board
from bp_zoo.analysis.family import BETTER, WORSE
from bp_zoo.schema.model import PLAIN
from bp_zoo.schema.row import TrainedRow, cell
from bp_zoo.schema.score import METRICS


class Cost(NamedTuple):
    name: str
    label: str
    column: str
    unit: float

    def of(self, row: TrainedRow) -> float:
        """Return a row's cost; 0 if it was not measured."""
        return (cell(row, self.column) or 0) / self.unit


LATENCY = Cost("latency", "Latency (ms)", "latency_ms", 1)
PARAMETERS = Cost("parameters", "Parameters (M)", "params", 1e6)
MACS = Cost("macs", "MACs (M)", "flops", 1e6)


def _has_plain(board: Board) -> bool:
    return any(row["block"] == PLAIN for row in board.trained)


def gains(board: Board) -> list[float]:
    """Return each row's difference from the plain network, or its top-1 if the board has none."""
    return [(row["difference"] or 0.0) if _has_plain(board) else row["top1"] for row in board.trained]


def gain_label(board: Board) -> str:
    metric = METRICS[board.outcome.metric if board.outcome else "top1"]
    return f"Δ {metric} from plain (points)" if _has_plain(board) else "Top-1 (%)"


def colour(row: TrainedRow) -> str:
    return "#000000" if row["block"] == PLAIN else {BETTER: "#0072b2", WORSE: "#d55e00"}.get(row["verdict"], "#777777")
