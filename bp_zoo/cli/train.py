import os
from pathlib import Path
from typing import Annotated, Any

import typer

import bp_zoo
from bp_zoo.attention.options import parse_options
from bp_zoo.cli.common import Accumulate, Data, Device, Epochs, Model, Precision, RecipeName
from bp_zoo.cli.data_options import with_data_options
from bp_zoo.utils.text import printable


@with_data_options
def run(
    model: Model,
    data: Data,
    out: Annotated[Path, typer.Option(help="The run's folder. The same command resumes it.")],
    recipe: RecipeName = None,
    epochs: Epochs = None,
    seed: int = 0,
    pretrained: Annotated[bool | None, typer.Option(help="Start from the model's weights.", show_default=False)] = None,
    option: Annotated[list[str] | None, typer.Option(help="An option of the block, as in pooling=avg.")] = None,
    device: Device = "auto",
    precision: Precision = "auto",
    accumulate: Accumulate = None,
    tracker: Annotated[
        list[str] | None, typer.Option(help="One of Accelerate's trackers, such as tensorboard.")
    ] = None,
    **data_options: Any,
) -> None:
    """Train a model, or resume its training."""
    record = bp_zoo.train(
        model,
        data,
        out,
        recipe=recipe,
        epochs=epochs,
        seed=seed,
        pretrained=pretrained,
        options=parse_options(option or []),
        device=device,
        precision=precision,
        accumulate=accumulate,
        trackers=tracker or [],
        **data_options,
    )
    if os.environ.get("RANK", "0") == "0":
        print(printable(f"top-1 {record['top1']:.2f}, top-5 {record['top5']:.2f} on {record['data']['test']}"))
        guess = record.get("references", {}).get("commonest_class", {}).get("top1")
        if guess and record["top1"] <= guess:
            print(f"That is no better than always guessing the commonest class ({guess:.2f})")
        print(printable(f"The model is local-dir:{out / 'model'}"))
