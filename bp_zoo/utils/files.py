"""Writing files so that an interruption or a full disk leaves the old ones whole."""

import hashlib
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from safetensors.torch import save
from torch import Tensor

from bp_zoo.utils.errors import ZooError

PARTIAL = ".partial"
PICTURE_MARK = "drawn by bp-zoo"  # in the header of our pictures, so that they are never read as data


def _replace(scratch: Path, path: Path) -> None:
    """Rename a file over another. Windows refuses that for as long as any process is reading the other."""
    for _ in range(20):
        with suppress(PermissionError):
            scratch.replace(path)
            return
        time.sleep(0.05)
    scratch.replace(path)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write. It becomes `path` if the block succeeds, and is removed otherwise."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        _replace(scratch, path)
    except OSError as error:
        error.filename = error.filename or str(path)  # a failed write names no file
        raise
    finally:
        scratch.unlink(missing_ok=True)


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    """Write a safetensors file, from tensors in any layout on any device."""
    with replacing(path) as scratch:
        scratch.write_bytes(save({key: t.detach().cpu().contiguous() for key, t in tensors.items()}, metadata))


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(text.encode(errors="backslashreplace"))  # a path need not be UTF-8


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ZooError(f"{path} is damaged: it is not whole JSON") from error


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
