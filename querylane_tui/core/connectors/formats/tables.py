"""Turns sheets of text into one typed table."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, islice

from querylane_tui.core.connectors.formats.conventions import settle_conventions, why_text
from querylane_tui.core.connectors.formats.decorations import undecorated
from querylane_tui.core.connectors.formats.delimited import Sheet
from querylane_tui.core.connectors.formats.header import filename_column
from querylane_tui.core.connectors.formats.memory import Memory
from querylane_tui.core.connectors.formats.options import ReadOptions, is_text_type
from querylane_tui.core.connectors.formats.proof import TextColumn, prove
from querylane_tui.core.connectors.formats.records import lines_in, records_in
from querylane_tui.core.connectors.formats.spellings import (
    DURATION,
    NUMBERS,
    cell_spellings,
    date_spellings,
    or_in_iso_form,
)
from querylane_tui.core.connectors.formats.stray_rows import FIRST_NAMES
from querylane_tui.core.local.casts import declared_cast
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.problems import NodeError, unknown
from querylane_tui.core.sql.quoting import Scalar, identifier, literal
from querylane_tui.core.wording import counted

_DEFAULT_LINE_BYTES = 2_000_000


class Miscounted(Exception):
    """The rows that DuckDB found aren't as many as the files' records."""


class SheetTable:
    """Types the columns of some sheets.

    Sheets with one delimiter share their conventions, so a European file can lie beside an American one.
    """

    def __init__(
        self, cursor: Cursor, sheets: Sequence[Sheet], settings: ReadOptions, memory: Memory, *, filename: str | None
    ) -> None:
        self.notes: list[str] = []
        self._filename = filename
        self._cursor = cursor
        self._settings = settings
        self._memory = memory
        self._runs = [list(run) for _, run in groupby(sheets, _layout)]
        self._names: dict[str, str] = {}
        for run in self._runs:
            self._names |= {name.lower(): name for name in run[0].header.names if name.lower() not in self._names}
        for name in settings.types:
            if name not in self._names.values():
                raise NodeError(f"types: {unknown('column', name, self._names.values())}")
        self._ids = {key: f"c{number}" for number, key in enumerate(self._names)}
        self._columns = {
            delimiter: self._prove(delimiter) for delimiter in dict.fromkeys(sheet.delimiter for sheet in sheets)
        }
        self._reconcile()
        for delimiter, columns in self._columns.items():
            for column in columns.values():
                memory.note(column, delimiter)

    def select(self) -> str:
        rows = " UNION ALL BY NAME ".join(map(self._typed, self._runs))
        named = {name.lower() for run in self._runs for name in set(run[0].header.names) - run[0].header.unnamed}
        picked = []
        for key, name in self._names.items():
            filled = any(columns[key].seen for columns in self._columns.values())
            value = self._ids[key] if filled else "NULL::VARCHAR"
            if name in self._settings.types:
                value = declared_cast(self._cursor, f"({rows})", name, value, self._settings.types[name])
            if filled or key in named:
                picked.append(f"{value} AS {identifier(name)}")
        if self._filename:
            picked.append(filename_column("filename", self._filename, self._names))
        return f"SELECT {', '.join(picked)} FROM ({rows})"

    def _texts(self, run: Sequence[Sheet]) -> str:
        sheet = run[0]
        ids = [self._ids[name.lower()] for name in sheet.header.names]
        options: dict[str, Scalar] = {
            "auto_detect": False,
            "strict_mode": True,
            "hive_partitioning": False,
            "compression": "none",
            "quote": '"',
            "escape": '"',
            "delim": "," if sheet.tidied else sheet.delimiter,
            "header": sheet.header.is_a_row or sheet.tidied,
            "allow_quoted_nulls": len(ids) > 1,  # alone on its line, `""` is a null and not an empty row
            "max_line_size": max(_DEFAULT_LINE_BYTES, *(each.longest_row for each in run)),
        }
        columns = ", ".join(f"{each}: 'VARCHAR'" for each in ids)
        settings = ", ".join(f"{name} = {literal(value)}" for name, value in options.items())
        return f"read_csv({literal([str(each.path) for each in run])}, columns = {{{columns}}}, {settings})"

    def _cell(self, key: str) -> str:
        value = self._ids[key]
        nulls = self._settings.null or []
        if any(len(run[0].header.names) == 1 for run in self._runs):
            nulls = [*nulls, ""]
        if nulls:
            return f"if(trim({value}) IN {literal(nulls)}, NULL, {value})"
        return value

    def _prove(self, delimiter: str) -> dict[str, TextColumn]:
        runs = [run for run in self._runs if run[0].delimiter == delimiter]
        absent = f"SELECT {', '.join(f'NULL::VARCHAR AS {each}' for each in self._ids.values())} WHERE false"
        parts = [f"FROM {self._texts(run)}" for run in runs]
        if len(self._runs) > 1:
            parts.append(absent)
        source = f"({' UNION ALL BY NAME '.join(parts)})"
        as_text = {name.lower() for name, type in self._settings.types.items() if is_text_type(type)}
        marked_as_text = {name.lower() for run in runs for sheet in run for name in sheet.text_columns}
        durations = {name.lower() for run in runs for sheet in run for name in sheet.duration_columns}
        fractions = {name.lower() for run in runs for sheet in run for name in sheet.fraction_columns}
        columns = {}
        for key, name in self._names.items():
            if key in as_text:
                candidates = []
            elif key in durations:
                candidates = [DURATION]
            elif key in marked_as_text and not self._memory.had_numbers(name):
                candidates = date_spellings(self._settings)
            elif key in fractions:
                candidates = [each for each in cell_spellings(self._settings) if each.convention != ","]
            else:
                candidates = cell_spellings(self._settings)
            # A workbook's date cells may stand between dates that were typed as text.
            if delimiter == "cells" and self._settings.date_format:
                given = (each for each in candidates if each.date_format == self._settings.date_format)
                candidates = [*candidates, *(or_in_iso_form(each) for each in given if each.type == "DATE")]
            columns[key] = TextColumn(name, self._cell(key), self._memory.candidates(name, candidates))
        is_empty = f"coalesce({', '.join(self._ids.values())}) IS NULL"
        counts = f"[count(*), count(*) FILTER ({is_empty}), count(*) FILTER ({self._may_be_a_header(runs)})]"
        rows, empty_rows, headers = prove(self._cursor, source, list(columns.values()), counts)
        if headers:
            raise Miscounted
        self._require_every_record([sheet for run in runs for sheet in run], rows)
        if not rows:
            self._memory.require_a_known_header(runs[0][0].header.names)
        for run in runs if len(self._runs) > 1 else ():
            if all(lines_in(sheet.path, self._cursor.check_cancelled) <= 1 for sheet in run):
                self._memory.require_a_known_header(run[0].header.names, run[0].name)
        columns |= self._prove_undecorated(source, columns)
        settle_conventions(self._cursor, source, list(columns.values()), self._settings, delimiter, self._memory)
        empty_rows += sum(sheet.left_out_rows for run in runs for sheet in run)
        if empty_rows:
            self.notes.append(f"Left out {counted(empty_rows, 'empty row')}.")
        for key, column in columns.items():
            self.notes += self._notes_on(column, is_marked_as_text=key in marked_as_text)
        return columns

    def _may_be_a_header(self, runs: Sequence[Sequence[Sheet]]) -> str:
        """Returns a quick condition for the header's coming again. A tidied copy has left out those that are."""
        headers = {sheet.header for run in runs for sheet in run if not sheet.tidied and len(sheet.header.cells) > 1}
        named = ([each for each in zip(header.names, header.cells, strict=True) if each[1]] for header in headers)
        # It may come in another order, which moves any name to the last column.
        conditions = {
            f"{self._ids[each[-1][0].lower()]} IN ({', '.join(literal(cell) for _, cell in each)})"
            for each in named
            if each
        }
        for header in headers:
            first = islice(zip(header.names, header.cells, strict=True), FIRST_NAMES)
            conditions |= {f"{self._ids[name.lower()]} = {literal(cell)}" for name, cell in first if cell}
        return " OR ".join(sorted(conditions)) or "false"

    def _require_every_record(self, sheets: Sequence[Sheet], rows: int) -> None:
        """A tidied copy is regular. Where DuckDB has read a file as it is, it may have taken its lines another way."""
        if all(sheet.tidied for sheet in sheets):
            return
        headers = sum(sheet.header.is_a_row or sheet.tidied for sheet in sheets)
        # Between tabs, a value of several lines may as well be two stray quotes, which only the tidying tells.
        counts = [lines_in] if sheets[0].delimiter == "\t" else [lines_in, records_in]
        for count in counts:
            if sum(count(sheet.path, self._cursor.check_cancelled) for sheet in sheets) == rows + headers:
                return
        raise Miscounted

    def _prove_undecorated(self, source: str, columns: Mapping[str, TextColumn]) -> dict[str, TextColumn]:
        """Tries again, without padding or currency signs, for the columns that stayed text."""
        stripped = {
            key: undecorated(column, self._memory.currency(column.name))
            for key, column in columns.items()
            if not column.spelling
        }
        tried = {key: column for key, column in stripped.items() if column}
        if tried:
            prove(self._cursor, source, list(tried.values()))
        # A column of nothing but blanks is null, if it is known to have a type.
        return {
            key: column
            for key, column in tried.items()
            if column.spelling or (not column.seen and self._memory.had_a_type(column.name))
        }

    def _notes_on(self, column: TextColumn, *, is_marked_as_text: bool) -> Iterator[str]:
        if column.currency:
            yield f"Column {column.name} has amounts in {column.currency}, read as numbers."
        if column.spelling:
            if column.spelling.note:
                yield f"Column {column.name} has {column.spelling.note}."
        elif self._memory.was_text(column.name):
            spellings = cell_spellings(self._settings)
            if column.seen and any(all(map(each.looks_right, column.seen[:20])) for each in spellings):
                yield f"Column {column.name} stayed text, as in earlier deliveries. `types` gives it another type."
        elif (
            is_marked_as_text
            and column.seen
            and all(any(each.looks_right(value) for each in NUMBERS) for value in column.seen)
        ):
            yield f"Column {column.name} has numbers stored as text, and stayed text. `types` makes them numbers."
        elif column.name not in self._settings.types:
            yield from filter(None, [why_text(column)])

    def _reconcile(self) -> None:
        for key, name in self._names.items():
            filled = [columns[key] for columns in self._columns.values() if columns[key].seen]
            if len({(column.family, column.currency) for column in filled}) > 1:
                self.notes.append(f"Column {name} stayed text because the files don't agree on its type.")
                for column in filled:
                    column.keep_as_text()

    def _typed(self, run: Sequence[Sheet]) -> str:
        keys = [name.lower() for name in run[0].header.names]
        columns = self._columns[run[0].delimiter]
        values = []
        for key in keys:
            column = columns[key]
            value = column.typed(column.sql) if column.seen else "NULL"
            values.append(f"{value} AS {self._ids[key]}")
        if self._filename:
            values.append(f"{literal([sheet.name for sheet in run])}[file_index::BIGINT + 1] AS filename")
        filled = f"coalesce({', '.join(f'texts.{self._ids[key]}' for key in keys)}) IS NOT NULL"
        if any(columns[key].original for key in keys):  # where a space stands for nothing, a row of them is empty
            filled = f"regexp_matches(concat({', '.join(f'texts.{self._ids[key]}' for key in keys)}), '\\S')"
        return f"SELECT {', '.join(values)} FROM {self._texts(run)} AS texts WHERE {filled}"


def _layout(sheet: Sheet) -> object:
    return sheet.header.names, sheet.header.is_a_row, sheet.delimiter, sheet.tidied
