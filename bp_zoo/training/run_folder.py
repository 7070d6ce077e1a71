"""A run's folder: whose it is, how far it has come, and what it found. It holds JSON, CSV and safetensors only."""

import csv
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor

from bp_zoo.schema.data_options import DataOptions
from bp_zoo.schema.formats import read_record
from bp_zoo.schema.recipe import Recipe
from bp_zoo.schema.run import EpochMetrics, RunDescription, RunRecord, RunResult, RunSpec
from bp_zoo.schema.settings import validated
from bp_zoo.utils.errors import ZooError, some
from bp_zoo.utils.files import PARTIAL, read_json, write_json, write_tensors, write_text
from bp_zoo.utils.text import shared_name

LOCK, COMPARISON = ".lock", "comparison.json"


@dataclass
class Progress:
    """Where a run stands: its next step, the sums of the epoch under way, and the finished epochs."""

    step: int = 0
    loss: float = 0.0
    correct: float = 0.0
    seconds: float = 0.0
    metrics: list[EpochMetrics] = field(default_factory=list)
    probe: dict[str, float | None] | None = None  # the scores of the linear probe that the run started from


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold a folder against other processes. The system lets go of it when this one dies."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise ZooError(f"{folder} is in use by a run that is going on now") from error
    try:
        yield
    finally:
        lock.release()


def refuse_foreign(folder: Path, marker: str) -> None:
    """Refuse a folder that holds files but not `marker`, the first file that we write in one of ours."""
    if folder.is_file():
        raise ZooError(f"{folder} is a file; the output must be a folder")
    theirs = [path.name for path in folder.glob("[!.]*")]
    if theirs and not (folder / marker).exists():
        raise ZooError(f"{folder} holds other files ({some(theirs)}); choose a new or empty folder")


class Arithmetic(NamedTuple):
    """The part of a run's identity that its machine has a say in."""

    precision: str
    micro_batches: int


