"""The `bp-zoo` command. Each subcommand parses its arguments, calls one library function, and prints."""

import sys

import torch
import typer

from bp_zoo.cli import compare, evaluate, leaderboard, listing, predict, train
from bp_zoo.console import note
from bp_zoo.errors import Stopped, ZooError, first_line
from bp_zoo.text import printable

app = typer.Typer(
    help="Attention blocks for image classifiers: try them, train them, and see which is best.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("list")(listing.run)
app.command("predict")(predict.run)
app.command("eval")(evaluate.run)
app.command("train")(train.run)
app.command("compare")(compare.run)
app.command("leaderboard")(leaderboard.run)


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="bp-zoo")
    except Stopped as stop:
        note(str(stop))
        sys.exit(130)
    except (ZooError, OSError) as error:
        note(f"error: {printable(error)}")
        sys.exit(1)
    except (MemoryError, torch.OutOfMemoryError) as error:
        note(f"error: out of memory; in training, --accumulate N needs less ({first_line(error)})")
        sys.exit(1)
