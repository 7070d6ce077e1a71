"""`evaluate`: score models on a data set, decoding each image once for all of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np
import torch
from numpy.typing import NDArray

from bp_zoo.data.depth import Unscaled
from bp_zoo.data.fingerprints import Hashes, labelled_hash
from bp_zoo.data.image_set import ImageSet
from bp_zoo.data.images import decode
from bp_zoo.data.preprocess import EvalTransform
from bp_zoo.data.source import Source
from bp_zoo.data.summary import scales_in_words
from bp_zoo.evaluation.classifier import Classifier
from bp_zoo.evaluation.history import History, history_of
from bp_zoo.evaluation.scoring import accuracy, batch_size, collected, label_ranks
from bp_zoo.evaluation.selection import Selection, open_for, select
from bp_zoo.models.names import ModelName, model_list
from bp_zoo.schema.data_options import DataKeywords, DataOptions
from bp_zoo.schema.model import ModelSpec
from bp_zoo.schema.score import Accuracy, Score
from bp_zoo.utils.console import note, progress
from bp_zoo.utils.errors import ZooError, some
from bp_zoo.utils.feeding import batched, feeding, upload
from bp_zoo.utils.machine import choose_device, choose_precision, cores, keep_freed_memory

GROUP_BYTES = 3 * 2**30  # once this many bytes of weights are loaded, they are scored before more are
Load = Callable[[ModelSpec], Classifier]


@dataclass(frozen=True)
class _Scoring:
    """One model's pass over the images."""

    classifier: Classifier
    labels: torch.Tensor  # as indices of the model's outputs
    ranks: list[torch.Tensor]  # of the labels, batch by batch


def evaluate(
    models: ModelName | Sequence[ModelName],
    data: str | Path,
    *,
    precision: str = "fp32",
    device: str = "auto",
    **data_options: Unpack[DataKeywords],
) -> list[Score]:
    """Score each model with its own preprocessing, and return a dictionary for each.

    Among the keys are `model`, `data`, `images`, `top1` and `top5` (percent), `params` and `macs`. The split is val
    if there is one, else test, else all images. What any of the models was trained on is left out, with its copies
    and its groups, and `left_out` counts those.
    """
    precision = choose_precision(precision, choose_device(device))
    load = partial(Classifier, precision=precision, device=device)
    specs = model_list(models)
    if not isinstance(data, str | Path):
        raise ZooError("evaluate needs images with labels, such as a folder of class folders; predict takes bare ones")
    if not specs:
        raise ZooError("name at least one model")
    source = open_for(specs, data, DataOptions.given(data_options, data))
    histories = [history_of(spec, source) for spec in specs]
    if lost := [spec for spec, history in zip(specs, histories, strict=True) if history.is_lost]:
        note(f"no list of the training images of {some(lost)} is at hand, so none can be left out")
    try:
        return _scores(specs, histories, source, select(source, histories), load)
    except Unscaled:
        return _scores(specs, histories, source, select(source, histories, check=True), load)


def _scores(
    specs: list[ModelSpec], histories: list[History], source: Source, selection: Selection, load: Load
) -> list[Score]:
    """Return each model's score. Models whose deep images have one scale are scored together."""
    decodings = [selection.decoding(history, source.options.pixel_range) for history in histories]
    scores: dict[ModelSpec, Score] = {}
    for spec, decoding in zip(specs, decodings, strict=True):
        if spec in scores:
            continue
        together = [other for other, its in zip(specs, decodings, strict=True) if its == decoding]
        if decoding.scales:
            note(f"for {some(together)}, {scales_in_words(decoding.scales)}")
        images = replace(selection.images, decoding=decoding)
        for classifier, result in _accuracies(together, images, load):
            scores[classifier.spec] = {
                "model": classifier.spec.name,
                "data": images.name,
                **result,
                **classifier.facts,
                "left_out": selection.left_out,
                "data_options": source.options.changed(),
            }
    return [scores[spec] for spec in specs]


def _accuracies(specs: list[ModelSpec], images: ImageSet, load: Load) -> Iterator[tuple[Classifier, Accuracy]]:
    """Score the models in groups that fit in memory."""
    keep_freed_memory()
    group: list[_Scoring] = []
    for number, spec in enumerate(specs, 1):
        group.append(_prepare(load(spec), images))
        if number == len(specs) or sum(each.classifier.facts["params"] * 4 for each in group) > GROUP_BYTES:
            hashes = _run(group, images)
            for each in group:
                yield each.classifier, accuracy(collected(each.ranks, each.classifier.spec.name), hashes)
            group = []


def _prepare(classifier: Classifier, images: ImageSet) -> _Scoring:
    classes = classifier.classes
    if classes is None:
        outputs = classifier.model.num_classes
        are_indices = images.numbered or images.by_position
        if not are_indices and len(images.classes) != outputs:
            raise ZooError(
                f"{classifier.spec.name} names no classes, and has {outputs} for the data's {len(images.classes)}"
            )
        classes = [str(i) for i in range(outputs)] if are_indices else images.classes
    elif images.numbered and images.are_indices_into(classes):
        note(f"{images.name} has no class names, so its numbers are positions: 0 is {classes[0]!r}, and so on")
    labels = torch.from_numpy(images.labels_for(classes, classifier.spec.name)).to(classifier.device)
    return _Scoring(classifier, labels, [])


def _run(group: list[_Scoring], images: ImageSet) -> Hashes:
    """Fill in each model's label ranks, and return the images' hashes."""
    device = group[0].classifier.device
    transforms = {each.classifier.preprocessing.transform for each in group}

    def read(chunk: range) -> tuple[dict[EvalTransform, torch.Tensor], Hashes]:
        inputs: dict[EvalTransform, list[NDArray[np.uint8]]] = {transform: [] for transform in transforms}
        hashes = []
        for index in chunk:
            content = images.blobs[index].read()
            image = decode(content, images.blobs[index].name, images.decoding)
            hashes.append(labelled_hash(content, image, images.classes[images.labels[index]]))
            for transform, pixels in inputs.items():
                pixels.append(transform(image))
        stacks = {transform: torch.from_numpy(np.stack(pixels)) for transform, pixels in inputs.items()}
        return stacks, np.array(hashes, np.uint64)

    chunks = batched(len(images), min(batch_size(transform, device) for transform in transforms))
    found = np.empty(len(images), np.uint64)
    with progress(f"scoring {images.name}", len(images)) as advance:
        for chunk, (stacks, hashes) in zip(chunks, feeding(read, chunks, cores(), device), strict=True):
            found[chunk] = hashes
            uploaded = {transform: upload(pixels, device) for transform, pixels in stacks.items()}
            for each in group:
                logits = each.classifier(uploaded[each.classifier.preprocessing.transform])
                each.ranks.append(label_ranks(logits, each.labels[chunk.start : chunk.stop]))
            advance(len(chunk))
    return found
