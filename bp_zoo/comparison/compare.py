"""`compare`: train the plain network and each block under one recipe, and say which to use."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import pandas as pd

from bp_zoo.analysis.boards import Board, make_boards
from bp_zoo.analysis.dunnett import plain_seeds, planned_margin
from bp_zoo.analysis.verdict import figure
from bp_zoo.comparison.campaign import Campaign, Place
from bp_zoo.comparison.design import MAX_SEEDS, Design, Job
from bp_zoo.comparison.folder import ComparisonFolder
from bp_zoo.comparison.slurm import Partition
from bp_zoo.data.image_set import ImageSet
from bp_zoo.data.summary import brief
from bp_zoo.reporting.classes import ClassTables
from bp_zoo.reporting.report import as_frame, write_report
from bp_zoo.schema.data_options import DataKeywords, DataOptions
from bp_zoo.schema.run import RunRecord
from bp_zoo.schema.score import METRICS
from bp_zoo.training.run_folder import RunFolder, locked
from bp_zoo.training.train import choose_arithmetic
from bp_zoo.utils.console import note
from bp_zoo.utils.errors import ZooError
from bp_zoo.utils.machine import choose_device


@dataclass(frozen=True)
class Comparison:
    """A board for each backbone, and the error of each run that failed."""

    boards: list[Board]
    failures: dict[str, str]

    @property
    def table(self) -> pd.DataFrame:
        return as_frame(self.boards)

    @property
    def verdict(self) -> str:
        """The outcome in words."""
        if len(self.boards) == 1:
            return self.boards[0].verdict
        return " ".join(f"On {board.variants[0].backbone}: {board.verdict}" for board in self.boards)


def compare(
    data: str | Path | None,
    out: str | Path,
    *,
    backbones: Sequence[str] | None = None,
    blocks: Sequence[str] | None = None,
    seeds: int | Sequence[int] | None = None,
    plain_seeds: int | None = None,
    resolution: float | None = None,
    folds: int | None = None,
    metric: str | None = None,
    recipe: str | Path | None = None,
    epochs: int | None = None,
    file: str | Path | None = None,
    jobs: int | None = None,
    slurm: str | None = None,
    sbatch: Sequence[str] = (),
    device: str = "auto",
    precision: str = "auto",
    accumulate: int | None = None,
    **data_options: Unpack[DataKeywords],
) -> Comparison:
    """Train every backbone plain and with every block, for every seed, into `out`, and report on all runs there.

    A block may carry options: `"bp:pooling=avg"`. `seeds` is a list, or a count, to which the plain network adds
    some unless `plain_seeds` gives its own. `resolution` plans the seeds for a margin of that many points. `folds`
    cross-validates. `metric` is what the verdict is on. `file` is a comparison file, whose keys the other arguments
    replace. `jobs` is the number of runs at once: by default one for each core, or as many as each GPU has room for.
    `slurm` names a partition to train on, and `sbatch` holds further options for it, such as `"mem=16G"`.
    """
    place = _place(device, slurm, sbatch, jobs)
    lists = {"backbones": backbones, "blocks": blocks, "seeds": seeds}
    given = {key: list(value) if isinstance(value, tuple | range) else value for key, value in lists.items()}
    numbers = {"plain_seeds": plain_seeds, "resolution": resolution, "folds": folds, "epochs": epochs}
    design = Design.of(file, data=data and str(data), recipe=recipe and str(recipe), metric=metric, **given, **numbers)
    folder = ComparisonFolder(out)
    design = design.within(folder)
    first = next(iter(folder.begun()), RunFolder(folder.path))
    if place.partition and precision == "auto" and not first.arithmetic():
        precision = place.partition.precision
    arithmetic = choose_arithmetic(precision, accumulate, 1, first, place.device)
    reading = DataOptions.given(data_options, design.data).over(design.data_options).over(first.data_options())
    if reading.fold and not design.folds:
        raise ZooError("compare takes every fold, with --folds K; --fold is for train and eval")
    campaign = Campaign(folder, design.data, reading, arithmetic, place)
    images = campaign.images(f"1/{design.folds}" if design.folds else None)
    for line in brief(images.source, images.parts):
        note(line)
    _check_metric(design, images.test, folder)
    runs = design.jobs(images.train, folder)
    with locked(folder.path):
        folder.plan["folds"] = design.folds
        failures = campaign.carry_out(runs)
        if design.resolution and not failures:
            runs = _resolving(design, runs, folder).jobs(images.train, folder)
            failures = campaign.carry_out(runs)
        finished = _finished(folder, runs)
        if boards := make_boards(list(finished.values()), [], {}, design.metric):
            write_report(folder.path, boards, title="Comparison", classes=ClassTables.of(boards, finished))
    return Comparison(boards, failures)


def _place(device: str, slurm: str | None, sbatch: Sequence[str], jobs: int | None) -> Place:
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise ZooError("compare starts one process for each GPU itself; run it without torchrun or accelerate launch")
    if jobs is not None and jobs < 1:
        raise ZooError("jobs must be 1 or more")
    if sbatch and not slurm:
        raise ZooError("--sbatch goes with --slurm PARTITION")
    if slurm:
        return Place(choose_device("cpu"), Partition.of(slurm, sbatch, device.strip().lower()), jobs)
    return Place(choose_device(device), None, jobs)


def _check_metric(design: Design, scored: ImageSet, folder: ComparisonFolder) -> None:
    """Refuse, before any training, a metric that some run could not give."""
    if design.metric == "auc":
        if len(scored.classes) != 2:
            raise ZooError(f"AUC is for two classes, and {design.data} has {len(scored.classes)}")
        if len(set(scored.labels.tolist())) < 2:
            raise ZooError(f"AUC needs both classes among the scored images, and {scored.name} has one")
    if any(figure(run.record(), design.metric) is None for run in folder.finished()):
        raise ZooError(f"the runs in {folder.path} do not record {METRICS[design.metric]}; choose a new folder for it")


def _finished(folder: ComparisonFolder, runs: Sequence[Job]) -> dict[Path, RunRecord]:
    """Return every finished run in the folder, by its predictions' file. The verdict must not depend on the command."""
    records = {run.predictions: run.public_record() for run in folder.finished()}
    backbones = {job.request.model.backbone for job in runs}
    for record in records.values():
        if record["backbone"] in backbones:  # the check found their recipes equal, however each was named
            record["recipe_name"] = Path(str(runs[0].request.recipe)).name
    return records


