from pathlib import Path
from typing import Annotated

import typer

import bp_zoo
from bp_zoo.cli.common import AsJson, Device, Model, print_json, print_table
from bp_zoo.models.loading import UNTRAINED
from bp_zoo.utils.console import note


def run(
    model: Model,
    images: Annotated[list[Path], typer.Argument(help="Image files, or folders of them.")],
    top: Annotated[int, typer.Option(help="Classes to show for each image.")] = 5,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Name the likeliest classes of images."""
    results = bp_zoo.predict(model, images, top=top, device=device)
    if as_json:
        print_json(results)
    else:
        rows = (
            ["" if rank else result["image"], f"{prediction['probability']:.1%}", prediction["description"]]
            for result in results
            for rank, prediction in enumerate(result["predictions"])
        )
        print_table(["Image", "Probability", "Class"], rows)
    if results[0]["untrained_attention"]:
        note(f"{model} is a graft: {UNTRAINED}.")
