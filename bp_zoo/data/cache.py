"""Arrays that are slow to compute, kept in the Hugging Face cache. A damaged entry counts as missing."""

import hashlib
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import cached_assets_path
from numpy.typing import NDArray

from bp_zoo.utils.errors import ZooError
from bp_zoo.utils.files import replacing

CHECKSUM_BYTES = 32


def cache_file(kind: str, key: str | bytes) -> Path:
    digest = hashlib.sha256(key.encode() if isinstance(key, str) else key).hexdigest()[:32]
    return cached_assets_path("bp-zoo", kind) / f"{digest}.bin"


def file_state(path: str | Path) -> str:
    """Return a string that changes whenever the file does."""
    try:
        stat = os.stat(path)  # noqa: PTH116  a Path for each of a million files is slow
    except OSError as error:
        raise ZooError(f"cannot read {path}: {error.strerror}") from error
    return ascii((os.path.abspath(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))  # noqa: PTH100


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Yield the scratch file of a cache entry. A full disk is explained."""
    try:
        with replacing(path) as scratch:
            yield scratch
    except OSError as error:
        advice = "make room there, or set HF_HOME to another disk"
        raise ZooError(f"cannot write to the cache {path.parent}: {error.strerror}; {advice}") from error


def store(path: Path, array: NDArray[Any]) -> None:
    buffer = io.BytesIO()
    np.save(buffer, array)
    with writing(path) as scratch:
        scratch.write_bytes(hashlib.sha256(buffer.getvalue()).digest() + buffer.getvalue())


def stored(path: Path) -> NDArray[Any] | None:
    content = path.read_bytes() if path.exists() else b""
    checksum, array = content[:CHECKSUM_BYTES], content[CHECKSUM_BYTES:]
    return np.load(io.BytesIO(array)) if hashlib.sha256(array).digest() == checksum else None
