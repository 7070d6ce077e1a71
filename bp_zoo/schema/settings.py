"""Typed TOML files, shipped or the user's own, whose mistakes are refused by name."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from bp_zoo.utils.errors import ZooError


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


def shipped_name(name: str, shipped: Path) -> str:
    """Return a shipped file's name in its own letter case. Any other name stays as it is."""
    return name.lower() if name.lower() in (path.stem for path in shipped.glob("*.toml")) else name


def read_settings(name: str | Path, shipped: Path, kind: str) -> dict[str, Any]:
    """Return the keys of the shipped file of that name, or else of the file at that path."""
    names = {path.stem: path for path in sorted(shipped.glob("*.toml"))}
    path = names.get(shipped_name(str(name), shipped), Path(name).expanduser())
    if not path.is_file():
        raise ZooError(f"there is no {kind} {str(name)!r}; give a TOML file or one of {', '.join(names)}")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ZooError(f"{path} is not TOML in UTF-8: {error}") from error


def validated[S: Settings](kind: type[S], keys: dict[str, Any], where: str) -> S:
    try:
        return kind.model_validate(keys)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            key, message = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
            plain = {"extra_forbidden": f"unknown key {key!r}", "missing": f"{key} is missing"}
            problems.append(plain.get(problem["type"], f"{key} = {problem['input']!r}: {message}" if key else message))
        raise ZooError(f"{where}: {'; '.join(problems)}") from error
