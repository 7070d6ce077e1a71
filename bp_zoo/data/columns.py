"""What a label table's columns mean: which holds the label, the split and the group."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from bp_zoo.data.split_names import JOINED, SPLITS
from bp_zoo.schema.data_options import DataOptions, column_selector, path_selector
from bp_zoo.utils.errors import ZooError, some

# Headers, in small letters and without punctuation.
LABEL = re.compile(r"(label|class|category|target)(s|es|name|id|idx|index)?|predictionstring")
INDEX = re.compile(r"|index|idx|level0|indexlevel0|unnamed\d+|no|nr|row")
SPLIT = re.compile(r"split|set|subset")
SPLIT_FLAG = re.compile(f"(is)?({'|'.join(SPLITS)})(img|image|set)?")
GROUP = re.compile(
    r"(group|patient|subject|participant)(id)?|(lesion|case|study|person|individual|animal|video|slide|specimen)id"
)
REMARK = re.compile(r"width|height|size|bytes|date|url|licen[cs]e|author|photographer|source|caption|text|notes?")
FLAGS = dict.fromkeys(("1", "1.0", "true", "yes"), True) | dict.fromkeys(("0", "0.0", "false", "no", ""), False)
MIN_ROWS = 8  # from this many rows on, a column in which no value repeats holds no classes


def header_key(header: str) -> str:
    return re.sub(r"[\W_]", "", header.casefold())


@dataclass(frozen=True, eq=False)
class Column:
    number: int  # from 1
    header: str
    values: list[str]

    @property
    def key(self) -> str:
        return header_key(self.header)

    @property
    def title(self) -> str:
        return self.header or str(self.number)

    @property
    def distinct(self) -> set[str]:
        return {value.casefold() for value in set(self.values)}

    @property
    def is_numeric(self) -> bool:
        return all(re.fullmatch(r"[-\d.,]*", value) for value in self.distinct)

    @property
    def is_flag(self) -> bool:
        return self.distinct <= FLAGS.keys()


@dataclass(frozen=True)
class Roles:
    """The meaning of a table's columns. Several label columns are one-hot, and none makes the table a mere list."""

    labels: list[Column]
    splits: list[str] | None
    group: Column | None
    is_declared: bool  # the header or the user says that these are the labels


def same_partition(first: Sequence[str], second: Sequence[str]) -> bool:
    """Return whether two columns differ only in what they call their values."""
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))


def assign_roles(
    table: str, columns: list[Column], options: DataOptions, folder_labels: list[str], classes: set[str]
) -> Roles:
    """Find the label, split and group among `columns`, which leave out the file's.

    `folder_labels` has each row's class folder, and `classes` has the names of all class folders.
    """
    label, group = (_chosen(columns, selector) for selector in (options.label, options.group))
    is_only_column = sum(bool(c.header or any(c.values)) for c in columns) == 1
    columns = [c for c in columns if any(c.values) and c not in (label, group)]
    split, splits = _splits(table, columns)
    columns = [c for c in columns if c is not split]
    groups = [c for c in columns if GROUP.fullmatch(c.key)]
    has_other_labels = options.label or all(folder_labels)
    if is_only_column and groups and not groups[0].key.endswith("id") and not has_other_labels:
        groups = []  # the only other column holds the labels
    columns = [c for c in columns if c not in groups]
    if not group and groups and not (column_selector(options.group) or path_selector(options.group)):
        group = min(groups, key=lambda c: (c.key != "group", len(c.distinct)))
    if options.label:
        return Roles([label] if label else [], splits, group, True)
    declared = [c for c in columns if LABEL.fullmatch(c.key)]
    if len(declared) > 1 or (declared and not _are_one_hot(columns)):
        names = [c for c in _agreeing(columns, folder_labels) if same_partition(c.values, declared[0].values)]
        return Roles([_only(table, declared + names, "")], splits, group, True)
    return Roles(_undeclared(table, columns, folder_labels, classes), splits, group, False)


def _chosen(columns: list[Column], selector: str | None) -> Column | None:
    if not (wanted := column_selector(selector)):
        return None
    matches = [c for c in columns if c.header == wanted] or [
        c for c in columns if c.key and c.key == header_key(wanted)
    ]
    return next(iter(matches or [c for c in columns if str(c.number) == wanted]), None)


def _splits(table: str, columns: list[Column]) -> tuple[Column | None, list[str] | None]:
    """Return the column that gives the splits, and each row's split. An empty one is none."""
    has_label = any(LABEL.fullmatch(c.key) for c in columns)
    for column in columns:
        names = {value: JOINED.fullmatch(header_key(value)) for value in set(column.values)}
        are_splits = all(names.values()) and not LABEL.fullmatch(column.key)
        if SPLIT.fullmatch(column.key) or (are_splits and (has_label or len(names) > 1)):
            if odd := sorted(value for value, match in names.items() if value and not match):
                raise ZooError(f"{table}: the split must be train, val or test, not {some(map(repr, odd))}")
            splits = {value: SPLITS[match[1]] if match else "" for value, match in names.items()}
            return column, [splits[value] for value in column.values]
    flags = [(c, m) for c in columns if (m := SPLIT_FLAG.fullmatch(c.key)) and (m[1] or has_label) and c.is_flag]
    if not flags:
        return None, None
    marked = {SPLITS[match[2]]: [FLAGS[value.casefold()] for value in column.values] for column, match in flags}
    rest = "train" if "train" not in marked else "test"
    rows = zip(*marked.values(), strict=True)
    return flags[0][0], [next((name for name, flag in zip(marked, row, strict=True) if flag), rest) for row in rows]


def _agreeing(columns: list[Column], folder_labels: list[str]) -> list[Column]:
    folded = [label.casefold() for label in folder_labels]
    return [c for c in columns if all(folded) and [value.casefold() for value in c.values] == folded]


def _are_one_hot(columns: list[Column]) -> bool:
    return sum(c.is_flag and bool(c.header) for c in columns) > 1 and all(c.is_flag or _is_id(c) for c in columns)


def _is_id(column: Column) -> bool:
    unique = len(column.distinct) == len(column.values)
    return unique and (len(column.values) >= MIN_ROWS or bool(column.header and INDEX.fullmatch(column.key)))


def _undeclared(table: str, columns: list[Column], folder_labels: list[str], classes: set[str]) -> list[Column]:
    """Find the label columns where no header names them."""
    if agreeing := _agreeing(columns, folder_labels):
        return agreeing[:1]
    if _are_one_hot(columns):
        return [c for c in columns if c.is_flag]
    if len(known := [c for c in columns if c.distinct <= classes]) == 1 and not all(folder_labels):
        return known  # the classes of another split's folders
    candidates = [c for c in columns if not _is_id(c)]
    candidates = [c for c in candidates if len(c.distinct) > 1] or candidates
    if all(folder_labels):
        candidates = [c for c in candidates if not REMARK.fullmatch(c.key) and len(c.distinct) > 1]
    otherwise = ", or the folders with --label folder" if all(folder_labels) else ""
    return [_only(table, candidates, otherwise)] if candidates else []


def _only(table: str, candidates: list[Column], otherwise: str) -> Column:
    """Return the one candidate, or refuse. Of columns that differ only in naming, the one in words is chosen."""
    if not all(same_partition(candidates[0].values, other.values) for other in candidates[1:]):
        titles = some((c.title for c in dict.fromkeys(candidates)), 12)
        raise ZooError(f"{table}: the labels could be in the columns {titles}; choose one with --label{otherwise}")
    return min(candidates, key=lambda column: column.is_numeric)
