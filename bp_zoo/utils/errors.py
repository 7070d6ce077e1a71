"""The exceptions that users are meant to read."""

import re
from collections.abc import Iterable
from importlib.util import find_spec
from textwrap import shorten

MEMORY_WORDS = re.compile("out of memory|can.t allocate memory|not enough memory|std::bad_alloc", re.IGNORECASE)


class ZooError(ValueError):
    """A problem with the user's input or surroundings, explained in one line."""


class Unreachable(ZooError):
    """Data or weights that are not on this machine and cannot be downloaded."""


class Stopped(ZooError):
    """A signal ended the work, after it was saved."""


def first_line(error: BaseException) -> str:
    """Return another library's error, cut to fit in one of ours."""
    return shorten(next(iter(str(error).strip().splitlines()), type(error).__name__), 300, placeholder=" ...")


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether memory ran out. torch's CPU allocator raises a plain RuntimeError."""
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and bool(MEMORY_WORDS.search(str(error))))


def memory_advice(error: BaseException) -> str:
    return f"out of memory; in training, --accumulate N or a smaller size needs less ({first_line(error)})"


def some(items: Iterable[object], limit: int = 3) -> str:
    """Return the first few items, and how many more there are."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + more


def require_extra(extra: str, *modules: str) -> None:
    """Refuse to go on without the modules of one of the package's extras."""
    if missing := [module for module in modules if not find_spec(module)]:
        raise ZooError(f"{some(missing)} is not installed; in the checkout, run: pip install '.[{extra}]'")
