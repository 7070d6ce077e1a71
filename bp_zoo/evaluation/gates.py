"""`gate_values`: what a model's attention does with each image."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from torch import nn

from bp_zoo.evaluation.classifier import Classifier
from bp_zoo.evaluation.predict import image_files, input_batches
from bp_zoo.models.insertion import attention_blocks
from bp_zoo.utils.errors import ZooError


def gate_values(model: str | Path, images: str | Path | Sequence[str | Path]) -> dict[str, NDArray[np.float32]]:
    """Return each block's channel gates as an (images, channels) array, by the name of its residual block."""
    files, classifier = image_files(images), Classifier(model)
    found: dict[str, list[NDArray[np.float32]]] = defaultdict(list)
    for name, block in attention_blocks(classifier.model).items():
        if isinstance(gate := getattr(block, "gate", None), nn.Module):
            keep = found[name.removesuffix(".se")].append
            gate.register_forward_hook(lambda _, __, values, keep=keep: keep(values.flatten(1).cpu().numpy()))
    if not found:
        raise ZooError(f"{model} has no block with one gate for each channel, so there is nothing to show")
    for pixels in input_batches(files, classifier):
        classifier(pixels)
    return {name: np.concatenate(gates) for name, gates in found.items()}
