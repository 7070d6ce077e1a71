"""One reading of a tree of image files: a label, a split and a group for each image, or a reason why it has none.

Folders, tables and file names each have their say. Where they disagree, or an image is left over, the reading is
refused.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from bp_zoo.data import format1
from bp_zoo.data.columns import MIN_ROWS, same_partition
from bp_zoo.data.folders import Meaning, read_folders
from bp_zoo.data.image_set import ImageSet, Reading
from bp_zoo.data.labels import refuse_several_labels
from bp_zoo.data.split_names import WHOLE, split_in_name
from bp_zoo.data.tables import Table, TableReader, commonest_spellings
from bp_zoo.data.tree import CARD_PICTURES, Tree
from bp_zoo.data.walk import suffix
from bp_zoo.schema.data_options import NO_GROUPS, DataOptions, column_selector, path_selector
from bp_zoo.utils.errors import ZooError, some

ROBOFLOW_COPY = re.compile(r"([^/]+?)\.rf\.\w+\.\w+$")  # photo_jpg.rf.HASH.jpg


@dataclass(slots=True)
class Sample:
    """A row of the data set's table. An empty value is one that nothing has given."""

    file: str
    folder: Meaning
    label: str = ""
    split: str = ""
    group: str = ""
    table: str = ""  # the one that gave the label
    is_listed: bool = False  # a table names it


def read_tree(tree: Tree, options: DataOptions, chosen: tuple[Path, str] | None = None) -> Reading:
    """Read a tree of image files. `chosen` is the path and name of a table that the user gave, which alone counts."""
    samples = _by_folder(tree, options)
    tables = _tables(tree, samples, options, chosen)
    if chosen and not tables:
        raise ZooError(f"no row of {chosen[0]} names an image in or below {tree.name}")
    _require_columns(tables, options)
    for table in tables:
        _enter(table, samples)
    rows = list(samples.values())
    if chosen:
        tree.left_out[f"not labelled in {chosen[1]}"] += [row.file for row in rows if not row.is_listed]
        rows = [row for row in rows if row.is_listed]
    labels_from = _settle_labels(rows, tables, options, is_chosen=bool(chosen))
    rows = _labelled(rows, tables, tree)
    _settle_splits(rows)
    _settle_groups(rows, options)
    by_split = defaultdict(list)
    for row in rows:
        by_split[row.split].append(row)
    splits = {split: partial(_image_set, tree, members) for split, members in by_split.items()}
    return Reading(dict(splits), labels_from, {reason: files for reason, files in tree.left_out.items() if files})


def _image_set(tree: Tree, rows: list[Sample]) -> ImageSet:
    files = [row.file for row in rows]
    return ImageSet.of(tree.fetch(files), files, [row.label for row in rows], [row.group for row in rows])


def _by_folder(tree: Tree, options: DataOptions) -> dict[str, Sample]:
    folder_of = {image: image.rpartition("/")[0] for image in tree.images}
    parts = {folder: tuple(filter(None, folder.split("/"))) for folder in dict.fromkeys(folder_of.values())}
    if options.format1:
        read = format1.format1_folders(parts.values())
        meanings = {each: Meaning(*read.get(each, (None, "")), "", True) for each in parts.values()}
    else:
        meanings = read_folders(parts.values(), [name for name in (options.split, options.train_split) if name])
    return {image: Sample(image, meanings[parts[folder]]) for image, folder in folder_of.items()}


def _has_class_folders(rows: Iterable[Sample]) -> bool:
    """Return whether there are two or more class folders."""
    return len({row.folder.label for row in rows} - {""}) > 1


def _tables(
    tree: Tree, samples: dict[str, Sample], options: DataOptions, chosen: tuple[Path, str] | None
) -> list[Table]:
    has_classes = _has_class_folders(samples.values())

    def folder_label(image: str) -> str:
        return samples[image].folder.label if has_classes else ""

    reader = TableReader(tree, options, folder_label, is_chosen=bool(chosen))
    if chosen:
        return list(reader.read(*chosen))
    tables: list[Table] = []
    for file in tree.tables:
        is_read = not options.format1 or suffix(file) in format1.TABLE_SUFFIXES
        found = list(reader.read(tree.path(file), file)) if is_read else []
        if not found:
            tree.left_out["a table that is not about the images"].append(file)
        tables += found
    for number, table in enumerate(tables):
        if len(tables) > 1 and not options.label and _is_placeholder(table, samples):
            entries = [entry._replace(label="") for entry in table.entries]
            tables[number] = table = replace(table, entries=entries)
        if not any(entry.label or entry.split or entry.group for entry in table.entries) and table.split in (
            "",
            "test",
        ):
            tree.left_out["a table without true labels"].append(table.name)
    return tables


