"""Reading stored records: the format's version, and the migrations that bring older ones up to it."""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

from bp_zoo.utils.errors import ZooError

FORMAT = 2
Stored = dict[str, Any]  # a record as JSON gives it, before it is migrated and checked


def _to_format_2(record: Stored) -> Stored:
    """Format 2 adds the data options, the count of images left out, and the rest of a run's identity."""
    if "run" in record:  # an entry of the weight index
        return record | {"run": migrated(record["run"], "its run")}
    if "untrained_attention" in record:  # a score
        return record | {"left_out": 0, "data_options": {}}
    if "setup" not in record:  # a run's result, a speed or a folder's marker
        return record
    setup, data = record["setup"], {"left_out": 0} | record["data"]
    options: Stored = {"format1": True}
    if data.pop("held_out_of", None):
        options |= {"train_split": "all", "split": "hold-out"}
    identity = {"train_precision": setup["precision"], "micro_batches": setup["processes"] * setup["accumulate"]}
    return record | identity | {"data": data, "data_options": options}


MIGRATIONS: dict[int, Callable[[Stored], Stored]] = {1: _to_format_2}  # by the format that each starts from


def migrated(record: Stored, where: object) -> Stored:
    """Return a record of any known format in today's."""
    while (version := record["format"]) != FORMAT:
        if version not in MIGRATIONS:
            raise ZooError(f"{where} has format {version}, which this bp-zoo does not know; upgrade it")
        record = MIGRATIONS[version](record) | {"format": version + 1}
    return record


def read_migrated(path: Path) -> Stored:
    """Read one of our JSON files. The file itself is never changed."""
    try:
        return migrated(json.loads(path.read_bytes()), path)
    except ZooError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise ZooError(f"{path} is damaged, or was not written by bp-zoo") from error


@cache
def _validator(kind: type) -> Callable[[object], object]:
    from pydantic import TypeAdapter  # `import bp_zoo` reads the weight index, and must not pay for pydantic

    return TypeAdapter(kind).validate_python


def read_record[R](path: Path, kind: type[R]) -> R:
    """Read one of our JSON files, and check it against its TypedDict."""
    record = read_migrated(path)
    try:
        _validator(cast(type, kind))(record)
    except ValueError as error:
        field = ".".join(map(str, cast(Any, error).errors()[0]["loc"]))
        raise ZooError(f"{path} is damaged: its {field} is missing or of the wrong type") from error
    return cast(R, record)
