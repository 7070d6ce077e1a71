"""Arguments and output that several commands share."""

import json
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from typer.core import TyperCommand

from bp_zoo.utils.text import printable

MODEL_HELP = "A timm name, hf-hub:ID, local-dir:FOLDER or a run folder."
DATA_HELP = "cifar10, cifar100, imagenet, digits, a Hub data set id or a path."

Model = Annotated[str, typer.Argument(help=MODEL_HELP)]
Data = Annotated[str, typer.Option(help=DATA_HELP)]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
RecipeName = Annotated[
    str | None, typer.Option(help="A shipped recipe or a TOML file. By default one to suit the data.")
]
Epochs = Annotated[int | None, typer.Option(help="Stretch or shrink the recipe's schedule to this many epochs.")]
Precision = Annotated[str, typer.Option(help="fp32, bf16, fp16, or auto for the fastest that the device has.")]
Device = Annotated[str, typer.Option(help="cpu, cuda, cuda:1, mps, or auto for a GPU if there is one.")]
Accumulate = Annotated[int | None, typer.Option(help="Split each batch into this many micro-batches, to save memory.")]


class ManyValues(TyperCommand):
    """Lets a list option take several words, as in `--models a b`, once the arguments have come first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        lists = {name for parameter in self.params if parameter.multiple for name in parameter.opts}
        spread: list[str] = []
        option = None
        for word in args:
            if word.startswith("-"):
                option = word if word in lists and not args[0].startswith("-") else None
            elif option and spread[-1] != option:
                spread.append(option)
            spread.append(word)
        return super().parse_args(ctx, spread)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print every cell whole, however narrow the terminal."""
    table = Table(*header, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*map(printable, row))
    Console(markup=False, highlight=False, emoji=False, width=10_000).print(table)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=1))


def split_commas(values: Sequence[str] | None) -> list[str] | None:
    """An option's values, whether it was repeated or they were joined by commas or spaces."""
    return [word for value in values for word in value.replace(",", " ").split()] if values else None
