"""Images as files: class folders or a label table, with or without splits."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from bp_zoo.data.image_set import ImageSet
from bp_zoo.data.images import Blob
from bp_zoo.data.labels import clean
from bp_zoo.data.tables import TABLE_SUFFIXES, read_table
from bp_zoo.data.walk import SPLITS, entries, images_in, is_image, split_in_name
from bp_zoo.errors import ZooError, some

WHOLE = "all"  # the one split of a data set that has none
Splits = dict[str, Callable[[], ImageSet]]
KAGGLE_IMAGENET = Path("ILSVRC", "Data", "CLS-LOC")


def _tables(folder: Path) -> list[Path]:
    found = (path for path in entries(folder) if path.suffix.lower() in TABLE_SUFFIXES)
    return [path for path in found if "submission" not in path.name.lower()]  # Kaggle's placeholder answers


def _image_folders(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.is_dir() and any(images_in(path))]


def _loose_images(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if not path.is_dir() and is_image(str(path))]


def _class_folders(folder: Path) -> ImageSet:
    if loose := _loose_images(folder):
        raise ZooError(
            f"{some(loose, 1)}: no label; move each image into a class folder, or add a CSV of file and label"
        )
    pairs = [(Blob(file), path.name) for path in _image_folders(folder) for file in images_in(path)]
    return ImageSet.from_names([blob for blob, _ in pairs], [name for _, name in pairs])


def _from_tables(folder: Path, tables: list[Path]) -> dict[str, ImageSet] | None:
    """The folder's images as the one table that names them labels them, by split."""
    images = list(images_in(folder)) if tables else []
    fitting = {table: found for table in tables if (found := read_table(table, images, WHOLE))}
    if len(fitting) > 1:
        raise ZooError(f"{some(fitting)} all label the images in {folder}; pass the right one as the data")
    return next(iter(fitting.values()), None)


def _labelled(folder: Path, outer_tables: list[Path]) -> Splits:
    """The images of a folder without split folders, labelled by a table or by their subfolders."""
    if len(_image_folders(folder)) < 2 or _loose_images(folder):
        if found := _from_tables(folder, _tables(folder) + outer_tables):
            return _ready(found)
    elif _tables(folder) and (found := _from_tables(folder, _tables(folder))):
        # The subfolders could be classes, or only the parts of a download.
        for images in found.values():
            for blob, label in zip(images.blobs, images.labels, strict=True):
                if clean(Path(blob.file).relative_to(folder).parts[0]).casefold() != images.classes[label].casefold():
                    advice = "pass the table as the data to follow it, or move it away to follow the folders"
                    raise ZooError(f"{some(_tables(folder))} and the folders disagree on {blob.file}; {advice}")
        return _ready(found)
    return {WHOLE: partial(_class_folders, folder)}


def _split(folder: Path, split: str, root: Path) -> ImageSet:
    found = _labelled(folder, [table for table in _tables(root) if split_in_name(table.name) in (split, None)])
    if not (read := found.get(WHOLE) or found.get(split)):
        raise ZooError(f"the table puts none of the images in {folder} into the {split} split")
    return read()


def _split_folders(root: Path) -> dict[str, Path]:
    """The split folders, or none. A class called `train` or `test` is not one."""
    folders = _image_folders(root)
    named = [path for path in folders if path.name.lower() in SPLITS]
    if len(named) < len(folders):
        nested = [path for path in named if not _loose_images(path)]
        if not nested:
            return {}
        if len(named) < 2:
            others = some(path.name for path in folders if path not in named)
            raise ZooError(f"{nested[0]} looks like a split but stands beside {others}; pass it, or move those away")
    splits = {SPLITS[path.name.lower()]: path for path in named}
    if len(splits) < len(named):
        raise ZooError(f"{root} has two folders for one split among {some((p.name for p in named), 6)}; keep one")
    return splits


def _ready(sets: dict[str, ImageSet]) -> Splits:
    return {split: partial(sets.__getitem__, split) for split in sets}


def folder_splits(root: Path) -> Splits:
    """The splits of a folder of image files. Each is listed only when it is asked for."""
    base = root / KAGGLE_IMAGENET if (root / KAGGLE_IMAGENET).is_dir() else root
    if folders := _split_folders(base):
        return {split: partial(_split, path, split, root) for split, path in folders.items()}
    inside = _image_folders(root)
    if len(inside) == 1 and _image_folders(inside[0]) and not _loose_images(root):
        # One folder of folders: the images of a table, or an archive that was unpacked into a folder of its own.
        found = _from_tables(root, _tables(root))
        return _ready(found) if found else folder_splits(inside[0])
    return _labelled(root, []) if any(images_in(root)) else {}


def table_splits(table: Path) -> Splits:
    """The splits of the images that a table names, in or below its folder."""
    base = table.parent / KAGGLE_IMAGENET if (table.parent / KAGGLE_IMAGENET).is_dir() else table.parent
    folder = _split_folders(base).get(split_in_name(table.name) or "", base)
    if found := _from_tables(folder, [table]):
        return _ready(found)
    raise ZooError(f"no row of {table} names an image in {folder}")
