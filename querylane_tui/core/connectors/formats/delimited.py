"""CSV and its relatives, as columns of text."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any

from querylane_tui.core.connectors.formats.cuts import is_cut
from querylane_tui.core.connectors.formats.header import Header, find_header, sample_of
from querylane_tui.core.connectors.formats.memory import Memory
from querylane_tui.core.connectors.formats.options import ReadOptions
from querylane_tui.core.connectors.formats.preamble import TextRow, column_kinds, filled_width, fits, later_header
from querylane_tui.core.connectors.formats.records import delimiters_in, lines_from_the_end, lines_in, records_in
from querylane_tui.core.connectors.formats.stray_rows import MOST_NOTES, NumberedRow, StrayRows
from querylane_tui.core.connectors.formats.text import LONGEST_ROW, TextFile, copy_stream
from querylane_tui.core.problems import NodeError
from querylane_tui.core.wording import counted

DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
csv.field_size_limit(LONGEST_ROW)


@dataclass(frozen=True)
class Sheet:
    """A file that DuckDB can read strictly, and what is known about the original."""

    name: str
    path: Path
    header: Header
    delimiter: str
    """The original file's delimiter."""
    description: str
    tidied: bool = False
    """Whether `path` is a regular copy: comma-separated, with a header."""
    longest_row: int = 0
    text_columns: frozenset[str] = frozenset()
    """The columns that the file itself marks as text."""
    duration_columns: frozenset[str] = frozenset()
    """The columns in which the file itself marks `26:30:00` as a length of time."""
    fraction_columns: frozenset[str] = frozenset()
    """The columns in which the file itself marks `1.234` as a number with a fraction."""
    notes: tuple[str, ...] = ()
    left_out_rows: int = 0
    """The empty rows of the original that `path` lacks."""
    summing_rows: frozenset[tuple[str, ...]] = frozenset()
    """The cells of the rows that the file's own formulas mark as totals."""


class _StrayQuote(NodeError):
    pass


