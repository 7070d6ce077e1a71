from pathlib import Path
from typing import Annotated

import typer

import bp_zoo


def run(
    checkpoint: Annotated[Path, typer.Argument(help="A .pth, .pth.tar or .safetensors file.")],
    out: Annotated[Path, typer.Option(help="The folder to write.")],
) -> None:
    """Convert a checkpoint of the CBAM, BAM, ECA, FcaNet or SK authors."""
    name = bp_zoo.import_checkpoint(checkpoint, out)
    print(f"Wrote {name} to {out}; it loads as local-dir:{out}.")
