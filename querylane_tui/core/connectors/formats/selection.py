"""Finds the array that `select` names in a document's text.

DuckDB would parse the whole document several times, at some forty times its size. An array in a file of its own streams.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from querylane_tui.core.sql.paths import ValuePath

_SPACE = re.compile(r"[ \t\r\n]*")
# It drops each object once it is parsed, since only the places of values are wanted.
_SKIPPER = json.JSONDecoder(object_pairs_hook=lambda pairs: None, parse_int=len, parse_float=len)


class _Unusual(Exception):
    pass


def copy_selected_array(document: Path, path: ValuePath, copy: Path) -> int | None:
    """Copies the array at that path, and returns the bytes of its longest element.

    It returns None unless the file is one valid document with just one such array. DuckDB then deals with it.
    """
    text = document.read_text("latin-1")  # so that each byte is one character
    try:
        start, end = 0, len(text)
        for step in path:
            found = [place for name, *place in _members(text, start, end) if name == step]
            if len(found) != 1:
                return None
            [(start, end)] = found
        if text[start] != "[":
            return None
        longest = max((stop - first for _, first, stop in _members(text, start, end)), default=0)
    except (_Unusual, ValueError, IndexError, RecursionError):
        return None
    copy.write_text(text[start:end], "latin-1")
    return longest


def _members(text: str, start: int, end: int) -> Iterator[tuple[str | int, int, int]]:
    """Yields the key or index of each value in an object or array, with the value's start and end."""
    position = _after_space(text, start)
    closing = {"{": "}", "[": "]"}.get(text[position])
    if closing is None:
        raise _Unusual
    position = _after_space(text, position + 1)
    index = 0
    while text[position] != closing:
        if index:
            position = _after(",", text, position)
        name: str | int = index
        if closing == "}":
            key_end = _SKIPPER.raw_decode(text, position)[1]
            name = json.loads(text[position:key_end].encode("latin-1"))
            position = _after(":", text, _after_space(text, key_end))
        value_end = _SKIPPER.raw_decode(text, position)[1]
        yield name, position, value_end
        position = _after_space(text, value_end)
        index += 1
    if _after_space(text, position + 1) < end:
        raise _Unusual


def _after(sign: str, text: str, position: int) -> int:
    if text[position] != sign:
        raise _Unusual
    return _after_space(text, position + 1)


def _after_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    assert space
    return space.end()
