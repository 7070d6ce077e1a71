"""Where a sheet names the images: its header, its rows, and the column of files."""

import re
from collections import defaultdict
from typing import NamedTuple

from bp_zoo.data.columns import INDEX, LABEL, header_key
from bp_zoo.data.finder import NUMBER, Finder
from bp_zoo.data.images import SUFFIXES
from bp_zoo.data.sheets import Row, Sheet, sample
from bp_zoo.data.walk import suffix
from bp_zoo.utils.errors import ZooError, some

FILE_HEADER = re.compile("file|path|image|img|photo|picture")
NO_HEADER = Row(0, [])


class Body(NamedTuple):
    """The part of a sheet that is about images."""

    header: Row
    rows: list[Row]
    columns: list[int]  # those that name images equally well
    is_certain: bool  # false for bare numbers, which any table may hold


def has_image_suffix(cell: str) -> bool:
    return suffix(cell) in SUFFIXES


def find_body(sheet: Sheet, find: Finder) -> Body | None:
    """Return the sheet's header, rows and candidate file columns; None if no column names images."""
    if not (hits := _hits(sheet.rows, find)):
        return None
    header, rows = _header_and_rows(sheet.rows, max(hits, key=lambda column: len(hits[column])), find)
    hits = _hits(rows, find)

    def merit(column: int) -> tuple[bool, bool, bool]:
        key = header_key(header.cell(column))
        is_row_number = bool(header.cells) and bool(INDEX.fullmatch(key))
        return any(map(has_image_suffix, hits[column])), bool(FILE_HEADER.search(key)), not is_row_number

    distinct_rows = len({tuple(row.cells) for row in sample(rows)})
    merits = {c: merit(c) for c in hits if 2 * len(hits[c]) >= distinct_rows or any(merit(c)[:2])}
    most = max((len(hits[c]) for c in merits), default=0)
    merits = {c: each for c, each in merits.items() if 2 * len(hits[c]) >= most}
    if not merits:
        return None
    best = max(merits.values())
    columns = [c for c in sorted(merits) if merits[c] == best]
    columns = [c for c in columns if not LABEL.fullmatch(header_key(header.cell(c)))] or columns
    return Body(header, rows, columns, any(best[:2]) or not all(map(NUMBER.fullmatch, hits[columns[0]])))


def file_column(sheet: Sheet, body: Body, find: Finder) -> int:
    """Return the column of files. Of a name and a path that agree, the path says more."""
    rows = sample(body.rows)
    found = {column: [find(row.cell(column)) for row in rows] for column in body.columns}
    most = max(len({images[0] for images in each if images}) for each in found.values())
    found = {c: each for c, each in found.items() if len({row.cell(c) for row in rows}) >= most}
    best = min(found, key=lambda column: sum(map(len, found[column])))
    for other in found.values():
        if any(ours and ours[0] not in theirs for ours, theirs in zip(found[best], other, strict=True)):
            titles = some(body.header.cell(column) or column + 1 for column in found)
            advice = "head the right one 'file', or --ignore the other's images"
            raise ZooError(f"{sheet.name}: the columns {titles} each name other images; {advice}")
    return best


def _hits(rows: list[Row], find: Finder) -> dict[int, set[str]]:
    """For each column, return the cells that name an image, in a sample of the rows."""
    hits = defaultdict(set)
    for row in sample(rows):
        for column, cell in enumerate(row.cells):
            if cell and find(cell):
                hits[column].add(cell)
    return dict(hits)


def _header_and_rows(rows: list[Row], column: int, find: Finder) -> tuple[Row, list[Row]]:
    """Return the header, which is the row above the first image's, and the rows below it. Titles are dropped."""
    first = next(i for i, row in enumerate(rows) if find(row.cell(column)) or has_image_suffix(row.cell(column)))
    while first > 1 and re.search(r"\d", rows[first - 1].cell(column)) and len(rows[first - 2].cells) > 1:
        first -= 1  # a row whose image is missing
    header = rows[first - 1] if first else NO_HEADER
    if len(header.cells) < min(2, len(rows[first].cells)):
        header = NO_HEADER  # a title
    return header, [row for row in rows[first:] if row.cells != header.cells]
