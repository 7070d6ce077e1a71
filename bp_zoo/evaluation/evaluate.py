"""`evaluate`: score models on a data set, decoding each image once for all of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch
from numpy.typing import NDArray

from bp_zoo.console import note, progress
from bp_zoo.data.depth import Unscaled
from bp_zoo.data.fingerprints import Hashes, labelled_hash
from bp_zoo.data.image_set import ImageSet
from bp_zoo.data.images import decode
from bp_zoo.data.options import DataKeywords, DataOptions
from bp_zoo.data.preprocess import Framing
from bp_zoo.data.source import Source
from bp_zoo.data.summary import scales_in_words
from bp_zoo.errors import ZooError, some
from bp_zoo.evaluation.classifier import Classifier
from bp_zoo.evaluation.history import History, history_of
from bp_zoo.evaluation.scoring import batch_size, places, summary
from bp_zoo.evaluation.selection import Selection, open_for, select
from bp_zoo.machine import batched, best_device, choose_precision, cores, feeding, keep_freed_memory
from bp_zoo.models.names import check_name

GROUP_BYTES = 3 * 2**30  # once this many bytes of weights are loaded, they are scored before more are


@dataclass(frozen=True)
class _Entrant:
    classifier: Classifier
    labels: torch.Tensor
    found: NDArray[np.int64]


def evaluate(
    models: str | Path | Sequence[str | Path],
    data: str | Path,
    *,
    precision: str = "fp32",
    **data_options: Unpack[DataKeywords],
) -> list[dict[str, Any]]:
    """Score each model with its own preprocessing, and return a dictionary for each.

    Among the keys are `model`, `data`, `images`, `top1` and `top5` (percent), `params` and `macs`. The split is val
    if there is one, else test, else all images. What any of the models was trained on is left out, with its copies
    and its groups, and `left_out` counts those.
    """
    names = [models] if isinstance(models, str | Path) else list(models)
    precision = choose_precision(precision, best_device())
    if not names:
        raise ZooError("name at least one model")
    for name in names:
        check_name(name)
    source = open_for(names, data, DataOptions.given(data_options, data))
    histories = [history_of(name, source) for name in names]
    if lost := [name for name, history in zip(names, histories, strict=True) if history.is_lost]:
        note(f"no list of the training images of {some(lost)} is at hand, so none can be left out")
    try:
        return _scores(names, histories, source, select(source, histories), precision)
    except Unscaled:
        return _scores(names, histories, source, select(source, histories, check=True), precision)


def _scores(
    names: list[str | Path], histories: list[History], source: Source, selection: Selection, precision: str
) -> list[dict[str, Any]]:
    """Models whose deep images have one scale are scored together."""
    decodings = [selection.decoding(history, source.options.pixel_range) for history in histories]
    extra = {"left_out": selection.left_out, "data_options": source.options.changed()}
    scores: dict[int, dict[str, Any]] = {}
    for first, decoding in enumerate(decodings):
        if first not in scores:
            numbers = [number for number, other in enumerate(decodings) if other == decoding]
            if decoding.scales:
                note(f"for {some(names[number] for number in numbers)}, {scales_in_words(decoding.scales)}")
            found = score_images([names[n] for n in numbers], replace(selection.images, decoding=decoding), precision)
            scores.update(zip(numbers, found, strict=True))
    return [scores[number] | extra for number in range(len(names))]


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
        are_indices = images.numbered or images.by_position
        if not are_indices and len(images.classes) != outputs:
            raise ZooError(
                f"{classifier.name} names no classes, and has {outputs} for the data's {len(images.classes)}"
            )
        classes = [str(i) for i in range(outputs)] if are_indices else images.classes
    elif images.numbered and images.are_indices_into(classes):
        note(
            f"{images.name} has numbers and no class names: 0 is read as {classifier.name}'s {classes[0]!r}, and so on"
        )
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
            content = images.blobs[index].read()
            image = decode(content, images.blobs[index].name, images.decoding)
            hashes[index] = labelled_hash(content, image, images.classes[images.labels[index]])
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