class DelimitedFile:
    def __init__(
        self,
        text: TextFile,
        settings: ReadOptions,
        memory: Memory,
        is_tsv: bool,
        copy: Path,
        check_cancelled: Callable[[], None],
    ) -> None:
        self._text = text
        self._copy = copy
        self._check_cancelled = check_cancelled
        self._spaced = False
        self._padded = False
        self._quotes = settings.quotes
        self._has_backslashes = settings.escape == "backslash"
        self._fills_any_row = settings.short_rows == "fill"
        self._empty_rows = 0
        with text.open() as file:
            head = file.readline(100)
        if re.match(r"(?i)\s*<(!doctype|html|table|\?xml)", head):
            raise NodeError(
                f"{text.name} isn't delimited text, but HTML or XML. If it holds a table, open it in a spreadsheet,"
                " and save it as .xlsx or .csv."
            )
        if head.startswith(("PK\x03\x04", "PAR1")):
            raise NodeError(
                f"{text.name} isn't delimited text: it starts with {head.strip()[:15]!r}. Check the file, or set `format`."
            )
        hint = re.fullmatch(r'"?sep=(.)"?\s*', head)  # Excel's hint
        names_a_type = re.fullmatch(r"#TYPE \S+\s*", head)  # as PowerShell does
        if (hint or names_a_type) and settings.skip is None:
            settings = settings.model_copy(update={"skip": 1})
        self._skip = settings.skip or 0
        if settings.delimiter:
            choices = settings.delimiter
        elif hint:
            choices = hint[1]
        else:
            choices = "\t,;|" if is_tsv else "".join(DELIMITERS)
        self._delimiter = max(choices, key=lambda each: _regularity(self._sample(each)[self._skip :]))
        rows = self._sample(self._delimiter)
        self._header = find_header(text.name, rows, settings, memory)
        first_row = rows[self._header.above]
        whole_rows = [row for row in rows[self._header.above + 1 :] if len(row) == len(self._header.names)]
        self._kinds = column_kinds(whole_rows, len(self._header.names))
        self._is_wrapped = any("\n" in cell or "\r" in cell for cell in first_row)
        rest = [cell for cell in first_row[1:] if cell]
        if rest and all(cell.startswith(" ") for cell in rest):
            self._spaced = True
            rows = self._sample(self._delimiter)
            self._header = find_header(text.name, rows, settings, memory)
        self._usual_width = _usual_width(rows[self._header.above + 1 :], len(self._header.names))
        self._stray_rows = StrayRows(text.name, self._header, rows, settings)
        self._refuse_a_cut(rows[self._header.above + self._header.is_a_row :], memory)

    def _refuse_a_cut(self, body: Sequence[TextRow], memory: Memory) -> None:
        """A last line without a line end may show a cut, where the last column's other values are all of one form."""
        name = self._text.name
        line = next(lines_from_the_end(self._text.path), b"\n").decode(errors="replace")
        if line.endswith("\0\0"):
            raise NodeError(f"{name} ends in NUL bytes, as a transfer that broke off leaves it. Fetch it again.")
        width = len(self._header.names)
        last: TextRow = next(self._reader([line], self._delimiter), [])
        if line.endswith(("\n", "\r")) or len(last) != width or not body:
            return
        others = [row[-1] for row in body[:-1] if len(row) == width]
        if is_cut(last[-1], others, had_cents=memory.had_cents(self._header.names[-1])):
            place = f"inside its last value, {last[-1]}" if last[-1] else "before its last value"
            raise NodeError(f"{name} may be cut {place}. Fetch it again or, if it is whole, end the line.")

    def as_it_is(self) -> Sheet:
        """Returns the file for DuckDB to read directly. That is quick, but fails if any row is irregular."""
        # DuckDB takes the line end from the first line, even from inside quotes, and may then find no row at all.
        if self._spaced or self._quotes is False or self._has_backslashes or self._is_wrapped:
            return self.tidied()
        if self._stray_rows.may_have_any(self._last_rows()):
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
                copy_stream(file, target, self._check_cancelled)
        return self.tidied() if self._may_have_a_shifted_row(path) else self._sheet(path)

    def _may_have_a_shifted_row(self, path: Path) -> bool:
        """DuckDB drops a row's surplus cells if they are empty."""
        between = len(self._header.names) - 1
        if self._usual_width > between:
            return False
        delimiters = delimiters_in(path, self._delimiter, self._check_cancelled)
        return all(delimiters != between * count(path, self._check_cancelled) for count in (lines_in, records_in))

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
        sheet = replace(self._sheet(self._copy), tidied=True, longest_row=longest)
        return replace(sheet, left_out_rows=self._empty_rows, notes=self._stray_rows.note)

    def _last_rows(self) -> list[TextRow]:
        """Takes each line for a row. Spreadsheets may write any number of empty ones at the end."""
        filler = f"{self._delimiter} \r\n".encode()
        from_the_end = dropwhile(lambda line: not line.strip(filler), lines_from_the_end(self._text.path))
        lines = [line.decode(errors="replace") for line in islice(from_the_end, MOST_NOTES + 1)]
        return [next(self._reader([line], self._delimiter), []) for line in reversed(lines)]

    def _sheet(self, path: Path) -> Sheet:
        description = f"{self._text.encoding} text with {DELIMITERS.get(self._delimiter, repr(self._delimiter))}"
        return Sheet(self._text.name, path, self._header, self._delimiter, description)

    def _reader(self, lines: Iterable[str], delimiter: str, *, strict: bool = False) -> Any:
        quoting: Any = csv.QUOTE_NONE if self._quotes is False else csv.QUOTE_MINIMAL
        if self._has_backslashes:
            lines = map(_with_doubled_quotes, lines)
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=self._spaced, quoting=quoting, strict=strict)

    def _rows(self, lines: Iterable[str], delimiter: str) -> Iterator[TextRow]:
        """Yields the first rows: as many as fit in the room of the longest one, and at least two."""
        in_this_row = in_all = 0

        def measured() -> Iterator[str]:
            nonlocal in_this_row
            for line in lines:
                in_this_row += len(line)
                if in_this_row > LONGEST_ROW:
                    raise csv.Error
                yield line

        for number, row in enumerate(self._reader(measured(), delimiter), 1):
            yield row
            in_all += in_this_row
            in_this_row = 0
            if in_all > LONGEST_ROW and number > self._skip + 1:
                return

    def _sample(self, delimiter: str) -> list[TextRow]:
        with self._text.open() as file:
            try:
                return sample_of(self._rows(self._text.lines(file), delimiter), self._skip)
            except csv.Error:
                raise NodeError(
                    f"{self._text.name} has a row of more than {LONGEST_ROW >> 20} MB, or a quote that is never closed."
                ) from None

    def _regular_rows(self) -> Iterator[TextRow]:
        header = self._header
        name = self._text.name
        width = len(header.names)
        line = 0
        last = ""
        short: TextRow | None = None
        widest = whole_rows = 0
        self._empty_rows = 0

        def lines(file: Iterable[str]) -> Iterator[str]:
            nonlocal last
            for number, last in enumerate(file, 1):
                if not last.isascii() and re.search("[\udc80-\udcff]", last):
                    raise NodeError(
                        f"{name}:{number}: This line isn't UTF-8, as the lines above it are. Mend it."
                        " Set `encoding` only if those lines aren't UTF-8 either."
                    )
                yield last

        with self._text.open() as file:
            source = lines(self._text.lines(file))
            if self._padded and self._quotes is not False:
                body = _without_padding(source, self._delimiter)
            else:
                body = source
            above = self._reader(source, self._delimiter)
            for _ in islice(above, header.above + header.is_a_row):
                pass
            reader = self._reader(body, self._delimiter, strict=True)

            def numbered() -> Iterator[NumberedRow]:
                nonlocal line
                for row in reader:
                    start = above.line_num + line + 1
                    line = reader.line_num
                    yield start, row

            start = 0
            is_continued = False
            try:
                for start, row in self._stray_rows.without(numbered()):
                    if len(row) > width and filled_width(row) > self._usual_width:
                        values = filled_width(row) if filled_width(row) > width else len(row)
                        raise NodeError(
                            f"{name}:{start}: This row has {values} values, but the header has {counted(width, 'column')}."
                            " Quote a value that holds the delimiter, or set `skip` or `delimiter`."
                        )
                    if (short and self._is_the_rest_of(short, row)) or (is_continued and 0 < len(row) < width):
                        raise NodeError(
                            f"{name}:{start}: This row looks like the rest of the one above it, which a line break has"
                            ' cut in two. Quote that value. If they are two rows, set short_rows = "fill".'
                        )
                    if self._may_be_several_rows(row):
                        raise NodeError(
                            f"{name}:{start}: A quote here is closed on a later line, though each line has all the"
                            " columns. Set `quotes` to false if they are plain text, or to true if this is one row."
                        )
                    # MySQL writes a line break in a value after a backslash.
                    is_continued = bool(row) and row[-1].endswith("\\") and not self._fills_any_row
                    filled = filled_width(row)
                    widest = max(widest, filled)
                    whole_rows += len(row) >= width
                    short = row if filled and len(row) < width else None
                    if len(row) == width or filled:
                        yield [*row[:width], *[""] * (width - len(row))]
                    else:
                        self._empty_rows += bool(row)
            except csv.Error as error:
                place = f"{name}:{above.line_num + line + 1}"
                advice = "If quotes are plain text here, set `quotes` to false."
                if '\\"' in last and not self._has_backslashes:
                    advice = 'If a quote inside a value is written \\", set escape = "backslash".'
                if "field limit" in str(error):
                    too_long = f"This row has more than {LONGEST_ROW >> 20} MB, or a quote is never closed."
                    raise NodeError(f"{place}: {too_long}") from None
                if "end of data" in str(error):
                    raise NodeError(f"{place}: A quote is never closed, or the file is cut short. {advice}") from None
                raise _StrayQuote(f"{place}: Text follows a closing quote. {advice}") from None
        # The row may well be whole if no other has a value in the cells that it lacks.
        is_unended = not (last.endswith(("\n", "\r")) or self._stray_rows.has_left_out_any_after(start))
        if short and is_unended and (widest > len(short) or not whole_rows):
            raise NodeError(f"{name}:{start}: The file ends in the middle of this row. If it is whole, end the line.")

    def _may_be_several_rows(self, row: TextRow) -> bool:
        """Many tab-separated files have no quoting, so two quotes in their text could pair up across lines."""
        if self._delimiter != "\t" or self._quotes is not None:
            return False
        lines = re.split(r"\r\n?|\n", "\t".join(row))
        return len(lines) > 1 and all(line.count("\t") + 1 == len(self._kinds) > 1 for line in lines)

    def _is_the_rest_of(self, short: TextRow, row: TextRow) -> bool:
        """Whether two rows together make one, and fit their columns' types only then."""
        if self._fills_any_row or not row or len(short) + len(row) - 1 != len(self._kinds):
            return False
        joined = [*short[:-1], f"{short[-1]} {row[0]}", *row[1:]]
        return fits(joined, self._kinds) and not (fits(short, self._kinds) and fits(row, self._kinds))


