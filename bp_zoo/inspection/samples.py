"""A picture of each class's images as a network gets them."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from bp_zoo.data.image_set import ImageSet
from bp_zoo.data.preprocess import Preprocessing, are_small
from bp_zoo.models.names import load_model
from bp_zoo.utils.files import PICTURE_MARK, replacing
from bp_zoo.utils.text import printable

MAX_CLASSES, COLUMNS = 100, 8
TILE, GAP = 128, 4  # pixels


def draw_samples(images: ImageSet, file: Path, model: str | Path | None) -> None:
    """Draw a row for each class of a checked set, resized and cropped as for `model` or the default backbone."""
    model = model or ("cifar_resnet20" if are_small(images) else "resnet18")
    transform = Preprocessing.of(load_model(model, pretrained=False)).transform
    present = np.unique(images.labels)
    shown, order, step = present[:MAX_CLASSES], np.argsort(images.hashes), TILE + GAP
    mosaic = Image.new("RGB", (COLUMNS * step - GAP, len(shown) * step - GAP), "white")
    for row, label in enumerate(shown):
        for column, index in enumerate(order[images.labels[order] == label][:COLUMNS]):
            tile = Image.fromarray(transform(images.image(index)).squeeze())
            resampling = Image.Resampling.NEAREST if tile.width < TILE else Image.Resampling.BICUBIC
            mosaic.paste(tile.resize((TILE, TILE), resampling), (column * step, row * step))
    figure = Figure(figsize=(mosaic.width / 100 + 2, mosaic.height / 100 + 0.6), layout="constrained")
    axes = figure.subplots()
    axes.imshow(mosaic)
    names = [printable(images.classes[label])[:30] for label in shown]
    axes.set_yticks(np.arange(len(shown)) * step + TILE / 2, names, parse_math=False)
    axes.set(xticks=[], frame_on=False)
    axes.tick_params(length=0)
    title = "Training images at {}x{} pixels, before augmentation".format(*transform.input_size[1:])
    axes.set_title(title if len(shown) == len(present) else f"{title}; {len(shown)} of {len(present):,} classes")
    with replacing(file) as scratch:
        figure.savefig(scratch, format="png", dpi=100, bbox_inches="tight", metadata={"Software": PICTURE_MARK})
