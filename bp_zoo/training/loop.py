"""The training loop: steps, a score after each epoch, checkpoints, and stopping cleanly."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from accelerate import Accelerator
from accelerate.utils import broadcast, gather_object
from numpy.typing import NDArray

from bp_zoo.data.preprocess import Pixels, Preprocessing
from bp_zoo.evaluation.scoring import batch_size, label_ranks, top_k
from bp_zoo.schema.run import EpochMetrics
from bp_zoo.training.batches import Batches, split_batch
from bp_zoo.training.learner import Learner
from bp_zoo.training.plan import Plan
from bp_zoo.training.run_folder import Progress, RunFolder
from bp_zoo.utils.console import note, progress
from bp_zoo.utils.errors import Stopped, ZooError
from bp_zoo.utils.machine import batched, computing_in, feeding

SAVE_SECONDS = 600  # within a long epoch


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Turn SIGTERM and Ctrl-C into an event, to be acted on between steps."""
    stop = threading.Event()
    before = {}
    if threading.current_thread() is threading.main_thread():
        before = {number: signal.signal(number, lambda *_: stop.set()) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class Loop:
    """One process's share of a run."""

    def __init__(self, plan: Plan, accelerator: Accelerator, precision: str, accumulate: int, readers: int) -> None:
        self.plan, self.accelerator, self.readers = plan, accelerator, readers
        self.learner = Learner(plan.model, plan.recipe, plan.request.seed, accelerator, precision)
        transform, device = self.learner.preprocessing.transform, accelerator.device
        self.batches = Batches(plan.images.train, plan.recipe, transform, plan.request.seed, device, readers)
        self.steps = plan.recipe.epochs * self.batches.per_epoch
        rank, processes = accelerator.process_index, accelerator.num_processes
        self.positions = split_batch(self.batches.batch_size, processes * accumulate)[rank::processes]
        self.test = Pixels(
            plan.images.test.take(np.arange(rank, len(plan.images.test), processes)), transform, device, readers
        )

    def run(self, folder: RunFolder, stop: threading.Event) -> Progress:
        """Train from the folder's checkpoint to the end."""
        tensors, state = folder.load()
        if tensors:
            self.learner.restore(tensors)
            self._say(f"resuming at step {state.step:,} of {self.steps:,}")
        del tensors
        self.accelerator.wait_for_everyone()
        while state.step < self.steps:
            self._epoch(folder, state, stop)
        return state

    def _epoch(self, folder: RunFolder, state: Progress, stop: threading.Event) -> None:
        per_epoch, recipe, size = self.batches.per_epoch, self.plan.recipe, self.batches.batch_size
        epoch = state.step // per_epoch + 1
        steps = range(state.step, epoch * per_epoch)
        # Reading a GPU's loss waits for it, so that is done only now and then.
        check_every = 1 if self.accelerator.device.type == "cpu" else 20
        sums = torch.zeros(2, device=self.accelerator.device)
        saved = clock = time.monotonic()
        device, readers = self.accelerator.device, self._readers(self.batches.pixels)
        title, main = f"epoch {epoch}/{recipe.epochs}", self.accelerator.is_main_process
        with (
            closing(
                feeding(lambda step: self.batches.micro_batches(step, self.positions), steps, readers, device)
            ) as batches,
            progress(title, per_epoch, per_epoch - len(steps), show=main) as advance,
        ):
            for step, micro_batches in zip(steps, batches, strict=True):
                factor = recipe.rate_factor(step, self.steps)
                sums += self.learner.step(step, factor, micro_batches, size)
                state.step = step + 1
                advance(1)
                if state.step % check_every and state.step < steps.stop:
                    continue
                now = time.monotonic()
                wishes = sums.new_tensor([stop.is_set(), now - saved > SAVE_SECONDS])
                loss, correct, stopping, due = self.accelerator.reduce(torch.cat([sums, wishes]), "sum").tolist()
                sums.zero_()
                self._require_finite(math.isfinite(loss), "loss", state)
                state.loss += loss
                state.correct += correct
                state.seconds += now - clock
                clock = now
                if state.step == steps.stop:
                    self._close_epoch(state, epoch, recipe.lr * factor)
                if stopping or due or state.step == steps.stop:
                    self._save(folder, state)
                    saved = time.monotonic()
                if stopping:
                    raise Stopped(f"stopped and saved at step {state.step:,}; run the same command to resume")

    def _require_finite(self, finite: bool, what: str, state: Progress) -> None:
        if not finite:
            advice = "the last checkpoint is kept; in a new folder, lower the recipe's lr or use --precision fp32"
            raise ZooError(f"the {what} became non-finite at step {state.step:,}: {advice}")

    def _save(self, folder: RunFolder, state: Progress) -> None:
        tensors = self.learner.state()
        self._require_finite(all(t.isfinite().all() for t in tensors.values()), "weights", state)
        if self.accelerator.is_main_process:
            folder.save(tensors, state)

    def _close_epoch(self, state: Progress, epoch: int, rate: float) -> None:
        for buffer in self.learner.reported.buffers():  # every process scores with the first one's BN statistics
            broadcast(buffer)
        ranks, test_loss = self.score(self.learner.reported, self.learner.precision)
        seen = self.batches.per_epoch * self.batches.batch_size
        row = EpochMetrics(
            epoch=epoch,
            lr=rate,
            train_loss=round(state.loss / seen, 5),
            train_top1=round(100 * state.correct / seen, 3),
            test_loss=round(test_loss, 5),
            test_top1=top_k(ranks, 1),
            test_top5=top_k(ranks, 5),
            test_images=len(ranks),
            seconds=round(state.seconds, 2),
        )
        state.metrics.append(row)
        state.loss = state.correct = state.seconds = 0.0
        self.accelerator.log(row, step=epoch)
        self._say(
            f"epoch {epoch}/{self.plan.recipe.epochs}: loss {row['train_loss']:.3f}, top-1 {row['test_top1']:.2f}"
        )

    @torch.no_grad()
    def score(self, model: Any, precision: str) -> tuple[NDArray[np.int64], float]:
        """Return each test image's label rank, found by exactly one process, and the mean loss."""
        preprocessing, device = Preprocessing.of(model), self.accelerator.device
        labels = torch.from_numpy(self.test.images.labels).to(device)
        chunks = batched(len(labels), batch_size(preprocessing.transform, device))
        own, loss = np.empty(len(labels), np.int64), 0.0
        model.eval()
        for chunk, pixels in zip(chunks, feeding(self.test.get, chunks, self._readers(self.test), device), strict=True):
            with computing_in(precision, device):
                logits = model(preprocessing.normalise(pixels)).float()
            own[chunk] = label_ranks(logits, labels[chunk], self.plan.request.model.name)
            loss += F.cross_entropy(logits, labels[chunk], reduction="sum").item()
        shares = gather_object([(own, loss)])
        ranks = np.empty(len(self.plan.images.test), np.int64)
        for rank, (share, _) in enumerate(shares):
            ranks[rank :: len(shares)] = share
        return ranks, sum(loss for _, loss in shares) / len(ranks)

    def _readers(self, pixels: Pixels | None) -> int:
        """Return the number of decoding threads: one for images that are in memory."""
        return 1 if pixels and pixels.held is not None else self.readers

    def _say(self, text: str) -> None:
        if self.accelerator.is_main_process:
            note(text)
