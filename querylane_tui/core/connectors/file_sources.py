"""`FROM {{ path }}`: brings a source's files within DuckDB's reach, and hands them to their format's reader."""

import re
from functools import cached_property
from itertools import count
from pathlib import Path

from querylane_tui.core.connectors.formats.file_set import DataFile, FileSet
from querylane_tui.core.connectors.formats.folders import keys_under_wildcards, with_folder_columns
from querylane_tui.core.connectors.formats.registry import FORMATS, format_of
from querylane_tui.core.connectors.resources import SourceFiles, plain_path
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.problems import NodeError
from querylane_tui.core.wording import one_of
from querylane_tui.store.records import Provenance


class FileReader:
    def __init__(
        self, cursor: Cursor, source: SourceFiles, scratch: Path, notes: list[str], *, filename_as: str = "filename"
    ) -> None:
        self.provenance = Provenance()
        """What is known about the columns, once the files have been read."""
        self._cursor = cursor
        self._source = source
        self._settings = source.settings
        self._scratch = scratch
        self._notes = notes
        self._filename = filename_as if source.settings.filename else None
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
        files = [DataFile(name, path, self._format(name)) for name, path in self._paths.items()]
        formats = sorted({file.format for file in files})
        if len({FORMATS[name].family for name in formats}) > 1:
            raise NodeError(f"{settings.path} matches files of different formats: {', '.join(formats)}.")
        keys = []
        if formats != ["parquet"] and self._source.is_a_glob:
            keys = keys_under_wildcards(self._source.pattern, self._names)
        filename = self._filename or ("#file" if keys else None)
        file_set = FileSet(
            settings.path, files, settings, filename, self._cursor, self._new_scratch_file, self._notes, keys
        )
        select = FORMATS[formats[0]].read(file_set)
        if keys:
            select = with_folder_columns(file_set, select, keys, keeps_filename=bool(self._filename))
        self.provenance = file_set.provenance
        return select

    @cached_property
    def _paths(self) -> dict[str, Path]:
        """Where DuckDB can read each file, by the name that the user knows."""
        source = self._source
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
        format = self._settings.format or format_of(name)
        if format is None:
            raise NodeError(f"The format of {name} isn't clear from its name. Set `format`: {one_of(FORMATS)}.")
        return format
