"""Class names, and how a data set's classes map onto a model's."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache

from timm.data import ImageNetInfo

from bp_zoo.errors import ZooError, some


@cache
def imagenet_classes() -> dict[str, str]:
    """ImageNet's WordNet ids in label order, with their descriptions, which are not unique."""
    info = ImageNetInfo()
    return {wnid: info.label_name_to_description(wnid) for wnid in info.label_names()}


def clean(name: str) -> str:
    """One spelling for a name that macOS and Windows store differently."""
    return unicodedata.normalize("NFC", name.strip())


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Distinct names sorted as timm sorts class folders: 2 before 10, whatever the case."""

    def key(name: str) -> tuple[list[int | str], str]:
        return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name.lower()))], name

    return sorted(set(names), key=key)


def canonical(names: Sequence[str]) -> list[str]:
    """The class list of a parquet file, with the Hub's spellings of ImageNet and CIFAR-100 put right."""
    if len(names) == 1000 and names[0].startswith("tench") and names[-1].startswith("toilet"):
        return list(imagenet_classes())
    return ["crab" if (len(names), i, name) == (100, 26, "cra") else clean(name) for i, name in enumerate(names)]


def match_classes(present: Sequence[str], known: Sequence[str], owner: str, *, numbered: bool) -> list[int]:
    """The index in `known` of each class that is present. Numbered classes that match no name are indices."""
    index = {name: i for i, name in enumerate(known)}
    folded = {name.casefold(): i for i, name in enumerate(known)}
    if len(folded) < len(index):
        folded = {}
    found = [index.get(name, folded.get(name.casefold())) for name in present]
    if numbered and None in found:
        found = [int(name) if int(name) < len(known) else None for name in present]
    if unknown := [name for name, i in zip(present, found, strict=True) if i is None]:
        raise ZooError(f"{owner} has no class {some(map(repr, unknown))}; its classes are {some(known)}")
    return [i for i in found if i is not None]
