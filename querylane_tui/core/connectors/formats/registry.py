"""Every file format."""

from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from querylane_tui.core.connectors.formats.base import FileFormat
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.compiler import Query
from querylane_tui.core.wording import one_of

if TYPE_CHECKING:
    from querylane_tui.core.connectors.formats.file_set import FileSet
    from querylane_tui.core.local.cursor import Cursor

_SHEET_OPTIONS = frozenset(
    {"skip", "header", "date_format", "first_year", "decimal", "null", "types", "totals", "notes"}
)


class _SheetFormat(FileFormat):
    """A format whose files are grids of text, to be typed by their values."""

    @property
    def family(self) -> str:
        return "sheets"

    def read(self, files: "FileSet") -> str:
        from querylane_tui.core.connectors.formats.sheet_reading import read_sheets

        return read_sheets(files)


class Csv(_SheetFormat):
    name = "csv"
    suffixes = (".csv", ".txt", ".dat")
    read_options = _SHEET_OPTIONS | {"delimiter", "encoding", "quotes", "escape", "short_rows"}
    content_types = ("csv",)

    def write(self, cursor: "Cursor", query: Query, path: Path, options: dict[str, str]) -> int:
        from querylane_tui.core.connectors.formats.writing import write_delimited

        return write_delimited(cursor, query, path, options, with_tabs=False)


class Tsv(_SheetFormat):
    name = "tsv"
    suffixes = (".tsv", ".tab")
    read_options = Csv.read_options
    content_types = ("tab-separated",)

    def write(self, cursor: "Cursor", query: Query, path: Path, options: dict[str, str]) -> int:
        from querylane_tui.core.connectors.formats.writing import write_delimited

        return write_delimited(cursor, query, path, options, with_tabs=True)


class _JsonFormat(FileFormat):
    read_options = frozenset({"select", "encoding", "date_format", "first_year", "types"})

    @property
    def family(self) -> str:
        return "json"

    def read(self, files: "FileSet") -> str:
        from querylane_tui.core.connectors.formats.documents import read_documents

        return read_documents(files)

    def write(self, cursor: "Cursor", query: Query, path: Path, options: dict[str, str]) -> int:
        from querylane_tui.core.connectors.formats.writing import write_json

        return write_json(cursor, query, path, options, as_array=self.name == "json")


class Json(_JsonFormat):
    name = "json"
    suffixes = (".json", ".geojson")


class JsonLines(_JsonFormat):
    name = "jsonl"
    suffixes = (".jsonl", ".ndjson")
    content_types = ("ndjson", "jsonl")


class Parquet(FileFormat):
    name = "parquet"
    suffixes = (".parquet", ".pq")
    read_options = frozenset({"types"})
    content_types = ("parquet",)
    is_compressed = True

    def read(self, files: "FileSet") -> str:
        from querylane_tui.core.connectors.formats.parquet import read_parquet

        return read_parquet(files)

    def write(self, cursor: "Cursor", query: Query, path: Path, options: dict[str, str]) -> int:
        from querylane_tui.core.connectors.formats.writing import write_parquet

        return write_parquet(cursor, query, path, options)


class Excel(_SheetFormat):
    name = "xlsx"
    suffixes = (".xlsx", ".xlsm")
    read_options = _SHEET_OPTIONS | {"sheet", "formulas"}
    content_types = ("spreadsheetml",)
    is_compressed = True
    has_sheets = True

    def write(self, cursor: "Cursor", query: Query, path: Path, options: dict[str, str]) -> int:
        from querylane_tui.core.connectors.formats.workbook_writing import Workbook

        workbook = Workbook(path, scratch=path.parent)
        rows, _ = workbook.add_sheet(None, cursor, f"({query.sql})")
        workbook.close()
        return rows


class _OtherWorkbook(_SheetFormat):
    read_options = _SHEET_OPTIONS | {"sheet"}
    is_compressed = True
    can_be_written = False

    def write(self, cursor: "Cursor", query: Query, path: Path, options: dict[str, str]) -> int:
        raise NodeError(unclear_format(path.name))


class OldExcel(_OtherWorkbook):
    name = "xls"
    suffixes = (".xls",)


class OpenDocument(_OtherWorkbook):
    name = "ods"
    suffixes = (".ods",)
    content_types = ("opendocument.spreadsheet",)


FORMATS: dict[str, FileFormat] = {
    each.name: each for each in (Csv(), Tsv(), Json(), JsonLines(), Parquet(), Excel(), OldExcel(), OpenDocument())
}
PACKED_SUFFIXES = (".gz", ".zst", ".bz2", ".xz", ".zip")


def written_formats() -> dict[str, FileFormat]:
    return {name: format for name, format in FORMATS.items() if format.can_be_written}


def format_of(path: str | PurePath) -> str | None:
    """Returns the name of the format that a file of this name is written in, looking past a `.gz`."""
    return _by_suffix(PurePath(path).name.lower().removesuffix(".gz"), written_formats())


def format_to_read(path: str | PurePath) -> str | None:
    """Returns the name of the format that a file's suffix stands for, looking past that of its compression."""
    name = PurePath(path).name.lower()
    return _by_suffix(name.rpartition(".")[0] if name.endswith(PACKED_SUFFIXES) else name, FORMATS)


def can_be_read(path: str | PurePath) -> bool:
    """A zip's format is that of the file inside it."""
    return format_to_read(path) is not None or str(path).lower().endswith(".zip")


def _by_suffix(name: str, formats: dict[str, FileFormat]) -> str | None:
    suffix = PurePath(name).suffix
    return next((name for name, format in formats.items() if suffix in format.suffixes), None)


def unclear_format(path: str) -> str:
    """Returns the complaint for a destination whose name gives no format."""
    suffixes = one_of(format.suffixes[0] for format in written_formats().values())
    return f"The format of {path} isn't clear. End its name in {suffixes}."
