"""Class names, and how a data set's classes map onto a model's."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache

from timm.data import ImageNetInfo

from bp_zoo.utils.errors import ZooError, some


@cache
def imagenet_classes() -> dict[str, str]:
    """Return ImageNet's WordNet ids in label order, with their descriptions, which are not unique."""
    info = ImageNetInfo()
    return {wnid: info.label_name_to_description(wnid) for wnid in info.label_names()}


def clean(name: str) -> str:
    """Return one spelling for a name that macOS and Windows store differently."""
    return unicodedata.normalize("NFC", name.strip())


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Return distinct names sorted as timm sorts class folders: 2 before 10, whatever the case."""

    def key(name: str) -> tuple[list[int | str], str]:
        return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name.lower()))], name

    return sorted(set(names), key=key)


def canonical(names: Sequence[str]) -> list[str]:
    """Return the class list of a parquet file, with the Hub's spellings of ImageNet and CIFAR-100 put right."""
    if len(names) == 1000 and names[0].startswith("tench") and names[-1].startswith("toilet"):
        return list(imagenet_classes())
    return ["crab" if (len(names), i, name) == (100, 26, "cra") else clean(name) for i, name in enumerate(names)]


def match_classes(present: Sequence[str], known: Sequence[str], owner: str, *, are_indices: bool) -> list[int]:
    """Return the index in `known` of each class that is present: by name, in any letter case if that is clear."""
    if are_indices:
        found = [int(name) if name.isdecimal() and int(name) < len(known) else None for name in present]
    else:
        index = {name: i for i, name in enumerate(known)}
        folded = {name.casefold(): i for i, name in enumerate(known)}
        if len(folded) < len(index):
            folded = {}
        found = [index.get(name, folded.get(name.casefold())) for name in present]
    if unknown := [name for name, i in zip(present, found, strict=True) if i is None]:
        advice = ""
        if not are_indices and all(map(str.isdecimal, present)):
            advice = "; if the numbers are positions in that list, pass --by-position"
        raise ZooError(f"{owner} has no class {some(map(repr, unknown))}; its classes are {some(known)}{advice}")
    return [i for i in found if i is not None]


def refuse_several_labels(classes: Iterable[str], where: str, *, combinations: bool) -> None:
    """Refuse names that list several labels: the same words in another order or, with `combinations`, other classes."""
    parts = {name: frozenset(re.findall(r"[^\s,;|\[\]'\"]+", name.casefold())) for name in sorted(set(classes))}
    singles = {word for words in parts.values() if len(words) == 1 for word in words}
    orders: dict[frozenset[str], tuple[list[str], str]] = {}
    for name, words in parts.items():
        if len(words) < 2:
            continue
        order = sorted(words, key=name.casefold().index)
        first_order, first = orders.setdefault(words, (order, name))
        if first_order != order:
            raise ZooError(f"{where}: {first!r} and {name!r} each list several labels, and an image can have only one")
        is_list = words <= singles or all(map(str.isdecimal, name.split())) or re.search(r"[;|]|^\[", name)
        if combinations and is_list:
            advice = "name the column with --label to make each combination a class"
            raise ZooError(f"{where}: {name!r} lists several labels, and an image can have only one; {advice}")
