"""Scoring a run's model on its test images, which the run's processes share."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from accelerate import Accelerator
from accelerate.utils import broadcast, gather_object
from torch import Tensor

from bp_zoo.data.preprocess import SMALL_SIZE, EvalTransform, Pixels, Preprocessing, resized
from bp_zoo.evaluation.by_class import Predictions
from bp_zoo.evaluation.liveness import measure_liveness
from bp_zoo.evaluation.scoring import batch_size, collected, label_ranks, top_k
from bp_zoo.schema.run import GateReport
from bp_zoo.training.plan import Plan
from bp_zoo.training.probe import MAX_IMAGES, start_from_probe
from bp_zoo.utils.feeding import batched, feeding, upload
from bp_zoo.utils.stand_ins import scoring_in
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
    def score(self, model: Any, precision: str, size: int | None = None) -> tuple[Predictions, float]:
        """Return each test image's prediction, made by exactly one process, and the mean loss."""
        ranks, others, test = [], [torch.empty(0, 4, device=self.device)], self.plan.images.test
        model.eval()
        for images, labels in self._inputs(model, self.test):
            with scoring_in(precision, self.device):
                logits = model(resized(images, size)).float()
            ranks.append(label_ranks(logits, labels))
            best = logits.topk(min(5, logits.shape[1])).indices[:, :1]  # of equal logits, the one that the ranks take
            columns = [best[:, 0].float(), logits.softmax(1).gather(1, best)[:, 0], logits[:, 1] - logits[:, 0]]
            others.append(torch.stack([*columns, F.cross_entropy(logits, labels, reduction="none")], 1))
        wait_for_gpu()
        shares = gather_object([(collected(ranks, self.plan.request.model.name), torch.cat(others).cpu().numpy())])
        all_ranks, found = np.empty(len(test), np.int64), np.empty((len(test), 4), np.float32)
        for rank, share in enumerate(shares):
            all_ranks[rank :: len(shares)], found[rank :: len(shares)] = share
        predicted, probability, leaning, losses = found.T
        leanings = leaning if len(test.classes) == 2 else None
        predictions = Predictions(test.labels, all_ranks, predicted.astype(np.int64), probability, leanings)
        return predictions, float(losses.mean(dtype=np.float64))

    def _training_sample(self, count: int) -> Pixels:
        """Return the first training images, unaugmented. They are in hash order, and so a random sample."""
        train = self.plan.images.train
        return Pixels(train.take(np.arange(min(count, len(train)))), self.transform, self.device, self.readers)

    def probe(self, model: Any) -> dict[str, float | None]:
        """Start the model's classifier from the linear probe, and return that probe's scores."""
        start_from_probe(model, self._inputs(model, self._training_sample(MAX_IMAGES)))
        for parameter in model.get_classifier().parameters():
            broadcast(parameter.detach())  # another machine may round differently
        return self.score(model, "fp32")[0].scores()

    def gates(self, model: Any) -> GateReport:
        """Measure the blocks on training images, then score the model with each held at its mean over those."""
        sample = self._training_sample(GATE_IMAGES if self.transform.input_size[1] <= SMALL_SIZE else GATE_PHOTOS)
        liveness = measure_liveness(model, (images for images, _ in self._inputs(model, sample)))
        if not liveness.can_hold:
            return GateReport(variation=liveness.variation, held_top1=None)
        with liveness.holding():
            return GateReport(variation=liveness.variation, held_top1=top_k(self.score(model, "fp32")[0].ranks, 1))
