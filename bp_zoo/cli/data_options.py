"""The options of every command that takes data."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

SELECTORS = "a table's column, folder:N for a folder level, or name:PATTERN for a part of the file name"


def _option(text: str, **settings: Any) -> Any:
    return typer.Option(help=text, show_default=False, **settings)


def _numbers(text: str) -> list[float]:
    return [float(word) for word in text.split(",")]


def _data_options(
    *,
    label: Annotated[str | None, _option(f"Where the labels are: {SELECTORS}.")] = None,
    group: Annotated[str | None, _option("Images to keep together, given as --label is; near-copies; or none.")] = None,
    ignore: Annotated[list[str] | None, _option("A path or a pattern such as '*_mask.png' to leave out.")] = None,
    config: Annotated[str | None, _option("The config of a Hub data set.")] = None,
    train_split: Annotated[str | None, _option("The split to train on. By default train.")] = None,
    split: Annotated[str | None, _option("The split to score, or hold-out. By default val, else test.")] = None,
    fold: Annotated[
        str | None, _option("Score this fold of all the images, such as 2/5, and train on the rest.")
    ] = None,
    pixel_range: Annotated[
        Any, _option("Black and white in deep images. By default measured.", parser=_numbers, metavar="LOW,HIGH")
    ] = None,
    by_position: Annotated[
        bool, typer.Option("--by-position", help="Labels are positions in the model's class list, not names.")
    ] = False,
) -> None:
    """Only its signature is used."""


def with_data_options(command: Callable[..., None]) -> Callable[..., None]:
    """Have Typer see these options in place of the command's `**data_options`, which receives them."""
    own = [each for each in inspect.signature(command).parameters.values() if each.kind is not each.VAR_KEYWORD]
    shared = inspect.signature(_data_options).parameters.values()
    command.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    return command
