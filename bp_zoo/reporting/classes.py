"""What each network does with each class: recall, and the confusion matrix, from the runs' predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from bp_zoo.analysis.boards import Board
from bp_zoo.analysis.records import run_key
from bp_zoo.schema.run import RunRecord
from bp_zoo.utils.text import from_spreadsheet

SHOWN_CLASSES = 20  # with more, the tables are in the CSV files alone
Table = tuple[str, list[str], list[list[str]]]  # a caption, the header and the rows


@dataclass(frozen=True)
class ClassTables:
    confusion: pd.DataFrame  # board, block, label, predicted, and the count summed over the block's runs

    @classmethod
    def of(cls, boards: Sequence[Board], runs: Mapping[Path, RunRecord]) -> "ClassTables | None":
        """Count the predictions in each run's file; None if no run has one."""
        files = {run_key(run): file for file, run in runs.items() if file.exists()}
        counts = []
        for board in boards:
            for variant in board.variants:
                own = [files[key] for key in map(run_key, variant.runs.values()) if key in files]
                if tables := [pd.read_csv(file, dtype=str, na_filter=False)[["label", "predicted"]] for file in own]:
                    pairs = pd.concat(tables).value_counts().sort_index().reset_index()
                    pairs[["label", "predicted"]] = pairs[["label", "predicted"]].map(from_spreadsheet)
                    counts.append(pairs.assign(board=board.key, block=variant.block))
        return cls(pd.concat(counts)[["board", "block", "label", "predicted", "count"]]) if counts else None

    @property
    def recall(self) -> pd.DataFrame:
        """For each board, block and label: the percentage of its predictions that are right."""
        counts = self.confusion.assign(right=lambda each: each["count"] * (each.label == each.predicted))
        sums = counts.groupby(["board", "block", "label"], sort=False)[["right", "count"]].sum()
        return (100 * sums.right / sums["count"]).round(4).rename("recall").reset_index()

    def shown(self, board: Board) -> list[Table]:
        """Return the tables for a page: every network's recall, and the first network's confusion matrix."""
        own = self.confusion[self.confusion.board == board.key]
        if own.empty or len(classes := sorted({*own.label, *own.predicted})) > SHOWN_CLASSES:
            return []
        recall = self.recall[self.recall.board == board.key].pivot(index="block", columns="label", values="recall")
        first = own[own.block == own.block.iloc[0]]
        matrix = first.pivot(index="label", columns="predicted", values="count").reindex(columns=classes).fillna(0)
        return [
            ("Recall of each class, in percent", *_cells("Block", recall.loc[own.block.unique()])),
            (
                f"Confusion matrix of {first.block.iloc[0]}: each true class's predictions, in percent",
                *_cells("True class", 100 * matrix.div(matrix.sum(axis=1), axis=0)),
            ),
        ]


def _cells(corner: str, table: pd.DataFrame) -> tuple[list[str], list[list[str]]]:
    return [corner, *table.columns], [[str(name), *(f"{v:.1f}" for v in row)] for name, row in table.iterrows()]
