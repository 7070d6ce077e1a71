"""Keeping users' text as text in Markdown, LaTeX, spreadsheets, terminals and templates."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

_LATEX = {sign: f"\\{sign}" for sign in "&%$#_{}"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}"}  # those two would join a line break
_LATEX |= {"±": r"$\pm$", "Δ": r"$\Delta$", "²": "$^2$", "–": "--"}


def printable(text: object) -> str:
    """Return the text on one line, without control characters."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]", " ", str(text))


def markdown(text: object) -> str:
    """Escape text for a Markdown paragraph or table cell. An underscore inside a word is harmless, and stays."""
    plain = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)", r"\\\g<0>", plain)


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [[markdown(cell) for cell in row] for row in (header, *rows)]
    lines.insert(1, ["---"] * len(header))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def latex(text: object) -> str:
    """Escape text for LaTeX."""
    return printable(text).translate(str.maketrans(_LATEX))


def shared_name(name: str | Path) -> str:
    """Return a model's or data set's name for files that others may see: of an absolute path, only the last part."""
    path = Path(str(name).removeprefix("local-dir:")).expanduser()
    if not path.is_absolute():
        return str(name)
    return f"{path.parent.name}/model" if path.name == "model" else path.name


def spreadsheet(value: Any) -> Any:
    """Return a cell that no spreadsheet will run as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def from_spreadsheet(cell: str) -> str:
    """Undo `spreadsheet`."""
    return cell[1:] if cell.startswith("'") and spreadsheet(cell[1:]) == cell else cell


def render(package: str, template: str, **values: Any) -> str:
    """Fill a template from a package's `templates` folder. HTML is escaped; Markdown has the filter `md`."""
    from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

    environment = Environment(
        loader=PackageLoader(package),
        autoescape=select_autoescape(),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["md"] = markdown
    return environment.get_template(template).render(values)
