"""`compare`: train the plain network and each block under one recipe, and say whether any differs."""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import pandas as pd

from bp_zoo.analysis.boards import Board, make_boards
from bp_zoo.analysis.verdict import sentence
from bp_zoo.comparison.crew import Crew
from bp_zoo.comparison.design import Design, Job
from bp_zoo.comparison.estimate import Estimate, in_words
from bp_zoo.comparison.orders import Order
from bp_zoo.data.sources import open_source
from bp_zoo.data.summary import brief
from bp_zoo.models.custom import environment_for
from bp_zoo.reporting.report import as_frame, write_report
from bp_zoo.schema.data_options import DataKeywords, DataOptions
from bp_zoo.schema.formats import FORMAT
from bp_zoo.schema.run import RunRecord
from bp_zoo.training.plan import Images, Plan
from bp_zoo.training.run_folder import RunFolder, locked, refuse_foreign
from bp_zoo.training.train import choose_arithmetic
from bp_zoo.utils.console import note, progress
from bp_zoo.utils.errors import ZooError
from bp_zoo.utils.files import write_json
from bp_zoo.utils.machine import choose_device, hardware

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
    device: str = "auto",
    precision: str = "auto",
    accumulate: int | None = None,
    **data_options: Unpack[DataKeywords],
) -> Comparison:
    """Train every backbone plain and with every block, for every seed, into `out`. Finished runs are kept.

    A block may carry options: `"bp:pooling=avg"`. `seeds` is a count or a list. `file` is a comparison file, whose
    keys the other arguments replace. `jobs` is the number of runs at once: by default one for each core, or
    as many as each GPU has room for.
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
    design = design.model_copy(update={"recipe": design.recipe or first.recipe_name()})
    chosen = choose_device(device)
    arithmetic = choose_arithmetic(precision, accumulate, 1, first, chosen)
    reading = DataOptions.given(data_options, design.data).over(design.data_options).over(first.data_options())
    images = Images.of(open_source(design.data, reading))
    for line in brief(images.source, images.parts):
        note(line)
    runs = {job.folder: job for job in design.jobs(images.train)}
    recipe_name = str(next(iter(runs.values())).request.recipe)
    orders = {
        folder: Order(job.request, out / folder, reading, RunFolder(out / folder).arithmetic() or arithmetic)
        for folder, job in runs.items()
    }
    environment = environment_for({job.request.model.block for job in runs.values()})
    with locked(out), closing(Crew(chosen, environment, out / "logs")) as crew:
        epochs_of = _checked(orders, images)
        write_json(out / MARKER, {"format": FORMAT, "runs": [folder.as_posix() for folder in runs]})
        estimates, failures = _survey(orders, epochs_of, crew, jobs)
        if estimates:
            layout = crew.layout(list(estimates.values()), jobs)
            seconds = crew.seconds(list(estimates.values()), layout)
            note(
                f"{len(estimates)} of {len(runs)} runs to do with recipe {recipe_name} on {chosen} "
                f"({hardware(chosen)}), {layout.at_once} at a time: about {in_words(seconds)}"
            )
            pending = starting_order(runs, estimates, layout.at_once)
            failed = crew.train([orders[each] for each in pending], sum(epochs_of[each] for each in pending), layout)
            failures |= {str(folder.relative_to(out)): problem for folder, problem in failed.items()}
        # The check found the recipe's values equal in all runs, so they share a board however it was named for each.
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


def _checked(orders: dict[Path, Order], images: Images) -> dict[Path, int]:
    """Check each run's folder before any run starts, and return each run's epochs."""
    epochs, plans = {}, {}
    with progress("planning", len(orders)) as advance:
        for folder, order in orders.items():
            if (variant := (folder.parent, order.arithmetic)) not in plans:
                plan = Plan.of(order.request, images)
                plans[variant] = plan.spec(order.arithmetic), plan.recipe.epochs
            spec, epochs[folder] = plans[variant]
            RunFolder(order.out).check({**spec, "seed": order.request.seed})
            advance(1)
    return epochs


def _survey(
    orders: dict[Path, Order], epochs: dict[Path, int], crew: Crew, jobs: int | None
) -> tuple[dict[Path, Estimate], dict[str, str]]:
    """Try each unfinished variant for a few steps. Return what is left of each run, and the errors."""
    pending = {folder: order for folder, order in orders.items() if not RunFolder(order.out).result.exists()}
    whole: dict[Path, Estimate | str] = {}
    left, failures = {}, {}
    with progress("estimating", len(pending)) as advance:
        for folder, order in pending.items():
            if folder.parent not in whole:
                whole[folder.parent] = crew.estimate(order, jobs or len(pending))
            if isinstance(found := whole[folder.parent], str):
                failures[str(folder)] = found
            else:
                share = 1 - RunFolder(order.out).epochs_done() / epochs[folder]
                left[folder] = found._replace(seconds=found.seconds * share)
            advance(1)
    return left, failures
