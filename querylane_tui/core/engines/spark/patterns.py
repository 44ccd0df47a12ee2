"""JavaScript patterns in the syntax that Java's engine and Rust's read alike, since a server may have either."""

import re
from itertools import accumulate

from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.patterns import HALF_OFFSET, Pattern

_DEEPEST = 1000


def portable(pattern: Pattern) -> str:
    """Returns the pattern for the cluster. Raises NodeError if it can't be matched exactly there."""
    if pattern.re2 is None or r"\b" in pattern.re2:
        raise NodeError(
            r"Spark can't match lookarounds, backreferences, \b, \B or over 1,000 repeats exactly as JavaScript does."
            " Write the pattern without them, or use a condition with RLIKE, which follows the cluster's own rules."
        )
    # Every literal character is in hex by now, so these two can only be anchors. Java's $ matches before a line end.
    return pattern.re2.replace("^", r"\A").replace("$", r"\z")


def longest_text(pattern: Pattern) -> int | None:
    """Returns the longest text that is safe to match, if there is a limit.

    Java goes a level deeper for each repeat of a group, and an overflow of its stack takes the executor down.
    """
    source = portable(pattern)
    if not re.search(r"\)[*+{]", source):
        return None
    return _DEEPEST // max(accumulate((mark == "(") - (mark == ")") for mark in source))


def in_halves(text: str) -> str:
    """Returns SQL for the text as `patterns.split_halves` gives it.

    Spark's `chr` stops at 255, so we write out the UTF-8.
    """
    code = "(ascii(letter) - 65536)"

    def stand_in(first: int, offset: str) -> str:
        start = chr(first + HALF_OFFSET).encode()
        return f"'{start[:2].hex()}', hex({start[2]} + shiftright({offset}, 6)), hex(128 + {offset} % 64)"

    halves = f"concat({stand_in(0xD800, f'shiftright({code}, 10)')}, {stand_in(0xDC00, f'({code} % 1024)')})"
    letters = f"regexp_extract_all({text}, '(?s).', 0)"
    split = f"array_join(transform({letters}, letter -> if({code} < 0, letter, CAST(unhex({halves}) AS STRING))), '')"
    return rf"CASE WHEN {text} RLIKE '[\\x{{10000}}-\\x{{10FFFF}}]' THEN {split} ELSE {text} END"
