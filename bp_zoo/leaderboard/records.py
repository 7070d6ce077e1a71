"""The folder of records behind a leaderboard: scores of weights, records of runs, and measured speeds."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from bp_zoo.attention.options import block_label
from bp_zoo.errors import ZooError
from bp_zoo.files import write_json
from bp_zoo.models.index import read_index
from bp_zoo.training.run_folder import FORMAT, read_record

Record = dict[str, Any]


def slug(*parts: object) -> str:
    """A file name that is safe everywhere, and differs whenever the parts do."""
    text = "--".join(map(str, parts))
    safe = re.sub(r"[^a-z0-9_.=-]+", "-", text.lower()).strip(".-")[-120:]
    return safe if safe == text else f"{safe}-{hashlib.sha256(ascii(text).encode()).hexdigest()[:8]}"


def variant(run: Record) -> str:
    """The architecture with its options: `resnet18_bp:pooling=avg`."""
    return block_label(run["architecture"], run["options"])


def study(run: Record) -> tuple[str, ...]:
    """Runs are compared only with runs that agree on this, and on their setting."""
    return run["train_digest"], run["test_digest"], run["recipe_name"], str(run["recipe"]["epochs"])


def setting(run: Record) -> str:
    """The backbone with the recipe's values and the starting weights: a recipe's name alone does not fix those."""
    return json.dumps([run["backbone"], run["recipe"], run["start"]], sort_keys=True)


def place(run: Record) -> tuple[object, ...]:
    """A board has one run for each of these."""
    return *study(run), setting(run), run["block"], variant(run), run["seed"]


def trained_file(run: Record) -> str:
    """The checksum of the weights as they were trained, before any shipping in fp16."""
    return run.get("as_trained", run)["sha256"]


class Records:
    def __init__(self, board: Path) -> None:
        self.folder = board / "records"

    def is_own(self) -> bool:
        """Whether this is a user's board of their own, which leaves the zoo's weights out."""
        marker = self.folder / "board.json"
        return marker.exists() and read_record(marker)["own"]

    def open(self, own: bool) -> None:
        write_json(self.folder / "board.json", {"format": FORMAT, "own": own})

    def _read(self, kind: str) -> list[Record]:
        return [read_record(path) for path in sorted((self.folder / kind).glob("*.json"))]

    def scores(self) -> list[Record]:
        return self._read("scores")

    def speeds(self) -> dict[str, Record]:
        return {speed["subject"]: speed for speed in self._read("speeds")}

    def runs(self) -> list[Record]:
        """The runs recorded here, and those that made the indexed weights, which carry the weights' name."""
        indexed = [entry["run"] | {"weights": name} for name, entry in read_index().items() if not self.is_own()]
        shipped = [run for run in indexed if "as_trained" in run]
        standing: dict[tuple[object, ...], Record] = {}
        for run in shipped + self._read("runs") + indexed:
            first = standing.setdefault(place(run), run)
            if "weights" not in first and trained_file(first) == trained_file(run):
                standing[place(run)] = run
        return list(standing.values())

    def put_score(self, score: Record) -> None:
        write_json(
            self.folder / "scores" / f"{slug(score['dataset'], score['model'])}.json", {"format": FORMAT} | score
        )

    def put_speed(self, speed: Record) -> None:
        write_json(self.folder / "speeds" / f"{slug(speed['subject'])}.json", {"format": FORMAT} | speed)

    def put_run(self, run: Record) -> None:
        """Add a run. The first record of a variant and seed stands, so that nobody can pick the luckier of two."""
        if first := next((other for other in self.runs() if place(other) == place(run)), None):
            if trained_file(first) != trained_file(run):
                raise ZooError(f"this board already has another run of {variant(run)} with seed {run['seed']}")
            return
        name = slug(run["dataset"], run["recipe_name"], variant(run).replace(":", "-"), run["seed"], run["sha256"][:8])
        write_json(self.folder / "runs" / f"{name}.json", run)
