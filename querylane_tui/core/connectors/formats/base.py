"""What sources and exports ask of a file format."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from querylane_tui.core.sql.compiler import Query

if TYPE_CHECKING:
    from querylane_tui.core.connectors.formats.file_set import FileSet
    from querylane_tui.core.local.cursor import Cursor


class FileFormat(ABC):
    """Projects are loaded without DuckDB, so a format imports its reader and writer inside its methods."""

    name: ClassVar[str]
    """The value of the `format` setting."""
    suffixes: ClassVar[tuple[str, ...]]
    """The endings that give a file this format, the usual one first."""
    read_options: ClassVar[frozenset[str]] = frozenset()
    """The fields of ReadOptions that it uses. The others are refused."""
    content_types: ClassVar[tuple[str, ...]] = ()
    """The parts of a Content-Type header that give an HTTP reply this format."""
    is_compressed: ClassVar[bool] = False
    can_be_written: ClassVar[bool] = True
    has_sheets: ClassVar[bool] = False
    """Whether several exports can each write a sheet of one file."""

    @property
    def family(self) -> str:
        """Formats of one family share a reader, so a glob may mix them."""
        return self.name

    @abstractmethod
    def read(self, files: "FileSet") -> str:
        """Returns a DuckDB query of the files' typed rows. Raises NodeError."""

    @abstractmethod
    def write(self, cursor: "Cursor", query: Query, path: Path, options: dict[str, str]) -> int:
        """Writes the query's rows with the user's COPY options, and returns their number. Raises NodeError."""
