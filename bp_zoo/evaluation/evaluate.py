"""`evaluate`: score models on a data set, decoding each image once for all of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from bp_zoo.console import progress
from bp_zoo.data.image_set import Hashes, ImageSet, digest
from bp_zoo.data.preprocess import Framing
from bp_zoo.data.sources import HELD_OUT, Source, open_source
from bp_zoo.errors import ZooError
from bp_zoo.evaluation.classifier import Classifier
from bp_zoo.evaluation.scoring import batch_size, places, summary
from bp_zoo.machine import batched, best_device, choose_precision, cores, feeding, keep_freed_memory
from bp_zoo.models.names import check_name, stored_config

GROUP_BYTES = 3 * 2**30  # once this many bytes of weights are loaded, they are scored before more are


@dataclass(frozen=True)
class _Entrant:
    classifier: Classifier
    labels: torch.Tensor
    found: NDArray[np.int64]


def evaluate(
    models: str | Path | Sequence[str | Path], data: str | Path, *, split: str | None = None, precision: str = "fp32"
) -> list[dict[str, Any]]:
    """Score each model with its own preprocessing, and return a dictionary for each.

    Among the keys are `model`, `data`, `images`, `top1` and `top5` (percent), `params` and `macs`. The split is val
    if there is one, else test, else all images; but only their hold-out if one of the models was trained on the rest.
    """
    names = [models] if isinstance(models, str | Path) else list(models)
    precision = choose_precision(precision, best_device())
    for name in names:
        check_name(name)
    source = open_source(data)
    images = source.read(split) if split else _unseen(source, names)
    return list(score_images(names, images, precision))


def _unseen(source: Source, names: Sequence[str | Path]) -> ImageSet:
    images = source.read(source.test_split)
    trained_on = {stored_config(name).get("held_out_of") for name in names}
    if source.test_split == source.train_split and any(trained_on) and digest(images.hashes()) in trained_on:
        return source.read(HELD_OUT)
    return images


def score_images(names: Sequence[str | Path], images: ImageSet, precision: str) -> Iterator[dict[str, Any]]:
    """The scores of `evaluate`, for images that are already listed."""
    keep_freed_memory()
    group: list[_Entrant] = []
    for number, name in enumerate(names, 1):
        group.append(_enter(Classifier(name, precision), images))
        if number == len(names) or sum(each.classifier.facts["params"] * 4 for each in group) > GROUP_BYTES:
            hashes = _run(group, images)
            yield from (
                {"model": each.classifier.name, "data": images.name}
                | summary(each.found, hashes)
                | each.classifier.facts
                for each in group
            )
            group = []


def _enter(classifier: Classifier, images: ImageSet) -> _Entrant:
    classes = classifier.classes
    if classes is None:
        outputs = classifier.model.num_classes
        if not images.numbered and len(images.classes) != outputs:
            raise ZooError(
                f"{classifier.name} names no classes, and has {outputs} for the data's {len(images.classes)}"
            )
        classes = [str(i) for i in range(outputs)] if images.numbered else images.classes
    labels = torch.from_numpy(images.labels_for(classes, classifier.name)).to(classifier.device)
    return _Entrant(classifier, labels, np.empty(len(images), np.int64))


def _run(group: list[_Entrant], images: ImageSet) -> Hashes:
    """Fill in each entrant's places, and return the images' hashes."""
    device = group[0].classifier.device
    framings = {each.classifier.preprocessing.framing for each in group}
    hashes = np.empty(len(images), np.uint64)

    def read(chunk: range) -> dict[Framing, torch.Tensor]:
        framed: dict[Framing, list[NDArray[np.uint8]]] = {framing: [] for framing in framings}
        for index in chunk:
            image, hashes[index] = images.hashed_image(index)
            for framing, pixels in framed.items():
                pixels.append(framing(image))
        return {framing: torch.from_numpy(np.stack(pixels)).to(device) for framing, pixels in framed.items()}

    chunks = batched(len(images), min(batch_size(framing, device) for framing in framings))
    with progress(f"scoring {images.name}", len(images)) as advance:
        for chunk, pixels in zip(chunks, feeding(read, chunks, cores(), device), strict=True):
            for each in group:
                logits = each.classifier(pixels[each.classifier.preprocessing.framing])
                each.found[chunk] = places(logits, each.labels[chunk], each.classifier.name)
            advance(len(chunk))
    return hashes
