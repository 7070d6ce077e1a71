"""The folder of records behind a leaderboard: scores of weights, records of runs, and measured speeds."""

import hashlib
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
    """Runs are compared only with runs that agree on this, and on the backbone."""
    return run["train_digest"], run["test_digest"], run["recipe_name"], str(run["recipe"]["epochs"])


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
        return list({(study(run), variant(run), run["seed"]): run for run in self._read("runs") + indexed}.values())

    def put_score(self, score: Record) -> None:
        write_json(
            self.folder / "scores" / f"{slug(score['dataset'], score['model'])}.json", {"format": FORMAT} | score
        )

    def put_speed(self, speed: Record) -> None:
        write_json(self.folder / "speeds" / f"{slug(speed['subject'])}.json", {"format": FORMAT} | speed)

    def put_run(self, run: Record) -> None:
        """Add a run. The first record of a variant and seed stands, so that nobody can pick the luckier of two."""
        for other in self.runs():
            if (study(other), other["backbone"]) != (study(run), run["backbone"]):
                continue
            if (other["recipe"], other["start"]) != (run["recipe"], run["start"]):
                raise ZooError(f"this board has another recipe called {run['recipe_name']}, or other starting weights")
            if (variant(other), other["seed"]) == (variant(run), run["seed"]):
                if other["sha256"] != run["sha256"]:
                    raise ZooError(f"this board already has another run of {variant(run)} with seed {run['seed']}")
                return
        name = slug(
            run["dataset"], *study(run)[2:], run["train_digest"][:6], variant(run).replace(":", "-"), run["seed"]
        )
        write_json(self.folder / "runs" / f"{name}.json", run)
