import re
from pathlib import Path
from typing import Annotated

import typer

import bp_zoo
from bp_zoo.cli.common import Model
from bp_zoo.utils.errors import ZooError


def run(
    model: Model,
    onnx: Annotated[Path, typer.Option(help="The file to write.")],
    size: Annotated[str | None, typer.Option(help="A side, or HEIGHTxWIDTH. By default the model's own.")] = None,
    any_size: Annotated[bool, typer.Option("--any-size", help="Leave the height and width free.")] = False,
) -> None:
    """Export a model to ONNX, and check it against onnxruntime."""
    match = re.fullmatch(r"(\d+)(?:[x×](\d+))?", (size or "").lower())
    if size and not match:
        raise ZooError(f"--size takes 224 or 240x320, not {size!r}")
    sides = (int(match[1]), int(match[2] or match[1])) if match else None
    gap = bp_zoo.export_onnx(model, onnx, size=sides, any_size=any_size)
    print(f"Wrote {onnx}; onnxruntime's logits are within {gap:.1e} of torch's.")
