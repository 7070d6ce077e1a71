"""The `bp-zoo` command. Each subcommand parses its arguments, calls one library function, and prints."""

import logging
import sys

import typer
from huggingface_hub.utils import disable_progress_bars

from bp_zoo.cli import (
    compare,
    evaluate,
    explain,
    export,
    importing,
    inspect,
    leaderboard,
    listing,
    predict,
    publish,
    train,
)
from bp_zoo.cli.common import ManyValues
from bp_zoo.models.loading import LOG
from bp_zoo.utils.console import console, note
from bp_zoo.utils.errors import Stopped, ZooError, is_out_of_memory, memory_advice
from bp_zoo.utils.machine import switched
from bp_zoo.utils.private import HUB_RETRY_LOGGER

app = typer.Typer(
    help="Attention blocks for image classifiers: try them, train them, and see which is best.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("list")(listing.run)
app.command("inspect")(inspect.run)
app.command("predict")(predict.run)
app.command("eval")(evaluate.run)
app.command("train")(train.run)
app.command("compare", cls=ManyValues)(compare.run)
app.command("leaderboard")(leaderboard.run)
app.command("explain", cls=ManyValues)(explain.run)
app.command("publish")(publish.run)
app.command("export")(export.run)
app.command("import")(importing.run)


def _quieten_the_hub_client() -> None:
    """Its retries end in an error of ours, and its bars belong on terminals. A wait for a rate limit is still shown."""
    logging.getLogger(HUB_RETRY_LOGGER).addFilter(lambda log: log.getMessage().startswith("Rate limited"))
    if not console.is_terminal:
        disable_progress_bars()


def main(arguments: list[str] | None = None) -> None:
    _quieten_the_hub_client()
    try:
        with switched(LOG, disabled=True):  # each command says in its own output what is a graft
            app(arguments, prog_name="bp-zoo")
    except Stopped as stop:
        note(str(stop))
        sys.exit(130)
    except (ZooError, OSError) as error:
        note(f"error: {error}")
        sys.exit(1)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        note(f"error: {memory_advice(error)}")
        sys.exit(1)
