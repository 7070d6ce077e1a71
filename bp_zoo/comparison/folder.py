"""A comparison's folder: the runs that it has planned, and how often their verdicts have been looked at."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from bp_zoo.schema.formats import FORMAT
from bp_zoo.schema.run import ComparisonPlan
from bp_zoo.training.run_folder import COMPARISON, RunFolder, refuse_foreign
from bp_zoo.utils.files import read_json, write_json


class ComparisonFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        refuse_foreign(self.path, COMPARISON)
        self.file = self.path / COMPARISON
        self.plan = ComparisonPlan(format=FORMAT, runs=[], look=1, folds=None, more_plain=True, resolutions={})
        if self.file.exists():  # one that began with equal seeds for all keeps to that
            self.plan.update({"more_plain": False} | read_json(self.file) | {"format": FORMAT})

    def begun(self) -> list[RunFolder]:
        """Return the runs that have begun: first those with saved steps, since they bind the others."""
        runs = [RunFolder(file.parent) for file in sorted(self.path.glob("*/*/run.json"))]
        return sorted(runs, key=lambda run: not run.arithmetic())

    def finished(self) -> list[RunFolder]:
        return [run for run in self.begun() if run.result.exists()]

    def planned(self) -> Counter[str]:
        """Return how many runs of each variant are planned."""
        return Counter(Path(run).parent.name for run in self.plan["runs"])

    def look_at(self, runs: Iterable[Path]) -> int:
        """Return the look that these runs would be part of: the next, if they add seeds to a verdict that was given."""
        tested = {variant for variant, count in self.planned().items() if count > 1}
        had_verdict = (self.path / "results.csv").exists() and len(tested) > 1
        adds_seeds = any(run.parent.name in tested and run.as_posix() not in self.plan["runs"] for run in runs)
        return self.plan["look"] + (had_verdict and adds_seeds)

    def add(self, runs: list[Path]) -> None:
        """Plan these runs too."""
        self.plan["look"] = self.look_at(runs)
        self.plan["runs"] = list(dict.fromkeys([*self.plan["runs"], *(run.as_posix() for run in runs)]))
        write_json(self.file, self.plan)
