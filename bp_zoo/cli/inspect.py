from pathlib import Path
from typing import Annotated, Any

import typer

import bp_zoo
from bp_zoo.cli.common import DATA_HELP
from bp_zoo.cli.data_options import with_data_options
from bp_zoo.utils.console import note


@with_data_options
def run(
    data: Annotated[str, typer.Argument(help=DATA_HELP)],
    csv: Annotated[Path | None, typer.Option(help="Write the table of file, label, split and group.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw samples of each class into this PNG file.")] = None,
    model: Annotated[str | None, typer.Option(help="Draw them with this model's resize and crop.")] = None,
    **data_options: Any,
) -> None:
    """Show how a data set is read: its classes, splits, groups and copies."""
    print(bp_zoo.inspect(data, csv=csv, plot=plot, model=model, **data_options).text)
    for file in filter(None, (csv, plot)):
        note(f"Wrote {file}")
