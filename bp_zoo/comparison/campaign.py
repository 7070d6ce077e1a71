"""Carrying out a comparison's runs, on this machine or on a cluster."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch

from bp_zoo.comparison.crew import Crew
from bp_zoo.comparison.design import Job
from bp_zoo.comparison.estimate import Estimate, in_words
from bp_zoo.comparison.folder import ComparisonFolder
from bp_zoo.comparison.orders import Order
from bp_zoo.comparison.slurm import Cluster, Partition
from bp_zoo.data.sources import open_source
from bp_zoo.models.custom import environment_for
from bp_zoo.schema.data_options import DataOptions
from bp_zoo.training.plan import Images, Plan
from bp_zoo.training.run_folder import Arithmetic, RunFolder
from bp_zoo.utils.console import note, progress
from bp_zoo.utils.machine import hardware


@dataclass(frozen=True)
class Place:
    """Where runs are trained, and how many at once."""

    device: torch.device  # of this machine
    partition: Partition | None
    at_once: int | None


class Campaign:
    """What all runs of one comparison share."""

    def __init__(
        self, folder: ComparisonFolder, data: str, reading: DataOptions, arithmetic: Arithmetic, place: Place
    ) -> None:
        self.folder, self.reading, self.arithmetic, self.place = folder, reading, arithmetic, place
        self.images: Callable[[str | None], Images] = cache(lambda fold: Images.of(open_source(data, self._read(fold))))

    def _read(self, fold: str | None) -> DataOptions:
        return DataOptions.given(self.reading.changed() | {"fold": fold})

    def _order(self, job: Job) -> Order:
        out = self.folder.path / job.folder
        return Order(job.request, out, self._read(job.fold), RunFolder(out).arithmetic() or self.arithmetic)

    def carry_out(self, jobs: Sequence[Job]) -> dict[str, str]:
        """Train the runs that are not finished, and return what went wrong in any, by its folder."""
        runs = {job.folder: job for job in jobs}
        orders = {folder: self._order(job) for folder, job in runs.items()}
        environment = environment_for({job.request.model.block for job in jobs})
        epochs = self._checked(runs, orders)
        self.folder.add(list(runs))
        pending = {folder: order for folder, order in orders.items() if not RunFolder(order.out).result.exists()}
        if not pending:
            return {}
        title = f"{len(pending)} of {len(runs)} runs to do with recipe {jobs[0].request.recipe}"
        if partition := self.place.partition:
            note(f"{title} on Slurm's partition {partition.options['partition']}, in {self.arithmetic.precision}")
            cluster = Cluster(partition, environment, self.folder.path)
            failed = cluster.train(list(pending.values()), sum(epochs[each] for each in pending), self.place.at_once)
        else:
            with closing(Crew(self.place.device, environment, self.folder.path / "logs")) as crew:
                failed = self._train_here(crew, runs, pending, epochs, title)
        return {str(out.relative_to(self.folder.path)): problem for out, problem in failed.items()}

    def _checked(self, runs: dict[Path, Job], orders: dict[Path, Order]) -> dict[Path, int]:
        """Check each run's folder before any run starts, and return each run's epochs."""
        epochs, plans = {}, {}
        with progress("planning", len(orders)) as advance:
            for folder, order in orders.items():
                if (variant := (folder.parent, order.arithmetic, runs[folder].fold)) not in plans:
                    plan = Plan.of(order.request, self.images(runs[folder].fold))
                    plans[variant] = plan.spec(order.arithmetic), plan.recipe.epochs
                spec, epochs[folder] = plans[variant]
                RunFolder(order.out).check({**spec, "seed": order.request.seed})
                advance(1)
        return epochs

    def _train_here(
        self, crew: Crew, runs: dict[Path, Job], pending: dict[Path, Order], epochs: dict[Path, int], title: str
    ) -> dict[Path, str]:
        estimates, failed = _survey(pending, epochs, crew, self.place.at_once)
        if estimates:
            layout, device = crew.layout(list(estimates.values()), self.place.at_once), self.place.device
            seconds = crew.seconds(list(estimates.values()), layout)
            note(f"{title} on {device} ({hardware(device)}), {layout.at_once} at a time: about {in_words(seconds)}")
            folders = starting_order(runs, estimates, layout.at_once)
            failed |= crew.train([pending[each] for each in folders], sum(epochs[each] for each in folders), layout)
        return failed


def starting_order(runs: dict[Path, Job], estimates: dict[Path, Estimate], at_once: int) -> list[Path]:
    """Order the runs by seed. With several workers, a seed's slowest runs go first, so that they end together."""
    if at_once == 1:
        return list(estimates)
    seeds = [job.request.seed for job in runs.values()]
    return sorted(estimates, key=lambda folder: (seeds.index(runs[folder].request.seed), -estimates[folder].seconds))


def _survey(
    pending: dict[Path, Order], epochs: dict[Path, int], crew: Crew, at_once: int | None
) -> tuple[dict[Path, Estimate], dict[Path, str]]:
    """Try each variant for a few steps. Return what is left of each run, and the errors."""
    whole: dict[Path, Estimate | str] = {}
    left, failures = {}, {}
    with progress("estimating", len(pending)) as advance:
        for folder, order in pending.items():
            if folder.parent not in whole:
                whole[folder.parent] = crew.estimate(order, at_once or len(pending))
            if isinstance(found := whole[folder.parent], str):
                failures[order.out] = found
            else:
                share = 1 - RunFolder(order.out).epochs_done() / epochs[folder]
                left[folder] = found._replace(seconds=found.seconds * share)
            advance(1)
    return left, failures
