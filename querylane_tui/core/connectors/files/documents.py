"""JSON documents as one typed table."""

import codecs
import json
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from querylane_tui.core.connectors.casts import declared_cast
from querylane_tui.core.connectors.files.conventions import is_dotted, refuse_doubtful_years
from querylane_tui.core.connectors.files.header import MOST_COLUMNS, filename_column, unique_names
from querylane_tui.core.connectors.files.proof import TextColumn, prove
from querylane_tui.core.connectors.files.repeated_keys import rename_repeated_keys
from querylane_tui.core.connectors.files.spellings import JSON_NUMBERS, date_spellings
from querylane_tui.core.connectors.files.text import TextFile, pour
from querylane_tui.core.connectors.resource_settings import FileSettings
from querylane_tui.core.engines.duck.cursor import Cursor
from querylane_tui.core.engines.duck.fields import JSON, Value
from querylane_tui.core.gates.paths import parse_path
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.quoting import identifier, literal

DEEPEST_TYPED = 20
MOST_NESTED_KEYS = 500
DEEPEST = 500
_LARGEST_ELEMENT = 32 * 2**20
_LONG_NUMBER = r"-?[0-9][0-9.]{16,}(?:[eE][-+]?[0-9]+)?"
Structure = Any
"""As `json_group_structure` gives it: a dict, a list of one, or the name of a type."""


@dataclass(frozen=True)
class Document:
    text: TextFile
    path: Path
    format: str
    largest: int


def prepare(text: TextFile, is_lines: bool, copy: Path, check_cancelled: Callable[[], None]) -> Document:
    """Looks at both ends of the file, because DuckDB misreads a BOM and doesn't notice an array that is cut short."""
    path, size = text.path, text.path.stat().st_size
    with path.open("rb") as file:
        head = file.read(4096)
        file.seek(max(size - 4096, 0))
        tail = file.read().rstrip()
        if head.startswith(codecs.BOM_UTF8):
            head, path = head.removeprefix(codecs.BOM_UTF8), copy
            file.seek(len(codecs.BOM_UTF8))
            with copy.open("wb") as target:
                pour(file, target, check_cancelled)
    is_array = head.lstrip().startswith(b"[") and not is_lines
    if (not head.strip() and size < 4096 and not is_lines) or (is_array and not tail.endswith(b"]")):
        raise NodeError(_complaint(text, is_lines) or f"{text.name} is cut short.")
    largest = _LARGEST_ELEMENT if is_array or is_lines else max(size + 1, _LARGEST_ELEMENT)
    return Document(
        text, path, "array" if is_array else "newline_delimited" if is_lines else "unstructured", min(largest, 2**30)
    )


def _complaint(text: TextFile, is_lines: bool) -> str | None:
    """Python's parser knows the line, which DuckDB's doesn't."""
    if text.path.stat().st_size > _LARGEST_ELEMENT and not is_lines:
        return None
    with text.open() as file:
        for number, part in enumerate(file if is_lines else [file.read()]):
            try:
                if part.strip() or not is_lines:
                    json.loads(part, parse_int=str)
            except json.JSONDecodeError as error:
                cut = (
                    "The file is empty"
                    if not part.strip()
                    else "The file is cut short"
                    if error.pos >= len(part.rstrip())
                    else error.msg
                )
                cause = "It is HTML or XML" if part.lstrip().startswith("<") else cut
                return f"{text.name}:{number + (1 if is_lines else error.lineno)}: Not valid JSON: {cause}."
            except RecursionError:
                return f"{text.name} is nested more than {DEEPEST} deep."
    return None


