from pathlib import Path
from typing import Annotated

import typer

import bp_zoo
from bp_zoo.cli.common import MODEL_HELP


def run(
    images: Annotated[list[Path], typer.Argument(help="Image files, or folders of them.")],
    models: Annotated[list[str], typer.Option(help=f"One or more models. {MODEL_HELP}")],
    out: Annotated[Path, typer.Option(help="The picture to write.")] = Path("explain.png"),
    gates: Annotated[bool, typer.Option("--gates", help="Plot each layer's gate values instead.")] = False,
) -> None:
    """Draw Grad-CAM++ maps side by side, or a model's gates."""
    print(f"Wrote {bp_zoo.explain(images, models, out, gates=gates)}")
