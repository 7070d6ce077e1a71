"""`inspect`: read a data set as every other command would, and show the reading."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import pandas as pd

from bp_zoo.data.fingerprints import checked
from bp_zoo.data.image_set import ImageSet
from bp_zoo.data.partition import Partition, partition
from bp_zoo.data.source import Source
from bp_zoo.data.sources import is_name, open_source
from bp_zoo.data.split_names import WHOLE
from bp_zoo.data.tree import SOURCE_SUFFIX
from bp_zoo.data.walk import is_own_picture
from bp_zoo.inspection.report import report
from bp_zoo.schema.data_options import DataKeywords, DataOptions
from bp_zoo.utils.errors import ZooError
from bp_zoo.utils.files import write_json, write_text
from bp_zoo.utils.text import printable, spreadsheet

USUAL_SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Inspection:
    """`table` has the columns file, label, split and group, with any hold-out as val. `text` is the report."""

    table: pd.DataFrame
    text: str


def inspect(
    data: str | Path,
    *,
    csv: str | Path | None = None,
    plot: str | Path | None = None,
    model: str | Path | None = None,
    **data_options: Unpack[DataKeywords],
) -> Inspection:
    """Check every image of a data set, and say how the set is read.

    `csv` writes the table, which is valid data itself. `plot` draws samples of each class as `model` would see them.
    """
    csv_file, plot_file = (Path(out).expanduser() if out else None for out in (csv, plot))
    _refuse_to_overwrite(csv_file, plot_file)
    source = open_source(data, DataOptions.given(data_options, data))
    names = [split for split in source.splits if source.has_labels(split)] or source.splits
    sets = dict(zip(names, checked([source.read(name) for name in names], source.options.pixel_range), strict=True))
    parts, obstacle = None, ""
    try:
        parts = partition(source)
    except ZooError as error:
        obstacle = str(error)
    splits = _by_role(source, sets, parts)
    table = pd.concat(
        [_frame(images, split) for split, images in splits if split in USUAL_SPLITS] or [_frame(None, "")]
    )
    table = table.sort_values("file", ignore_index=True)
    if csv_file:
        _write_table(table, csv_file, data, source, [images for _, images in splits])
    if plot_file:
        from bp_zoo.inspection.samples import draw_samples  # Matplotlib is slow to import

        draw_samples(parts.train if parts else splits[0][1], plot_file, model)
    return Inspection(table, report(source, splits, parts, obstacle))


def _refuse_to_overwrite(csv: Path | None, plot: Path | None) -> None:
    """Refuse to replace a file that `inspect` did not write, since it could be part of the data."""
    if (csv and csv.suffix.lower() != ".csv") or (plot and plot.suffix.lower() != ".png"):
        raise ZooError("the table's name must end in .csv, and the plot's in .png")
    if csv and csv.exists() and csv.stat().st_size and not Path(f"{csv}{SOURCE_SUFFIX}").exists():
        raise ZooError(f"{csv} exists, and `inspect` did not write it; choose another name")
    if plot and plot.exists() and plot.stat().st_size and not is_own_picture(plot):
        raise ZooError(f"{plot} exists, and `inspect` did not draw it; choose another name")


def _by_role(source: Source, sets: dict[str, ImageSet], parts: Partition | None) -> list[tuple[str, ImageSet]]:
    """Return the splits under the names that a table needs to be read in the same way."""
    if parts and parts.is_held_out:
        unused = [] if source.train_split == WHOLE else [name for name in sets if name != source.train_split]
        others = [("test" if name == "val" else name, sets[name]) for name in unused]
        return [("train", parts.train), ("val", parts.test), *others]
    roles = {"train": "unused train", source.train_split: "train"}
    if source.test_split not in USUAL_SPLITS and source.test_split in sets:
        roles |= {"val": "unused val", source.test_split: "val"}
    splits = [(roles.get(name, name), images) for name, images in sets.items()]
    return sorted(splits, key=lambda each: (*USUAL_SPLITS, each[0]).index(each[0]))


def _frame(images: ImageSet | None, split: str) -> pd.DataFrame:
    files, labels, groups = (images.files, images.label_names(), images.groups) if images else ([], [], [])
    return pd.DataFrame({"file": files, "label": labels, "split": split, "group": groups}, dtype=object)


def _write_table(table: pd.DataFrame, file: Path, data: str | Path, source: Source, sets: list[ImageSet]) -> None:
    """Write the table, and beside it a file that says what its paths are relative to, so that it can lie anywhere."""
    if odd := [name for name in table["file"] if printable(name) != name]:
        raise ZooError(f"the name {odd[0]!a} is not UTF-8 text on one line, so no table can hold it; rename it")
    blob, name = sets[0].blobs[0], sets[0].files[0]
    origin: dict[str, object] = {}
    if not blob.member:  # a file of its own on this machine
        origin["path"] = _relative(Path(blob.file.removesuffix(name)), file)
    else:
        is_local = not is_name(data) and Path(data).expanduser().exists()
        origin |= {"path": _relative(Path(data).expanduser(), file)} if is_local else {"name": str(data)}
        origin["options"] = source.options.changed()
    write_json(Path(f"{file}{SOURCE_SUFFIX}"), origin)
    write_text(file, table.map(spreadsheet).to_csv(index=False, lineterminator="\n"))


def _relative(path: Path, table: Path) -> str:
    return Path(os.path.relpath(path.resolve(), table.resolve().parent)).as_posix()
