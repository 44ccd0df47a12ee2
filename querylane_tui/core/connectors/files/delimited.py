"""CSV and its relatives, as columns of text."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from querylane_tui.core.connectors.files.header import Header, find_header, sample_of
from querylane_tui.core.connectors.files.preamble import Row, later_header, reach
from querylane_tui.core.connectors.files.text import TextFile, pour
from querylane_tui.core.connectors.resource_settings import FileSettings
from querylane_tui.core.problems import NodeError
from querylane_tui.core.wording import counted

DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
LONGEST_ROW = 32 * 2**20
csv.field_size_limit(LONGEST_ROW)


@dataclass(frozen=True)
class Sheet:
    """A file that DuckDB can read strictly, and what is known of the original."""

    name: str
    path: Path
    header: Header
    delimiter: str
    """The original's."""
    description: str
    tidied: bool = False
    """If so, `path` is comma-separated, below a header."""
    longest_row: int = 0
    text_columns: frozenset[str] = frozenset()
    """Those that the file itself says are text."""
    duration_columns: frozenset[str] = frozenset()
    """Those in which the file itself says that `26:30:00` is a length of time."""
    notes: tuple[str, ...] = ()


class _StrayQuote(NodeError):
    pass


class DelimitedFile:
    def __init__(
        self, text: TextFile, settings: FileSettings, is_tsv: bool, copy: Path, check_cancelled: Callable[[], None]
    ) -> None:
        self._text = text
        self._copy = copy
        self._check_cancelled = check_cancelled
        self._spaced = False
        self._padded = False
        self._quotes = settings.quotes
        with text.open() as file:
            head = file.readline(100)
        if re.match(r"(?i)\s*<(!doctype|html|\?xml)|PK\x03\x04|PAR1", head):
            raise NodeError(
                f"{text.name} isn't delimited text: it starts with {head.strip()[:15]!r}. Check the file, or set `format`."
            )
        told = re.fullmatch(r'"?sep=(.)"?\s*', head)  # Excel's hint
        if told and settings.skip is None:
            settings = settings.model_copy(update={"skip": 1})
        self._skip = settings.skip or 0
        choices = settings.delimiter or (told and told[1]) or ("\t,;|" if is_tsv else DELIMITERS)
        self._delimiter = max(choices, key=lambda each: _regularity(self._sample(each)[self._skip :]))
        rows = self._sample(self._delimiter)
        self._header = find_header(text.name, rows, settings)
        rest = [cell for cell in rows[self._header.above][1:] if cell]
        if rest and all(cell.startswith(" ") for cell in rest):
            self._spaced = True
            self._header = find_header(text.name, self._sample(self._delimiter), settings)

    def as_it_is(self) -> Sheet:
        """Quick, but DuckDB refuses it if any row is irregular."""
        if self._spaced or self._quotes is False:
            return self.tidied()
        path = self._text.path
        if self._header.above:
            path = self._copy
            with (
                self._text.open() as file,
                path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as target,
            ):
                for _ in islice(self._reader(file, self._delimiter), self._header.above):
                    pass
                pour(file, target, self._check_cancelled)
        return self._sheet(path)

    def tidied(self) -> Sheet:
        """Evens out short rows and line ends. Raises NodeError, with the line, for what can't be evened out."""
        try:
            longest = write_rows(self._copy, len(self._header.names), self._regular_rows(), self._check_cancelled)
        except _StrayQuote:
            if not self._padded and self._quotes is not False:
                self._padded = True
                return self.tidied()
            if self._delimiter != "\t" or self._quotes is not None:
                raise
            self._quotes = False  # many tab-separated files have no quoting at all
            return self.tidied()
        return replace(self._sheet(self._copy), tidied=True, longest_row=longest)

    def _sheet(self, path: Path) -> Sheet:
        description = f"{self._text.encoding} text with {DELIMITERS.get(self._delimiter, repr(self._delimiter))}"
        return Sheet(self._text.name, path, self._header, self._delimiter, description)

    def _reader(self, lines: Iterable[str], delimiter: str, *, strict: bool = False) -> Any:
        quoting: Any = csv.QUOTE_NONE if self._quotes is False else csv.QUOTE_MINIMAL
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=self._spaced, quoting=quoting, strict=strict)

    def _sample(self, delimiter: str) -> list[Row]:
        with self._text.open() as file:
            try:
                return sample_of(self._reader(file, delimiter), self._skip)
            except csv.Error:
                raise NodeError(
                    f"{self._text.name} has a row of more than {LONGEST_ROW >> 20} MB, or a quote that is never closed."
                ) from None

    def _regular_rows(self) -> Iterator[Row]:
        header, name = self._header, self._text.name
        width, line, last, short = len(header.names), 0, "", False

        def lines(file: Iterable[str]) -> Iterator[str]:
            nonlocal last
            for number, last in enumerate(file, 1):
                if not last.isascii() and re.search("[\udc80-\udcff]", last):
                    raise NodeError(
                        f"{name}:{number}: This line isn't UTF-8, as the lines above it are. Fix it, or set `encoding`."
                    )
                yield last

        with self._text.open() as file:
            source = lines(file)
            body = _without_padding(source, self._delimiter) if self._padded and self._quotes is not False else source
            above = self._reader(source, self._delimiter)
            for _ in islice(above, header.above + header.is_a_row):
                pass
            reader = self._reader(body, self._delimiter, strict=True)
            try:
                for row in reader:
                    start, line = above.line_num + line + 1, reader.line_num
                    if len(row) > width and reach(row) > width:
                        raise NodeError(
                            f"{name}:{start}: This row has {reach(row)} values, but the header has {counted(width, 'column')}."
                            " Quote a value that holds the delimiter, or set `skip` or `delimiter`."
                        )
                    short = len(row) < width and bool(reach(row))
                    if len(row) == width or reach(row):
                        yield row[:width] + [""] * (width - len(row))
            except csv.Error as error:
                place, advice = (
                    f"{name}:{above.line_num + line + 1}",
                    "If quotes are plain text here, set `quotes` to false.",
                )
                if "end of data" in str(error):
                    raise NodeError(f"{place}: A quote is never closed, or the file is cut short. {advice}") from None
                raise _StrayQuote(f"{place}: Text follows a closing quote. {advice}") from None
        if short and not last.endswith(("\n", "\r")):
            raise NodeError(f"{name}:{start}: The file ends in the middle of this row. If it is whole, end the line.")


