"""Label tables: a row for each image, as Kaggle ships them and as spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from bp_zoo.data.image_set import ImageSet
from bp_zoo.data.images import SUFFIXES, Blob
from bp_zoo.data.labels import clean
from bp_zoo.data.walk import SPLITS, suffix
from bp_zoo.errors import ZooError, some

TABLE_SUFFIXES = (".csv", ".tsv")
LABEL_HEADERS = ("label", "labels", "class", "classname", "category", "target", "predictionstring")
Row = tuple[int, list[str]]  # the line number and the cells


def _key(path: str) -> str:
    return clean(path).replace("\\", "/").removeprefix("./").casefold()


class _Finder:
    """Looks an image up by any tail of its path, with or without the suffix, in any case."""

    def __init__(self, images: Sequence[str]) -> None:
        self.by_name: dict[str, list[str]] = defaultdict(list)
        for image in images:
            name = _key(Path(image).name)
            for form in {name, name.removesuffix(suffix(name))}:
                self.by_name[form].append(image)

    def __call__(self, cell: str) -> list[str]:
        parts = _key(cell).split("/")
        found = self.by_name.get(parts[-1], [])
        for depth in range(2, len(parts) + 1):  # folders decide between equal names; absolute paths may be stale
            if len(found) > 1:
                found = [image for image in found if _key(image).split("/")[-depth:][0] == parts[-depth]]
        exact = [image for image in found if Path(image).name == cell.replace("\\", "/").rpartition("/")[2]]
        return exact or found


def _rows(table: Path, find: _Finder) -> tuple[list[Row], int | None]:
    """The non-empty rows, split at the separator that names most images, and the column that names them."""
    try:
        text = table.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ZooError(f"{table} is not UTF-8 text; save it as 'CSV UTF-8'") from error
    best: tuple[tuple[int, ...], list[Row], int | None] = ((), [], None)
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader if "".join(cells).strip()]
        hits: dict[int, set[str]] = defaultdict(set)
        for _, cells in rows:
            for column, cell in enumerate(cells):
                hits[column].update(find(cell)[:1])
        for column, images in hits.items():
            # Between a row number and a file called 7.jpg, the cell with a suffix is the file.
            suffixes = sum(suffix(_cell(cells, column)) in SUFFIXES for _, cells in rows)
            score = len(images), sum(len(cells) > 1 for _, cells in rows), suffixes
            if images and score > best[0]:
                best = score, rows, column
    return best[1], best[2]


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _columns(table: Path, header: list[str], rows: list[Row], file_column: int) -> tuple[int, int | None]:
    """The label's column, and the split's if there is one."""
    names = [re.sub(r"[\W_]", "", name.casefold()) for name in header]
    filled = Counter(i for _, cells in rows for i, cell in enumerate(cells) if cell and i != file_column)
    split = next((i for i in filled if _cell(names, i) in ("split", "set", "subset")), None)
    others = [i for i in filled if i != split]
    candidates = [i for i in others if _cell(names, i) in LABEL_HEADERS] or others
    if len(candidates) != 1:
        raise ZooError(f"{table} must have exactly one column of labels; call it 'label'")
    return candidates[0], split


def read_table(table: Path, images: Sequence[str], default_split: str) -> dict[str, ImageSet]:
    """The labelled images by split, or nothing if the table names none of them. Rows and images must match."""
    find = _Finder(images)
    rows, file_column = _rows(table, find)
    if file_column is None:
        return {}
    cells_of_files = [_cell(cells, file_column) for _, cells in rows]
    first = next(i for i, cell in enumerate(cells_of_files) if find(cell) or suffix(cell) in SUFFIXES)
    header, rows = rows[first - 1][1] if first else [], rows[first:]
    label_column, split_column = _columns(table, header, rows, file_column)
    kaggle = _cell(header, label_column).casefold() == "predictionstring"  # a WordNet id, then its boxes

    labelled: dict[str, tuple[str, str]] = {}
    for line, cells in rows:
        where, name, label = f"{table}, line {line}", _cell(cells, file_column), _cell(cells, label_column)
        if cells == header:
            continue
        if len(found := find(name)) != 1:
            raise ZooError(f"{where}: {name!r} " + (f"could be {some(found)}" if found else "is not among the images"))
        if not label:
            raise ZooError(f"{where}: {name} has no label")
        label = unicodedata.normalize("NFKC", label)
        label = label.split()[0] if kaggle else re.sub(r"^(-?\d+)[.,]0+$", r"\1", label)
        split = default_split if split_column is None else SPLITS.get(_cell(cells, split_column).casefold())
        if split is None:
            raise ZooError(f"{where}: the split must be train, val or test")
        if labelled.setdefault(found[0], (split, label)) != (split, label):
            raise ZooError(f"{where}: {name} already has another label or split")
    if missing := [image for image in images if image not in labelled]:
        raise ZooError(f"{table} has no row for {some(missing)}; label each image or move it away")

    spelling = {
        label.casefold(): label for label, _ in reversed(Counter(v[1] for v in labelled.values()).most_common())
    }
    sets = {}
    for split in {split for split, _ in labelled.values()}:
        files = [image for image in images if labelled[image][0] == split]
        sets[split] = ImageSet.from_names(
            [Blob(f) for f in files], [spelling[labelled[f][1].casefold()] for f in files]
        )
    return sets
