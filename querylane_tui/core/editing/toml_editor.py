"""Changes keys in a TOML file and leaves the rest, comments included, as the user wrote it.

tomlkit takes the comment above a table for the end of the table before it, and so moves or drops
it. Here the file is cut into sections first, and tomlkit edits inside one.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import tomlkit
from tomlkit.items import InlineTable, Item

from querylane_tui.core.project.toml_file import KeyFinder, TomlFile
from querylane_tui.core.settings import Key


@dataclass
class _Section:
    table: Key
    head: str
    """The comments right above the header, and the header."""
    body: str


class TomlEditor:
    """Edits one file's text. It raises InvalidProject if the text isn't TOML."""

    def __init__(self, name: str, text: str) -> None:
        self._name = name
        self._sections: list[_Section] = []
        if text and not text.endswith("\n"):
            text += "\n"
        self._load(text)

    def get(self, key: Key) -> Any:
        value: Any = self._data
        try:
            for part in key:
                value = value[part]
        except (KeyError, IndexError, TypeError):
            return None
        return value

    def update(self, key: Key, values: Mapping[str, Any]) -> None:
        """Sets several keys of the table at `key`. None removes one."""
        for name, value in values.items():
            if value is None:
                self.remove((*key, name))
            else:
                self.set((*key, name), value)

    def set(self, key: Key, value: Any) -> None:
        """Sets one key.

        The first two parts of a long key, as in `nodes.paid`, become a `[header]`, and the rest is inline.
        """
        current = self.get(key)
        if current == value and type(current) is type(value):
            return
        if isinstance(value, dict) and isinstance(current, dict):
            self.update(key, dict.fromkeys(current.keys() - value.keys()) | value)
            return
        if self._sections_under(key):
            self.remove(key)
        section = self._owner(key)
        header_parts = 4 if key[0] == "environments" else 2
        table = key[: min(header_parts, len(key) - 1)]
        if len(section.table) < len(table) and self._inline_value(section, key[: len(section.table) + 1]) is None:
            below = self._sections_under(table)
            if below:
                position = self._sections.index(below[0])
            else:
                position = len(self._sections)
            section = self._insert(position, table, f"[{dotted(table)}]")
        document = tomlkit.parse(_with_one_line_end(section.body))
        container: Any = document
        inside = key[len(section.table) :]
        while len(inside) > 1 and (isinstance(inside[0], int) or inside[0] in container):
            container = container[inside[0]]
            inside = inside[1:]
        for part in reversed(inside[1:]):
            value = {part: value}
        if isinstance(container, InlineTable) and inside[0] not in container:
            self._rewrite_inline(section, key[: len(key) - len(inside)], {inside[0]: value})
            return
        container[inside[0]] = _item(value)
        self._store(section, document.as_string())

    def append(self, key: Key, table: Mapping[str, Any]) -> None:
        """Adds a table to the list at `key`, in the style that the list has."""
        section = self._owner(key)
        if self._inline_value(section, key[: len(section.table) + 1]) is not None:
            if self.get(key) is None:
                self.set(key, [dict(table)])
                return
            document = tomlkit.parse(section.body)
            _inside(document, key[len(section.table) :]).append(_item(dict(table)))
            self._store(section, document.as_string())
            return
        relatives = self._sections_under(key[:-1])
        if relatives:
            position = self._sections.index(relatives[-1]) + 1
        else:
            position = len(self._sections)
        added = self._insert(position, key, f"[[{dotted(key)}]]")
        self._store(added, "".join(f"{dotted((name,))} = {as_toml(value)}\n" for name, value in table.items()))

    def remove(self, key: Key) -> None:
        if self.get(key) is None:
            return
        self._sections = [section for section in self._sections if section.table[: len(key)] != key]
        section = self._owner(key)
        if self._inline_value(section, key) is None:
            self._load("".join(each.head + each.body for each in self._sections).rstrip("\n") + "\n")
            return
        document = tomlkit.parse(section.body)
        container = _inside(document, key[len(section.table) : -1])
        if isinstance(container, InlineTable):
            self._rewrite_inline(section, key[:-1], {key[-1]: None})
        else:
            del container[key[-1]]
            self._store(section, document.as_string())

    def rename(self, table: str, old: str, new: str) -> None:
        """Renames `[table.old]`, and the tables under it, where they stand."""
        key = table, old
        value = self.get((table, old))
        if self._inline_value(self._owner(key), key) is not None:
            self.remove(key)
            self.update((table, new), value)
            return
        for section in self._sections_under(key):
            header = rf"""(?m)^(\s*\[+\s*["']?{table}["']?\s*\.\s*)(["']?){re.escape(old)}\2"""
            section.head = re.sub(header, lambda match: match[1] + dotted((new,)), section.head)
        self._load("".join(each.head + each.body for each in self._sections))

    def _load(self, text: str) -> None:
        self.text = text if text.strip() else ""
        self._data = TomlFile.parse(self._name, text).data
        lines = re.findall(r"[^\n]*\n", self.text)
        starts: list[tuple[int, int, Key]] = [(0, 0, ())]
        for line, table in KeyFinder(text).headers:
            top = line - 1
            while top > starts[-1][1] and re.match(r"""\s*#(?!.*(\"\"\"|''')\s*$)""", lines[top - 1]):
                top -= 1
            starts.append((top, line, table))
        ends = [top for top, _, _ in starts[1:]] + [len(lines)]
        self._sections = [
            _Section(table, "".join(lines[top:line]), "".join(lines[line:end]))
            for (top, line, table), end in zip(starts, ends, strict=True)
        ]

    def _store(self, section: _Section, body: str) -> None:
        gap = ""
        if section is not self._sections[-1] and (section.body.endswith("\n\n") or not section.body.strip()):
            gap = "\n"
        section.body = _with_one_line_end(body) + gap
        self._load("".join(each.head + each.body for each in self._sections))

    def _insert(self, position: int, table: Key, header: str) -> _Section:
        above = "".join(each.head + each.body for each in self._sections[:position])
        section = _Section(table, ("\n" if above and not above.endswith("\n\n") else "") + header + "\n", "")
        self._sections.insert(position, section)
        return section

    def _rewrite_inline(self, section: _Section, key: Key, changes: Mapping[Any, Any]) -> None:
        """Writes an inline table anew. It holds no comments, and tomlkit spaces it badly when its keys change."""
        table = {name: value for name, value in (self.get(key) | dict(changes)).items() if value is not None}
        if not table and isinstance(key[-1], str):
            self.remove(key)
            return
        document = tomlkit.parse(section.body)
        _inside(document, key[len(section.table) : -1])[key[-1]] = _item(table)
        self._store(section, document.as_string())

    def _sections_under(self, key: Key) -> list[_Section]:
        return [section for section in self._sections if section.table[: len(key)] == key]

    def _owner(self, key: Key) -> _Section:
        around = [
            each for each in self._sections if len(each.table) < len(key) and key[: len(each.table)] == each.table
        ]
        return max(around, key=lambda section: len(section.table))

    def _inline_value(self, section: _Section, key: Key) -> Any:
        try:
            return _inside(tomlkit.parse(section.body), key[len(section.table) :])
        except (KeyError, IndexError, TypeError):
            return None


def _with_one_line_end(text: str) -> str:
    if not text.strip():
        return ""
    return text.rstrip("\n") + "\n"


def _inside(container: Any, key: Key) -> Any:
    for part in key:
        container = container[part]
    return container


def dotted(key: Key) -> str:
    return ".".join(tomlkit.key(str(part)).as_string() for part in key)


def _item(value: Any) -> Item:
    return tomlkit.value(as_toml(value))


def as_toml(value: Any) -> str:
    if isinstance(value, dict):
        if value:
            return "{ " + ", ".join(f"{dotted((key,))} = {as_toml(item)}" for key, item in value.items()) + " }"
        return "{}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_toml, value)) + "]"
    if isinstance(value, Decimal) and not value.is_finite():
        return str(float(value))
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, str) and "\\" in value and "'" not in value and value.isprintable():
        return f"'{value}'"  # a pattern reads better without doubled backslashes
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return str(tomlkit.item(value).as_string())
