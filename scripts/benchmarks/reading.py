"""`inspect` on many small files: its time and memory should grow as their number does."""

import os
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image

from benchmarks.harness import Bench, Line, ours


def write_files(root: Path, count: int) -> None:
    """Distinct 32-pixel PNG files, the same ten names in every folder, labelled and split by a table."""
    generator, rows = np.random.default_rng(0), ["file,label,split"]
    for number in range(count):
        file = f"case{number // 10}/{number % 10}.png"
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(generator.integers(0, 256, (32, 32, 3), np.uint8)).save(root / file, compress_level=0)
        rows.append(f"{file},class{generator.integers(20)},{'train' if number % 5 else 'test'}")
    (root / "labels.csv").write_text("\n".join(rows))


def inspecting(bench: Bench) -> Iterator[Line]:
    for count in (bench.count(size, size) for size in (200, 20_000, 200_000)):
        data = bench.scratch / f"inspected-{count}"
        write_files(data, count)
        with patch.dict(os.environ, HF_ASSETS_CACHE=str(bench.scratch / "cache")):
            for turn in ("first", "again"):
                done = ours("inspect", data)
                yield Line(
                    f"`inspect`, {count:,} files, {turn}", "", f"{done.seconds:.1f} s", f"{done.peak_mb:,.0f} MB"
                )
