"""`FROM {{ path }}`: the product's reader."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from querylane_tui.core.connectors.files import documents
from querylane_tui.core.connectors.files.delimited import DelimitedFile, Sheet
from querylane_tui.core.connectors.files.gaps import gaps_among
from querylane_tui.core.connectors.files.parquet import columns_by_file, select_parquet
from querylane_tui.core.connectors.files.tables import SheetTable
from querylane_tui.core.connectors.files.text import TextFile, as_utf8
from querylane_tui.core.connectors.files.totals import without_totals
from querylane_tui.core.connectors.resource_settings import format_of
from querylane_tui.core.connectors.resources import SourceFiles
from querylane_tui.core.engines.duck.cursor import Cursor
from querylane_tui.core.problems import NodeError
from querylane_tui.core.wording import counted
from querylane_tui.store.records import Provenance

if TYPE_CHECKING:
    from querylane_tui.core.connectors.files.workbook_reading import WorkbookFile

_MOST_NOTES_OF_A_KIND = 10
_ALIKE = {"tsv": "csv", "jsonl": "json", "xlsx": "csv"}


class FileReader:
    def __init__(self, cursor: Cursor, source: SourceFiles, scratch: Path, notes: list[str]) -> None:
        self.provenance = Provenance()
        """Known once the files are read."""
        self._cursor = cursor
        self._source = source
        self._settings = source.settings
        self._scratch = scratch
        self._notes = notes
        self._numbers = count()
        self._stamps = source.required

    def paths(self) -> list[str]:
        return [str(path) for path in self._reachable.values()]

    def paths_by_name(self) -> dict[str, str]:
        return {self._source.name_of(path): str(link) for path, link in self._reachable.items()}

    def select(self) -> str:
        """A query of the typed rows. Raises NodeError."""
        formats = {self._format(path) for path in self._stamps}
        kinds = {_ALIKE.get(format, format) for format in formats}
        if len(kinds) > 1:
            raise NodeError(f"{self._settings.path} matches files of different formats: {', '.join(sorted(formats))}.")
        try:
            return {"csv": self._sheets, "json": self._documents, "parquet": self._parquet}[kinds.pop()]()
        except OSError as error:
            raise NodeError(f"Can't read {self._settings.path}: {error.strerror}.") from error

    @cached_property
    def _reachable(self) -> dict[Path, Path]:
        """DuckDB takes any path with `[`, `*` or `?` for a glob, so such a file is given a plain link."""
        found = {}
        for path in self._stamps:
            found[path] = path
            if re.search(r"[\[*?]", str(path)):
                found[path] = self._spare().with_suffix(re.sub(r"[^\w.]", "", path.suffix))
                found[path].symlink_to(path)
        return found

    def _spare(self) -> Path:
        self._scratch.mkdir(parents=True, exist_ok=True)
        return self._scratch / str(next(self._numbers))

    def _format(self, path: Path) -> str:
        if format := self._settings.format or format_of(path):
            return format
        raise NodeError(
            f"The format of {self._source.name_of(path)} isn't clear from its name. Set `format`: csv, tsv, json, jsonl, parquet or xlsx."
        )

    def _text(self, path: Path) -> TextFile:
        return as_utf8(
            self._source.name_of(path),
            self._reachable[path],
            self._settings.encoding,
            self._spare(),
            self._cursor.check_cancelled,
        )

    def _note_read(self, descriptions: Sequence[str]) -> None:
        paths = list(self._stamps)
        what = (
            self._source.name_of(paths[0])
            if len(paths) == 1
            else f"{counted(len(paths), 'file')} matching {self._settings.path}"
        )
        self._notes.append(f"Read {what} as {' and '.join(dict.fromkeys(descriptions))}.")

    def _note_gaps(self, columns_by_file: Mapping[str, Collection[str]]) -> None:
        self.provenance.gaps = gaps = gaps_among(columns_by_file)
        notes = [f"Column {column} is not in {files}, where it is null." for column, files in sorted(gaps.items())]
        self._notes += _first_few(notes)

    def _sheets(self) -> str:
        files = [self._sheet_file(path) for path in self._stamps]
        try:
            return self._sheet_table([file.as_it_is() for file in files])
        except NodeError as error:
            if error.__cause__ is None:  # ours; DuckDB's means that some row is irregular
                raise
            return self._sheet_table([file.tidied() for file in files])

    def _sheet_file(self, path: Path) -> "DelimitedFile | WorkbookFile":
        if self._format(path) == "xlsx":
            from querylane_tui.core.connectors.files.workbook_reading import WorkbookFile

            return WorkbookFile(
                self._source.name_of(path), path, self._settings, self._spare, self._cursor.check_cancelled
            )
        is_tsv = self._format(path) == "tsv"
        return DelimitedFile(self._text(path), self._settings, is_tsv, self._spare(), self._cursor.check_cancelled)

    def _sheet_table(self, sheets: Sequence[Sheet]) -> str:
        if self._settings.totals != "keep":
            sheets = [without_totals(sheet, self._spare, self._cursor.check_cancelled) for sheet in sheets]
        try:
            table = SheetTable(self._cursor, sheets, self._settings)
            select = table.select()
        except NodeError as error:
            raise NodeError(f"{self._settings.path}: {error}") from error.__cause__
        self._note_read([sheet.description for sheet in sheets])
        titled = [
            f"Skipped {counted(sheet.header.above, 'row')} above the table in {sheet.name}."
            for sheet in sheets
            if sheet.header.above
        ]
        own = [note for sheet in sheets for note in sheet.notes]
        self._notes += [*_first_few(titled), *_first_few(own), *table.notes]
        self._note_gaps({sheet.name: set(sheet.header.names) - sheet.header.unnamed for sheet in sheets})
        return select

    def _documents(self) -> str:
        found = [
            documents.prepare(
                self._text(path), self._format(path) == "jsonl", self._spare(), self._cursor.check_cancelled
            )
            for path in self._stamps
        ]
        table = documents.DocumentTable(self._cursor, found, self._settings)
        self._note_read([f"{document.text.encoding} JSON" for document in found])
        self.provenance = Provenance(from_json=True, keys_are_columns=True)
        if len(found) > 1:
            self.provenance.gaps = gaps_among(table.fields_by_file())
        select = table.select(self._settings.types, filename=self._settings.filename)
        self._notes += table.notes
        return select

    def _parquet(self) -> str:
        files = self.paths_by_name()
        select = select_parquet(self._cursor, files, self._settings.types, filename=self._settings.filename)
        self._note_read(["Parquet"])
        if len(files) > 1:
            self._note_gaps(columns_by_file(self._cursor, files))
        return select


def _first_few(notes: list[str]) -> list[str]:
    others = len(notes) - _MOST_NOTES_OF_A_KIND
    return notes if others <= 0 else [*notes[:_MOST_NOTES_OF_A_KIND], f"… and {others:,} more such notes."]
