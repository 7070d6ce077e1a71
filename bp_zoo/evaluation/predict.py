"""`predict`: a model's likeliest classes for image files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bp_zoo.console import progress
from bp_zoo.data.images import Blob, decode
from bp_zoo.data.labels import imagenet_classes
from bp_zoo.data.walk import images_in
from bp_zoo.errors import ZooError
from bp_zoo.evaluation.classifier import Classifier
from bp_zoo.evaluation.scoring import batch_size
from bp_zoo.machine import batched, cores, keep_freed_memory, threaded


def image_files(images: str | Path | Sequence[str | Path]) -> list[str]:
    """The files named, and the images in the folders named."""
    files: list[str] = []
    for path in map(Path, [images] if isinstance(images, str | Path) else images):
        found = list(images_in(path)) if path.is_dir() else [str(path)] * path.exists()
        if not found:
            raise ZooError(f"there is no image at {path}")
        files += found
    return files


def predict(model: str | Path, images: str | Path | Sequence[str | Path], *, top: int = 5) -> list[dict[str, Any]]:
    """For each image, its `image` path and its `predictions`: `label`, `description` and `probability`, best first."""
    if top < 1:
        raise ZooError(f"top must be 1 or more, not {top}")
    files = image_files(images)
    keep_freed_memory()
    classifier = Classifier(model)
    framing = classifier.preprocessing.framing
    classes = classifier.classes or [str(i) for i in range(classifier.model.num_classes)]
    descriptions = imagenet_classes() | classifier.model.pretrained_cfg.get("label_descriptions", {})

    def read(chunk: range) -> torch.Tensor:
        return torch.from_numpy(np.stack([framing(decode(Blob(files[i]).read(), files[i])) for i in chunk]))

    results = []
    chunks = batched(len(files), batch_size(framing, classifier.device))
    with progress("predicting", len(files)) as advance:
        for chunk, pixels in zip(chunks, threaded(read, chunks, cores()), strict=True):
            best = classifier(pixels.to(classifier.device)).softmax(1).topk(min(top, len(classes)))
            for index, probabilities, outputs in zip(chunk, best.values.tolist(), best.indices.tolist(), strict=True):
                predictions = [
                    {"label": classes[i], "description": descriptions.get(classes[i], classes[i]), "probability": p}
                    for p, i in zip(probabilities, outputs, strict=True)
                ]
                untrained = classifier.untrained_attention
                results.append({"image": files[index], "predictions": predictions, "untrained_attention": untrained})
            advance(len(chunk))
    return results
