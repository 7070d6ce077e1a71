"""What the names of folders say about the images in them: their split and their class."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from bp_zoo.data.split_names import JOINED, SPLITS, split_in_name, words
from bp_zoo.utils.errors import some

Folder = tuple[str, ...]  # the parts of a relative path

# Words that say only that images are inside: `images`, `part0`, `masks`.
CONTAINER = re.compile(
    r"(im(g|age)|photo|pic(ture)?|jpe?g|png|file|scan|mask|annotation|thumb(nail)?|part|batch|fold(er)?|shard|chunk)e?s?"
    r"|data(set)?|raw|all|unknown"
)
FOR_PREDICTION = re.compile(r"pred(ict(ions?)?)?|inference|unlabell?ed")
UNLABELLED = re.compile("unlabell?ed", re.IGNORECASE)


class Meaning(NamedTuple):
    """What one folder's path says. Without a label, `problem` may say why."""

    split: str | None = None
    label: str = ""
    problem: str = ""
    may_lack_labels: bool = False  # images to predict, or pictures beside the data


def read_folders(folders: Collection[Folder], extra_splits: Collection[str] = ()) -> dict[Folder, Meaning]:
    """Return the meaning of each folder that holds images. `extra_splits` are names that the user says are splits."""
    return dict(_splits(list(folders), 0, extra_splits))


def _children(folders: list[Folder], depth: int) -> dict[str, list[Folder]]:
    """Return the folders by their part at this depth. Those that end above it are under the empty name."""
    children = defaultdict(list)
    for folder in folders:
        children[folder[depth] if len(folder) > depth else ""].append(folder)
    return children


def _is_container(name: str) -> bool:
    return bool(words(name)) and all(CONTAINER.fullmatch(word) for word in words(name))


def _are_containers(names: Collection[str]) -> bool:
    """Return whether sibling folders are mere containers, as `skin_part_1` and `skin_part_2` are."""
    stems = {tuple(word for word in words(name) if len(word) > 1) for name in names}
    return all(map(_is_container, names)) or (len(stems) == 1 and any(map(CONTAINER.fullmatch, stems.pop())))


def _is_for_prediction(name: str) -> bool:
    return any(FOR_PREDICTION.fullmatch(word) for word in words(name))


def _are_splits(children: dict[str, list[Folder]], named: dict[str, str], depth: int) -> bool:
    """Return whether the names are those of splits. A class may be called `train` or `test_tube`."""
    others = [name for name in children if name and name not in named and not _is_for_prediction(name)]
    if len(children) == 1:  # `test_photos` alone is just the data's name
        return any(name.lower() in SPLITS or name == split for name, split in named.items())
    if others and all(
        len(f) > depth + 1 and split_in_name(f[depth + 1]) for name in [*others, *named] for f in children[name]
    ):
        return False  # the splits are inside the classes
    if any("" not in _children(children[name], depth + 1) for name in named):
        return True
    rests = {tuple(word for word in words(name) if not JOINED.fullmatch(word)) for name in named}
    several = len(set(named.values())) > 1
    if others:
        return several and len(rests) == 1 and len(others) < 3
    return several or len(named) == 1


def _splits(folders: list[Folder], depth: int, extra: Collection[str]) -> Iterator[tuple[Folder, Meaning]]:
    children = _children(folders, depth)
    named = {name: split for name in children if (split := name if name in extra else split_in_name(name))}
    if not named or not _are_splits(children, named, depth):
        if len(children.keys() - {""}) == 1 and len(folders) > 1 + ("" in children):  # an archive's own folder
            yield from ((folder, Meaning(may_lack_labels=True)) for folder in children.pop("", []))
            yield from _splits(next(iter(children.values())), depth + 1, extra)
        else:
            yield from _classes(folders, depth, None)
        return
    meanings = {name: dict(_classes(children[name], depth + 1, split)) for name, split in named.items()}
    labelled = [name for name in named if any(meaning.label for meaning in meanings[name].values())]
    for name, inside in children.items():
        path = "/".join(inside[0][: depth + 1])
        twins = [other for other in labelled if named[other] == named.get(name) and other != name]
        if name in labelled and twins and not _are_parts([name, *twins], named[name]):
            problem = f"{path} and {twins[0]} are two folders for one split; leave one out with --ignore"
            yield from ((folder, Meaning(named[name], problem=problem)) for folder in inside)
        elif name in named:
            yield from meanings[name].items()
        elif not name or _is_for_prediction(name):
            yield from ((folder, Meaning(may_lack_labels=True)) for folder in inside)
        else:
            advice = "leave one out with --ignore, or name it with --split or --train-split"
            problem = f"{path} stands beside {some(named)}, and only some of these look like splits; {advice}"
            yield from ((folder, Meaning(problem=problem)) for folder in inside)


def _are_parts(names: list[str], split: str) -> bool:
    """Return whether the names are numbered parts of the training split, as `train_1` and `train_2` are."""
    return split == "train" and len({re.sub(r"\d+", "0", name) for name in names}) == 1


def _classes(folders: list[Folder], depth: int, split: str | None) -> Iterator[tuple[Folder, Meaning]]:
    children = _children(folders, depth)
    unlabelled = Meaning(split, may_lack_labels=split in ("val", "test"))
    if len(folders) == 1:  # one class, or none
        names = [name for name in folders[0][depth:] if not _is_container(name) and not (split and split_in_name(name))]
        yield folders[0], Meaning(split, names[-1]) if names else unlabelled
    elif len(children) == 1:
        yield from _classes(folders, depth + 1, split)
    else:
        nameless = _are_containers(children.keys() - {""})
        for name, inside in children.items():
            if UNLABELLED.fullmatch(name):
                yield from ((folder, Meaning(may_lack_labels=True)) for folder in inside)
            elif not name or (nameless and len(inside) == 1):
                yield inside[0], unlabelled
            else:
                yield from _one_class(inside, depth, split)


def _one_class(folders: list[Folder], depth: int, split: str | None) -> Iterator[tuple[Folder, Meaning]]:
    """Yield the meaning of the folders in one class folder. If it only has branches, those could be the classes."""
    meaning = Meaning(split, folders[0][depth])
    inner = depth + 1
    while len(branches := _children(folders, inner)) == 1 and "" not in branches:
        inner += 1
    splits = {name: split_in_name(name) for name in branches}
    if not split and all(splits.values()):  # cat/train and cat/test
        yield from ((folder, meaning._replace(split=splits[folder[inner]])) for folder in folders)
        return
    if "" not in branches:
        path = "/".join(folders[0][: depth + 1])
        meaning = Meaning(
            split,
            problem=f"the classes could be folders such as {path} (--label folder:{depth + 1}), "
            f"or those inside it, {some(branches)} (--label folder:{inner + 1})",
        )
    yield from ((folder, meaning) for folder in folders)
