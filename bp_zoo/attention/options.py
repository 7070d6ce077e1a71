"""Blocks and their options as users type them: `bp:pooling=avg:expansion=4`."""

from collections.abc import Iterable
from typing import Any

from bp_zoo.attention.catalogue import PLAIN, find_block
from bp_zoo.errors import ZooError


def parse_options(texts: Iterable[str]) -> dict[str, Any]:
    """From `["expansion=4", "bias=true"]` to keyword arguments."""
    options: dict[str, Any] = {}
    for text in texts:
        key, equals, value = (part.strip().lower() for part in text.partition("="))
        if not (key and equals and value):
            raise ZooError(f"an option is written key=value, as in pooling=avg, not {text!r}")
        options[key] = int(value) if value.isdecimal() else {"true": True, "false": False}.get(value, value)
    return options


def block_label(block: str, options: dict[str, Any]) -> str:
    """A block with its options as users write it: `bp:pooling=avg`."""
    return ":".join([block, *(f"{key}={str(value).lower()}" for key, value in sorted(options.items()))])


def parse_block(text: str) -> tuple[str, dict[str, Any]]:
    """The reverse of `block_label`. Options at their defaults are dropped."""
    name, *rest = text.split(":")
    name, options = name.strip().lower(), parse_options(rest)
    if name == PLAIN and not options:
        return PLAIN, {}
    return name, find_block(name, options).changed(options)
