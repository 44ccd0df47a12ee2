"""Sheets with a cell far from the others. calamine makes room for the whole rectangle, so we first close the gaps."""

import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from xlsxwriter.utility import xl_cell_to_rowcol, xl_col_to_name

from querylane_tui.core.connectors.formats.text import copy_stream

_REFERENCE = re.compile(rb"""(<(?:\w+:)?(?:c|row)\s[^>]*?(?<=\s)r=["'])([A-Z]{0,3})(\d+)""")
_FAR_COLUMN = re.compile(rb"""r=["']([A-Z]{2,3})\d""")
_FAR_ROW = re.compile(rb"""r=["'][A-Z]{0,3}(\d{4,})""")
_FIRST_COLUMNS = 26
_FIRST_ROWS = 1000
_WIDEST_GAP = 10
_AFFORDABLE_CELLS = 1_000_000


@dataclass
class Extent:
    """What a quick search of a sheet's bytes shows. It errs on the large side."""

    cells: int = 0
    height: int = _FIRST_ROWS
    far_columns: set[bytes] = field(default_factory=set)

    @property
    def area(self) -> int:
        return self.height * (max(map(_column_number, self.far_columns), default=_FIRST_COLUMNS - 1) + 1)

    @property
    def is_mostly_empty(self) -> bool:
        return self.area > max(_AFFORDABLE_CELLS, 30 * self.cells)


def extent_of(path: Path, part: str, check_cancelled: Callable[[], None]) -> Extent:
    extent = Extent()
    with zipfile.ZipFile(path) as book:
        for piece in _pieces(book, part, check_cancelled):
            extent.cells += piece.count(b"/c>") + piece.count(b":c>")
            extent.far_columns.update(_FAR_COLUMN.findall(piece))
            # Rows come in order, so the last of each piece is its furthest.
            last_row = piece[max(piece.rfind(b"row "), 0) :]
            extent.height = max([extent.height, *map(int, _FAR_ROW.findall(last_row))])
    return extent


def close_gaps(
    path: Path, part: str, extent: Extent, copy: Path, fixed_rows: int, check_cancelled: Callable[[], None]
) -> int:
    """Copies a workbook, with that sheet's far cells moved nearer. Returns how many empty rows it took out.

    The first `fixed_rows` rows keep their numbers, by which settings and messages know them.
    """
    columns = _nearer_columns(extent.far_columns)
    last_row = fixed_rows
    taken_out = 0

    def moved(reference: re.Match[bytes]) -> bytes:
        nonlocal last_row, taken_out
        row = int(reference[3])
        if row > last_row:
            taken_out += row - last_row - 1
            last_row = row
        return b"%b%b%d" % (reference[1], columns.get(reference[2], reference[2]), row - taken_out)

    with zipfile.ZipFile(path) as source, zipfile.ZipFile(copy, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as target:
        for name in dict.fromkeys(source.namelist()):
            with source.open(name) as original, target.open(name, "w", force_zip64=True) as written:
                if name == part:
                    for piece in _pieces(source, part, check_cancelled):
                        written.write(_REFERENCE.sub(moved, piece))
                else:
                    copy_stream(original, written, check_cancelled)
    return taken_out


def original_columns(extent: Extent) -> dict[int, int]:
    """Returns where each far column was before `close_gaps`, by where it is afterwards."""
    return {_column_number(new): _column_number(old) for old, new in _nearer_columns(extent.far_columns).items()}


def _nearer_columns(far_columns: set[bytes]) -> dict[bytes, bytes]:
    nearer = {}
    old = new = _FIRST_COLUMNS - 1
    for letters in sorted(far_columns, key=_column_number):
        new += min(_column_number(letters) - old, _WIDEST_GAP)
        old = _column_number(letters)
        nearer[letters] = xl_col_to_name(new).encode()
    return nearer


def _column_number(letters: bytes) -> int:
    return int(xl_cell_to_rowcol(f"{letters.decode()}1")[1])


def _pieces(book: zipfile.ZipFile, part: str, check_cancelled: Callable[[], None]) -> Iterator[bytes]:
    """Yields the part's bytes in pieces that don't cut a tag in two."""
    rest = b""
    with book.open(part) as xml:
        while chunk := xml.read(2**20):
            check_cancelled()
            whole, end, following = chunk.rpartition(b">")
            if end:
                yield rest + whole + end
                rest = b""
            rest += following
    yield rest
