"""Boards as one self-contained web page."""

import base64
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from bp_zoo.analysis.boards import Board, by_evidence
from bp_zoo.attention import BLOCKS
from bp_zoo.attention.registry import BlockInfo, Kind
from bp_zoo.reporting.axes import Cost
from bp_zoo.reporting.paper import method
from bp_zoo.reporting.tables import NO_WEIGHTS, Column, columns_of, loaded_weights
from bp_zoo.schema.row import Row
from bp_zoo.utils.text import render

LEADING = ("model", "difference", "seed_margin", "verdict")  # the answer, before a narrow screen ends


class Plots(NamedTuple):
    """A ranked board's pictures by what they show, and its SVG plots of gain against each cost."""

    pictures: dict[str, Path]
    scatters: dict[Cost, str]


def _columns(board: Board) -> list[Column]:
    return sorted(columns_of(board.rows), key=lambda column: column.key not in LEADING)


def _name(row: Row) -> str:
    """Return the name of a row's block, without its options."""
    return row["block"].partition(":")[0]


def _blocks(board: Board) -> dict[str, BlockInfo]:
    """Return the blocks of a board that are registered, in the order of its rows."""
    return {name: BLOCKS[name] for name in map(_name, board.rows) if name in BLOCKS}


def _model_line(row: Row) -> str:
    warning = "  # untrained: no weights are published" if loaded_weights(row) == NO_WEIGHTS else ""
    return f"import timm, bp_zoo; model = {row['create']}{warning}"


def _layer_line(name: str) -> str:
    return f'import bp_zoo; layer = bp_zoo.create_block("{name}", channels=64)'


def as_page(title: str, boards: Sequence[Board], plots: Mapping[str, Plots], by_class: Callable[..., object]) -> str:
    """Return the page, which opens on the board with the most evidence."""
    kinds = {block.kind for board in boards for block in _blocks(board).values()}
    return render(
        "bp_zoo.reporting",
        "index.html",
        title=title,
        boards=by_evidence(boards),
        kinds=[kind for kind in Kind if kind in kinds],
        plots=plots,
        method=method,
        by_class=by_class,
        columns_of=_columns,
        blocks_of=_blocks,
        name_of=_name,
        weights_of=loaded_weights,
        model_line=_model_line,
        layer_line=_layer_line,
        encoded=lambda path: base64.b64encode(path.read_bytes()).decode(),
    )