class DocumentTable:
    def __init__(self, cursor: Cursor, documents: Sequence[Document], settings: FileSettings) -> None:
        self.notes: list[str] = []
        self._cursor = cursor
        self._settings = settings
        self._dates = date_spellings(settings, short_years=False)
        self._mark = secrets.token_hex(8)
        self._table = f'temp."#json{self._mark}"'
        self._leaves: dict[str, list[TextColumn]] = defaultdict(list)
        self._load(documents)
        self.notes += rename_repeated_keys(cursor, self._table)
        self._protect_long_numbers()
        if settings.select:
            self._narrow(settings.select)

    def fields_by_file(self) -> dict[str, list[str]]:
        """The keys, and the paths inside them, of each file that has rows. Ask before `select`."""
        objects = f"{self._table} WHERE starts_with(ltrim(plain), '{{')"
        structures = self._cursor.run(f"SELECT file, json_group_structure(plain) FROM {objects} GROUP BY file")
        return {file: list(_paths(json.loads(structure))) for file, structure in structures}

    def select(self, types: Mapping[str, str], *, filename: bool) -> str:
        def row(column: str) -> str:
            return f"if(starts_with(ltrim({column}), '{{'), {column}, json_object('value', {column}))"

        [(found, rows)] = self._cursor.run(f"SELECT json_group_structure({row('plain')}), count(*) FROM {self._table}")
        structure = json.loads(found) if rows else {}
        structure = structure if isinstance(structure, dict) else {}
        if len(structure) > MOST_COLUMNS:
            raise NodeError(f"The objects have more than {MOST_COLUMNS:,} different keys.")
        names = unique_names(list(structure))
        # `from_json` ignores case, so the keys that had to be renamed are taken out one by one.
        shapes = {key: _simplified(shape, 1) for key, shape in structure.items()}
        plain = {key: _as_text(shapes[key]) for key, name in zip(shapes, names, strict=True) if key == name}
        parsed = f"from_json(doc, {literal(json.dumps(plain))})" if plain else "NULL"
        staged = ["file"]
        for number, key in enumerate(shapes):
            member = f"json_extract(doc, {literal('/' + key.replace('~', '~0').replace('/', '~1'))})"
            own = f"from_json({member}, {literal(json.dumps(_as_text(shapes[key])))})"
            staged.append(f"{f'struct_extract(parsed, {literal(key)})' if key in plain else own} AS c{number}")
        documents = f"SELECT {row('coalesce(exact, plain)')} AS doc, file FROM {self._table}"
        self._replace(f"SELECT {', '.join(staged)} FROM (SELECT doc, file, {parsed} AS parsed FROM ({documents}))")
        makers = [
            self._plan(shape, self._table, f"c{number}", key, 0) for number, (key, shape) in enumerate(shapes.items())
        ]
        for source, leaves in self._leaves.items():
            prove(self._cursor, source, leaves)
            for leaf in leaves:
                if leaf.rival and leaf.family == "date" and not is_dotted(leaf):
                    self.notes.append(
                        f"Dates such as {leaf.seen[0]} stayed text, as no value shows which is the day. Set `date_format`."
                    )
                    leaf.keep_as_text()
                refuse_doubtful_years(self._cursor, source, leaf, self._settings)
        values = {name: make(f"c{number}") for number, (name, make) in enumerate(zip(names, makers, strict=True))}
        for name, type in types.items():
            if rows and name not in values:
                self.notes.append(f"No object has the key {name}, which `types` names, so its column is null.")
            if structure.get(name) == "VARCHAR" and type.upper() in ("VARCHAR", "TEXT", "STRING"):
                values[name] = f"c{names.index(name)}"
            values[name] = declared_cast(self._cursor, self._table, name, values.get(name, "NULL::VARCHAR"), type)
        picked = ", ".join(f"{value} AS {identifier(name)}" for name, value in values.items())
        named = f", {filename_column('file', values)}" if filename else ""
        return f"SELECT {picked or 'NULL::VARCHAR AS value'}{named} FROM {self._table}"

    def _load(self, documents: Sequence[Document]) -> None:
        self._cursor.run(f"CREATE TEMP TABLE {self._table} (plain JSON, exact JSON, file VARCHAR)")
        for document in documents:
            options = f"format = '{document.format}', maximum_object_size = {document.largest}, compression = 'none'"
            try:
                objects = f"read_json_objects({literal(str(document.path))}, {options})"
                self._cursor.run(
                    f"INSERT INTO {self._table} SELECT json, NULL, {literal(document.text.name)} FROM {objects}"
                )
            except NodeError as error:
                complaint = _complaint(document.text, document.format == "newline_delimited")
                raise NodeError(complaint or str(error).replace(str(document.path), document.text.name)) from error
        outside_strings = r"""regexp_replace(plain, '"(?:[^"\\]|\\.)*"|[^][{}"]', '', 'g')"""
        if self._cursor.run(
            f"FROM {self._table} WHERE CASE WHEN strlen(plain) > {2 * DEEPEST} AND regexp_matches(plain, '[]}}](?:\\s*[]}}]){{{DEEPEST}}}')"
            f" THEN regexp_matches({outside_strings}, '[]}}]{{{DEEPEST}}}') END LIMIT 1"
        ):
            raise NodeError(f"The JSON is nested more than {DEEPEST} deep.")

    def _protect_long_numbers(self) -> None:
        """DuckDB's parser rounds a number to a double, so in `exact` the long ones become marked strings."""
        end = " " + "0" * 17  # a last match, so that no search starts inside a string
        up_to_number = rf"""(?s)((?:"(?:[^"\\]|\\.)*"|[^"])*?)({_LONG_NUMBER})"""
        marked = f"""regexp_replace(plain || '{end}', {literal(up_to_number)}, '\\1"{self._mark}\\2"', 'g')"""
        candidates = r"(?:^|[:,\[])\s*-?[0-9][0-9.]{16}"
        self._cursor.run(
            f"UPDATE {self._table} SET exact = left({marked}, -{len(end) + len(self._mark) + 2}) WHERE regexp_matches(plain, '{candidates}')"
        )

    def _narrow(self, select: str) -> None:
        def inside(column: str) -> str:
            value = Value(column, JSON).follow(parse_path(select))
            assert value
            return value.sql

        def items(column: str) -> str:
            # A null `exact` must give no item: unnests side by side are as long as the longest.
            found = inside(column)
            elements = f"WHEN json_type({found}) = 'ARRAY' THEN json_extract({found}, '$[*]')"
            return f"unnest(CASE {elements} WHEN {found} IS NOT NULL THEN [{found}] END)"

        if self._cursor.run(f"FROM {self._table} WHERE {inside('plain')} IS NULL LIMIT 1"):
            raise NodeError(f"select: Path {select} is not in the JSON.")
        self._replace(
            f"SELECT {items('plain')} AS plain, {items('exact')} AS exact, file FROM {self._table}"
            f" WHERE json_type({inside('plain')}) <> 'NULL'"
        )

    def _replace(self, select: str) -> None:
        self._cursor.run(f"CREATE OR REPLACE TEMP TABLE {self._table} AS {select}")

    def _plan(self, shape: Structure, source: str, value: str, name: str, depth: int) -> Callable[[str], str]:
        """Lists the leaves to prove, and returns what builds the typed value once they are."""
        if isinstance(shape, list):
            item = f"item{depth}"
            make = self._plan(shape[0], f"(SELECT unnest({value}) AS {item} FROM {source})", item, name, depth + 1)
            return lambda sql: f"list_transform({sql}, lambda {item}: {make(item)})"
        if isinstance(shape, dict):
            makers = {
                key: self._plan(each, source, f"struct_extract({value}, {literal(key)})", f"{name}.{key}", depth)
                for key, each in shape.items()
            }

            def pack(sql: str) -> str:
                fields = (
                    f"{identifier(key)} := {make(f'struct_extract({sql}, {literal(key)})')}"
                    for key, make in makers.items()
                )
                return f"CASE WHEN {sql} IS NOT NULL THEN struct_pack({', '.join(fields)}) END"

            return pack
        if shape == "JSON":
            return lambda sql: f"""CAST(regexp_replace({sql}, '"{self._mark}([^"]*)"', '\\1', 'g') AS JSON)"""
        if shape in ("BOOLEAN", "NULL"):
            return lambda sql: sql

        def unmarked(sql: str) -> str:
            return sql if shape == "VARCHAR" else f"replace({sql}, '{self._mark}', '')"

        leaf = TextColumn(name, unmarked(value), self._dates if shape == "VARCHAR" else JSON_NUMBERS)
        self._leaves[source].append(leaf)
        return lambda sql: (
            leaf.typed(unmarked(sql)) if leaf.spelling or shape == "VARCHAR" else f"CAST({unmarked(sql)} AS JSON)"
        )


def _simplified(shape: Structure, depth: int) -> Structure:
    """Leaves as JSON what a struct can't hold well."""
    if isinstance(shape, str):
        return shape
    if depth > DEEPEST_TYPED:
        return "JSON"
    if isinstance(shape, list):
        return [_simplified(shape[0], depth + 1)]
    if len(shape) > MOST_NESTED_KEYS or unique_names(list(shape)) != list(shape):
        return "JSON"
    return {key: _simplified(each, depth + 1) for key, each in shape.items()}


def _paths(shape: Structure) -> Iterator[str]:
    if isinstance(shape, list):
        yield from _paths(shape[0])
    elif isinstance(shape, dict):
        for key, inner in shape.items():
            yield key
            yield from (f"{key}.{path}" for path in _paths(inner))


def _as_text(shape: Structure) -> Structure:
    if isinstance(shape, list):
        return [_as_text(shape[0])]
    if isinstance(shape, dict):
        return {key: _as_text(each) for key, each in shape.items()}
    return shape if shape in ("JSON", "BOOLEAN") else "VARCHAR"
