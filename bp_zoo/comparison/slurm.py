"""A comparison's runs as a Slurm job array, which goes on without the shell that submitted it."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import submitit
from submitit.core.utils import FailedJobError, pickle_load
from submitit.helpers import Checkpointable, clean_env

from bp_zoo.comparison.orders import Order, trained
from bp_zoo.training.run_folder import RunFolder
from bp_zoo.utils.console import note, progress
from bp_zoo.utils.errors import Stopped, ZooError, first_line
from bp_zoo.utils.files import read_json, write_json
from bp_zoo.utils.machine import choose_device, cores
from bp_zoo.utils.stopping import stop_requests

POLL_SECONDS = 5
HOURS = 4  # asked for at a time: a job saves before its time is up, and joins the queue again
WARNING_SECONDS = 120
GPU_CORES = 8


def _ask(*words: str) -> str:
    """Return the output of one of Slurm's commands."""
    if not shutil.which(words[0]):
        raise ZooError(f"--slurm needs Slurm's commands, and {words[0]} is not on the PATH")
    done = subprocess.run(words, capture_output=True, text=True)
    if done.returncode:
        raise ZooError(f"{words[0]} failed: {first_line(ZooError(done.stderr))}")
    return done.stdout


@dataclass(frozen=True)
class Partition:
    """What each job asks of a Slurm partition."""

    options: dict[str, str]  # of sbatch

    @classmethod
    def of(cls, name: str, given: Sequence[str], device: str) -> "Partition":
        """Ask for a GPU if the partition has some, and for no more time or cores than it gives."""
        rows = [line.split() for line in _ask("sinfo", "--noheader", "--format=%R %c %l %G").splitlines()]
        if not (own := [row for row in rows if row[0] == name]):
            raise ZooError(f"Slurm has no partition {name!r}; it has {', '.join(sorted({row[0] for row in rows}))}")
        limit = own[0][2]  # [days-][hours:]minutes:seconds, or a word
        is_short = limit.replace(":", "").isdigit() and (limit.count(":") < 2 or int(limit.split(":")[0]) < HOURS)
        options = {"partition": name, "time": limit if is_short else f"{HOURS}:00:00", "cpus-per-task": "1"}
        if device != "cpu" and any("gpu" in row[3] for row in own):
            node_cores = min(int(row[1].rstrip("+")) for row in own)
            options |= {"gres": "gpu:1", "cpus-per-task": str(min(GPU_CORES, node_cores))}
        for text in given:
            key, equals, value = text.removeprefix("--").partition("=")
            if not (key and equals and text.isprintable()):
                raise ZooError(f"an option for sbatch is written key=value, as in mem=16G, not {text!r}")
            options[key.replace("_", "-")] = value
        return cls(options)

    @property
    def has_gpus(self) -> bool:
        return "gpu" in self.options.get("gres", "") or any(key.startswith("gpus") for key in self.options)

    @property
    def precision(self) -> str:
        """What `auto` means here. All runs must share one, and the nodes are not known beforehand."""
        return "bf16" if self.has_gpus else "fp32"


@dataclass
class _Job(Checkpointable):
    order: Order
    device: str

    def __call__(self) -> str:
        """Train, and return what went wrong. Slurm's warnings of pre-emption and of the time limit make it save."""
        warnings: list[int] = []
        with stop_requests() as stop:

            def warned(number: int, _: object) -> None:
                warnings.append(number)
                stop.set()

            requeue = signal.signal(signal.SIGUSR2, warned)
            try:
                granted = int(os.environ.get("SLURM_CPUS_ON_NODE", cores()))  # not every cluster binds a job to them
                return trained([self.order], choose_device(self.device), min(granted, cores()))[0]
            except Stopped:
                if warnings and callable(requeue):  # submitit's handler. After SIGTERM alone, Slurm decides.
                    requeue(signal.SIGUSR2, None)
                sys.exit(1)


class Cluster:
    """The jobs of one comparison. Their ids are kept in its folder, so that a later command waits for the same ones."""

    def __init__(self, partition: Partition, environment: dict[str, str], out: Path) -> None:
        self.partition, self.environment, self.out = partition, environment, out
        self.logs, self.file = out.resolve() / "logs" / "slurm", out / "logs" / "jobs.json"
        self.ids: dict[str, str] = read_json(self.file) if self.file.exists() else {}

    def _key(self, order: Order) -> str:
        return order.out.relative_to(self.out).as_posix()

    def _queued(self) -> set[str]:
        """Return the jobs that wait or run. `squeue` knows that on clusters without accounting too."""
        return set(_ask("squeue", "--me", "--noheader", "--array", "--format=%i").split())

    def _submit(self, orders: list[Order], at_once: int | None) -> None:
        if "%" in str(self.logs) or not str(self.logs).isprintable():
            raise ZooError(f"Slurm would read a pattern into {str(self.logs)!r}; choose another --out")
        executor = submitit.SlurmExecutor(self.logs, max_num_timeout=1000, python=shlex.quote(sys.executable))
        executor.update_parameters(
            job_name="bp-zoo",
            array_parallelism=at_once or len(orders),
            signal_delay_s=WARNING_SECONDS,
            stderr_to_stdout=True,
            setup=[f"export {key}={shlex.quote(value)}" for key, value in self.environment.items()],
            additional_parameters={"requeue": True} | self.partition.options,
        )
        device = "auto" if self.partition.has_gpus else "cpu"
        kept = {key: value for key, value in os.environ.items() if key.startswith("SLURM_CONF")}
        try:
            with clean_env():  # of the variables of any job that this command runs in
                os.environ.update(kept)
                jobs = executor.submit_array([_Job(order, device) for order in orders])
        except FailedJobError as error:
            raise ZooError(f"Slurm refused the jobs: {first_line(error)}") from error
        self.ids |= {self._key(order): job.job_id for order, job in zip(orders, jobs, strict=True)}
        write_json(self.file, self.ids)

    def train(self, orders: list[Order], epochs: int, at_once: int | None) -> dict[Path, str]:
        """Submit the runs that have no job in the queue, wait for all, and return what went wrong in any."""
        queued = self._queued()
        new = [order for order in orders if self.ids.get(self._key(order)) not in queued]
        if new := [order for order in new if not RunFolder(order.out).result.exists()]:
            self._submit(new, at_once)
        own = {self.ids[key] for order in orders if (key := self._key(order)) in self.ids}
        arrays = " ".join(sorted({each.partition("_")[0] for each in own}))
        note(f"{len(new)} jobs submitted and {len(own & queued)} already queued; `scancel {arrays}` cancels them")
        with stop_requests() as stop, progress("epochs", epochs) as advance:
            shown = 0
            while self._waits_for(own):
                if stop.wait(POLL_SECONDS):
                    raise Stopped("the jobs go on; run the same command to wait for them and write the report")
                done = sum(RunFolder(order.out).epochs_done() for order in orders)
                advance(done - shown)
                shown = done
        return {order.out: self._problem(order) for order in orders if not RunFolder(order.out).result.exists()}

    def _waits_for(self, jobs: set[str]) -> bool:
        try:
            return bool(jobs & self._queued())
        except ZooError as error:  # a busy controller, usually
            note(f"{error}; asking again")
            return True

    def _problem(self, order: Order) -> str:
        job: submitit.Job[str] = submitit.SlurmJob(self.logs, self.ids[self._key(order)])
        if job.paths.result_pickle.exists():
            kind, answer = pickle_load(job.paths.result_pickle)
            if kind == "success" and answer:
                return str(answer)
        return f"its job ended early; see {job.paths.stdout}"
