"""The splits that the names of folders, tables and shards announce."""

import re

WHOLE = "all"  # the one split of a data set that has none
HOLD_OUT = "hold-out"
SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
JOINED = re.compile(f"({'|'.join(SPLITS)})(?:set|data|dataset|images?|imgs?|labels?|list)?")


def words(name: str) -> list[str]:
    """Return a name's words in small letters: train, labels and csv for `trainLabels_2.csv`."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def split_in_name(name: str) -> str | None:
    """Return the one split that a name holds: `seg_train`, `TestSet` and `validation-00000.parquet` each have one."""
    found = {SPLITS[match[1]] for word in words(name) if (match := JOINED.fullmatch(word))}
    return found.pop() if len(found) == 1 else None


def split_in_path(path: str) -> str | None:
    """Return the split of the innermost part of a path that has one."""
    return next(filter(None, map(split_in_name, reversed(path.split("/")))), None)


def canonical_split(name: str) -> str:
    """Return train, val or test for any spelling of those, and any other name as it is."""
    return SPLITS.get(name.lower(), name)
