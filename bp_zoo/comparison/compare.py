"""`compare`: train the plain network and each block under one recipe, and say whether any differs."""

import os
import queue
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import pandas as pd
import psutil
import torch

from bp_zoo.analysis.boards import Board, make_boards
from bp_zoo.analysis.verdict import sentence
from bp_zoo.comparison.design import Design, Job
from bp_zoo.comparison.estimate import Estimate, estimate, in_words
from bp_zoo.comparison.worker import Worker
from bp_zoo.data.sources import open_source
from bp_zoo.data.summary import brief
from bp_zoo.models.custom import environment_for
from bp_zoo.reporting.report import as_frame, write_report
from bp_zoo.schema.data_options import DataKeywords, DataOptions
from bp_zoo.schema.formats import FORMAT
from bp_zoo.schema.run import RunRecord, RunSpec
from bp_zoo.training.loop import stop_requests
from bp_zoo.training.plan import Images, Plan
from bp_zoo.training.run_folder import Arithmetic, RunFolder, locked, refuse_foreign
from bp_zoo.training.train import choose_arithmetic, make_accelerator
from bp_zoo.utils.console import note, progress
from bp_zoo.utils.errors import Stopped, ZooError
from bp_zoo.utils.files import write_json
from bp_zoo.utils.machine import best_device, cores, keep_freed_memory, using_threads

MARKER = "comparison.json"


@dataclass(frozen=True)
class Comparison:
    """A board for each backbone, the outcome in words, and the error of each run that failed."""

    boards: list[Board]
    verdict: str
    failures: dict[str, str]

    @property
    def table(self) -> pd.DataFrame:
        return as_frame(self.boards)


def compare(
    data: str | Path | None,
    out: str | Path,
    *,
    backbones: Sequence[str] | None = None,
    blocks: Sequence[str] | None = None,
    seeds: int | Sequence[int] | None = None,
    recipe: str | Path | None = None,
    epochs: int | None = None,
    file: str | Path | None = None,
    jobs: int | None = None,
    precision: str = "auto",
    accumulate: int | None = None,
    **data_options: Unpack[DataKeywords],
) -> Comparison:
    """Train every backbone plain and with every block, for every seed, into `out`. Finished runs are kept.

    A block may carry options: `"bp:pooling=avg"`. `seeds` is a count or a list. `file` is a comparison file, whose
    keys the other arguments replace. `jobs` is the number of runs at once: by default one for each core or GPU.
    """
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise ZooError("compare starts one process for each GPU itself; run it without torchrun or accelerate launch")
    if jobs is not None and jobs < 1:
        raise ZooError("jobs must be 1 or more")
    lists = {"backbones": backbones, "blocks": blocks, "seeds": seeds}
    given = {key: list(value) if isinstance(value, tuple | range) else value for key, value in lists.items()}
    design = Design.of(file, data=data and str(data), recipe=recipe and str(recipe), epochs=epochs, **given)
    out = Path(out).expanduser()
    refuse_foreign(out, MARKER)
    begun = [RunFolder(file.parent) for file in sorted(out.glob("*/*/run.json"))]
    first = next((run for run in begun if run.arithmetic()), begun[0] if begun else RunFolder(out))
    arithmetic = choose_arithmetic(precision, accumulate, 1, first)
    reading = DataOptions.given(data_options, design.data).over(design.data_options).over(first.data_options())
    images = Images.of(open_source(design.data, reading))
    for line in brief(images.source, images.parts):
        note(line)
    runs = {job.folder: job for job in design.jobs(images.train)}
    recipe_name = str(next(iter(runs.values())).request.recipe)
    with locked(out):
        epochs_of, estimates = _survey(list(runs.values()), images, out, jobs, arithmetic)
        write_json(out / MARKER, {"format": FORMAT, "runs": [folder.as_posix() for folder in runs]})
        failures = {}
        if estimates:
            at_once = jobs or _runs_at_once(len(estimates), max(e.memory for e in estimates.values()))
            seconds = [each.seconds for each in estimates.values()]
            note(
                f"{len(estimates)} of {len(runs)} runs to do with recipe {recipe_name}, "
                f"{at_once} at a time: about {in_words(max(sum(seconds) / at_once, *seconds))}"
            )
            pending = {folder: runs[folder] for folder in starting_order(runs, estimates, at_once)}
            pending_epochs = sum(epochs_of[folder] for folder in pending)
            failures = _train_all(pending, pending_epochs, out, at_once, arithmetic, reading)
        # The survey found the recipe's values equal in all runs, so they share a board however it was named for each.
        finished = [RunFolder(out / folder) for folder in runs if str(folder) not in failures]
        records: list[RunRecord] = [{**run.record(), "recipe_name": recipe_name} for run in finished]
        boards = make_boards(records, [], {})
        if boards:
            write_report(out, boards, title="Comparison")
    return Comparison(boards, sentence([variant for board in boards for variant in board.variants]), failures)


