"""JavaScript regular expressions (ES2023, no flags), translated for the engines that run them.

JavaScript matches UTF-16 code units and both engines match code points. So a character beyond
the basic plane is split in two, in the pattern and in the text, and each half is stood in for by
a code point of its own. Every class is written out as ranges, which leaves no syntax for
the engines to read differently.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

Ranges = list[tuple[int, int]]
HALF_OFFSET = 0x100000
"""The code point that stands in for a surrogate half is the half's own number plus this."""
LONGEST_PATTERN = 10_000
DEEPEST_GROUP = 100
_RE2_MOST_REPEATS = 1000

_DIGIT: Ranges = [(0x30, 0x39)]
_WORD: Ranges = [(0x30, 0x39), (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A)]
_LINE_ENDS: Ranges = [(0x0A, 0x0A), (0x0D, 0x0D), (0x2028, 0x2029)]
WHITE_SPACE: Ranges = [
    *[(0x09, 0x0D), (0x2000, 0x200A), (0x2028, 0x2029)],
    *[(code, code) for code in (0x20, 0xA0, 0x1680, 0x202F, 0x205F, 0x3000, 0xFEFF)],
]
_CLASSES = {"d": _DIGIT, "w": _WORD, "s": WHITE_SPACE}
_CONTROLS = {"t": 9, "n": 10, "v": 11, "f": 12, "r": 13}
_QUANTIFIER = re.compile(r"(?:([*+?])|\{([0-9]+)(?:(,)([0-9]*))?\})(\??)")
_GROUP_NAME = r"<((?:[^\W\d]|\$)[\w$]*)>"
_GROUP = re.compile(rf"\((\?(?::|<?[=!]|{_GROUP_NAME})?)?")
_SKIPPED_OR_GROUP = re.compile(rf"\\.|\[(?:\\.|[^\]\\])*\]|(\((?!\?)|\(\?{_GROUP_NAME})", re.DOTALL)


@dataclass(frozen=True)
class Pattern:
    source: str
    re2: str | None
    """The translation for DuckDB, or None if the pattern needs backtracking."""
    backtracking: str
    """The translation for the `regress` library."""
    sees_halves: bool
    """Whether it matters to RE2 that the text's long characters are split."""


@lru_cache(maxsize=256)
def translate(source: str) -> Pattern:
    """Translates a pattern. Raises ValueError where `new RegExp(source)` would throw."""
    if len(source) > LONGEST_PATTERN:
        raise ValueError(f"it is longer than {LONGEST_PATTERN:,} characters")
    for_re2 = _Translator(source, r"\x{{{:X}}}")
    re2 = f"({for_re2.translate()})"  # the brackets keep DuckDB from rewriting it to LIKE, which gets `a(?:)` wrong
    backtracking = _Translator(source, r"\u{{{:X}}}").translate()
    return Pattern(source, re2 if for_re2.regular else None, backtracking, for_re2.sees_halves)


def split_halves(text: str, offset: int = HALF_OFFSET) -> str:
    def halves(match: re.Match[str]) -> str:
        high, low = divmod(ord(match[0]) - 0x10000, 0x400)
        return chr(0xD800 + high + offset) + chr(0xDC00 + low + offset)

    return re.sub("[\U00010000-\U0010ffff]", halves, text)


def _complement(ranges: Ranges) -> Ranges:
    gaps = []
    start = 0
    for low, high in sorted(ranges):
        if low > start:
            gaps.append((start, low - 1))
        start = max(start, high + 1)
    if start <= 0xFFFF:
        return [*gaps, (start, 0xFFFF)]
    return gaps


def _as_ranges(characters: int | Ranges) -> Ranges:
    if isinstance(characters, int):
        return [(characters, characters)]
    return characters


