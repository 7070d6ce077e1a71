"""Label tables: which image each row names, and what it says of it."""

import re
import unicodedata
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from bp_zoo.data.columns import FLAGS, LABEL, MIN_ROWS, Column, Roles, assign_roles, header_key
from bp_zoo.data.file_column import Body, file_column, find_body, has_image_suffix
from bp_zoo.data.finder import Finder, is_tail
from bp_zoo.data.sheets import Row, Sheet, read_sheets
from bp_zoo.data.split_names import SPLITS, split_in_name, split_in_path
from bp_zoo.data.tree import Tree
from bp_zoo.schema.data_options import DataOptions
from bp_zoo.utils.errors import ZooError, some

ANSWERS = re.compile(
    r"submission|prediction|^sample.?(csv|solution|answer)", re.IGNORECASE
)  # a table of such a name holds no true labels
NO_LABEL = re.compile(r"|-1|nan|<na>|#n/a|#[a-z/0]+[!?]", re.IGNORECASE)
PERHAPS_NO_LABEL = re.compile(r"n/?a|null|\?+|-+", re.IGNORECASE)  # classes only if the user names the column


class Entry(NamedTuple):
    """What a row says of an image. An empty value says nothing."""

    line: int
    file: str
    label: str
    split: str
    group: str


@dataclass(frozen=True)
class Table:
    name: str
    entries: list[Entry]
    roles: Roles
    titles: list[str]  # of its columns
    split: str  # the one in its name

    @property
    def labels_from(self) -> str:
        columns = self.roles.labels
        return f"{self.name} (column {columns[0].title})" if len(columns) == 1 else f"{self.name} (one-hot)"


@dataclass
class TableReader:
    """Reads the tables of one tree."""

    tree: Tree
    options: DataOptions
    folder_label: Callable[[str], str]  # an image's class folder, or nothing
    is_chosen: bool  # the user gave the table as the data

    def __post_init__(self) -> None:
        self._finders: dict[str, Finder] = {}
        self._split_of_folder = cache(split_in_path)

    @cached_property
    def _images(self) -> list[str]:
        return sorted([*self.tree.images, *self.tree.ignored])

    @cached_property
    def _classes(self) -> set[str]:
        return {label.casefold() for label in set(map(self.folder_label, self.tree.images)) if label}

    def _finder(self, folder: str) -> Finder:
        """Return a finder of the images below a table's folder, or below the nearest folder above it that has any."""
        if folder not in self._finders:
            prefix, images = f"{folder}/" if folder else "", self._images
            below = images[bisect_left(images, prefix) : bisect_left(images, prefix + "\U0010ffff")]
            parent = folder.rpartition("/")[0]
            self._finders[folder] = Finder(below, prefix) if below or not folder else self._finder(parent)
        return self._finders[folder]

    def _split_of(self, image: str) -> str | None:
        return self._split_of_folder(image.rpartition("/")[0])

    def read(self, path: Path, file: str) -> Iterator[Table]:
        """Yield the sheets of a file that are about the images."""
        find = self._finder(file.rpartition("/")[0])

        def likeness(cell: str) -> int:
            found = find(cell)
            return 1 + has_image_suffix(cell) + is_tail(cell, found[0]) if found else 0

        for sheet in read_sheets(path, file, likeness):
            if table := self._table(sheet, find):
                yield table

    def _table(self, sheet: Sheet, find: Finder) -> Table | None:
        own_name = sheet.file.rpartition("/")[2]
        split = split_in_name(sheet.title) or split_in_name(own_name) or ""
        is_answers = bool(ANSWERS.search(own_name)) and not self.is_chosen
        body = find_body(sheet, find)
        if not body or not (body.is_certain or self.is_chosen or is_answers or self._are_ids(body, split, find)):
            return None
        if sheet.problem:
            raise ZooError(sheet.problem)
        column, header = file_column(sheet, body, find), body.header
        found = [self._images_of(row, column, "test" if is_answers else split, find) for row in body.rows]
        matched = [(row, each[0]) for row, each in zip(body.rows, found, strict=True) if len(each) == 1]
        matched = [(row, image) for row, image in matched if image not in self.tree.ignored]
        width = max(len(row.cells) for row in (header, *body.rows))
        columns = [
            Column(i + 1, header.cell(i), [row.cell(i) for row, _ in matched]) for i in range(width) if i != column
        ]
        if is_answers:
            entries = [Entry(row.line, image, "", "", "") for row, image in matched]
            return Table(sheet.name, entries, Roles([], None, None, False), [], "")
        if header.cells and (long := next((row for row in body.rows if any(row.cells[len(header.cells) :])), None)):
            advice = "put quotation marks around a value that holds the separator"
            raise ZooError(f"{sheet.name}, line {long.line} has more cells than the header; {advice}")
        folder_labels = [self.folder_label(image) for _, image in matched]
        roles = assign_roles(sheet.name, columns, self.options, folder_labels, self._classes)
        if roles.labels or not matched:
            _refuse_unmatched(sheet, body.rows, column, found)
        entries = self._entries(sheet, matched, roles, split)
        return Table(sheet.name, entries, roles, [column.title for column in columns], split)

    def _are_ids(self, body: Body, split: str, find: Finder) -> bool:
        """Return whether a column of bare numbers names the images, and not a diary's days or a log's epochs."""
        keys = [header_key(cell) for cell in body.header.cells]
        if self._classes and keys and not any(key == "id" or LABEL.fullmatch(key) for key in keys):
            return False
        return bool(split) or 2 * len(body.rows) > sum(self._split_of(image) != "test" for image in find.images)

    def _images_of(self, row: Row, column: int, split: str, find: Finder) -> list[str]:
        """Return the images that a row could name.

        Between equal names, a folder in the row decides; then the split, by default train; then the letter case.
        """
        name = row.cell(column)
        found = find(name) if name else []
        if len(found) < 2:
            return found
        for cell in filter(None, row.cells):
            if 0 < len(closer := find(f"{cell}/{name}")) < len(found):
                found = closer
        split = next((SPLITS[cell.lower()] for cell in row.cells if cell.lower() in SPLITS), split or "train")
        found = (
            [image for image in found if self._split_of(image) == split]
            or [image for image in found if self._split_of(image) == "train"]
            or found
        )
        found = [image for image in found if image not in self.tree.ignored] or found[:1]
        return [image for image in found if image.endswith(name)] or found

    def _entries(self, sheet: Sheet, matched: list[tuple[Row, str]], roles: Roles, split: str) -> list[Entry]:
        nothing = [""] * len(matched)
        labels = _labels(sheet, [row for row, _ in matched], roles.labels) if roles.labels else nothing
        splits, groups = roles.splits or nothing, _spelt(roles.group) if roles.group else nothing
        missing = {
            label
            for label in set(labels)
            if NO_LABEL.fullmatch(label) or (PERHAPS_NO_LABEL.fullmatch(label) and not self.options.label)
        }
        entries = []
        for (row, image), label, row_split, group in zip(matched, labels, splits, groups, strict=True):
            if roles.labels and label in missing and (row_split or split or self._split_of(image)) != "test":
                shown = f" ({label})" if label else ""
                advice = "give it one, or --ignore the image"
                raise ZooError(f"{sheet.name}, line {row.line}: {image} has no label{shown}; {advice}")
            label = "" if label in missing or label.lower() in ("unlabeled", "unlabelled") else label
            entries.append(Entry(row.line, image, label, row_split, "" if NO_LABEL.fullmatch(group) else group))
        return entries


