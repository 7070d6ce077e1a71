"""The options that say how data is read. Every command that takes data has them, and a run remembers them."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypedDict

from pydantic import Field, field_validator, model_validator

from bp_zoo.schema.model import Options
from bp_zoo.schema.settings import Settings, validated

MAX_FOLDS = 20
NO_GROUPS, NEAR_COPIES = "none", "near-copies"  # the values of `group` that name no column


class DataKeywords(TypedDict, total=False):
    """The options as keywords of a function. docs/data.md explains each."""

    label: str | None
    group: str | None
    ignore: str | Path | Sequence[str | Path] | None
    config: str | None
    train_split: str | None
    split: str | None
    pixel_range: Sequence[float] | None
    by_position: bool
    fold: str | None


class DataOptions(Settings):
    label: str | None = None
    group: str | None = None
    ignore: list[str] = Field(default_factory=list)
    config: str | None = None
    train_split: str | None = None
    split: str | None = None
    pixel_range: list[float] | None = None
    by_position: bool = False
    fold: str | None = None
    format1: bool = False  # for a run that began in format 1: see bp_zoo/data/format1.py

    @field_validator("label", "group")
    @classmethod
    def _is_a_selector(cls, selector: str | None) -> str | None:
        path_selector(selector)
        return selector

    @field_validator("pixel_range")
    @classmethod
    def _rises(cls, values: list[float] | None) -> list[float] | None:
        if values and (len(values) != 2 or values[0] >= values[1]):
            raise ValueError("give the values of black and of white, as in 0,4095")
        return values

    @model_validator(mode="after")
    def _names_a_fold(self) -> Self:
        match = re.fullmatch(r"([1-9]\d?)/([1-9]\d?)", self.fold or "1/2")
        if not match or not int(match[1]) <= int(match[2]) <= MAX_FOLDS or int(match[2]) < 2:
            raise ValueError(f"a fold is written as in 2/5, and there are from 2 to {MAX_FOLDS} folds")
        if self.fold and self.split:
            raise ValueError("a fold is what is scored, so it goes without --split")
        return self

    @classmethod
    def given(cls, keywords: Mapping[str, object], data: str | Path = "") -> Self:
        """Check the keywords that are given. A path to ignore may be spelt from the working folder, as a shell does."""
        given: dict[str, Any] = {key: value for key, value in keywords.items() if value}
        ignore = given.get("ignore", [])
        given["ignore"] = [_below(data, path) for path in ([ignore] if isinstance(ignore, str | Path) else ignore)]
        if isinstance(given.get("pixel_range"), tuple):
            given["pixel_range"] = list(given["pixel_range"])
        return validated(cls, given, "data options")

    def changed(self) -> Options:
        """Return the options that differ from their defaults, which is how they are stored."""
        return self.model_dump(exclude_defaults=True)

    def over(self, remembered: "DataOptions") -> "DataOptions":
        """Return these options, with the remembered ones where none is given."""
        replaced = {"split": None, "fold": None} if self.split or self.fold else {}  # either says what is scored
        return remembered.model_copy(update=replaced | self.changed())

    def as_words(self) -> list[str]:
        """Return the options as a command line spells them."""
        words = [word for pattern in self.ignore for word in ("--ignore", pattern)]
        for key in ("label", "group", "config", "train_split", "split", "fold"):
            if value := getattr(self, key):
                words += ["--" + key.replace("_", "-"), value]
        if self.pixel_range:
            words.append("--pixel-range={},{}".format(*self.pixel_range))
        if self.by_position:
            words.append("--by-position")
        return words


def _below(data: str | Path, pattern: str | Path) -> str:
    root, path = Path(data).expanduser().absolute(), Path(pattern).expanduser().absolute()
    root = root.parent if root.is_file() else root
    text = Path(pattern).as_posix()
    is_from_data = not Path(pattern).is_absolute() and (root / pattern).exists()
    if data and "/" in text and path != root and path.is_relative_to(root) and not is_from_data:
        return f"/{path.relative_to(root).as_posix()}"
    return text


def path_selector(selector: str | None) -> Callable[[str], str] | None:
    """For `folder:N` and `name:PATTERN`, return a function from a relative path to its value, which may be empty."""
    kind, _, argument = (selector or "").partition(":")
    if kind == "folder":
        if not re.fullmatch(r"(-?[1-9]\d*)?", argument):
            raise ValueError("a folder level counts from 1, or from -1 for the folder that holds the image")
        level = int(argument or -1)

        def folder_at_level(file: str) -> str:
            folders = file.split("/")[:-1]
            if abs(level) > len(folders):
                return ""
            return folders[level - 1 if level > 0 else level]

        return folder_at_level
    if kind == "name" and argument:
        try:
            pattern = re.compile(argument)
        except re.error as error:
            raise ValueError(f"that is no regular expression: {error}") from error

        def part_of_name(file: str) -> str:
            match = pattern.search(file.rpartition("/")[2])
            return (match[min(1, pattern.groups)] or "") if match else ""

        return part_of_name
    return None


def column_selector(selector: str | None) -> str | None:
    """Return the column that a selector names, by its header or its number."""
    if not selector or path_selector(selector) or selector in (NO_GROUPS, NEAR_COPIES):
        return None
    return selector.removeprefix("column:")
