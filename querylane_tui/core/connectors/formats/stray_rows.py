"""Rows below the header that are no records: the header again, a rule, a row of units, and notes below the table."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from querylane_tui.core.connectors.formats.header import Header
from querylane_tui.core.connectors.formats.options import ReadOptions
from querylane_tui.core.connectors.formats.preamble import TextRow, column_kinds, filled_width, fits, is_a_rule
from querylane_tui.core.connectors.formats.total_labels import LABEL
from querylane_tui.core.problems import NodeError
from querylane_tui.core.wording import counted

NumberedRow = tuple[int, TextRow]
MOST_NOTES = 40
"""More rows than this at the end are a part of the table."""
FIRST_NAMES = 2
"""The columns in which a header that has changed is looked for."""
_SENTENCE = re.compile(r"^\s*\(\d+ \w+|\w: |\S+ \S+ \S+ \S")
_WORDS_ALONE = re.compile(r"\D+ \D+")
"""Matches what a report has in the place of its rows, such as `No data available`."""
_COUNT = re.compile(
    r"(?i)\s*(?:\((\d{1,15}) rows?\b.*|(?:(?:total|number of) (?:record|row)s|(?:record|row) count)\W+(\d{1,15})\W*"
    r"|(\d{1,15})\W+(?:row|record)(?:s|\(s\))? (?:selected|downloaded|exported|returned|fetched|found)\W*)"
)
_TRAILER = re.compile(
    r"\s*(?:(?:TRAILER|TRL|FOOTER|EOF)\s*$|(?i:end of (?:the )?(?:report|file|data|statement|export)))"
)

_AN_ERROR = re.compile(r"\s*(?:ERROR\b|FATAL\b|Error:|ORA-\d{5}|Msg \d+, Level|Traceback \()")
_A_CUT = re.compile(
    r"(?i)(?:data|rows|records|results?|export|report)\b[^.]{0,40}\b(?:omitted|truncated)|exceeded the (?:allowed|maximum|row)"
)
NO_ROWS = re.compile(r"(?i)\W*no (?:data|records?|rows?|results?|transactions?)\b\D*")
_NAME = re.compile(r"\s*[^\W\d].{3,}")
_NO_DATE = re.compile(r"\s*0{0,15}\d{1,7}\s*")


class StrayRows:
    """Judges one sheet's rows by its first ones. A sheet of one column has no stray rows that could be told apart."""

    def __init__(self, name: str, header: Header, sample: Sequence[TextRow], settings: ReadOptions) -> None:
        self._name = name
        self._header = [cell.strip() for cell in header.cells]
        self._width = len(header.names)
        self._setting = settings.notes
        self._believes_counts = settings.totals != "leave_out"
        self._null_words = {"", *(settings.null or ())}
        self._is_off = self._width < 2 or settings.notes == "keep"
        body = [row for row in sample[header.above + header.is_a_row :] if filled_width(row)]
        self._first_row = body[0] if body and header.is_a_row else None
        # Neither a row of units nor the notes of a short table may have a say in what its columns hold.
        self._records = [row for row in body if filled_width(row) > 1]
        self._kinds = column_kinds(self._records[::-1][:50], self._width)
        # A statement may start each row with the name of its section, which so doesn't mark a header.
        self._first_names = [
            (n, name)
            for n, name in enumerate(self._header[:FIRST_NAMES])
            if name and body and body[0][n : n + 1] != [name]
        ]
        self._left_out: list[int] = []
        below = sample[header.above + header.is_a_row :]
        self._has_another_table = any(not filled_width(gap) and self._are_names(row) for gap, row in pairwise(below))

    @property
    def note(self) -> tuple[str, ...]:
        """What the Log is to say, once the rows have been read."""
        if not self._left_out:
            return ()
        rows = counted(len(self._left_out), "row")
        return (
            f"Left out {rows} of {self._name} with a header, a rule or a note. The first is row {min(self._left_out)}.",
        )

    def has_left_out_any_after(self, number: int) -> bool:
        return max(self._left_out, default=0) > number

    def may_have_any(self, last_rows: Sequence[TextRow]) -> bool:
        """Whether the sheet's edges need a closer look. `last_rows` may be split wrongly, where a value spans lines."""
        if self._is_off:
            return False
        if self._has_another_table:
            return True
        if self._first_row and (is_a_rule(self._first_row) or self._has_units(self._first_row)):
            return True
        filled = [number for number, row in enumerate(last_rows) if filled_width(row)]
        if not filled:
            return False
        return self._may_be_a_note(last_rows[filled[-1]], is_set_apart=len(filled) <= filled[-1])

    def without(self, rows: Iterable[NumberedRow]) -> Iterator[NumberedRow]:
        """Yields the other rows, also the empty ones. Raises NodeError."""
        self._left_out = []
        if self._is_off:
            yield from rows
            return
        held: list[NumberedRow] = []
        is_set_apart = False
        filled_rows = 0
        for number, row in self._below_the_units(iter(rows)):
            if self._is_the_header(row):
                # What stands right above it ends one part of the file, or is the title of the next.
                yield from self._without_the_notes(held)
                held.clear()
                is_set_apart = False
                self._left_out.append(number)
                continue
            self._refuse_another_order(number, row)
            if self._is_another_header(row):
                raise self._another_table(number, row)
            is_empty = not filled_width(row)
            filled_rows += not is_empty
            is_set_apart = is_set_apart or is_empty
            if is_empty and not held:
                yield number, row
            elif is_empty or self._may_be_a_note(row, is_set_apart=is_set_apart):
                held.append((number, row))
            else:
                # The table goes on, so the rows before this one were a part of it.
                for each in held if is_set_apart else ():
                    self._refuse_another_table(*each)
                yield from held
                held.clear()
                is_set_apart = False
                yield number, row
        yield from self._without_the_notes(held)
        self._require_the_stated_rows(held, filled_rows - sum(number in self._left_out for number, _ in held))

    def _require_the_stated_rows(self, notes: Sequence[NumberedRow], rows: int) -> None:
        for number, row in notes:
            if number in self._left_out and self._believes_counts and _stated_count(row) > rows:
                raise NodeError(
                    f"{self._name}:{number}: It says '{_shown(row)}', and has {counted(rows, 'row')}, so some may be"
                    ' missing. If that number counts something else, set `totals` to "leave_out".'
                )

    def _below_the_units(self, rows: Iterator[NumberedRow]) -> Iterator[NumberedRow]:
        for number, row in rows if self._first_row else ():
            if is_a_rule(row):
                self._left_out.append(number)
            elif self._has_units(row) and not self._is_the_header(row):
                self._leave_out_a_note(number, row, "below the header")
            else:
                yield number, row
                if filled_width(row):
                    break
        yield from rows

    def _without_the_notes(self, last_rows: Sequence[NumberedRow]) -> Iterator[NumberedRow]:
        are_notes = sum(bool(filled_width(row)) for _, row in last_rows) <= MOST_NOTES
        for number, row in last_rows:
            if not (are_notes and filled_width(row)):
                self._refuse_another_table(number, row)
                yield number, row
            elif is_a_rule(row):
                self._left_out.append(number)
            else:
                self._leave_out_a_note(number, row, "below the table")

    def _leave_out_a_note(self, number: int, row: TextRow, where: str) -> None:
        """A last line may also be the error that cut the file short, so only the user can say that it does no harm."""
        if _AN_ERROR.match(row[0]):
            raise NodeError(
                f"{self._name}:{number}: It has the error '{_shown(row)}', so rows may be missing. Fetch it again."
            )
        if _A_CUT.search(" ".join(row)):
            raise NodeError(
                f"{self._name}:{number}: It says '{_shown(row)}', so rows are missing. Export fewer at a time."
            )
        if self._setting is None:
            raise NodeError(
                f"{self._name}:{number}: The row '{_shown(row)}' {where} doesn't look like its records."
                ' Set `notes` to "leave_out" if such rows are notes, or to "keep" if they are data.'
            )
        self._left_out.append(number)

    def _refuse_another_table(self, number: int, row: TextRow) -> None:
        """For a row that is set apart, and that more rows follow."""
        if self._are_names(row):
            raise self._another_table(number, row)

    def _another_table(self, number: int, row: TextRow) -> NodeError:
        return NodeError(
            f"{self._name}:{number}: Another table seems to start with '{_shown(row)}'. Split the file there or,"
            ' if that row is data, set `notes` to "keep".'
        )

    def _is_another_header(self, row: TextRow) -> bool:
        """Whether it starts as the header does, and has a word over each of the table's numbers and dates."""
        if not any(row[n : n + 1] == [name] for n, name in self._first_names):
            return False
        typed = [(cell, kind) for cell, kind in zip(row, self._kinds, strict=False) if kind in ("number", "date")]
        return bool(typed) and not any(cell.strip() in self._null_words or fits([cell], [kind]) for cell, kind in typed)

    def _are_names(self, row: TextRow) -> bool:
        """Whether it has only words, also where the table has numbers or dates."""
        cells = row[: filled_width(row)]
        is_over_values = not {"number", "date"}.isdisjoint(self._kinds[: len(cells)])
        are_words = all(_NAME.fullmatch(cell) and cell.strip() not in self._null_words for cell in cells)
        return len(cells) > 1 and is_over_values and are_words and not self._is_the_header(row)

    def _refuse_another_order(self, number: int, row: TextRow) -> None:
        if row and row[0].strip() in self._header and sorted(map(str.strip, row)) == sorted(self._header):
            raise NodeError(
                f"{self._name}:{number}: The header comes again here, with its columns in another order."
                " Split the file there, and read both parts with a wildcard."
            )

    def _is_the_header(self, row: TextRow) -> bool:
        """Files that were joined end to end have it again, perhaps with their byte order mark."""
        if len(row) != len(self._header) or not row or row[-1].strip() != self._header[-1]:
            return False
        return [cell.lstrip("\ufeff").strip(' \t"') for cell in row] == self._header

    def _has_units(self, row: TextRow) -> bool:
        """Whether it has nothing but words, and those only over the table's numbers and dates."""
        filled = [
            (cell, kind) for cell, kind in zip(row, self._kinds, strict=False) if cell.strip() not in self._null_words
        ]
        misfits = [not fits([cell], [kind]) for cell, kind in filled]
        # A survey's second header names the answers, also over text, and has no respondent's id.
        lacks_its_id = (
            self._kinds[0] == "number" and not "".join(row[:1]).strip() and not re.search(r"\d", "".join(row))
        )
        names_answers = lacks_its_id and (any(misfits) or "Response" in row or "Open-Ended Response" in row)
        return bool(filled) and len(self._records) > 2 and (all(misfits) or names_answers)

    def _may_be_a_note(self, row: TextRow, *, is_set_apart: bool) -> bool:
        if is_a_rule(row) or (len(row[0]) < 60 and _COUNT.fullmatch(",".join(row))):
            return True
        # Where every record has its delimiters, a sentence without any is more likely an error than a record.
        is_a_lone_line = len(row) == 1 and all(len(each) >= self._width for each in self._records)
        if (is_a_lone_line or (filled_width(row) == 1 and not self._records)) and _SENTENCE.search(row[0]):
            return True
        if not self._records:
            says_that_it_is_empty = filled_width(row) == 1 and NO_ROWS.fullmatch(row[0]) is not None
            return says_that_it_is_empty or (len(row) == 1 and _WORDS_ALONE.fullmatch(row[0]) is not None)
        if _TRAILER.match(row[0]) and not any(_TRAILER.match(each[0]) for each in self._records[:-1]):
            return True
        if filled_width(row) > 1:
            # A row of totals has its own rule.
            is_a_total = self._has_an_amount(row) and any(len(cell) < 60 and LABEL.fullmatch(cell) for cell in row)
            # A statement's `Closing balance` stands where its dates do.
            is_a_summary = self._kinds[0] == "date" and not fits(row[:1], self._kinds) and "" in row
            return (is_set_apart or is_a_summary) and not fits(row, self._kinds) and not is_a_total
        if not fits(row, self._kinds):
            return True
        starts_with_a_sign = not row[0].strip()[0].isalnum()
        is_unlike_the_others = starts_with_a_sign and all(each[0].strip()[:1].isalnum() for each in self._records)
        return self._kinds[0] == "text" and (is_set_apart or is_unlike_the_others)

    def _has_an_amount(self, row: TextRow) -> bool:
        pairs = zip(row, self._kinds, strict=False)
        return any(kind == "number" and cell.strip() and fits([cell], [kind]) for cell, kind in pairs)


def _stated_count(row: TextRow) -> int:
    """Returns the number of records that a note gives, or 0. Of a trailer's numbers, one that could be a date isn't it."""
    if stated := _COUNT.fullmatch(",".join(row)):
        return int(stated[1] or stated[2] or stated[3])
    cells = row[1:] if _TRAILER.match(row[0]) else ()
    return next((int(cell) for cell in cells if _NO_DATE.fullmatch(cell)), 0)


def _shown(row: TextRow) -> str:
    return ", ".join(cell.strip() for cell in row if cell.strip())[:60]