class _Translator:
    """A parser of the grammar in Annex B of the standard, which is what engines use without the `u` flag."""

    def __init__(self, source: str, spelling: str) -> None:
        self.regular = True
        self.sees_halves = False
        self._text = split_halves(source, offset=0)
        self._spelling = spelling
        self._at = 0
        self._groups = [match[2] for match in _SKIPPED_OR_GROUP.finditer(self._text) if match[1]]
        self._names = [name for name in self._groups if name]

    def translate(self) -> str:
        if len(set(self._names)) < len(self._names):
            raise ValueError("two groups have the same name")
        text, repeats = self._alternatives(0)
        if self._at < len(self._text):
            raise ValueError("a ) has no ( before it")
        self.regular = self.regular and repeats <= _RE2_MOST_REPEATS
        return text

    def _take(self, pattern: str | re.Pattern[str]) -> re.Match[str] | None:
        match = re.compile(pattern).match(self._text, self._at)
        if match:
            self._at = match.end()
        return match

    def _alternatives(self, depth: int) -> tuple[str, int]:
        """Translates up to the closing bracket.

        Returns the translation, and the product of its nested repeat counts.
        """
        if depth > DEEPEST_GROUP:
            raise ValueError(f"groups are nested more than {DEEPEST_GROUP} deep")
        parts = []
        most = 1
        while self._at < len(self._text) and self._text[self._at] != ")":
            match = self._take(r"[|^$]|\\[bB]")
            if match:
                self.regular = self.regular and match[0] != r"\B"  # RE2 finds one inside a character's bytes
                parts.append(match[0])
            elif self._take(_QUANTIFIER):
                raise ValueError("a quantifier has nothing to repeat")
            else:
                atom, repeats = self._atom(depth)
                quantifier = ""
                times = 1
                is_a_lookbehind = atom.startswith(("(?<=", "(?<!"))
                if not is_a_lookbehind:
                    quantifier, times = self._quantifier()
                if quantifier and atom.startswith(("(?=", "(?!")):
                    atom = f"(?:{atom})"
                parts.append(atom + quantifier)
                most = max(most, repeats * times)
        return "".join(parts), most

    def _quantifier(self) -> tuple[str, int]:
        match = self._take(_QUANTIFIER)
        if not match:
            return "", 1
        if match[1]:
            return match[0], 1
        low = min(int(match[2][-4000:]), 2**31 - 1)
        if match[4]:
            high = min(int(match[4][-4000:]), 2**31 - 1)
        elif match[3]:
            high = None
        else:
            high = low
        if high is not None and high < low:
            raise ValueError("the numbers in { } are out of order")
        return f"{{{low},{'' if high is None else high}}}{match[5]}", max(low, high or 1)

    def _atom(self, depth: int) -> tuple[str, int]:
        match = self._take(_GROUP)
        if match:
            if match[1] == "?":
                raise ValueError("(? starts no group that JavaScript knows, and flags can't be set")
            opening = "(" if match[2] else match[0]
            self.regular = self.regular and opening in ("(", "(?:")
            inside, repeats = self._alternatives(depth + 1)
            if not self._take(r"\)"):
                raise ValueError("a ( is never closed")
            return f"{opening}{inside})", repeats
        group = self._backreference()
        if group is not None:
            self.regular = False
            return rf"(?:\{group})", 1
        if self._take(r"\."):
            return self._spell(_complement(_LINE_ENDS)), 1
        match = self._take(r"\[(\^?)")
        if match:
            ranges = self._class()
            if match[1]:
                ranges = _complement(ranges)
            return self._spell(ranges), 1
        found = self._character(in_class=False)
        return self._spell(_as_ranges(found)), 1

    def _backreference(self) -> int | None:
        start = self._at
        match = self._take(r"\\([1-9][0-9]{0,9})")
        if match and int(match[1]) <= len(self._groups):
            return int(match[1])
        self._at = start
        if not self._names:
            return None
        match = self._take(rf"\\k(?:{_GROUP_NAME})?")
        if not match:
            return None
        if match[1] not in self._names:
            raise ValueError(r"\k names no group")
        return self._groups.index(match[1]) + 1

    def _class(self) -> Ranges:
        ranges: Ranges = []
        while not self._take(r"\]"):
            members = [self._character(in_class=True)]
            if self._take(r"-(?!\]|\Z)"):
                first = members[0]
                last = self._character(in_class=True)
                if isinstance(first, int) and isinstance(last, int):
                    if first > last:
                        raise ValueError("a range in [ ] is out of order")
                    members = [[(first, last)]]
                else:
                    members += [ord("-"), last]
            for member in members:
                ranges += _as_ranges(member)
        return ranges

    def _character(self, *, in_class: bool) -> int | Ranges:
        match = self._take(r"\\([dwsDWS])")
        if match:
            ranges = _CLASSES[match[1].lower()]
            if match[1].islower():
                return ranges
            return _complement(ranges)
        match = self._take(r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4}))")
        if match:
            return int(match[1] or match[2], 16)
        match = self._take(r"\\([0-3][0-7]{0,2}|[4-7][0-7]?)")
        if match:
            return int(match[1], 8)
        match = self._take(r"\\c([A-Za-z0-9_])" if in_class else r"\\c([A-Za-z])")
        if match:
            return ord(match[1]) % 32
        match = self._take(r"(?s)\\([^c])")
        if match:
            if match[1] == "k" and self._names:
                raise ValueError(r"\k names no group")
            if match[1] == "b":
                return 8
            return _CONTROLS.get(match[1], ord(match[1]))
        match = self._take(r"(?s)\\(?=c)|[^\\]")
        if match:
            return ord(match[0])
        raise ValueError("a [ is never closed" if in_class else r"it ends with a lone \ ")

    def _spell(self, ranges: Ranges) -> str:
        pieces = []
        for low, high in ranges:
            for start, end, offset in ((0, 0xD7FF, 0), (0xD800, 0xDFFF, HALF_OFFSET), (0xE000, 0xFFFF, 0)):
                if low <= end and high >= start:
                    self.sees_halves = self.sees_halves or bool(offset)
                    ends = dict.fromkeys([max(low, start) + offset, min(high, end) + offset])
                    pieces.append("-".join(map(self._spelling.format, ends)))
        # No text holds the last code point, since it is split before matching.
        self.sees_halves = self.sees_halves or not pieces
        return f"[{''.join(pieces) or self._spelling.format(0x10FFFF)}]"
