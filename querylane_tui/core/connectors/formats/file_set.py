"""The files that a format's reader is given, and what it reports about them."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from querylane_tui.core.connectors.formats.gaps import gaps_among
from querylane_tui.core.connectors.formats.options import ReadOptions
from querylane_tui.core.connectors.formats.text import TextFile, as_utf8
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.wording import counted
from querylane_tui.store.records import Provenance, Readings

_MOST_NOTES_OF_A_KIND = 10


class DataFile(NamedTuple):
    name: str
    """What the user calls the file."""
    path: Path
    """Where DuckDB can read it."""
    format: str


@dataclass
class FileSet:
    pattern: str
    """The path or glob, as the user wrote it."""
    files: Sequence[DataFile]
    options: ReadOptions
    filename: str | None
    """The name of a column that gives each row's file, if the rows get one."""
    cursor: Cursor
    new_scratch_file: Callable[[], Path]
    notes: list[str]
    """The node's notes for the Log, which the reader adds to."""
    folder_keys: Sequence[str] = ()
    """The columns that Hive-style folders will add, and which `types` may name."""
    readings: Readings = field(default_factory=dict)
    """How earlier deliveries were read. The reader adds this one."""
    are_replies: bool = False
    """Whether a request fetched the files, and has looked for errors in them."""
    provenance: Provenance = field(default_factory=Provenance)

    def as_text(self, file: DataFile) -> TextFile:
        """Returns the file as UTF-8. Raises NodeError."""
        return as_utf8(
            file.name, file.path, self.options.encoding, self.new_scratch_file(), self.cursor.check_cancelled
        )

    def options_for(self, columns: Iterable[str]) -> ReadOptions:
        """Returns the options without the `types` of columns that only folders give."""
        from_folders = set(self.folder_keys) - set(columns)
        types = {name: type for name, type in self.options.types.items() if name not in from_folders}
        return self.options.model_copy(update={"types": types})

    def note_read(self, descriptions: Sequence[str]) -> None:
        """Says in the Log how the files were read, from a description of each."""
        if len(self.files) == 1:
            what = self.files[0].name
        else:
            what = f"{counted(len(self.files), 'file')} matching {self.pattern}"
        self.notes.append(f"Read {what} as {' and '.join(dict.fromkeys(descriptions))}.")

    def note_gaps(self, columns_by_file: Mapping[str, Collection[str]]) -> None:
        """Records the columns that only some of the files have."""
        self.provenance.gaps = gaps_among(columns_by_file)
        gaps = sorted(self.provenance.gaps.items())
        self.note_first_few([f"Column {column} is not in {files}, where it is null." for column, files in gaps])

    def note_first_few(self, notes: Sequence[str]) -> None:
        self.notes += notes[:_MOST_NOTES_OF_A_KIND]
        others = len(notes) - _MOST_NOTES_OF_A_KIND
        if others > 0:
            self.notes.append(f"… and {others:,} more such notes.")
