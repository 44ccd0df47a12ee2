"""JSON documents as one typed table."""

import codecs
import json
import re
import secrets
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from querylane_tui.core.connectors.formats.conventions import is_dotted, refuse_doubtful_years
from querylane_tui.core.connectors.formats.file_set import FileSet
from querylane_tui.core.connectors.formats.gaps import gaps_among
from querylane_tui.core.connectors.formats.header import MOST_COLUMNS, filename_column
from querylane_tui.core.connectors.formats.json_shapes import Structure, column_shapes, paths_in, with_text_leaves
from querylane_tui.core.connectors.formats.memory import Memory
from querylane_tui.core.connectors.formats.options import ReadOptions, is_text_type
from querylane_tui.core.connectors.formats.proof import TextColumn, prove
from querylane_tui.core.connectors.formats.refusals import is_a_refusal
from querylane_tui.core.connectors.formats.repeated_keys import rename_repeated_keys
from querylane_tui.core.connectors.formats.selection import copy_selected_array
from querylane_tui.core.connectors.formats.spellings import JSON_NUMBERS, date_spellings
from querylane_tui.core.connectors.formats.text import TextFile, copy_stream
from querylane_tui.core.local.casts import declared_cast
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.local.values import json_member_sql
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.paths import ValuePath, parse_path
from querylane_tui.core.sql.quoting import identifier, literal
from querylane_tui.store.records import Provenance

DEEPEST = 500
_LARGEST_ELEMENT = 32 * 2**20
_LARGEST_DOCUMENT = 256 * 2**20
_LARGEST_SELECTED_FROM = 2**30
_LONGEST_ERROR = 4096
_LONG_NUMBER = r"-?[0-9][0-9.]{16,}(?:[eE][-+]?[0-9]+)?"


@dataclass(frozen=True)
class Document:
    text: TextFile
    path: Path
    format: str
    largest: int
    is_selected: bool = False
    """Whether the file holds just the array that `select` names."""


def read_documents(files: FileSet) -> str:
    documents = [
        prepare(
            files.as_text(file),
            file.format == "jsonl",
            files.new_scratch_file(),
            files.cursor.check_cancelled,
        )
        for file in files.files
    ]
    if files.options.select:
        documents = [_selected(each, parse_path(files.options.select), files) for each in documents]
    elif not files.are_replies:
        for document in documents:
            _refuse_a_saved_error(document)
    memory = Memory(files.readings, files.options)
    table = DocumentTable(files.cursor, documents, files.options, memory)
    files.note_read([f"{document.text.encoding} JSON" for document in documents])
    files.provenance = Provenance(from_json=True, keys_are_columns=True)
    if len(documents) > 1:
        fields = table.fields_by_file()
        for name, keys in fields.items():
            memory.require_known_keys(name, keys)
        files.provenance.gaps = gaps_among(fields)
    select = table.select(files)
    files.notes += table.notes
    return select


def _refuse_a_saved_error(document: Document) -> None:
    """A script that saves an API's replies may have saved its refusal."""
    if document.format != "unstructured" or document.path.stat().st_size > _LONGEST_ERROR:
        return
    try:
        found = json.loads(document.path.read_bytes())
    except (ValueError, RecursionError):
        return
    if is_a_refusal(found):
        raise NodeError(
            f"{document.text.name} holds an error in the place of rows: {json.dumps(found)[:80]}. Fetch it again."
            " If it is a record, put it in an array."
        )


def _selected(document: Document, path: ValuePath, files: FileSet) -> Document:
    files.cursor.check_cancelled()
    if document.format == "array" and isinstance(path[0], int) and _starts_with_an_object(document.path):
        # As in `[{"page": 1}, [...]]`, the position is one in the document, since an object has none.
        largest = min(max(document.path.stat().st_size + 1, _LARGEST_ELEMENT), _LARGEST_DOCUMENT)
        document = Document(document.text, document.path, "unstructured", largest)
    if document.format != "unstructured" or document.path.stat().st_size > _LARGEST_SELECTED_FROM:
        return document
    copy = files.new_scratch_file()
    longest = copy_selected_array(document.path, path, copy)
    if longest is None:
        return document
    return Document(document.text, copy, "array", max(longest + 1, _LARGEST_ELEMENT), is_selected=True)


