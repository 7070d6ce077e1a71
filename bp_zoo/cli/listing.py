from itertools import groupby
from typing import Annotated

import typer

import bp_zoo
from bp_zoo.cli.common import AsJson, print_json, print_table
from bp_zoo.models.loading import UNTRAINED


def run(
    pattern: Annotated[str, typer.Argument(help="Part of a name, or a wildcard pattern.")] = "",
    pretrained: Annotated[bool, typer.Option("--pretrained", help="Only models with weights.")] = False,
    blocks: Annotated[bool, typer.Option("--blocks", help="List the blocks, by what they attend to.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the zoo's models and their weights, or its blocks."""
    if blocks:
        return _print_blocks(pattern, as_json)
    rows = bp_zoo.list_models(pattern, pretrained=pretrained)
    if as_json:
        return print_json(rows)
    cells = ([row["model"], " ".join(row["trained"]), " ".join(row["grafted"])] for row in rows)
    print_table(["Model", "Trained weights", "Grafted weights"], cells)
    if any(row["grafted"] for row in rows):
        print(f"\nA graft is timm's pretrained backbone with a block added: {UNTRAINED}.")


def _print_blocks(pattern: str, as_json: bool) -> None:
    rows = bp_zoo.list_blocks(pattern)
    if as_json:
        return print_json(rows)
    for kind, members in groupby(rows, key=lambda row: row["attends_to"]):
        print(f"Attention to {kind}")
        cells = (
            [
                *(row["block"], row["title"], f"{row['params_increase']:+.1f}%", f"{row['macs_increase']:+.1f}%"),
                *("yes" if row["graftable"] else "no", row["year"] or "", row["paper"]),
            ]
            for row in members
        )
        print_table(["Block", "Name", "Parameters", "MACs", "Graft", "Year", "Paper"], cells)
        print()
    print("Costs are against ResNet-18 at 224 px. Two blocks are called EMA: that of YOLO users is emsa, and not ema.")
