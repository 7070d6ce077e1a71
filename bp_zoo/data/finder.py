"""Finding the image that a table's cell names, in constant time."""

import re
from collections import defaultdict
from collections.abc import Sequence

from bp_zoo.data.labels import clean
from bp_zoo.data.walk import suffix

NUMBER = re.compile(r"0*(\d+)(?:\.0+)?")  # a spreadsheet turns 007 into 7, and pandas turns 7 into 7.0


def _parts(path: str) -> list[str]:
    return clean(path).replace("\\", "/").removeprefix("./").casefold().split("/")


def _forms(name: str) -> set[str]:
    stem = name.removesuffix(suffix(name))
    number = NUMBER.fullmatch(stem)
    return {name, stem, f"#{number[1]}"} if number else {name, stem}


def is_tail(cell: str, image: str) -> bool:
    """Return whether all the folders that a cell gives are the image's own."""
    folders = _parts(cell)[:-1]
    return _parts(image)[-len(folders) - 1 : -1] == folders


class Finder:
    """Looks images up by any tail of their paths, with or without the suffix, in any letter case."""

    def __init__(self, images: Sequence[str], folder: str) -> None:
        """The images lie in or below `folder`, which is empty or ends in a slash."""
        self.images, self.folder = images, folder
        self._exact = set(images)
        self._folder_names = {name for path in {image.rpartition("/")[0] for image in images} for name in _parts(path)}
        self._tails: dict[int, dict[str, list[str]]] = {}

    def _ending_in(self, parts: list[str]) -> list[str]:
        depth = len(parts)
        if depth not in self._tails:
            self._tails[depth] = defaultdict(list)
            for image in self.images:
                if len(tail := _parts(image)[-depth:]) == depth:
                    for form in _forms(tail[-1]):
                        self._tails[depth]["/".join([*tail[:-1], form])].append(image)
        return self._tails[depth].get("/".join(parts), [])

    def __call__(self, cell: str) -> list[str]:
        """Return every image that the cell could mean."""
        if self.folder + cell in self._exact:
            return [self.folder + cell]
        parts = _parts(cell)
        found = self._ending_in(parts[-1:])
        if not found and (number := NUMBER.fullmatch(parts[-1])):
            parts[-1] = f"#{number[1]}"
            found = self._ending_in(parts[-1:])
        for depth in range(2, len(parts) + 1):
            if not found:
                break
            if closer := self._ending_in(parts[-depth:]):
                found = closer
            elif parts[-depth] in self._folder_names and found[0].count("/") >= depth - 1:
                return []  # the path is that of an image which is not there
            else:
                break  # the rest of the path is from another machine
        return found
