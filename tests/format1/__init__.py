"""Runs, a comparison, a leaderboard and a weight index as commit f3b0d84 wrote them, and their data.

`python -m tests.format1` writes them again. It needs that commit's package first on PYTHONPATH.
"""

from pathlib import Path

import numpy as np
from PIL import Image

from tests.support import TINY_RECIPE, class_folders, encoded, picture, write

FOLDER = Path(__file__).parent
NETWORK = "local-dir:network"
DATA_SETS = ("plain", "roboflow", "copies", "deep", "nested")


def write_data(root):
    """Each but `plain` is read in another way by a new run."""
    write(root / "tiny.toml", TINY_RECIPE)
    class_folders(root / "plain", count=10)
    class_folders(root / "copies" / "train", count=6)
    class_folders(root / "copies" / "test", count=4, first=4)
    for label, name in enumerate("ab"):
        for number in range(15):
            image = picture(label, number)
            write(root / "roboflow" / "train" / name / f"{number // 3}_png.rf.{number:032x}.png", encoded(image))
            write(root / "nested" / name / f"day{number % 2}" / f"{number}.png", encoded(image))
            deep = np.asarray(image)[..., 0].astype(np.uint16) * 16
            write(root / "deep" / name / f"{number}.png", encoded(Image.fromarray(deep)))