def _is_placeholder(table: Table, samples: dict[str, Sample]) -> bool:
    """Return whether a table gives all the test images one label, as a competition's sample answer does."""
    if len(table.entries) < MIN_ROWS or len({entry.label for entry in table.entries}) > 1:
        return False
    folders = {samples[entry.file].folder for entry in table.entries}
    is_of_test = table.split == "test" or all(folder.split == "test" for folder in folders)
    return is_of_test and all(folder.label != table.entries[0].label for folder in folders)


def _require_columns(tables: list[Table], options: DataOptions) -> None:
    found = {
        "label": any(table.roles.labels for table in tables),
        "group": any(table.roles.group for table in tables),
    }
    for option, is_found in found.items():
        if (wanted := column_selector(getattr(options, option))) and not is_found:
            titles = some(dict.fromkeys(title for table in tables for title in table.titles), 12) or "none"
            others = "a folder level is given as folder:2, and a part of the file name as name:PATTERN"
            raise ZooError(f"--{option}: no table of the images has a column {wanted!r} (they have {titles}); {others}")


def _enter(table: Table, samples: dict[str, Sample]) -> None:
    """Add what a table says to the samples. A split's column counts above its folder, and that above a table's name."""
    for entry in table.entries:
        sample = samples[entry.file]
        carved_from_train = sample.folder.split == "train" and (entry.label or table.split == "val")
        split = entry.split or (table.split if not sample.folder.split or carved_from_train else "")
        for ours, theirs in ((sample.label, entry.label), (sample.split, split), (sample.group, entry.group)):
            if ours and theirs and ours.casefold() != theirs.casefold():
                other = sample.table not in ("", table.name)
                advice = f" in {sample.table}; pass the right table as the data, or --ignore the other" if other else ""
                cause = f"{entry.file} already has another label, split or group ({ours}, not {theirs})"
                raise ZooError(f"{table.name}, line {entry.line}: {cause}{advice}")
        sample.label, sample.split = sample.label or entry.label, sample.split or split
        sample.group, sample.is_listed = sample.group or entry.group, True
        if entry.label:
            sample.table = table.name


def _settle_labels(rows: list[Sample], tables: list[Table], options: DataOptions, *, is_chosen: bool) -> str:
    """Give each row its final label, if it has one, and say where the labels come from."""
    if select := path_selector(options.label):
        for row in rows:
            label = select(row.file)
            is_a_split = row.folder.may_lack_labels and label in row.file.split("/")[:-1]
            row.label = "" if is_a_split else label
            row.folder = row.folder._replace(problem=f"--label {options.label} finds no label in {row.file}")
        return f"--label {options.label}"
    labelling = [table for table in tables if any(entry.label for entry in table.entries)]
    in_tables = [row for row in rows if row.label]
    if not options.format1:
        where = some(table.name for table in labelling)
        refuse_several_labels({row.label for row in in_tables}, where, combinations=not options.label)
    spellings = commonest_spellings([row.label for row in in_tables if row.label != row.folder.label])
    for row in in_tables:
        row.label = row.label if row.label == row.folder.label else spellings[row.label]
    sources = [table.labels_from for table in labelling]
    in_one_folder = any(row.folder.label for row in in_tables) and not _has_class_folders(rows)
    if options.label or is_chosen or in_one_folder or _tables_replace_folders(in_tables, labelling):
        return some(sources)
    for row in rows:
        row.label = row.folder.label or row.label
    if any(row.label and not row.table for row in rows):
        sources.insert(0, "folder names")
    return some(sources)


def _tables_replace_folders(rows: list[Sample], tables: list[Table]) -> bool:
    """Return whether the folders are not classes at all. If they are, the tables must agree with them."""
    rows = [row for row in rows if row.folder.label]
    folders, labels = [row.folder.label.casefold() for row in rows], [row.label.casefold() for row in rows]
    if folders == labels:
        return False
    if 2 * len(set(folders) & set(labels)) < len(set(folders)):  # the folders go by other names
        if all(table.roles.is_declared for table in tables):
            return True
        if len(set(folders)) > 1 and same_partition(folders, labels):  # numbers for the folders' names
            return False
    odd = next(row for row in rows if row.folder.label.casefold() != row.label.casefold())
    column = next(table for table in tables if table.name == odd.table).roles.labels[0].title
    advice = f"follow the table with --label {column!r}, or the folders with --label folder"
    raise ZooError(f"{odd.table} and the folders disagree on {odd.file}; {advice}")


