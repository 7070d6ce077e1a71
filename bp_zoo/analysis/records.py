"""The folder of records behind a leaderboard: scores of weights, records of runs, and measured speeds."""

import hashlib
import json
import re
from pathlib import Path
from typing import NamedTuple, TypedDict

from bp_zoo.schema.formats import FORMAT, read_record
from bp_zoo.schema.index import read_index
from bp_zoo.schema.model import block_label
from bp_zoo.schema.recipe import changed_values
from bp_zoo.schema.run import RunRecord
from bp_zoo.schema.score import ScoreRecord, SpeedRecord
from bp_zoo.utils.errors import ZooError
from bp_zoo.utils.files import write_json


class BoardMarker(TypedDict):
    format: int
    own: bool  # a user's board, which leaves the zoo's weights out


class Experiment(NamedTuple):
    """Runs are compared only with runs that agree on this, and on their `setting`."""

    train_digest: str
    test_digest: str
    recipe_name: str
    epochs: str


def slug(*parts: object) -> str:
    """Return a file name that is safe everywhere, and differs whenever the parts do."""
    text = "--".join(map(str, parts))
    safe = re.sub(r"[^a-z0-9_.=-]+", "-", text.lower()).strip(".-")[-120:]
    return safe if safe == text else f"{safe}-{hashlib.sha256(ascii(text).encode()).hexdigest()[:8]}"


def variant_name(run: RunRecord) -> str:
    """Return the architecture with its options: `resnet18_bp:pooling=avg`."""
    return block_label(run["architecture"], run["options"])


def experiment_key(run: RunRecord) -> Experiment:
    fold = run["data"].get("fold")  # the folds of a cross-validation stand on one board
    digests = (f"{fold['of']}f{fold['digest']}", fold["digest"]) if fold else (run["train_digest"], run["test_digest"])
    return Experiment(*digests, run["recipe_name"], str(run["recipe"]["epochs"]))


def setting(run: RunRecord) -> str:
    """Return the rest of what a board's runs share. A recipe's name alone does not fix its values."""
    shared = [
        run["backbone"],
        changed_values(run["recipe"]),
        run["start"],
        run["train_precision"],
        run["micro_batches"],
    ]
    return json.dumps(shared, sort_keys=True)


def run_key(run: RunRecord) -> tuple[object, ...]:
    """Return the key for which a leaderboard holds one run."""
    return experiment_key(run), setting(run), run["block"], variant_name(run), run["seed"]


def trained_checksum(run: RunRecord) -> str:
    """Return the checksum of the weights as they were trained, before any shipping in fp16."""
    return run["as_trained"]["sha256"] if "as_trained" in run else run["sha256"]


class Records:
    def __init__(self, board: Path) -> None:
        self.folder = board / "records"
        self.marker = self.folder / "board.json"

    def is_own(self) -> bool:
        """Return whether this is a user's board of their own."""
        return self.marker.exists() and read_record(self.marker, BoardMarker)["own"]

    def open(self, own: bool) -> None:
        if not self.marker.exists():
            write_json(self.marker, BoardMarker(format=FORMAT, own=own))

    def _read[R](self, name: str, kind: type[R]) -> list[R]:
        return [read_record(path, kind) for path in sorted((self.folder / name).glob("*.json"))]

    def scores(self) -> list[ScoreRecord]:
        return self._read("scores", ScoreRecord)

    def speeds(self) -> dict[str, SpeedRecord]:
        return {speed["subject"]: speed for speed in self._read("speeds", SpeedRecord)}

    def runs(self) -> list[RunRecord]:
        """Return the runs recorded here, and those that made the indexed weights, which carry the weights' name."""
        index = {} if self.is_own() else read_index()
        indexed: list[RunRecord] = [{**entry["run"], "weights": name} for name, entry in index.items()]
        shipped = [run for run in indexed if "as_trained" in run]
        kept: dict[tuple[object, ...], RunRecord] = {}
        for run in shipped + self._read("runs", RunRecord) + indexed:
            first = kept.setdefault(run_key(run), run)
            if "weights" not in first and trained_checksum(first) == trained_checksum(run):
                kept[run_key(run)] = run
        return list(kept.values())

    def put_score(self, score: ScoreRecord) -> None:
        write_json(self.folder / "scores" / f"{slug(score['dataset'], score['model'])}.json", score)

    def put_speed(self, speed: SpeedRecord) -> None:
        write_json(self.folder / "speeds" / f"{slug(speed['subject'])}.json", speed)

    def put_run(self, run: RunRecord) -> None:
        """Add a run. The first record of a variant and seed stands, so that nobody can pick the better of two."""
        if first := next((other for other in self.runs() if run_key(other) == run_key(run)), None):
            if trained_checksum(first) != trained_checksum(run):
                raise ZooError(f"this board already has another run of {variant_name(run)} with seed {run['seed']}")
            return
        variant = variant_name(run).replace(":", "-")
        name = slug(run["dataset"], run["recipe_name"], variant, run["seed"], run["sha256"][:8])
        write_json(self.folder / "runs" / f"{name}.json", run)
