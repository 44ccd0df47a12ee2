"""`FROM {{ path }}`: brings a source's files within DuckDB's reach, and hands them to their format's reader."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import count
from pathlib import Path, PurePosixPath

from querylane_tui.core.connectors.filesystems.base import AccessDenied
from querylane_tui.core.connectors.formats.file_set import DataFile, FileSet
from querylane_tui.core.connectors.formats.folders import keys_under_wildcards, with_folder_columns
from querylane_tui.core.connectors.formats.registry import FORMATS, PACKED_SUFFIXES, format_to_read
from querylane_tui.core.connectors.formats.stray_rows import NO_ROWS
from querylane_tui.core.connectors.resources import SourceFiles, plain_path
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.problems import NodeError
from querylane_tui.core.wording import one_of
from querylane_tui.store.records import Provenance, Readings


class FileReader:
    def __init__(
        self,
        cursor: Cursor,
        source: SourceFiles,
        scratch: Path,
        notes: list[str],
        readings: Readings,
        *,
        filename_as: str = "filename",
        are_replies: bool = False,
    ) -> None:
        self.provenance = Provenance()
        """What is known about the columns, once the files have been read."""
        self._cursor = cursor
        self._source = source
        self._settings = source.settings
        self._scratch = scratch
        self._notes = notes
        self._readings = readings
        self._filename = filename_as if source.settings.filename else None
        self._are_replies = are_replies
        self._numbers = count()
        self._names = list(source.required)

    def paths_by_name(self) -> dict[str, str]:
        return {name: str(path) for name, path in self._paths.items()}

    def select(self) -> str:
        """Returns a query of the typed rows. Raises NodeError."""
        try:
            return self._read()
        except OSError as error:
            raise NodeError(f"Can't read {self._settings.path}: {error.strerror}.") from error

    def _read(self) -> str:
        settings = self._settings
        files = [file for name, path in self._paths.items() for file in self._data_files(name, path)]
        if not files:
            self._notes.append(f"{settings.path} has no bytes, and so no rows.")
        files = [file for file in files if not self._says_that_it_is_empty(file)]
        if not files:
            return "SELECT NULL::VARCHAR AS value WHERE false"
        formats = sorted({file.format for file in files})
        if len({FORMATS[name].family for name in formats}) > 1:
            raise NodeError(f"{settings.path} matches files of different formats: {', '.join(formats)}.")
        keys = []
        if formats != ["parquet"] and self._source.is_a_glob:
            keys = keys_under_wildcards(self._source.pattern, self._names)
        filename = self._filename or ("#file" if keys else None)
        file_set = FileSet(
            settings.path,
            files,
            settings,
            filename,
            self._cursor,
            self._new_scratch_file,
            self._notes,
            keys,
            dict(self._readings),
            self._are_replies,
        )
        select = FORMATS[formats[0]].read(file_set)
        if keys:
            select = with_folder_columns(file_set, select, keys, keeps_filename=bool(self._filename))
        self.provenance = file_set.provenance
        self._readings.update(file_set.readings)
        return select

    def _says_that_it_is_empty(self, file: DataFile) -> bool:
        """A report may have a line such as `No data available` in the place of its table."""
        if self._settings.notes != "leave_out" or file.format not in ("csv", "tsv") or file.path.stat().st_size > 100:
            return False
        line = file.path.read_text("utf-8-sig", errors="replace").strip()
        is_that_note = "\n" not in line and NO_ROWS.fullmatch(line) is not None
        if is_that_note:
            self._notes.append(f"{file.name} has only the note '{line}'.")
        return is_that_note

    def _data_files(self, name: str, path: Path) -> Iterator[DataFile]:
        """Yields the file, or those that are packed in it. One of no bytes has no rows."""
        if not path.stat().st_size:
            return
        if not name.lower().endswith(PACKED_SUFFIXES):
            yield DataFile(name, path, self._format(name))
            return
        from querylane_tui.core.connectors.formats import archives

        with path.open("rb") as file:
            for inner, chunks in archives.pieces_of(name, file, self._settings.member):
                format = self._format(inner)
                # Parquet's reader takes the columns of folders from the path, and calamine the format from its end.
                copy = self._new_scratch_file() / plain_path(name).with_name(f"data{FORMATS[format].suffixes[0]}")
                copy.parent.mkdir(parents=True)
                has_lines = format in ("csv", "tsv", "jsonl")
                archives.save(inner, chunks, copy, self._cursor.check_cancelled, has_lines=has_lines)
                if copy.stat().st_size:
                    yield DataFile(inner, copy, format)

    def _refuse_a_delta_table(self) -> None:
        """Its folder also has the files that its log has removed, whose rows would be read twice."""
        names = (name for name in self._names if format_to_read(name) == "parquet")
        folders = {
            folder
            for name in {name.rpartition("/")[0] for name in names}
            for folder in PurePosixPath(f"{name or '.'}/_").parents
        }
        for folder in sorted(folder for folder in folders if "=" not in folder.name and folder.name != "_delta_log"):
            with suppress(AccessDenied):  # the keys may be for the folders below it alone
                if self._source.filesystem.is_folder(str(folder / "_delta_log")):
                    raise NodeError(
                        f"{folder}/ is a Delta table, whose files also hold rows that it has since deleted or changed."
                        " Export it as plain Parquet, and read that."
                    )

    @cached_property
    def _paths(self) -> dict[str, Path]:
        """Where DuckDB can read each file, by the name that the user knows."""
        source = self._source
        if source.is_a_glob:
            self._refuse_a_delta_table()
        paths = {name: source.copies.get(name) or source.filesystem.local_path(name) for name in self._names}
        elsewhere = [name for name, path in paths.items() if path is None]
        copies = source.download(elsewhere, self._new_scratch_file(), self._cursor.check_cancelled) if elsewhere else {}
        return {source.filesystem.label(name): self._reachable(path or copies[name]) for name, path in paths.items()}

    def _reachable(self, path: Path) -> Path:
        # DuckDB takes any path with `[`, `*` or `?` for a glob, so such a file gets a link with a plain name.
        if not re.search(r"[\[*?]", str(path)):
            return path
        stand_in = self._new_scratch_file() / plain_path(path.as_posix())
        stand_in.parent.mkdir(parents=True)
        stand_in.symlink_to(path)
        return stand_in

    def _new_scratch_file(self) -> Path:
        self._scratch.mkdir(parents=True, exist_ok=True)
        return self._scratch / str(next(self._numbers))

    def _format(self, name: str) -> str:
        if name.lower().endswith((".tar", ".tar.gz", ".tgz")):
            raise NodeError(f"{name} is a tar archive, which isn't read. Unpack it, or ask for a zip.")
        format = self._settings.format or format_to_read(name)
        if format is None:
            raise NodeError(f"The format of {name} isn't clear from its name. Set `format`: {one_of(FORMATS)}.")
        return format
