"""Sources without random access are copied once into a flat file in the cache."""

from collections.abc import Callable, Iterable

import numpy as np
from filelock import FileLock

from bp_zoo.data.cache import cache_file, store, stored, writing
from bp_zoo.data.images import Blob


def packed(name: str, state: str, contents: Callable[[], Iterable[bytes]]) -> list[Blob]:
    """Return the image files that `contents` yields. It runs again only when `state` changes or the copy is damaged."""
    data = cache_file("packs", state)
    index = data.with_suffix(".sizes")
    with FileLock(data.with_suffix(".lock")):
        sizes = stored(index)
        if sizes is None or not data.exists() or data.stat().st_size != sizes.sum():
            with writing(data) as scratch, scratch.open("wb") as file:
                sizes = np.array([file.write(content) for content in contents()], np.int64)
            store(index, sizes)
    path, spans = str(data), zip((sizes.cumsum() - sizes).tolist(), sizes.tolist(), strict=True)
    return [Blob(path, offset, size, f"{name}, row {row}") for row, (offset, size) in enumerate(spans)]
