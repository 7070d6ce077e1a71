"""`predict`: a model's likeliest classes for image files."""

import threading
from collections.abc import Iterator
from functools import cache, partial
from typing import TypedDict

import numpy as np
import torch
from numpy.typing import NDArray

from bp_zoo.data.fingerprints import fingerprints_of, measure_scales
from bp_zoo.data.image_set import ImageSet
from bp_zoo.data.images import Blob, Decoding, DeepImage, decode, load, to_rgb
from bp_zoo.data.loose import LooseImages, as_files
from bp_zoo.evaluation.classifier import Classifier, Prediction
from bp_zoo.evaluation.history import history_of
from bp_zoo.evaluation.scoring import batch_size
from bp_zoo.models.names import ModelName
from bp_zoo.schema.model import ModelSpec
from bp_zoo.utils.console import progress
from bp_zoo.utils.errors import ZooError
from bp_zoo.utils.feeding import batched, feeding, upload
from bp_zoo.utils.machine import cores, keep_freed_memory


class ImagePredictions(TypedDict):
    image: str
    predictions: list[Prediction]
    untrained_attention: bool


def _deep_decoding(files: list[str], model: ModelSpec) -> Decoding:
    """Return a decoding with the model's own scale or, if it has none that fits, with one for all these files."""
    history = history_of(model)
    if history.format1_depth:
        return Decoding(format1=True)
    images = ImageSet.of([Blob(file) for file in files], files, [""] * len(files))
    return Decoding(scales=measure_scales(fingerprints_of(images), None, history.scales, whole=False))


def input_batches(files: list[str], classifier: Classifier) -> Iterator[torch.Tensor]:
    """Yield the files' pixels as the classifier takes them: uint8 (batch, height, width, channels)."""
    keep_freed_memory()
    transform = classifier.preprocessing.transform

    deep_decoding = cache(partial(_deep_decoding, files, classifier.spec))
    measuring = threading.Lock()

    def transformed(file: str) -> NDArray[np.uint8]:
        image = load(Blob(file).read(), file, Decoding())
        if not isinstance(image, DeepImage):
            return transform(to_rgb(image, file, Decoding()))
        with measuring:
            decoding = deep_decoding()
        return transform(
            decode(Blob(file).read(), file, decoding) if decoding.format1 else to_rgb(image, file, decoding)
        )

    def read(chunk: range) -> torch.Tensor:
        return torch.from_numpy(np.stack([transformed(files[i]) for i in chunk]))

    chunks = batched(len(files), batch_size(transform, classifier.device))
    with progress("predicting", len(files)) as advance:
        for pixels in feeding(read, chunks, cores(), classifier.device, may_fork=False):
            yield upload(pixels, classifier.device)
            advance(len(pixels))


def predict(model: ModelName, images: LooseImages, *, top: int = 5, device: str = "auto") -> list[ImagePredictions]:
    """Return each `image` path with its `predictions`, best first: `label`, `description` and `probability`.

    The model may be a module, which is left as it is. Images may be Pillow's, arrays or tensors.
    """
    if top < 1:
        raise ZooError(f"top must be 1 or more, not {top}")
    with as_files(images) as (files, names):
        classifier = Classifier(model, device=device)
        found = [each for pixels in input_batches(files, classifier) for each in classifier.top_classes(pixels, top)]
    return [
        {"image": name, "predictions": predictions, "untrained_attention": classifier.untrained_attention}
        for name, predictions in zip(names, found, strict=True)
    ]