def _resolving(design: Design, runs: Sequence[Job], folder: ComparisonFolder) -> Design:
    """Return the design with enough seeds for its resolution. Only the runs' deviation is used, so this is no look."""
    wanted, planned = design.resolution or 0, folder.plan["resolutions"]
    boards = make_boards(list(_finished(folder, runs).values()), [], {}, design.metric)
    blocks = max(len(board.variants) - 1 for board in boards)
    if blocks and (key := f"{wanted:g} in {design.metric} for {blocks} blocks") not in planned:
        deviation = max(board.outcome.family.deviation for board in boards if board.outcome)

        def margin(seeds: int) -> float:
            look = folder.look_at(job.folder.with_name(f"seed{seeds - 1}") for job in runs)
            return planned_margin(deviation, seeds, plain_seeds(seeds, blocks), blocks, look)

        if margin(MAX_SEEDS) > wanted:
            reach = f"{MAX_SEEDS} seeds would resolve ±{margin(MAX_SEEDS):.2f}"
            raise ZooError(f"runs deviate by {deviation:.2f} points, too much for ±{wanted:g}: {reach}")
        planned[key] = seeds = next(n for n in range(len(design.seed_list), MAX_SEEDS + 1) if margin(n) <= wanted)
        needs = f"{seeds} seeds for each block and {plain_seeds(seeds, blocks)} for plain"
        note(f"runs deviate by {deviation:.2f} points, so a margin of ±{wanted:g} needs {needs}")
    return design.model_copy(update={"seeds": planned[key]}) if blocks else design
