"""A project's text files, and the line of every key in a TOML one."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import tomli

from querylane_tui.core.problems import InvalidProject, Place, Problem
from querylane_tui.core.settings import InvalidSettings, Key, keyed

T = TypeVar("T")
LARGEST_FILE = 8 * 2**20
_TOKEN = re.compile(
    r'''#[^\n]*|"""(?:[^\\]|\\.)*?"{3,5}|\'\'\'.*?'{3,5}|"(?:[^"\\]|\\.)*"|'[^']*'|[\w-]+|[^ \t]''', re.DOTALL
)


def read_text(root: Path, name: str) -> str:
    """Reads a project file. Raises InvalidProject."""
    path = root / name
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise InvalidProject(Problem(name, 1, f"A project file may have at most {LARGEST_FILE >> 20} MB."))
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidProject(Problem(name, line, "The file isn't UTF-8. Save it with that encoding.")) from None
    except OSError as error:
        raise InvalidProject(Problem(name, 1, f"Can't read the file: {error.strerror}.")) from None


@dataclass
class TomlFile:
    name: str
    text: str = ""
    data: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(cls, name: str, text: str) -> "TomlFile":
        """Parses a file's text. Raises InvalidProject."""
        try:
            return cls(name, text, tomli.loads(text, parse_float=Decimal))
        except RecursionError:
            raise InvalidProject(Problem(name, 1, "Not valid TOML: values are nested too deeply.")) from None
        except ValueError as error:
            cause, _, where = str(error).partition(" (at ")
            found = re.match(r"line (\d+)", where)
            if found:
                line = int(found[1])
            else:
                line = text.rstrip().count("\n") + 1
            odd = re.search("[\u00a0\u200b\u202f“”‘’]", text.split("\n")[line - 1])
            if odd:
                cause += f". The line holds a {unicodedata.name(odd[0]).lower()}, as pasted text often does"
            elif "\\" in text.split("\n")[line - 1]:
                cause += ". Text with a backslash goes in 'single quotes'"
            raise InvalidProject(Problem(name, line, f"Not valid TOML: {cause}.")) from None

    def place(self, *key: str | int) -> Place:
        """Returns where a key is or, if it isn't written, the closest table around it."""
        lines = self._lines
        return Place(self.name, next((lines[key[:n]] for n in range(len(key), 0, -1) if key[:n] in lines), 1))

    def has(self, *key: str | int) -> bool:
        return key in self._lines

    def attempt(self, key: Key, problems: list[Problem], read: Callable[[], T]) -> T | None:
        """Returns what `read` makes of the table at `key`.

        If that fails, it adds the complaints to `problems` and returns None.
        """
        try:
            return read()
        except InvalidSettings as invalid:
            problems += [
                self.place(*key, *at).problem(keyed((*key, *at), text)) for at, text in invalid.complaints.items()
            ]
            return None

    @cached_property
    def _lines(self) -> dict[Key, int]:
        return KeyFinder(self.text).lines


class KeyFinder:
    """Finds the line of each key in TOML that is known to be valid. No TOML library reports positions."""

    def __init__(self, text: str) -> None:
        self.lines: dict[Key, int] = {}
        self.headers: list[tuple[int, Key]] = []
        self._line = 1
        self._tokens = self._scan(text)
        self._token = next(self._tokens)
        lengths: dict[Key, int] = {}
        table: Key = ()
        while self._token:
            if self._token == "[":
                line = self._line
                table = self._header(lengths)
                self.headers.append((line, table))
            elif self._token != "\n":
                self._pair(table)
            self._advance()

    def _scan(self, text: str) -> Iterator[str]:
        for match in _TOKEN.finditer(text):
            if not match[0].startswith("#"):
                yield match[0]
                self._line += match[0].count("\n")
        while True:
            yield ""

    def _advance(self) -> str:
        token = self._token
        self._token = next(self._tokens)
        return token

    def _key(self) -> list[str]:
        parts = []
        while self._token not in ("=", "]", ""):
            part = self._advance()
            if part != ".":
                parts.append(tomli.loads(f"key = {part}")["key"] if part[0] in "\"'" else part)
        return parts

    def _note(self, key: Key) -> Key:
        self.lines.setdefault(key, self._line)
        return key

    def _header(self, lengths: dict[Key, int]) -> Key:
        self._advance()
        is_array = self._token == "[" and bool(self._advance())
        table: Key = ()
        parts = self._key()
        for position, part in enumerate(parts, 1):
            table = self._note((*table, part))
            if is_array and position == len(parts):
                lengths[table] = lengths.get(table, 0) + 1
            if table in lengths:
                table = self._note((*table, lengths[table] - 1))
        while self._token == "]":
            self._advance()
        return table

    def _pair(self, table: Key) -> None:
        for part in self._key():
            table = self._note((*table, part))
        self._advance()
        self._value(table)

    def _value(self, key: Key) -> None:
        if self._token not in ("[", "{"):
            while self._token not in (",", "]", "}", "\n", ""):
                self._advance()
            return
        is_array = self._advance() == "["
        index = 0
        while self._token not in ("]", "}", ""):
            if self._token in (",", "\n"):
                self._advance()
            elif is_array:
                self._value(self._note((*key, index)))
                index += 1
            else:
                self._pair(key)
        self._advance()
