"""Where Vim's motions lead in a text. Places are offsets."""

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

Reach = Literal["exclusive", "inclusive", "lines"]
_WORD = re.compile(r"\w+|[^\w\s]+")
_BIG_WORD = re.compile(r"\S+")
_PARTNERS = {"(": ")", "[": "]", "{": "}"}


class Target(NamedTuple):
    offset: int
    reach: Reach = "exclusive"
    """What an operator takes: up to the offset, its character too, or whole lines."""


def line_start(text: str, at: int) -> int:
    return text.rfind("\n", 0, at) + 1


def line_end(text: str, at: int) -> int:
    end = text.find("\n", at)
    return len(text) if end < 0 else end


def first_letter(text: str, at: int) -> int:
    line = text[line_start(text, at) : line_end(text, at)]
    return line_start(text, at) + len(line) - len(line.lstrip())


def start_of_line(text: str, number: int) -> int:
    """Returns the start of the line with this number from 0, or of the nearest one."""
    lines = text.split("\n")
    return sum(len(line) + 1 for line in lines[: max(min(number, len(lines) - 1), 0)])


def follow(text: str, at: int, keys: str, count: int | None) -> Target | None:
    """Returns where a motion leads, or None if the keys are no motion or it finds nothing."""
    times = count or 1
    row = text.count("\n", 0, at)
    match keys[0]:
        case "h":
            return Target(max(at - times, line_start(text, at)))
        case "l" | " ":
            return Target(min(at + times, line_end(text, at)))
        case "j" | "k":
            start = start_of_line(text, row + times if keys == "j" else row - times)
            return Target(min(start + at - line_start(text, at), line_end(text, start)), "lines")
        case "0":
            return Target(line_start(text, at))
        case "^":
            return Target(first_letter(text, at))
        case "$":
            return Target(line_end(text, at))
        case "G" | "g" if keys in ("G", "gg"):
            number = count or (1 if keys == "gg" else text.count("\n") + 1)
            return Target(first_letter(text, start_of_line(text, number - 1)), "lines")
        case "w" | "W" | "b" | "B" | "e" | "E":
            return _by_words(text, at, keys, times)
        case "f" | "t" | "F" | "T":
            return _to_a_character(text, at, keys, times)
        case "}":
            return Target(_repeated(lambda place: _or_end(text, text.find("\n\n", place + 1)), at, times))
        case "{":
            return Target(_repeated(lambda place: text.rfind("\n\n", 0, max(place, 1)) + 1, at, times))
        case "%":
            return _partner(text, at)
    return None


def text_object(text: str, at: int, keys: str) -> range | None:
    """Returns the stretch that keys such as `iw`, `a(` or `i'` mean."""
    is_inner = keys[0] == "i"
    kind = {"b": "(", **{closing: opening for opening, closing in _PARTNERS.items()}}.get(keys[1], keys[1])
    if kind in "wW":
        pattern = _WORD if kind == "w" else _BIG_WORD
        word = next((each for each in pattern.finditer(text) if each.start() <= at < each.end()), None)
        if word is None:
            return None
        rest = text[word.end() :]
        return range(word.start(), word.end() + (0 if is_inner else len(rest) - len(rest.lstrip(" "))))
    if kind in _PARTNERS:
        pairs = [pair for pair in _pairs(text, kind) if pair[0] <= at <= pair[1]]
    elif kind in "'\"":
        quotes = [place for place in range(line_start(text, at), line_end(text, at)) if text[place] == kind]
        pairs = [pair for pair in zip(quotes[::2], quotes[1::2], strict=False) if at <= pair[1]]
    else:
        return None
    for first, last in pairs:
        return range(first + 1, last) if is_inner else range(first, last + 1)
    return None


def _by_words(text: str, at: int, key: str, times: int) -> Target:
    words = list((_WORD if key.islower() else _BIG_WORD).finditer(text))
    if key in "wW":
        places = [*(word.start() for word in words if word.start() > at), len(text)]
    elif key in "bB":
        places = [*(word.start() for word in reversed(words) if word.start() < at), 0]
    else:
        places = [word.end() - 1 for word in words if word.end() - 1 > at] or [at]
    return Target(places[min(times, len(places)) - 1], "inclusive" if key in "eE" else "exclusive")


def _to_a_character(text: str, at: int, keys: str, times: int) -> Target | None:
    way = keys[0]
    character = keys[1]
    along = range(at + 1, line_end(text, at)) if way.islower() else range(at - 1, line_start(text, at) - 1, -1)
    places = [place for place in along if text[place] == character]
    if len(places) < times:
        return None
    short_by = {"t": -1, "T": 1}.get(way, 0)
    return Target(places[times - 1] + short_by, "inclusive" if way.islower() else "exclusive")


def _partner(text: str, at: int) -> Target | None:
    partners: dict[int, int] = {}
    for opening in _PARTNERS:
        for first, last in _pairs(text, opening):
            partners |= {first: last, last: first}
    ahead = (Target(partners[place], "inclusive") for place in range(at, line_end(text, at)) if place in partners)
    return next(ahead, None)


def _pairs(text: str, opening: str) -> list[tuple[int, int]]:
    """Returns the places of each pair of these brackets, an inner pair before those around it."""
    pairs = []
    opened = []
    for place, character in enumerate(text):
        if character == opening:
            opened.append(place)
        elif character == _PARTNERS[opening] and opened:
            pairs.append((opened.pop(), place))
    return pairs


def _repeated(step: Callable[[int], int], at: int, times: int) -> int:
    for _ in range(times):
        at = step(at)
    return at


def _or_end(text: str, blank_line: int) -> int:
    return len(text) if blank_line < 0 else blank_line + 1