def _labelled(rows: list[Sample], tables: list[Table], tree: Tree) -> list[Sample]:
    """Return the rows with labels. The others must be images to predict, or a few pictures beside the data."""
    labelled = [row for row in rows if row.label]
    splits_with_labels = {row.folder.split for row in labelled} - {None}
    at_top = sum("/" not in row.file for row in rows)
    top_is_data = at_top > CARD_PICTURES or any("/" not in row.file for row in labelled)

    def is_excused(row: Sample) -> bool:
        if "/" not in row.file:
            return row.is_listed or (row.folder.may_lack_labels and not top_is_data)
        return row.is_listed or (row.folder.may_lack_labels and row.folder.split not in splits_with_labels)

    left_over = [row for row in rows if not row.label and not (labelled and is_excused(row))]
    if left_over:
        raise ZooError(_why_unlabelled(left_over, labelled, tables, tree))
    tree.left_out["no label"] += [row.file for row in rows if not row.label]
    classes = {row.label: row.file for row in labelled}
    for label, file in classes.items():
        if label.encode(errors="replace").decode() != label:
            raise ZooError(f"the name of the class of {file!a} is not UTF-8 text; rename it")
        if label.strip() == "-1":
            raise ZooError(f"{file} has no label (-1); --ignore it")
    refuse_several_labels(classes, tree.name, combinations=False)
    return labelled


def _why_unlabelled(left_over: list[Sample], labelled: list[Sample], tables: list[Table], tree: Tree) -> str:
    files = [row.file for row in left_over]
    if in_tables := dict.fromkeys(row.table for row in labelled if row.table):
        return f"{some(in_tables)} has no row for {some(files)}; label each image, or leave it out with --ignore"
    if problem := next((row.folder.problem for row in left_over if row.folder.problem), None):
        return problem
    if labelled:
        return f"{some(files, 1)}: no label; move each image into a class folder, or leave it out with --ignore"
    beginnings = Counter(match[0] for file in files if (match := re.match("[A-Za-z]+", file.rpartition("/")[2])))
    if 1 < len(beginnings) <= beginnings.total() / 2:
        advice = f"if the file names give them ({some(beginnings)}), pass --label 'name:^[A-Za-z]+'"
    elif titles := [title for table in tables for title in table.titles]:
        advice = f"if one of the columns {some(titles, 12)} holds them, name it with --label"
    else:
        advice = "add class folders or a table of file and label, or say where they are with --label"
    unused = f", and no table ({some(tree.tables)}) gives any" if tree.tables else ""
    return f"the images in {tree.name} have no labels{unused}; {advice}"


def _settle_splits(rows: list[Sample]) -> None:
    given = {row.split for row in rows}
    only_one = given in ({""}, {split_in_name(rows[0].table)})  # a lone train.csv is all the data there is
    has_none = only_one and not any(row.folder.split for row in rows)
    for row in rows:
        row.split = WHOLE if has_none else row.split or row.folder.split or ""
    if without := [row for row in rows if not row.split]:
        if any(row.split == "train" for row in rows) or not all(row.table or row.folder.label for row in without):
            advice = "give each a split, or leave it out with --ignore"
            raise ZooError(f"{some(row.file for row in without)}: in no split, unlike the other images; {advice}")
        for row in without:
            row.split = "train"


def _settle_groups(rows: list[Sample], options: DataOptions) -> None:
    select = path_selector(options.group)
    spellings = commonest_spellings([row.group for row in rows])
    for row in rows:
        row.group = spellings[row.group]
        if options.group == NO_GROUPS or options.format1:
            row.group = ""
        elif select:
            row.group = select(row.file)
            if not row.group:
                raise ZooError(f"--group {options.group} finds no group in {row.file}")
        elif not row.group and ".rf." in row.file and (copy := ROBOFLOW_COPY.search(row.file)):
            row.group = f"{row.label}/{copy[1]}"  # photos of two classes may have had one name
