"""A run's folder: whose it is, how far it has come, and what it found. It holds JSON, CSV and safetensors only."""

import csv
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor

from bp_zoo.data.options import DataOptions
from bp_zoo.data.split_names import HOLD_OUT, WHOLE
from bp_zoo.errors import ZooError, some
from bp_zoo.files import PARTIAL, read_json, write_json, write_tensors, write_text

FORMAT = 1
LOCK = ".lock"


@dataclass
class Progress:
    """Where a run stands: its next step, the sums of the epoch under way, and the finished epochs."""

    step: int = 0
    loss: float = 0.0
    hits: float = 0.0
    seconds: float = 0.0
    metrics: list[dict[str, float]] = field(default_factory=list)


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


def read_record(path: Path) -> dict[str, Any]:
    """One of our JSON files, if this version understands its format."""
    try:
        record = read_json(path)
        version = record["format"]
    except (ValueError, KeyError, TypeError) as error:
        raise ZooError(f"{path} is damaged, or was not written by bp-zoo") from error
    if version != FORMAT:
        raise ZooError(f"{path} has format {version}, which this bp-zoo does not know; upgrade it")
    return record


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.description = self.path / "run.json"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.metrics = self.path / "metrics.csv"
        self.model = self.path / "model"
        self.result = self.path / "result.json"

    def data_options(self) -> DataOptions:
        """Those that the run began with; the defaults, if it has not begun."""
        if not self.description.exists():
            return DataOptions()
        stored = read_record(self.description)
        if "data_options" in stored:
            return DataOptions.given(stored["data_options"])
        if "held_out_of" in stored["data"]:
            return DataOptions(format1=True, train_split=WHOLE, split=HOLD_OUT)
        return DataOptions(format1=True)

    def check(self, identity: dict[str, Any]) -> None:
        """Refuse a folder that holds anything but this run."""
        refuse_foreign(self.path, self.description.name)
        if self.description.exists():
            stored = read_record(self.description)
            ours, theirs = (
                each["recipe"] | {k: each[k] for k in identity if k != "recipe"} for each in (identity, stored)
            )
            if changes := [
                f"{key} is {theirs.get(key)}, not {ours[key]}" for key in ours if ours[key] != theirs.get(key)
            ]:
                raise ZooError(f"{self.path} holds a different run ({some(changes, 2)}); choose another folder")

    @contextmanager
    def claimed(self, identity: dict[str, Any], facts: dict[str, Any]) -> Iterator[None]:
        """Hold the folder for this run, describing the run in it if it is new."""
        refuse_foreign(self.path, self.description.name)
        with locked(self.path):
            self.check(identity)
            for leftover in self.path.glob(f"**/.*{PARTIAL}"):
                leftover.unlink()
            if not self.description.exists():
                write_json(self.description, {"format": FORMAT} | identity | facts)
            yield

    def save(self, tensors: dict[str, Tensor], progress: Progress) -> None:
        try:
            write_tensors(self.checkpoint, tensors, {"progress": json.dumps(asdict(progress))})
            self.write_metrics(progress.metrics)
        except OSError as error:
            advice = "the last good checkpoint is kept, so fix that and run the same command again"
            raise ZooError(f"cannot save to {self.path} ({error.strerror}); {advice}") from error

    def write_metrics(self, metrics: list[dict[str, float]]) -> None:
        if metrics:
            text = io.StringIO()
            csv.writer(text, lineterminator="\n").writerows([metrics[0], *(row.values() for row in metrics)])
            write_text(self.metrics, text.getvalue())

    def load(self) -> tuple[dict[str, Tensor], Progress]:
        """The last checkpoint; no tensors if there is none."""
        if not self.checkpoint.exists():
            return {}, Progress()
        try:
            with safe_open(self.checkpoint, "pt") as file:
                progress = Progress(**json.loads(file.metadata()["progress"]))
            return load_file(self.checkpoint), progress
        except SafetensorError as error:
            raise ZooError(f"{self.checkpoint} is damaged; delete it to start the run again") from error

    def epochs_done(self) -> int:
        return len(self.metrics.read_text().splitlines()) - 1 if self.metrics.exists() else 0

    def record(self) -> dict[str, Any]:
        """Everything about a finished run."""
        if not self.result.exists():
            raise ZooError(f"{self.path} holds no finished run")
        return read_record(self.description) | read_record(self.result)

    def public_record(self) -> dict[str, Any]:
        """The record with each local path cut to its last name, for leaderboards and model cards."""
        record = self.record()
        names = {key: Path(record[key]).name or "." for key in record.get("local", ())}
        if "dataset" in names:
            for split in ("train", "test"):
                record["data"][split] = names["dataset"] + record["data"][split].partition(record["dataset"])[2]
        return record | names


def finished_runs(path: Path) -> list[RunFolder]:
    """The finished runs in or below a folder."""
    folders = [RunFolder(file.parent) for file in sorted(path.expanduser().glob("**/run.json"))]
    if not (finished := [folder for folder in folders if folder.result.exists()]):
        raise ZooError(f"{path} holds no finished run")
    return finished