def starting_order(runs: dict[Path, Job], estimates: dict[Path, Estimate], at_once: int) -> list[Path]:
    """Order the runs by seed. With several workers, a seed's slowest runs go first, so that they end together."""
    if at_once == 1:
        return list(estimates)
    seeds = [job.request.seed for job in runs.values()]
    return sorted(estimates, key=lambda folder: (seeds.index(runs[folder].request.seed), -estimates[folder].seconds))


def _runs_at_once(pending: int, memory: int) -> int:
    if best_device().type != "cpu":
        return min(pending, torch.accelerator.device_count())
    return max(1, min(pending, cores(), psutil.virtual_memory().available // memory))


def _survey(
    runs: list[Job], images: Images, out: Path, jobs: int | None, arithmetic: Arithmetic
) -> tuple[dict[Path, int], dict[Path, Estimate]]:
    """Check each run's folder before any run starts. Returns each run's epochs, and what is left of the unfinished."""
    keep_freed_memory()
    epochs, left = {}, {}
    specs: dict[str, tuple[RunSpec, int]] = {}
    whole: dict[str, Estimate] = {}
    with progress("planning", len(runs)) as advance, using_threads(max(1, cores() // (jobs or len(runs)))):
        for job in runs:
            folder = RunFolder(out / job.folder)
            pending = not folder.result.exists()
            if job.variant not in specs or (pending and job.variant not in whole):
                plan = Plan.of(job.request, images)
                specs[job.variant] = plan.spec(arithmetic), plan.recipe.epochs
                if pending:
                    whole[job.variant] = estimate(plan, make_accelerator(folder), arithmetic)
            spec, epochs[job.folder] = specs[job.variant]
            precision, micro_batches = folder.arithmetic() or arithmetic
            folder.check(
                {**spec, "seed": job.request.seed, "train_precision": precision, "micro_batches": micro_batches}
            )
            if pending:
                share = 1 - folder.epochs_done() / epochs[job.folder]
                left[job.folder] = Estimate(whole[job.variant].seconds * share, whole[job.variant].memory)
            advance(1)
    return epochs, left


def _environment(number: int, at_once: int) -> dict[str, str]:
    """Return the environment variables that give one worker its threads and its GPU."""
    environment = {"OMP_NUM_THREADS": str(max(1, cores() // at_once))}
    if gpus := torch.cuda.device_count():
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        environment["CUDA_VISIBLE_DEVICES"] = visible.split(",")[number % gpus] if visible else str(number % gpus)
    return environment


def _train_all(
    runs: dict[Path, Job], epochs: int, out: Path, at_once: int, arithmetic: Arithmetic, reading: DataOptions
) -> dict[str, str]:
    """Train the runs in worker processes, and return the failures."""
    known = environment_for({job.request.model.block for job in runs.values()})
    workers = [
        Worker(_environment(number, at_once) | known, out / "logs" / f"worker{number}.log") for number in range(at_once)
    ]
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def run(job: Job) -> str:
        worker = idle.get()
        precision, accumulate = RunFolder(out / job.folder).arithmetic() or arithmetic
        arguments = vars(job.request) | {"model": job.request.model.name, "out": str(out / job.folder)}
        problem = worker.train(arguments | {"precision": precision, "accumulate": accumulate} | reading.changed())
        idle.put(worker)
        if not worker.closed:
            outcome = f"failed: {problem}" if problem else f"top-1 {RunFolder(out / job.folder).record()['top1']:.2f}"
            note(f"{job.variant}, seed {job.request.seed}: {outcome}")
        return problem

    with stop_requests() as stop, ThreadPoolExecutor(at_once) as pool, progress("epochs", epochs) as advance:
        try:
            futures = {str(folder): pool.submit(run, job) for folder, job in runs.items()}
            shown = 0
            while wait(futures.values(), timeout=0.5).not_done:
                if stop.is_set():
                    raise Stopped("stopped and saved; run the same command to resume")
                done = sum(RunFolder(out / folder).epochs_done() for folder in runs)
                advance(done - shown)
                shown = done
        finally:
            with ThreadPoolExecutor(at_once) as closers:
                list(closers.map(Worker.close, workers))
    return {folder: problem for folder, future in futures.items() if (problem := future.result())}