def write_rows(path: Path, width: int, rows: Iterable[Row], check_cancelled: Callable[[], None]) -> int:
    """Returns a bound on the longest row's bytes."""
    longest = 0
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(range(width))  # DuckDB takes the line end from the first line, even from inside quotes
        for number, row in enumerate(rows):
            longest = max(longest, writer.writerow(row))
            if not number % 4096:
                check_cancelled()
    return 4 * longest


def _without_padding(lines: Iterable[str], delimiter: str) -> Iterator[str]:
    """Takes out the spaces and tabs between a closing quote and the delimiter."""
    between = re.escape(delimiter)
    padding = " " if delimiter == "\t" else r"[ \t]"
    quoted = re.compile(
        rf'(?:^|(?<={between}))"(?:[^"]|"")*+(?:(?P<closed>")(?P<padding>{padding}*(?={between}|[\r\n]|$))?)?'
    )
    is_inside = False

    def trimmed(value: re.Match[str]) -> str:
        nonlocal is_inside
        is_inside = not value["closed"]
        return value[0].removesuffix(value["padding"] or "")

    for line in lines:
        opening = '"' if is_inside else ""  # the line goes on with a value that an earlier one opened
        yield quoted.sub(trimmed, opening + line).removeprefix(opening)


def _regularity(rows: list[Row]) -> tuple[float, int]:
    """How well a delimiter splits the sample: best into the same number of cells in every row, the first too."""
    first = next((n for n, row in enumerate(rows) if reach(row)), 0)
    start = later_header(rows, first, over_numbers_only=True) if rows else None
    if start is not None and len({len(row) for row in rows[start:] if reach(row) > 1}) == 1:
        rows = rows[start:]  # the sentences of a preamble say nothing about the table
    widths = [len(row) for row in rows if reach(row)]
    split = Counter(width for width in widths if width > 1)
    is_one_column = widths[:1] == [1] and 2 * split.total() < len(widths) and (widths[-1] == 1 or set(split) == {2})
    if not split or is_one_column:
        return 0, 0
    width, times = max(split.items(), key=lambda item: item[::-1])
    return (times + split.total()) / len(widths) + (widths[0] == width) / 2, width
