"""The files of a data set, in a folder or on the Hub, sorted into images, tables and shards."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from bp_zoo.data.images import SUFFIXES, Blob
from bp_zoo.data.sheets import TABLE_SUFFIXES
from bp_zoo.data.walk import OWN_OUTPUT, LeftOut, is_image, is_own_picture, suffix, walk

SOURCE_SUFFIX = ".source"  # of the file beside a table that `inspect` wrote, which says what data it describes
CARD_PICTURES = 10  # as many pictures as may stand beside data to illustrate it
KAGGLE_IMAGENET_EXTRAS = ("ILSVRC/Annotations/", "ILSVRC/ImageSets/")  # boxes, and lists numbered by row
Fetch = Callable[[Sequence[str]], list[Blob]]


@dataclass
class Tree:
    """Paths are relative, with slashes. `fetch` says where their bytes are, and downloads them if need be."""

    name: str
    fetch: Fetch
    images: list[str] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)
    shards: list[str] = field(default_factory=list)
    ignored: set[str] = field(default_factory=set)
    left_out: LeftOut = field(default_factory=lambda: defaultdict(list))
    root: Path | None = None

    @classmethod
    def local(cls, root: Path, ignore: Sequence[str]) -> Self:
        files, left_out = walk(root)
        tree = cls(str(root), lambda names: [Blob(f"{root}/{name}") for name in names], left_out=left_out, root=root)
        tree.add(files, ignore)
        return tree

    def add(self, files: Sequence[str], ignore: Sequence[str]) -> None:
        """Account for each file: as one of the three kinds, or as left out."""
        self.ignored = self._matching(files, ignore)
        present = set(files)
        images = {file for file in files if (is_image(self.root, file) if self.root else suffix(file) in SUFFIXES)}
        stems = {_stem(image) for image in images}
        for file in files:
            kind = suffix(file)
            if file in self.ignored:
                self.left_out["matched by --ignore"].append(file)
            elif kind == SOURCE_SUFFIX or file + SOURCE_SUFFIX in present:
                self.left_out[OWN_OUTPUT].append(file)
            elif file in images:
                self.images.append(file)
            elif kind in (".parquet", ".tar"):
                self.shards.append(file)
            elif kind in TABLE_SUFFIXES and not _is_annotation(file, stems):
                self.tables.append(file)
            else:
                self.left_out["neither an image nor a label table"].append(file)
        self.ignored &= images
        self._drop_own_pictures()

    def _matching(self, files: Sequence[str], patterns: Sequence[str]) -> set[str]:
        """Return the files that match.

        A pattern with a slash is a path from the top; any other is the name of a file or folder at any depth.
        """
        matched: set[str] = set()
        for pattern in patterns:
            text = pattern.strip("/")
            either = f"{re.escape(text)}|{fnmatch.translate(text).removesuffix(r'\Z').removesuffix(r'\z')}"
            expression = re.compile(f"{'^' if '/' in pattern else '(?:^|/)'}(?:{either})(?:/|$)", re.IGNORECASE)
            found = set(filter(expression.search, files))
            if not found:
                self.left_out["an --ignore pattern that matches nothing"].append(pattern)
            matched |= found
        return matched

    def _drop_own_pictures(self) -> None:
        """Look for the mark where outputs land: at the top, and in folders of a few images."""
        by_folder = defaultdict(list)
        for image in self.images:
            by_folder[image.rpartition("/")[0]].append(image)
        suspects = [
            i for folder, found in by_folder.items() if not folder or len(found) <= CARD_PICTURES for i in found
        ]
        if (root := self.root) and (own := {image for image in suspects if is_own_picture(root / image)}):
            self.left_out[OWN_OUTPUT] += sorted(own)
            self.images = [image for image in self.images if image not in own]

    def path(self, file: str) -> Path:
        return Path(self.fetch([file])[0].file)


def _stem(file: str) -> str:
    return file.rpartition("/")[2].rpartition(".")[0]


def _is_annotation(file: str, image_stems: set[str]) -> bool:
    """Return whether a file describes one image, as captions and boxes do, and so is no table of them."""
    return (suffix(file) in (".txt", ".json") and _stem(file) in image_stems) or file.startswith(KAGGLE_IMAGENET_EXTRAS)
