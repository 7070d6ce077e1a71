"""Blocks and their options as users type them: `bp:pooling=avg:expansion=4`."""

import re
from collections.abc import Iterable

from bp_zoo.attention.registry import find_block
from bp_zoo.schema.model import PLAIN, Options
from bp_zoo.utils.errors import ZooError


def parse_options(texts: Iterable[str]) -> Options:
    """Turn `["expansion=4", "bias=true"]` into keyword arguments."""
    options: Options = {}
    for text in texts:
        key, equals, value = (part.strip().lower() for part in text.partition("="))
        if not (key and equals and value):
            raise ZooError(f"an option is written key=value, as in pooling=avg, not {text!r}")
        options[key] = _value(value)
    return options


def _value(text: str) -> object:
    if re.fullmatch(r"\[? *\d+( *[+,] *\d+)+ *\]?|\[ *\d+ *\]", text):
        return [int(number) for number in re.findall(r"\d+", text)]
    if re.fullmatch(r"[+-]?\d+", text):
        return int(text)
    if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", text):
        return float(text)
    return {"true": True, "false": False}.get(text, text)


def parse_block(text: str) -> tuple[str, Options]:
    """Return the name and the options in a label such as `bp:pooling=avg`. Options at their defaults are dropped."""
    name, *rest = text.split(":")
    name, options = name.strip().lower(), parse_options(rest)
    if name == PLAIN and not options:
        return PLAIN, {}
    return name, find_block(name, options).changed(options)