def _differences(ours: RunSpec, theirs: RunSpec) -> list[str]:
    """Return how a stored run differs from a planned one, in words. A recipe key that it lacks is at its default."""

    def values(spec: RunSpec) -> dict[str, object]:
        defaults = Recipe.model_construct().model_dump()
        fields = {key: value for key, value in spec.items() if key in RunSpec.__annotations__ and key != "recipe"}
        return {**defaults, **spec["recipe"], **fields}

    new, old = values(ours), values(theirs)
    return [f"{key} is {old.get(key)}, not {new.get(key)}" for key in new | old if new.get(key) != old.get(key)]


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.description_file = self.path / "run.json"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.metrics = self.path / "metrics.csv"
        self.model = self.path / "model"
        self.predictions = self.path / "predictions.csv"
        self.result = self.path / "result.json"

    def description(self) -> RunDescription | None:
        """Return what run.json says; None if the run has not begun."""
        return read_record(self.description_file, RunDescription) if self.description_file.exists() else None

    def data_options(self) -> DataOptions:
        """Return the options that the run began with; the defaults if it has not begun."""
        stored = self.description()
        return DataOptions.given(stored["data_options"]) if stored else DataOptions()

    def recipe(self, asked: str | None) -> tuple[str | None, Recipe | None]:
        """Return the recipe to go on with: its name, and the values that the run began with if those still count.

        They count unless another recipe or a file is asked for: the default and the shipped recipes may have changed.
        """
        if stored := self.description():
            is_shipped = "recipe_name" not in stored["local"]
            if asked is None or (is_shipped and asked.lower() == stored["recipe_name"]):
                return stored["recipe_name"], validated(Recipe, stored["recipe"], str(self.description_file))
        return asked, None

    def arithmetic(self) -> Arithmetic | None:
        """Return what the run's saved steps were computed with; None if it has saved none, and so is still free."""
        stored = self.description()
        if not stored or not (self.checkpoint.exists() or self.result.exists()):
            return None
        return Arithmetic(stored["train_precision"], stored["micro_batches"])

    def check(self, spec: RunSpec) -> None:
        """Refuse a folder that holds anything but this run."""
        refuse_foreign(self.path, self.description_file.name)
        if not (stored := self.description()):
            return
        if not self.arithmetic():
            stored["train_precision"], stored["micro_batches"] = spec["train_precision"], spec["micro_batches"]
        if changes := _differences(spec, stored):
            raise ZooError(f"{self.path} holds a different run ({some(changes, 2)}); choose another folder")

    @contextmanager
    def claimed(self, description: RunDescription) -> Iterator[None]:
        """Hold the folder for this run, and describe the run in it unless it has saved steps."""
        refuse_foreign(self.path, self.description_file.name)
        with locked(self.path):
            self.check(description)
            for leftover in self.path.glob(f"**/.*{PARTIAL}"):
                leftover.unlink()
            if not self.arithmetic():
                write_json(self.description_file, description)
            yield

    def save(self, tensors: dict[str, Tensor], progress: Progress) -> None:
        try:
            write_tensors(self.checkpoint, tensors, {"progress": json.dumps(asdict(progress))})
            self.write_metrics(progress.metrics)
        except OSError as error:
            advice = "the last good checkpoint is kept, so fix that and run the same command again"
            raise ZooError(f"cannot save to {self.path} ({error.strerror}); {advice}") from error

    def write_metrics(self, metrics: list[EpochMetrics]) -> None:
        if metrics:
            text = io.StringIO()
            csv.writer(text, lineterminator="\n").writerows([metrics[0], *(row.values() for row in metrics)])
            write_text(self.metrics, text.getvalue())

    def load(self) -> tuple[dict[str, Tensor], Progress]:
        """Return the last checkpoint; no tensors if there is none."""
        if not self.checkpoint.exists():
            return {}, Progress()
        try:
            with safe_open(self.checkpoint, "pt") as file:
                progress = json.loads(file.metadata()["progress"])
            if "hits" in progress:  # format 1's name
                progress["correct"] = progress.pop("hits")
            return load_file(self.checkpoint), Progress(**progress)
        except SafetensorError as error:
            raise ZooError(f"{self.checkpoint} is damaged; delete it to start the run again") from error

    def epochs_done(self) -> int:
        return len(self.metrics.read_text().splitlines()) - 1 if self.metrics.exists() else 0

    def record(self) -> RunRecord:
        """Return everything about a finished run."""
        if not (self.result.exists() and (description := self.description())):
            raise ZooError(f"{self.path} holds no finished run")
        return {**description, **read_record(self.result, RunResult)}

    def public_record(self) -> RunRecord:
        """Return the record with each local path cut to its last name, for reports and model cards."""
        record = self.record()
        dataset = record["dataset"]
        for key in ("model", "dataset", "recipe_name"):
            if key in record["local"]:
                record[key] = Path(record[key]).name or "."
        if "dataset" in record["local"]:
            for split in ("train", "test"):
                record["data"][split] = record["dataset"] + record["data"][split].partition(dataset)[2]
            if fold := record["data"].get("fold"):
                fold["whole"] = record["dataset"] + fold["whole"].partition(dataset)[2]
        if isinstance(teacher := record["recipe"].get("teacher"), str):
            record["recipe"]["teacher"] = shared_name(teacher)
        plan = self.path.absolute().parent.parent / COMPARISON
        if plan.exists() and (look := read_json(plan).get("look", 1)) > 1:
            record["look"] = look
        return record


def finished_runs(path: Path) -> list[RunFolder]:
    """Return the finished runs in or below a folder."""
    folders = [RunFolder(file.parent) for file in sorted(path.expanduser().glob("**/run.json"))]
    if not (finished := [folder for folder in folders if folder.result.exists()]):
        raise ZooError(f"{path} holds no finished run")
    return finished
