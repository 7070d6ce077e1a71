"""A pretrained model, made ready for inference."""

from functools import cached_property
from typing import TypedDict

import torch
from torch import Tensor

from bp_zoo.data.labels import imagenet_classes
from bp_zoo.data.preprocess import Preprocessing
from bp_zoo.evaluation.cost import cost, trainable
from bp_zoo.models.loading import attention_is_untrained
from bp_zoo.models.names import ModelName, class_names, load_model, options_of, parse_model, weights_file
from bp_zoo.schema.model import ModelSpec
from bp_zoo.schema.score import ModelFacts
from bp_zoo.utils.errors import ZooError
from bp_zoo.utils.files import sha256
from bp_zoo.utils.machine import choose_device, memory_format
from bp_zoo.utils.stand_ins import scoring_in


class Prediction(TypedDict):
    label: str
    description: str
    probability: float


class Classifier:
    def __init__(self, model: ModelName | ModelSpec, precision: str = "fp32", device: str = "auto") -> None:
        self.spec, self.precision, self.device = parse_model(model), precision, choose_device(device)
        self.model = load_model(self.spec).eval()
        self.params = trainable(self.model)
        self.model.requires_grad_(False).to(self.device, memory_format=memory_format(self.device))
        if not self.model.num_classes:
            raise ZooError(f"{self.spec} has no classifier")
        self.preprocessing = Preprocessing.of(self.model)
        self.classes = class_names(self.model)
        self.untrained_attention = attention_is_untrained(self.model)

    @cached_property
    def facts(self) -> ModelFacts:
        """What a score records about the model."""
        file = weights_file(self.model) if self.spec.module is None else None  # it may have changed since
        return {
            "params": self.params,
            "macs": cost(self.model, self.preprocessing.transform.input_size)["macs"],
            "architecture": self.model.pretrained_cfg["architecture"],
            "options": options_of(self.model),
            "untrained_attention": self.untrained_attention,
            "precision": self.precision,
            "preprocessing": self.preprocessing.as_cfg(),
            "sha256": sha256(file) if file else None,
        }

    @torch.inference_mode()
    def __call__(self, pixels: Tensor) -> Tensor:
        """Return the logits (batch, classes) of uint8 images (batch, height, width, channels)."""
        with scoring_in(self.precision, self.device):
            return self.model(self.preprocessing.normalise(pixels)).float()

    def top_classes(self, pixels: Tensor, top: int) -> list[list[Prediction]]:
        """Return each image's likeliest classes, best first."""
        best = self(pixels).softmax(1).topk(min(top, self.model.num_classes))
        return [
            list(map(self._prediction, outputs, probabilities))
            for outputs, probabilities in zip(best.indices.tolist(), best.values.tolist(), strict=True)
        ]

    def _prediction(self, output: int, probability: float) -> Prediction:
        label = self.classes[output] if self.classes else str(output)
        return Prediction(label=label, description=self._descriptions.get(label, label), probability=probability)

    @cached_property
    def _descriptions(self) -> dict[str, str]:
        return imagenet_classes() | self.model.pretrained_cfg.get("label_descriptions", {})
