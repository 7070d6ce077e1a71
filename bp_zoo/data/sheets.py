"""From a table's file to rows of text, whichever program saved it."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.parquet as pq

from bp_zoo.utils.errors import ZooError, first_line
from bp_zoo.utils.text import from_spreadsheet

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", *WORKBOOK_SUFFIXES)
SAMPLE_ROWS = 200


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class Sheet:
    """The rows that are not empty. A `problem` matters only if they turn out to be about the images."""

    file: str
    rows: list[Row]
    title: str = ""  # in a workbook of several sheets
    problem: str = ""

    @property
    def name(self) -> str:
        return f"{self.file}, sheet {self.title}" if self.title else self.file


def sample[T](items: Sequence[T]) -> Sequence[T]:
    """Return a few items from all over."""
    return items[:: len(items) // SAMPLE_ROWS + 1]


def read_sheets(path: Path, file: str, likeness: Callable[[str], int]) -> list[Sheet]:
    """Return the sheets of a file.

    `likeness` says how much a cell looks like an image's name, which finds the separator.
    """
    kind = Path(file).suffix.lower()
    try:
        if kind in WORKBOOK_SUFFIXES:
            return _workbook(path, file)
        if kind == ".parquet":
            return [Sheet(file, _records(enumerate(pq.read_table(path).to_pylist(), 1)))]
    except Exception as error:  # the two readers raise many types
        raise ZooError(f"cannot read {file}: {first_line(error)}; save it again, or --ignore it") from error
    text = path.read_text(encoding="utf-8-sig", errors="replace").replace("\0", "")
    if kind in (".json", ".jsonl"):
        rows, problem = _json(text, file, by_line=kind == ".jsonl")
    else:
        rows, problem = _separated(text, file, ",;\t| " if kind == ".txt" else ",;\t|", likeness)
    if "\N{REPLACEMENT CHARACTER}" in text:
        problem = f"{file} is not UTF-8 text; save it as 'CSV UTF-8' or as a workbook"
    return [Sheet(file, rows, problem=problem)]


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "|".join(map(_text, value))
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else from_spreadsheet(str(value).strip())


def _rows(numbered: Iterable[tuple[int, Iterable[Any]]]) -> list[Row]:
    rows = (Row(line, [_text(value) for value in values]) for line, values in numbered)
    return [row for row in rows if any(row.cells)]


def _records(numbered: Iterable[tuple[int, Any]]) -> list[Row]:
    """Turn numbered dictionaries into a header and rows."""
    records = [(line, record) for line, record in numbered if isinstance(record, dict)]
    header = list(dict.fromkeys(key for _, record in records[:SAMPLE_ROWS] for key in record))
    return _rows([(0, header), *((line, map(record.get, header)) for line, record in records)])


def _workbook(path: Path, file: str) -> list[Sheet]:
    from python_calamine import CalamineWorkbook

    with path.open("rb") as content:
        book = CalamineWorkbook.from_filelike(content)
    sheets = {title: book.get_sheet_by_name(title, load_merged_cells=False) for title in book.sheet_names}
    cells = {title: sheet.to_python(skip_empty_area=False) for title, sheet in sheets.items()}
    return [Sheet(file, _rows(enumerate(rows, 1)), title if len(cells) > 1 else "") for title, rows in cells.items()]


def _json(text: str, file: str, *, by_line: bool) -> tuple[list[Row], str]:
    """Return the rows and any problem of JSON records, of pandas's columns, or of a mapping from file to label."""
    if by_line:
        records, problem = [], ""
        for line, content in enumerate(text.split("\n"), 1):
            try:
                records.append((line, json.loads(content.strip() or "null")))
            except ValueError:
                problem = problem or f"{file}, line {line}: this is not JSON"
        return _records(records), problem
    value = None
    with suppress(ValueError):
        value = json.loads(text)
    if not isinstance(value, dict):
        return _records(enumerate(value if isinstance(value, list) else [], 1)), ""
    if value.keys() >= {"columns", "data"}:
        return _rows(enumerate([value["columns"], *value["data"]])), ""
    if not any(isinstance(each, dict | list) for each in value.values()):
        return _rows(enumerate(value.items(), 1)), ""
    columns = [each for each in value.values() if isinstance(each, dict)]
    if len(columns) < len(value) or any(column.keys() != columns[0].keys() for column in columns):
        return [], ""
    return _rows(enumerate([value, *([column[key] for column in columns] for key in columns[0])])), ""


def _separated(text: str, file: str, separators: str, likeness: Callable[[str], int]) -> tuple[list[Row], str]:
    lines = [line[: csv.field_size_limit()] for line in sample(text.split("\n"))]

    def split(line: str, separator: str) -> list[str]:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])

    def merit(separator: str) -> tuple[int, int]:
        rows = _rows((0, split(line, separator)) for line in lines)
        return sum(max(map(likeness, row.cells)) for row in rows), sum(len(row.cells) > 1 for row in rows)

    separator = max(separators, key=merit)
    text = re.sub(f'" +(?={re.escape(separator)}|$)', '"', text, flags=re.MULTILINE) if separator != " " else text
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    numbered, line = [], 1
    try:
        for cells in reader:
            numbered.append((line, cells))
            line = reader.line_num + 1
    except csv.Error:
        problem = f"{file}, line {line}: a quotation mark is not closed where its cell ends"
        return _rows((0, split(each, separator)) for each in lines), problem
    return _rows(numbered), ""