def _usual_width(body: Sequence[TextRow], width: int) -> int:
    """Returns how many cells a row with too many delimiters may fill.

    Where nearly all rows have just the header's delimiters and end in empty cells, a row that has more of both has a
    delimiter in one of its values.
    """
    filled = [row for row in body if filled_width(row)]
    regular = sorted(filled_width(row) for row in filled if len(row) == width)
    return regular[len(regular) // 2] if 2 * len(regular) > len(filled) else width


def write_rows(path: Path, width: int, rows: Iterable[TextRow], check_cancelled: Callable[[], None]) -> int:
    """Writes rows as regular CSV. Returns an upper bound on the longest row's bytes."""
    longest = 0
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(range(width))  # DuckDB takes the line end from the first line, even from inside quotes
        for number, row in enumerate(rows):
            longest = max(longest, writer.writerow(row))
            if not number % 4096:
                check_cancelled()
    return 4 * longest


def _with_doubled_quotes(line: str) -> str:
    """A backslash before any other character stays, as in `\\N` or in a path."""
    return re.sub(r'\\(["\\])', lambda escaped: '""' if escaped[1] == '"' else "\\", line)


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


def _regularity(rows: list[TextRow]) -> tuple[float, bool, int]:
    """Scores how well a delimiter splits the sample.

    The best gives every row, the first included, the same number of cells. Of two that are as good, it needs no preamble.
    """
    first = next((n for n, row in enumerate(rows) if filled_width(row)), 0)
    start = None
    if rows:
        start = later_header(rows, first, over_numbers_only=True)
    has_a_preamble = start is not None and len({len(row) for row in rows[start:] if filled_width(row) > 1}) == 1
    if has_a_preamble:
        rows = rows[start:]  # the sentences of a preamble say nothing about the table
    widths = [len(row) for row in rows if filled_width(row)]
    split = Counter(width for width in widths if width > 1)
    is_one_column = widths[:1] == [1] and 2 * split.total() < len(widths) and (widths[-1] == 1 or set(split) == {2})
    if not split or is_one_column:
        return 0, False, 0
    width, times = max(split.items(), key=lambda item: item[::-1])
    return (times + split.total()) / len(widths) + (widths[0] == width) / 2, not has_a_preamble, width
