"""A board is made for sharing, so it names a user's folders by their last names. Their paths stay on this machine."""

from collections.abc import Collection
from itertools import count
from pathlib import Path

from bp_zoo.data.cache import cache_file
from bp_zoo.utils.files import read_json, write_json
from bp_zoo.utils.text import shared_name


class Aliases:
    def __init__(self, board: Path, recorded: Collection[str]) -> None:
        self.file, self.recorded = cache_file("paths", ascii(str(board.resolve()))), recorded
        self.paths: dict[str, str] = read_json(self.file) if self.file.exists() else {}

    def public(self, text: str) -> str:
        """Return the name under which a model or data set is recorded. Two paths never get the same one."""
        if (name := shared_name(text)) == text or text in self.recorded:
            return text
        name = f"./{name}"  # which no model or data set of the zoo is called
        names = (f"{name}-{number}" if number > 1 else name for number in count(1))
        name = next(each for each in names if self.paths.get(each, text) == text)
        if name not in self.paths:
            self.paths[name] = text
            write_json(self.file, self.paths)
        return name

    def private(self, name: str) -> str:
        """Return what to open for a recorded name."""
        return self.paths.get(name, name)
