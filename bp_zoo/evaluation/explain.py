"""`explain`: pictures of where models look, and of how much their gates react to the image."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray

from bp_zoo.data.loose import ImageFiles, LooseImages, as_files
from bp_zoo.evaluation.classifier import Classifier
from bp_zoo.evaluation.gates import gate_values
from bp_zoo.evaluation.predict import input_batches
from bp_zoo.models.names import ModelName, model_list
from bp_zoo.models.tracing import last_map
from bp_zoo.schema.model import ModelSpec
from bp_zoo.utils.errors import ZooError, require_extra
from bp_zoo.utils.files import PICTURE_MARK, replacing
from bp_zoo.utils.text import printable, shared_name

MAX_PANELS = 200
FORMATS = (".png", ".jpg", ".pdf", ".svg")


def heat_maps(classifier: Classifier, pixels: torch.Tensor) -> NDArray[np.float32]:
    """Return Grad-CAM++ of each image's predicted class on the last map: (batch, height, width), from 0 to 1."""
    from pytorch_grad_cam import GradCAMPlusPlus

    layer = classifier.model.get_submodule(last_map(classifier.model))
    cam = GradCAMPlusPlus(classifier.model, [layer])
    return cam(classifier.preprocessing.normalise(pixels).requires_grad_(), targets=None)


def _label(text: object, width: int = 34) -> str:
    text = printable(text)
    return text if len(text) <= width else f"…{text[1 - width :]}"


def _maps_figure(images: ImageFiles, models: list[ModelSpec]) -> Figure:
    files, names = images
    figure = Figure(figsize=(2.6 * (len(models) + 1), 2.85 * len(files) + 0.4), layout="constrained")
    grid = figure.subplots(len(files), len(models) + 1, squeeze=False)
    style = {"fontsize": 9, "parse_math": False}
    for column, name in enumerate(models, 1):
        classifier, row = Classifier(name), 0
        heading = f"{_label(shared_name(name.name))}\n"
        if classifier.untrained_attention:
            heading += "(attention untrained)\n"
        for pixels in input_batches(files, classifier):
            predictions, maps = classifier.top_classes(pixels, 1), heat_maps(classifier, pixels)
            for image, [prediction], heat in zip(pixels.cpu().numpy(), predictions, maps, strict=True):
                if column == 1:
                    grid[row, 0].imshow(image, cmap="gray")
                    grid[row, 0].set_title(_label(Path(names[row]).name), **style)
                grid[row, column].imshow(image, cmap="gray")
                grid[row, column].imshow(heat, cmap="jet", alpha=0.45, vmin=0, vmax=1)
                answer = f"{_label(prediction['description'].split(',')[0], 28)} {prediction['probability']:.0%}"
                grid[row, column].set_title(heading + answer if row == 0 else answer, **style)
                row += 1
    for axes in grid.flat:
        axes.set_axis_off()
    return figure


def _gates_figure(images: ImageFiles, models: list[ModelSpec]) -> Figure:
    if len(files := images.files) < 2:
        raise ZooError("gates are compared between images, so give two or more")
    figure = Figure(figsize=(11, 3.2 * len(models)), layout="constrained")
    for name, (values, change) in zip(models, figure.subplots(len(models), 2, squeeze=False), strict=True):
        gates = gate_values(name, files)
        values.boxplot([each.ravel() for each in gates.values()], whis=(0, 100), tick_labels=list(gates))
        values.set_ylabel("Gate value")
        values.set_title(
            f"{_label(shared_name(name.name), 40)}: all channels and images", fontsize=10, parse_math=False
        )
        change.bar(list(gates), [each.std(0).mean() for each in gates.values()])
        change.set(ylabel="SD between images", ylim=(0, None))
        change.set_title("Mean over channels; zero if the attention ignores the input", fontsize=10)
        for axes in (values, change):
            axes.tick_params(axis="x", rotation=90, labelsize=8)
    return figure


def explain(
    images: LooseImages, models: ModelName | Sequence[ModelName], out: str | Path, *, gates: bool = False
) -> Path:
    """Draw Grad-CAM++ maps, a row for each image and a column for each model; or, with `gates`, each layer's gates."""
    out, specs = Path(out), model_list(models)
    if not specs or out.suffix.lower() not in FORMATS:
        raise ZooError(f"name at least one model, and an output file that ends in one of {', '.join(FORMATS)}")
    with as_files(images) as found:
        if out.resolve() in {Path(file).resolve() for file in found.files}:
            raise ZooError(f"{out} is one of the images; choose another output file")
        if not gates:
            require_extra("explain", "pytorch_grad_cam")
            if (count := len(found.files)) * len(specs) > MAX_PANELS:
                raise ZooError(f"{count:,} images for {len(specs)} models is over the limit of {MAX_PANELS} maps")
        figure = (_gates_figure if gates else _maps_figure)(found, specs)
    with replacing(out) as scratch:
        kind = out.suffix[1:].lower()
        marks: dict[str, Any] = {
            "png": {"metadata": {"Software": PICTURE_MARK}},
            "jpg": {"pil_kwargs": {"comment": PICTURE_MARK}},
        }
        figure.savefig(scratch, format=kind, dpi=100, **marks.get(kind, {}))
    return out