def _refuse_unmatched(sheet: Sheet, rows: list[Row], column: int, found: list[list[str]]) -> None:
    for row, images in zip(rows, found, strict=True):
        if len(images) != 1:
            cause = f"could be {some(images)}; give its folder too" if images else "is not among the images"
            raise ZooError(f"{sheet.name}, line {row.line}: {row.cell(column)!r} {cause}")


def _labels(sheet: Sheet, rows: list[Row], columns: list[Column]) -> list[str]:
    if len(columns) == 1:
        labels = _spelt(columns[0])
        fractions = [value for value in dict.fromkeys(labels) if re.fullmatch(r"-?\d*[.,]\d+", value)]
        if len(fractions) > max(MIN_ROWS, len(rows) / 4):
            cause = f"column {columns[0].title} holds measurements ({some(fractions)}), not class labels"
            raise ZooError(f"{sheet.name}: {cause}; choose another with --label")
        return labels
    labels = []
    for number, row in enumerate(rows):
        marked = [column.header for column in columns if FLAGS[column.values[number].casefold()]]
        if len(marked) > 1:
            advice = "an image can have only one; choose a column with --label"
            raise ZooError(f"{sheet.name}, line {row.line} has several labels ({some(marked)}), and {advice}")
        labels.append("".join(marked))
    return labels


def _spelt(column: Column) -> list[str]:
    """Return a column's values in one spelling: 7 for 7.0, and the usual forms of characters."""

    def spelling(value: str) -> str:
        value = unicodedata.normalize("NFKC", value)
        if column.key == "predictionstring":  # Kaggle's ImageNet: a WordNet id, then its boxes
            return value.partition(" ")[0]
        return re.sub(r"^(-?\d+)[.,]0+$", r"\1", value)

    return list(map(cache(spelling), column.values))


def commonest_spellings(names: list[str]) -> dict[str, str]:
    """For each name, return the commonest of those that differ from it only in letter case or by a final full stop."""
    counts = Counter(names)
    commonest = {name.casefold().rstrip("."): name for name, _ in reversed(counts.most_common())}
    return {name: commonest[name.casefold().rstrip(".")] for name in counts}
