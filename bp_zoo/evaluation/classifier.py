"""A pretrained model, made ready for inference."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bp_zoo.data.labels import imagenet_classes
from bp_zoo.data.preprocess import Preprocessing
from bp_zoo.errors import ZooError
from bp_zoo.evaluation.cost import cost
from bp_zoo.files import sha256
from bp_zoo.machine import best_device, computing_in
from bp_zoo.models.loading import attention_is_untrained
from bp_zoo.models.names import class_names, load_model, options_of, weights_file


class Classifier:
    def __init__(self, name: str | Path, precision: str = "fp32") -> None:
        self.name, self.precision, self.device = str(name), precision, best_device()
        self.model = load_model(name).eval().requires_grad_(False).to(self.device, memory_format=torch.channels_last)
        if not self.model.num_classes:
            raise ZooError(f"{name} has no classifier")
        self.preprocessing = Preprocessing.of(self.model)
        self.classes = class_names(self.model)
        self.untrained_attention = attention_is_untrained(self.model)

    @cached_property
    def facts(self) -> dict[str, Any]:
        """What a score records about the model."""
        file = weights_file(self.model)
        return cost(self.model, self.preprocessing.framing.input_size) | {
            "architecture": self.model.pretrained_cfg["architecture"],
            "options": options_of(self.model),
            "untrained_attention": self.untrained_attention,
            "precision": self.precision,
            "preprocessing": self.preprocessing.as_cfg(),
            "sha256": file and sha256(file),
        }

    @torch.inference_mode()
    def __call__(self, pixels: Tensor) -> Tensor:
        """Logits of framed uint8 images."""
        with computing_in(self.precision, self.device):
            return self.model(self.preprocessing.normalise(pixels)).float()

    def guesses(self, pixels: Tensor, top: int) -> list[list[dict[str, Any]]]:
        """Each image's likeliest classes, best first."""
        best = self(pixels).softmax(1).topk(min(top, self.model.num_classes))
        return [
            [self._labels[output] | {"probability": p} for output, p in zip(outputs, probabilities, strict=True)]
            for outputs, probabilities in zip(best.indices.tolist(), best.values.tolist(), strict=True)
        ]

    @cached_property
    def _labels(self) -> list[dict[str, Any]]:
        descriptions = imagenet_classes() | self.model.pretrained_cfg.get("label_descriptions", {})
        names = self.classes or map(str, range(self.model.num_classes))
        return [{"label": name, "description": descriptions.get(name, name)} for name in names]
