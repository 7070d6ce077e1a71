"""The training loop: steps, a score after each epoch, checkpoints, and stopping cleanly."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial

import torch
from accelerate.utils import broadcast

from bp_zoo.evaluation.scoring import top_k
from bp_zoo.schema.run import EpochMetrics
from bp_zoo.training.batches import Batches, MicroBatch, split_batch
from bp_zoo.training.learner import Learner
from bp_zoo.training.plan import Plan
from bp_zoo.training.run_folder import Progress, RunFolder
from bp_zoo.training.scorer import Scorer
from bp_zoo.utils.console import note, progress
from bp_zoo.utils.errors import Stopped, ZooError
from bp_zoo.utils.feeding import feeding, upload
from bp_zoo.utils.turns import wait_for_gpu

SAVE_SECONDS = 600  # within a long epoch
GPU_SAVE_SECONDS = 60  # at an epoch's end: on a GPU, an epoch can take less time than its checkpoint
GPU_CHECK_STEPS = 20  # reading a GPU's loss waits for it, so that is done only now and then


class Loop:
    """One process's share of a run."""

    def __init__(self, plan: Plan, learner: Learner, accumulate: int, readers: int) -> None:
        self.plan, self.learner, self.accelerator, self.device = plan, learner, learner.accelerator, learner.device
        images, recipe, transform = plan.images, plan.recipe, learner.preprocessing.transform
        pixels = images.pixels(images.train, transform, self.device, readers) if recipe.augment == "pad-crop" else None
        self.batches = Batches(images.train, recipe, transform, plan.request.seed, pixels)
        self.readers = pixels.readers(readers) if pixels else readers
        self.steps = recipe.epochs * self.batches.per_epoch
        rank, processes = self.accelerator.process_index, self.accelerator.num_processes
        self.positions = split_batch(self.batches.batch_size, processes * accumulate)[rank::processes]
        self.scorer = Scorer(plan, transform, self.accelerator, self.device, readers)
        self.saved = time.monotonic()
        if recipe.rare_class_margin:
            learner.favour_rare_classes(images.train.labels)

    def run(self, folder: RunFolder, stop: threading.Event) -> Progress:
        """Train from the folder's checkpoint to the end."""
        tensors, state = folder.load()
        if tensors:
            self.learner.restore(tensors)
            self._say(f"resuming at step {state.step:,} of {self.steps:,}")
        elif self.plan.probes:
            state.probe = self.scorer.probe(self.learner.model)
            if self.learner.margins is not None:  # so that the first training logits are the probe's
                self.learner.model.get_classifier().bias.detach().add_(self.learner.margins)
            self.learner.reported.load_state_dict(self.learner.model.state_dict())
            self._say(f"the linear probe, from which training starts: top-1 {state.probe['top1']:.2f}")
        del tensors
        self.accelerator.wait_for_everyone()
        prepare = partial(self.batches.micro_batches, positions=self.positions)
        try:
            with closing(feeding(prepare, range(state.step, self.steps), self.readers, self.device)) as batches:
                while state.step < self.steps:
                    self._epoch(folder, state, stop, batches)
        finally:
            self.learner.train_at(None)
        return state

    def _epoch(
        self, folder: RunFolder, state: Progress, stop: threading.Event, batches: Iterator[list[MicroBatch]]
    ) -> None:
        per_epoch, recipe, on_cpu = self.batches.per_epoch, self.plan.recipe, self.device.type == "cpu"
        epoch = state.step // per_epoch + 1
        steps = range(state.step, epoch * per_epoch)
        if (size := recipe.size_in(epoch - 1)) != self.learner.size:
            wait_for_gpu()
            self.learner.train_at(size)
        sums, clock = torch.zeros(2, device=self.device), time.monotonic()
        title, main = f"epoch {epoch}/{recipe.epochs}", self.accelerator.is_main_process
        with progress(title, per_epoch, per_epoch - len(steps), show=main) as advance:
            for step in steps:
                factor = recipe.rate_factor(step, self.steps)
                sums += self.learner.step(step, factor, next(batches), self.batches.batch_size)
                state.step, ends_epoch = step + 1, step == steps[-1]
                advance(1)
                if not (on_cpu or ends_epoch or state.step % GPU_CHECK_STEPS == 0):
                    continue
                patience = SAVE_SECONDS if not ends_epoch else 0 if on_cpu else GPU_SAVE_SECONDS
                wishes = torch.tensor([stop.is_set(), time.monotonic() - self.saved >= patience])
                shared = self.accelerator.reduce(torch.cat([sums, upload(wishes, self.device)]), "sum")
                sums.zero_()
                wait_for_gpu()
                loss, correct, stopping, due = shared.tolist()
                self._require_finite(math.isfinite(loss), "loss", state)
                now = time.monotonic()
                state.loss += loss
                state.correct += correct
                state.seconds += now - clock
                clock = now
                if ends_epoch:
                    self._close_epoch(state, epoch, recipe.lr * factor)
                if stopping or due:
                    self._save(folder, state)
                elif ends_epoch and main:
                    folder.write_metrics(state.metrics)
                if stopping:
                    raise Stopped(f"stopped and saved at step {state.step:,}; run the same command to resume")

    def _require_finite(self, finite: bool, what: str, state: Progress) -> None:
        if not finite:
            advice = "the last checkpoint is kept; in a new folder, lower the recipe's lr or use --precision fp32"
            raise ZooError(f"the {what} became non-finite at step {state.step:,}: {advice}")

    def _save(self, folder: RunFolder, state: Progress) -> None:
        tensors = {key: tensor.cpu() for key, tensor in self.learner.state().items()}
        self._require_finite(all(t.isfinite().all() for t in tensors.values()), "weights", state)
        if self.accelerator.is_main_process:
            folder.save(tensors, state)
        self.saved = time.monotonic()

    def _close_epoch(self, state: Progress, epoch: int, rate: float) -> None:
        for buffer in self.learner.reported.buffers():  # every process scores with the first one's BN statistics
            broadcast(buffer)
        predictions, test_loss = self.scorer.score(self.learner.reported, self.learner.precision, self.learner.size)
        ranks, seen = predictions.ranks, self.batches.per_epoch * self.batches.batch_size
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

    def _say(self, text: str) -> None:
        if self.accelerator.is_main_process:
            note(text)
