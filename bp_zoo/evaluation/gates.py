"""`gate_values`: what a model's attention does with each image."""

import re
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray
from torch import nn

from bp_zoo.data.loose import LooseImages, as_files
from bp_zoo.evaluation.classifier import Classifier
from bp_zoo.evaluation.predict import input_batches
from bp_zoo.models.insertion import attention_blocks
from bp_zoo.models.names import ModelName
from bp_zoo.schema.model import ModelSpec
from bp_zoo.utils.errors import ZooError


def gate_values(model: ModelName | ModelSpec, images: LooseImages) -> dict[str, NDArray[np.float32]]:
    """Return each block's channel gates as an (images, channels) array, by the name of its residual block."""
    classifier = Classifier(model)
    found: dict[str, list[NDArray[np.float32]]] = defaultdict(list)
    for name, block in attention_blocks(classifier.model).items():
        if isinstance(gate := getattr(block, "gate", None), nn.Module):
            keep = found[re.sub(r"(\.se|\.drop_path|\.attention|\.block)+$", "", name)].append
            gate.register_forward_hook(lambda _, __, values, keep=keep: keep(values.flatten(1).cpu().numpy()))
    if not found:
        raise ZooError(f"{classifier.spec} has no block with one gate for each channel, so there is nothing to show")
    with as_files(images) as (files, _):
        for pixels in input_batches(files, classifier):
            classifier(pixels)
    return {name: np.concatenate(gates) for name, gates in found.items()}