def _starts_with_an_object(array: Path) -> bool:
    with array.open("rb") as file:
        return re.match(rb"\s*\[\s*\{", file.read(4096)) is not None


def prepare(text: TextFile, is_lines: bool, copy: Path, check_cancelled: Callable[[], None]) -> Document:
    """Looks at both ends of the file, because DuckDB misreads a BOM and doesn't notice an array that is cut short."""
    path = text.path
    size = text.path.stat().st_size
    with path.open("rb") as file:
        head = file.read(4096)
        file.seek(max(size - 4096, 0))
        tail = file.read().rstrip()
    if head.startswith(codecs.BOM_UTF8) or (is_lines and re.search(rb"\r[^\n]", head)):
        head = head.removeprefix(codecs.BOM_UTF8)
        path = copy
        with (
            text.path.open(encoding="utf-8-sig", errors="surrogateescape") as lines,
            copy.open("w", encoding="utf-8", errors="surrogateescape", newline="") as target,
        ):
            copy_stream(lines, target, check_cancelled)
    is_lines = is_lines and not _is_one_array(path, head)
    is_array = head.lstrip().startswith(b"[") and not is_lines
    is_empty = not head.strip() and size < 4096 and not is_lines
    if is_empty or (is_array and not tail.endswith(b"]")):
        raise NodeError(_complaint(text, is_lines) or f"{text.name} is cut short.")
    if is_array:
        return Document(text, path, "array", _LARGEST_ELEMENT)
    if is_lines:
        return Document(text, path, "newline_delimited", _LARGEST_ELEMENT)
    largest = max(size + 1, _LARGEST_ELEMENT)
    return Document(text, path, "unstructured", min(largest, _LARGEST_DOCUMENT))


def _is_one_array(path: Path, head: bytes) -> bool:
    """Whether a file that is named as JSON Lines holds an array of rows, and not an array on each line."""
    if not head.lstrip().startswith(b"["):
        return False
    with path.open("rb") as file:
        lines = filter(bytes.strip, iter(lambda: file.readline(_LARGEST_ELEMENT), b""))
        first = next(lines).strip()
        if next(lines, None) is None:
            return first[1:].lstrip().startswith(b"{")
    try:
        json.loads(first)
    except (ValueError, RecursionError):
        return True
    return False


def _refuse_a_huge_document(document: Document) -> None:
    """DuckDB would fill its whole buffer first."""
    if document.format != "unstructured" or document.path.stat().st_size <= document.largest:
        return
    with document.path.open("rb") as file:
        if not any(b"\n" in file.read(2**20) for _ in range(document.largest >> 20)):
            raise NodeError(_too_large(document))


def _too_large(document: Document) -> str:
    advice = " If its rows are inside it, name them with `select`." if document.format == "unstructured" else ""
    return f"{document.text.name} has a row of more than {document.largest >> 20:,} MB.{advice}"


def _complaint(text: TextFile, is_lines: bool) -> str | None:
    """Says what is wrong with a JSON file. It uses Python's parser, which knows the line, as DuckDB's doesn't."""
    if text.path.stat().st_size > _LARGEST_ELEMENT and not is_lines:
        return None
    with text.open() as file:
        for number, part in enumerate(text.lines(file) if is_lines else [file.read()]):
            try:
                if part.strip() or not is_lines:
                    json.loads(part, parse_int=str)
            except json.JSONDecodeError as error:
                line = number + 1 if is_lines else error.lineno
                return f"{text.name}:{line}: Not valid JSON: {_cause_of(error, part)}."
            except RecursionError:
                return f"{text.name} is nested more than {DEEPEST} deep."
    return None


