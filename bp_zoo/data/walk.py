"""Finding the files that matter in a folder."""

import os
from collections import defaultdict
from pathlib import Path

from PIL import Image

from bp_zoo.data.images import SUFFIXES
from bp_zoo.utils.files import PICTURE_MARK, read_json

LITTER = {"__macosx", "@eadir", "$recycle.bin", "system volume information", "__pycache__", "lost+found"}
LITTER |= {"thumbs.db", "desktop.ini"}
# What marks the folder of a run, a comparison and a leaderboard: a file, and a key in it.
OUTPUT_MARKERS = {
    "run.json": ("run.json", "train_digest"),
    "comparison.json": ("comparison.json", "runs"),
    "records": ("records/board.json", "own"),
}
OWN_OUTPUT = "written by bp-zoo"
LeftOut = dict[str, list[str]]  # from a reason to the paths that it applies to


def is_litter(name: str) -> bool:
    """Return whether an operating system or an editor left this behind."""
    return name.startswith((".", "~$")) or name.endswith("~") or name.lower() in LITTER


def entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not is_litter(path.name))


def _has_key(file: Path, key: str) -> bool:
    try:
        return {"format", key} <= set(read_json(file))
    except (OSError, ValueError, TypeError):
        return False


def _is_output(folder: str, names: set[str]) -> bool:
    return any(_has_key(Path(folder, file), key) for name, (file, key) in OUTPUT_MARKERS.items() if name in names)


def walk(root: Path) -> tuple[list[str], LeftOut]:
    """Return the sorted relative paths of the files below a folder, without litter; and the folders passed over."""
    files: list[str] = []
    left_out: LeftOut = defaultdict(list)
    followed: set[Path] = set()

    def visit(folder: str, prefix: str) -> None:
        with os.scandir(folder) as scan:
            found = {entry.name: entry for entry in scan if not is_litter(entry.name)}
        if _is_output(folder, set(found)):
            left_out[OWN_OUTPUT].append(prefix or ".")
            return
        for name, entry in sorted(found.items()):
            if not entry.is_dir():
                files.append(prefix + name)
            elif entry.is_symlink() and leads_back(entry.path):
                left_out["a link to a folder that is read already"].append(prefix + name)
            else:
                visit(entry.path, f"{prefix}{name}/")

    def leads_back(link: str) -> bool:
        target = Path(link).resolve()
        if target in followed or any(above.is_relative_to(target) for above in (Path(link).parent.resolve(), top)):
            return True
        followed.add(target)
        return False

    top = root.resolve()
    visit(str(root), "")
    return sorted(files), left_out


def suffix(file: str) -> str:
    return os.path.splitext(file)[1].lower()  # noqa: PTH122  a Path for each of a million files is slow


def is_image(root: Path, file: str) -> bool:
    """Return whether a file is an image, by its suffix in any case or, where it has none, by its content."""
    if kind := suffix(file):
        return kind in SUFFIXES
    try:
        Image.open(root / file).close()
    except OSError:
        return False
    return True


def is_own_picture(path: Path) -> bool:
    """Return whether `inspect` or `explain` drew this. The mark stands in the file's header."""
    try:
        with path.open("rb") as file:
            return PICTURE_MARK.encode() in file.read(512)
    except OSError:  # it is named when it is decoded
        return False


def images_in(folder: Path) -> list[str]:
    """Return the paths of the images below a folder."""
    files = (file for file in walk(folder)[0] if is_image(folder, file))
    return [str(folder / file) for file in files if "/" in file or not is_own_picture(folder / file)]
