"""`predict`: a model's likeliest classes for image files."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bp_zoo.console import progress
from bp_zoo.data.images import Blob, decode
from bp_zoo.data.walk import images_in
from bp_zoo.errors import ZooError
from bp_zoo.evaluation.classifier import Classifier
from bp_zoo.evaluation.scoring import batch_size
from bp_zoo.machine import batched, cores, feeding, keep_freed_memory


def image_files(images: str | Path | Sequence[str | Path]) -> list[str]:
    """The files named, and the images in the folders named."""
    files: list[str] = []
    for path in map(Path, [images] if isinstance(images, str | Path) else images):
        found = list(images_in(path)) if path.is_dir() else [str(path)] * path.exists()
        if not found:
            raise ZooError(f"there is no image at {path}")
        files += found
    return files


def framed_batches(files: list[str], classifier: Classifier) -> Iterator[torch.Tensor]:
    """The files' pixels as the classifier takes them, a batch at a time."""
    keep_freed_memory()
    framing = classifier.preprocessing.framing

    def read(chunk: range) -> torch.Tensor:
        return torch.from_numpy(np.stack([framing(decode(Blob(files[i]).read(), files[i])) for i in chunk]))

    chunks = batched(len(files), batch_size(framing, classifier.device))
    with progress("predicting", len(files)) as advance:
        for pixels in feeding(read, chunks, cores(), classifier.device):
            yield pixels.to(classifier.device)
            advance(len(pixels))


def predict(model: str | Path, images: str | Path | Sequence[str | Path], *, top: int = 5) -> list[dict[str, Any]]:
    """For each image, its `image` path and its `predictions`: `label`, `description` and `probability`, best first."""
    if top < 1:
        raise ZooError(f"top must be 1 or more, not {top}")
    files, classifier = image_files(images), Classifier(model)
    found = [guesses for pixels in framed_batches(files, classifier) for guesses in classifier.guesses(pixels, top)]
    return [
        {"image": file, "predictions": guesses, "untrained_attention": classifier.untrained_attention}
        for file, guesses in zip(files, found, strict=True)
    ]
