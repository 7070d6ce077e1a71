from typing import Annotated

import typer

import bp_zoo
from bp_zoo.cli.common import AsJson, print_json, print_table
from bp_zoo.models.loading import UNTRAINED


def run(
    pattern: Annotated[str, typer.Argument(help="Part of a name, or a wildcard pattern.")] = "",
    pretrained: Annotated[bool, typer.Option("--pretrained", help="Only models with weights.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the zoo's models and their weights."""
    rows = bp_zoo.list_models(pattern, pretrained=pretrained)
    if as_json:
        return print_json(rows)
    cells = ([row["model"], " ".join(row["trained"]), " ".join(row["grafted"])] for row in rows)
    print_table(["Model", "Trained weights", "Grafted weights"], cells)
    if any(row["grafted"] for row in rows):
        print(f"\nA graft is timm's pretrained backbone with a block added: {UNTRAINED}.")
