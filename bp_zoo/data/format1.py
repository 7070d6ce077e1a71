"""How the data of a run is read if it began in format 1.

Such a run must get the very images, labels and pixels that it began with, or it could not resume. It has no groups,
and it scores its whole test split.
"""

from collections.abc import Collection

import numpy as np
from PIL import Image

TABLE_SUFFIXES = (".csv", ".tsv")
SPLIT_FOLDERS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLIT_FOLDERS |= dict.fromkeys(("val", "valid", "validation"), "val")


def format1_eight_bit(image: Image.Image) -> Image.Image:
    """Scale one deep image to 8 bits, by the first usual range that holds it."""
    values = np.asarray(image, dtype=np.float32)
    ranges = {"F": (1, 255, 65535), "I": (255, 65535, 2**31)}.get(image.mode, (65535,))
    white = next((top for top in ranges if values.max() <= top), ranges[-1])
    return Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))


def format1_folders(folders: Collection[tuple[str, ...]]) -> dict[tuple[str, ...], tuple[str | None, str]]:
    """Return the split and class of each folder that is read. The class is the outermost folder, inside any split's."""
    depth = 0
    while True:
        names = {folder[depth] if len(folder) > depth else "" for folder in folders}
        named = {name for name in names if name.lower() in SPLIT_FOLDERS}
        nested = any(len(folder) > depth + 1 and folder[depth] in named for folder in folders)
        if named == names or nested:
            return {
                folder: (SPLIT_FOLDERS[folder[depth].lower()], "".join(folder[depth + 1 : depth + 2]))
                for folder in folders
                if len(folder) > depth and folder[depth] in named
            }
        if len(names) > 1 or all(len(folder) <= depth + 1 for folder in folders):
            return {folder: (None, "".join(folder[depth : depth + 1])) for folder in folders}
        depth += 1
