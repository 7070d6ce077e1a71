"""Scoring a run's model on its test images, which the run's processes share."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from accelerate import Accelerator
from accelerate.utils import gather_object
from numpy.typing import NDArray
from torch import Tensor

from bp_zoo.data.preprocess import SMALL_SIZE, EvalTransform, Pixels, Preprocessing, resized
from bp_zoo.evaluation.liveness import measure_liveness
from bp_zoo.evaluation.scoring import batch_size, collected, label_ranks, top_k
from bp_zoo.schema.run import GateReport
from bp_zoo.training.plan import Plan
from bp_zoo.utils.feeding import batched, feeding, upload
from bp_zoo.utils.machine import computing_in
from bp_zoo.utils.turns import wait_for_gpu

GATE_IMAGES, GATE_PHOTOS = 1000, 100  # the training images that gates are measured on, if small and if large


class Scorer:
    def __init__(
        self, plan: Plan, transform: EvalTransform, accelerator: Accelerator, device: torch.device, readers: int
    ) -> None:
        self.plan, self.transform, self.device, self.readers = plan, transform, device, readers
        test, rank, processes = plan.images.test, accelerator.process_index, accelerator.num_processes
        if processes == 1:
            self.test = plan.images.pixels(test, transform, device, readers)
        else:
            self.test = Pixels(test.take(np.arange(rank, len(test), processes)), transform, device, readers)

    def _inputs(self, model: Any, pixels: Pixels) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield batches of normalised images with their labels."""
        preprocessing = Preprocessing.of(model)
        chunks = batched(len(pixels.images), batch_size(self.transform, self.device))
        batches = feeding(pixels.get, chunks, pixels.readers(self.readers), self.device)
        for chunk, batch in zip(chunks, batches, strict=True):
            yield preprocessing.normalise(upload(batch, self.device)), upload(pixels.images.labels[chunk], self.device)

    @torch.no_grad()
    def score(self, model: Any, precision: str, size: int | None = None) -> tuple[NDArray[np.int64], float]:
        """Return each test image's label rank, found by exactly one process, and the mean loss."""
        own, losses = [], []
        model.eval()
        for images, labels in self._inputs(model, self.test):
            with computing_in(precision, self.device):
                logits = model(resized(images, size)).float()
            own.append(label_ranks(logits, labels))
            losses.append(F.cross_entropy(logits, labels, reduction="sum"))
        wait_for_gpu()
        shares = gather_object([(collected(own, self.plan.request.model.name), sum(loss.item() for loss in losses))])
        ranks = np.empty(len(self.plan.images.test), np.int64)
        for rank, (share, _) in enumerate(shares):
            ranks[rank :: len(shares)] = share
        return ranks, sum(loss for _, loss in shares) / len(ranks)

    def gates(self, model: Any) -> GateReport:
        """Measure the blocks on training images, then score the model with each held at its mean over those."""
        train = self.plan.images.train
        count = GATE_IMAGES if self.transform.input_size[1] <= SMALL_SIZE else GATE_PHOTOS
        sample = Pixels(train.take(np.arange(min(count, len(train)))), self.transform, self.device, self.readers)
        liveness = measure_liveness(model, (images for images, _ in self._inputs(model, sample)))
        if not liveness.can_hold:
            return GateReport(variation=liveness.variation, held_top1=None)
        with liveness.holding():
            return GateReport(variation=liveness.variation, held_top1=top_k(self.score(model, "fp32")[0], 1))