def _cause_of(error: json.JSONDecodeError, text: str) -> str:
    if text.lstrip().startswith("<"):
        return "It is HTML or XML"
    if not text.strip():
        return "The file is empty"
    if error.pos >= len(text.rstrip()):
        return "The file is cut short"
    if error.msg == "Extra data" and text[error.pos] == "[":
        return "Another array follows the first. `jq -s add` joins them"
    if error.msg.startswith("Unterminated"):
        return "A text has no closing quote, so the file may be cut short"
    return error.msg.removesuffix(" at")


class DocumentTable:
    def __init__(self, cursor: Cursor, documents: Sequence[Document], settings: ReadOptions, memory: Memory) -> None:
        self.notes: list[str] = []
        self._cursor = cursor
        self._settings = settings
        self._memory = memory
        self._dates = date_spellings(settings, short_years=False)
        self._mark = secrets.token_hex(8)
        self._table = f'temp."#json{self._mark}"'
        self._leaves: dict[str, list[TextColumn]] = defaultdict(list)
        self._first_file = documents[0].text.name
        self._load(documents)
        self.notes += rename_repeated_keys(cursor, self._table)
        self._protect_long_numbers()
        if settings.select and not all(document.is_selected for document in documents):
            self._narrow(settings.select)

    def fields_by_file(self) -> dict[str, list[str]]:
        """Returns the keys, and the paths inside them, of each file that has rows. Call it before `select`."""
        examples = _one_of_each_shape(self._table, "starts_with(ltrim(plain), '{')")
        structures = self._cursor.run(f"SELECT file, json_group_structure(plain) FROM {examples} GROUP BY file")
        return {file: list(paths_in(json.loads(structure))) for file, structure in structures}

    def select(self, files: FileSet) -> str:
        """Returns a query of the typed rows, with a column for each key."""
        structure, has_rows = self._structure()
        self._memory.require_known_keys(self._first_file, list(structure))
        self._memory.note_keys(list(structure))
        names = self._memory.names_of(list(structure))
        shapes = column_shapes(structure)
        # By way of a struct, an object would gain the others' keys.
        for key, name in zip(structure, names, strict=True):
            is_declared = self._settings.types.get(name, "").upper() == "JSON" and not isinstance(shapes[key], str)
            if self._memory.stays_json(name, is_mixed=structure[key] == "JSON") or is_declared:
                shapes[key] = "JSON"
        self._split_into_columns(shapes, names)
        columns = [f"c{number}" for number in range(len(shapes))]
        builders = [
            self._plan(shape, self._table, column, key, 0)
            for column, (key, shape) in zip(columns, shapes.items(), strict=True)
        ]
        self._prove_leaves()
        values = {name: build(column) for name, build, column in zip(names, builders, columns, strict=True)}
        inner = {leaf.name for leaves in self._leaves.values() for leaf in leaves} - values.keys()
        for name, type in files.options_for(names).types.items():
            if name in inner:
                if not is_text_type(type):
                    raise NodeError(f"types: {name} is inside an object, where it can only be VARCHAR. Cast it in SQL.")
                continue
            if has_rows and name not in values:
                self.notes.append(f"No object has the key {name}, which `types` names, so its column is null.")
            if structure.get(name) == "VARCHAR" and is_text_type(type):
                values[name] = columns[names.index(name)]
            values[name] = declared_cast(self._cursor, self._table, name, values.get(name, "NULL::VARCHAR"), type)
        picked = [f"{value} AS {identifier(name)}" for name, value in values.items()] or ["NULL::VARCHAR AS value"]
        if files.filename:
            picked.append(filename_column("file", files.filename, values))
        return f"SELECT {', '.join(picked)} FROM {self._table}"

    def _structure(self) -> tuple[dict[str, Structure], bool]:
        """Returns the shape of each key's values, and whether there are any rows."""
        found, rows = self._cursor.one(
            f"SELECT json_group_structure({_as_object('plain')}), count(*) FROM {_one_of_each_shape(self._table)}"
        )
        if not rows:
            return {}, False
        structure = json.loads(found)
        if not isinstance(structure, dict):
            return {}, True
        if len(structure) > MOST_COLUMNS:
            raise NodeError(f"The objects have more than {MOST_COLUMNS:,} different keys.")
        return structure, True

    def _split_into_columns(self, shapes: Mapping[str, Structure], names: Sequence[str]) -> None:
        """Replaces the table of documents with one whose columns `c0`, `c1` and so on hold each key's text."""
        # `from_json` ignores case, so the keys that had to be renamed are taken out one by one.
        together = {key: with_text_leaves(shapes[key]) for key, name in zip(shapes, names, strict=True) if key == name}
        parsed = "NULL"
        if together:
            parsed = f"from_json(doc, {literal(json.dumps(together))})"
        columns = ["file"]
        for number, key in enumerate(shapes):
            if key in together:
                value = f"struct_extract(parsed, {literal(key)})"
            else:
                pointer = "/" + key.replace("~", "~0").replace("/", "~1")
                value = f"from_json(json_extract(doc, {literal(pointer)}), {literal(json.dumps(with_text_leaves(shapes[key])))})"
            columns.append(f"{value} AS c{number}")
        documents = f"SELECT {_as_object('coalesce(exact, plain)')} AS doc, file FROM {self._table}"
        self._replace(f"SELECT {', '.join(columns)} FROM (SELECT doc, file, {parsed} AS parsed FROM ({documents}))")

    def _prove_leaves(self) -> None:
        for source, leaves in self._leaves.items():
            prove(self._cursor, source, leaves)
            for leaf in leaves:
                earlier = self._memory.convention(leaf.name, "")
                if leaf.spelling and leaf.rival and earlier:
                    leaf.spelling = leaf.rival if leaf.rival.convention == earlier else leaf.spelling
                    leaf.rival = None
                if leaf.rival and leaf.family == "date" and not is_dotted(leaf):
                    self.notes.append(
                        f"Dates such as {leaf.seen[0]} stayed text, as no value shows which is the day. Set `date_format`."
                    )
                    leaf.keep_as_text()
                refuse_doubtful_years(self._cursor, source, leaf, self._settings)
                self._memory.note(leaf)

    def _load(self, documents: Sequence[Document]) -> None:
        self._cursor.run(f"CREATE TEMP TABLE {self._table} (plain JSON, exact JSON, file VARCHAR, is_selected BOOLEAN)")
        for document in documents:
            _refuse_a_huge_document(document)
            options = f"format = '{document.format}', maximum_object_size = {document.largest}, compression = 'none'"
            try:
                objects = f"read_json_objects({literal(str(document.path))}, {options})"
                self._cursor.run(
                    f"INSERT INTO {self._table} SELECT json, NULL, {literal(document.text.name)}, {document.is_selected}"
                    f" FROM {objects}"
                )
            except NodeError as error:
                complaint = _complaint(document.text, document.format == "newline_delimited")
                if not complaint and "maximum_object_size" in str(error):
                    complaint = _too_large(document)
                raise NodeError(complaint or str(error).replace(str(document.path), document.text.name)) from error
        outside_strings = r"""regexp_replace(plain, '"(?:[^"\\]|\\.)*"|[^][{}"]', '', 'g')"""
        if self._cursor.run(
            f"FROM {self._table} WHERE CASE WHEN strlen(plain) > {2 * DEEPEST} AND regexp_matches(plain, '[]}}](?:\\s*[]}}]){{{DEEPEST}}}')"
            f" THEN regexp_matches({outside_strings}, '[]}}]{{{DEEPEST}}}') END LIMIT 1"
        ):
            raise NodeError(f"The JSON is nested more than {DEEPEST} deep.")

    def _protect_long_numbers(self) -> None:
        """Turns long numbers into marked strings in the column `exact`, because DuckDB's parser would round them to
        doubles.
        """
        end = " " + "0" * 17  # a last match, so that no search starts inside a string
        number = _LONG_NUMBER
        candidates = r"(?:^|[:,\[])\s*-?[0-9][0-9.]{16}"
        # In a column of text, `1.10` must stay as it is written too.
        if texts := [re.escape(name.rpartition(".")[2]) for name in self._memory.names if self._memory.was_text(name)]:
            number += r"|-?[0-9]+\.[0-9]+(?:[eE][-+]?[0-9]+)?"
            candidates += rf'|(?i:"(?:{"|".join(texts)})")\s*:\s*-?[0-9]+\.'
        up_to_number = rf"""(?s)((?:"(?:[^"\\]|\\.)*"|[^"])*?)({number})"""
        marked = f"""regexp_replace(plain || '{end}', {literal(up_to_number)}, '\\1"{self._mark}\\2"', 'g')"""
        exact = f"left({marked}, -{len(end) + len(self._mark) + 2})"
        self._cursor.run(f"UPDATE {self._table} SET exact = {exact} WHERE regexp_matches(plain, {literal(candidates)})")

    def _narrow(self, select: str) -> None:
        def inside(column: str) -> str:
            for step in parse_path(select):
                column = json_member_sql(column, step)
            return column

        def items(column: str) -> str:
            # A null `exact` must give no item: unnests side by side are as long as the longest.
            found = inside(column)
            elements = f"WHEN json_type({found}) = 'ARRAY' THEN json_extract({found}, '$[*]')"
            return (
                f"unnest(CASE WHEN is_selected THEN [{column}] {elements} WHEN {found} IS NOT NULL THEN [{found}] END)"
            )

        if self._cursor.run(f"FROM {self._table} WHERE NOT is_selected AND {inside('plain')} IS NULL LIMIT 1"):
            raise NodeError(f"select: Path {select} is not in the JSON.")
        self._replace(
            f"SELECT {items('plain')} AS plain, {items('exact')} AS exact, file FROM {self._table}"
            f" WHERE is_selected OR json_type({inside('plain')}) <> 'NULL'"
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
            # A number among a text column's strings mustn't put quotes round them.
            as_text = " ->> '$'" if self._memory.was_text(name) else ""
            return lambda sql: (
                f"""(CAST(regexp_replace({sql}, '"{self._mark}([^"]*)"', '\\1', 'g') AS JSON){as_text})"""
            )
        if shape in ("BOOLEAN", "NULL"):
            return lambda sql: sql

        declared = self._settings.types.get(name, "")
        is_typed = self._memory.had_a_type(name) and not is_text_type(declared) and declared.upper() != "JSON"

        def unmarked(sql: str) -> str:
            if shape == "VARCHAR":
                # Some programs write "" for a date that there isn't.
                return f"nullif({sql}, '')" if is_typed else sql
            return f"replace({sql}, '{self._mark}', '')"

        spellings = self._memory.candidates(name, self._dates if shape == "VARCHAR" else JSON_NUMBERS)
        is_declared_text = "." in name and is_text_type(declared)
        leaf = TextColumn(name, unmarked(value), [] if is_declared_text else spellings)
        is_text = shape == "VARCHAR" or is_declared_text or self._memory.was_text(name)
        self._leaves[source].append(leaf)

        def typed(sql: str) -> str:
            if leaf.spelling or is_text:
                return leaf.typed(unmarked(sql))
            return f"CAST({unmarked(sql)} AS JSON)"

        return typed


def _one_of_each_shape(table: str, among: str = "true") -> str:
    """Returns a query of each file's first document of each shape.

    `json_group_structure` keeps all that it has parsed.
    """
    firsts = f"SELECT min(rowid) FROM {table} WHERE {among} GROUP BY file, json_structure(plain)"
    return f"(SELECT plain, file FROM {table} WHERE rowid IN ({firsts}) ORDER BY rowid)"


def _as_object(document: str) -> str:
    """Wraps a document that isn't an object, so that it becomes the column `value`."""
    return f"if(starts_with(ltrim({document}), '{{'), {document}, json_object('value', {document}))"
