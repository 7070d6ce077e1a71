"""Running and timing whole commands."""

import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bp_zoo.utils.machine import best_device

DEVICE = best_device().type
RSS_PER_MB = 2**20 if sys.platform == "darwin" else 2**10
# A child's peak memory starts at its parent's, so a small process stands between this one and the command.
WATCHER = """
import resource, subprocess, sys
code = subprocess.call([sys.executable, *sys.argv[1:]], stderr=sys.stdout)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
sys.exit(code)
"""


class Line(NamedTuple):
    """One row of the results."""

    work: str
    reference: str
    ours: str
    outcome: str


class Finished(NamedTuple):
    seconds: float
    peak_mb: float
    output: str


def run(*words: object) -> Finished:
    """Run Python with these arguments. Standard error is part of the output."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", WATCHER, *map(str, words)], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(map(str, words))} failed:\n{done.stdout[-3000:]}")
    return Finished(time.perf_counter() - start, int(done.stderr) / RSS_PER_MB, done.stdout)


def ours(*words: object) -> Finished:
    return run("-m", "bp_zoo", *words)


@dataclass(frozen=True)
class Bench:
    """Where things are, and how many images each measurement may use."""

    timm: Path
    imagenet: Path
    scratch: Path
    share: float

    def timms(self, script: str, precision: str, *words: object) -> Finished:
        """One of timm's scripts on our models. It runs from a copy, so that it imports the installed timm."""
        copy = shutil.copy(self.timm / script, self.scratch)
        flags = ["--device", DEVICE, "--channels-last"]
        if precision == "bf16":
            flags += ["--amp", "--amp-dtype", "bfloat16"]
        return run("-c", f"import bp_zoo, runpy; runpy.run_path({str(copy)!r}, run_name='__main__')", *flags, *words)

    def count(self, on_cpu: int, on_gpu: int) -> int:
        return int(self.share * (on_cpu if DEVICE == "cpu" else on_gpu))

    def sample(self, split: str, count: int, folder: Path) -> Path:
        """Class folders of links to that many ImageNet files, spread over the classes and repeated if need be."""
        files = sorted((self.imagenet / split).resolve().glob("*/*.JPEG"))
        for number in range(count):
            file = files[number * len(files) // count]
            link = folder / file.parent.name / f"{number}.JPEG"
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file)
        return folder
