"""Rows of totals, which would double every sum if they were read as data."""

import csv
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import filterfalse, islice, takewhile
from pathlib import Path

from querylane_tui.core.connectors.formats.delimited import Sheet, write_rows
from querylane_tui.core.connectors.formats.records import lines_from_the_end
from querylane_tui.core.connectors.formats.text import TextFile
from querylane_tui.core.connectors.formats.total_labels import LABEL, PLAIN_LABEL, STATISTIC, SUBTOTAL
from querylane_tui.core.problems import NodeError
from querylane_tui.core.wording import counted

_HOW_TO_KEEP = '`totals = "keep"` keeps it.'
_DURATION = re.compile(r"\s*(\d+):([0-5]\d)(?::([0-5]\d))?\s*")
_AMOUNT = re.compile(r"[^\w.,]*(?:[A-Z]{1,2}\$)?[^\w.,]*([\d.,]*\d[\d.,'’\s]*)\W*(?:zł|Kč|kr\.?)?")
_MOST_FOOTNOTE_BYTES = 2**16
_MOST_ROWS_BELOW = 20
_MOST_LEVELS = 4
_HALF_A_CENT = Decimal("0.005")
_ROUNDING = Decimal("1.05")
_FLOAT_NOISE = Decimal("1e-12")


def without_totals(
    sheet: Sheet, new_scratch_file: Callable[[], Path], check_cancelled: Callable[[], None], *, is_expected: bool
) -> Sheet:
    """Returns a copy of the sheet without its rows of totals, if it has any. Raises NodeError if it may have."""
    totals = _Totals(sheet, new_scratch_file, check_cancelled, is_expected)
    if is_expected and sheet.summing_rows:
        totals = replace(totals, sheet=totals.without_summing_rows())
    rest = (
        totals.without_bare_sums()
        or totals.without_group_totals()
        or totals.without_several_totals()
        or totals.without_a_last_total()
        or totals.without_an_inner_total()
        or totals.without_leading_sums()
        or totals.sheet
    )
    totals.refuse_summing_rows(rest)
    return rest


@dataclass
class _Totals:
    """Each of its `without` methods returns None if the sheet has no such row."""

    sheet: Sheet
    new_scratch_file: Callable[[], Path]
    check_cancelled: Callable[[], None]
    is_expected: bool
    """Whether the user has said to leave totals out."""

    @property
    def _delimiter(self) -> str:
        return "," if self.sheet.tidied else self.sheet.delimiter

    def without_summing_rows(self) -> Sheet:
        sheet = self.sheet
        rest = self._with_only(row for row in self._rows(sheet) if tuple(row) not in sheet.summing_rows)
        note = f"Left out the rows of {sheet.name} whose formulas sum up their own column."
        return _noted(replace(rest, summing_rows=frozenset()), note)

    def refuse_summing_rows(self, rest: Sheet) -> None:
        """Whatever its label, such a row is made of others. Only the user knows whether it is wanted."""
        for row in self._rows(rest) if rest.summing_rows else ():
            if tuple(row) in rest.summing_rows:
                shown = ", ".join(filter(None, row))[:60]
                self._require_the_setting(
                    f"The row '{shown}' of {rest.name} has a formula that sums up its own column."
                )

    def without_bare_sums(self) -> Sheet | None:
        """A spreadsheet's AutoSum leaves a last row with sums, no label, and no first value, which records have."""
        last = _last_row(self.sheet.path, self._delimiter, fewest_values=1)
        if last is None:
            return None
        # SAP marks its sums with stars.
        filled = {n for n, cell in enumerate(last.cells) if cell.strip("* ")}
        is_marked = any(set(cell.strip()) == {"*"} for cell in last.cells)
        if is_marked:  # and repeats their currency or unit
            filled = {n for n in filled if not re.fullmatch(r"\s*[A-Z]{1,3}\s*", last.cells[n])}
        if 0 in filled or not all(_is_an_amount(last.cells[n]) for n in filled):
            return None
        first_rows = islice(filter(any, self._rows(self.sheet)), 20)
        if not (is_marked or all(row[0].strip() for row in first_rows if row != last.cells)):
            return None
        rest = self._without(last)
        if _sums(last.cells, self._rows(rest), is_surely_a_label=self.is_expected) != filled:
            if last.cells[1:2] == [""]:
                self._refuse_hidden_subtotals(last.cells, rest, "last row")
            return None
        self._require_the_setting(f"The last row of {rest.name} has nothing but the sums of the others.")
        return _noted(rest, f"Left out the last row of {rest.name}, which has nothing but sums.")

    def without_leading_sums(self) -> Sheet | None:
        """Some reports start with such a row."""
        first, *others = list(islice(filter(any, self._rows(self.sheet)), 20)) or [[]]
        filled = {n for n, cell in enumerate(first) if cell.strip()}
        amounts = {n for n in filled if _is_an_amount(first[n])}
        lacking = {
            n for n in range(len(first)) if n not in filled and all("".join(row[n : n + 1]).strip() for row in others)
        }
        has_a_label = bool(first) and len(first[0]) < 60 and LABEL.fullmatch(first[0]) is not None
        if not amounts or not (lacking or has_a_label):
            return None
        rows = islice(filter(any, self._rows(self.sheet)), 1, None)
        sums = _sums(first, rows, is_surely_a_label=self.is_expected and 0 in lacking)
        # One sum may be chance, in a record that only lacks a value.
        if len(sums) < (1 if 0 in lacking or has_a_label else 2):
            return None
        self._require_the_setting(f"The first row of {self.sheet.name} has the sums of the others.")
        rest = self._with_only(islice(filter(any, self._rows(self.sheet)), 1, None))
        return _noted(rest, f"Left out the first row of {rest.name}, which has the sums of the others.")

    def without_group_totals(self) -> Sheet | None:
        """A grouped report may end each group with its sum, and have no total of them all."""
        last = _last_row(self.sheet.path, self._delimiter, fewest_values=2)
        position = next((n for n, cell in enumerate(last.cells) if _is_a_subtotal([cell])), None) if last else None
        if position is None:
            return None

        def is_a_record(row: Sequence[str]) -> bool:
            return not _is_a_subtotal(row[position : position + 1])

        totals = list(filterfalse(is_a_record, self._rows(self.sheet)))
        if len(totals) < 2:
            return None
        rows = self._rows(self.sheet)
        has_a_real_sum = False
        for total in totals:
            group = list(takewhile(is_a_record, rows))
            if not _is_a_total(total, position, _sums(total, iter(group), is_surely_a_label=True)):
                return None
            # A row may equal the one before it by chance.
            has_a_real_sum = has_a_real_sum or bool(_sums(total, iter(group), is_surely_a_label=False))
        if not has_a_real_sum:
            return None
        note = f"Left out {counted(len(totals), 'subtotal')} of {self.sheet.name}, each the sum of its group."
        return _noted(self._with_only(filter(is_a_record, self._rows(self.sheet))), f"{note} {_HOW_TO_KEEP}")

    def without_several_totals(self) -> Sheet | None:
        """A report may end in totals of several scopes, of which one is that of its rows."""
        rest = self.sheet
        totals: list[list[str]] = []
        while (last := _last_row(rest.path, self._delimiter, fewest_values=2)) and PLAIN_LABEL.fullmatch(last.cells[0]):
            if len(totals) == _MOST_ROWS_BELOW:
                return None
            totals.append(last.cells)
            rest = self._without(last, rest)
        if len(totals) < 2 or not any(_sums(total, self._rows(rest), is_surely_a_label=False) for total in totals):
            return None
        return _noted(
            rest,
            f'Left out the last {len(totals)} rows of {rest.name}, which are totals. `totals = "keep"` keeps them.',
        )

    def without_a_last_total(self) -> Sheet | None:
        name = self.sheet.name
        last = _last_row(self.sheet.path, self._delimiter, fewest_values=2)
        if last is None:
            return None
        cells = last.cells
        position = next((n for n, cell in enumerate(cells) if len(cell) < 60 and LABEL.fullmatch(cell)), None)
        if position is None or not any(map(_is_an_amount, cells)):
            return None
        label = cells[position].strip()
        rest = self._without(last)
        is_plain = bool(PLAIN_LABEL.fullmatch(cells[position])) and not "".join(cells[:position]).strip()

        def is_the_sum_of(rows: Iterator[list[str]]) -> bool:
            return _is_a_total(cells, position, _sums(cells, rows, is_surely_a_label=is_plain))

        others = list(islice(self._rows(rest), 2))
        # A payment to the company Total has a date or a reference of its own, and may equal the one before it.
        has_its_own_values = any(re.search(r"\d", cell) and not _is_an_amount(cell) for cell in cells[position + 1 :])
        may_be_chance = len(others) == 1 and has_its_own_values
        is_of_no_rows = is_plain and not others and not any(_number(cell, ".") for cell in cells)
        is_the_sum = not may_be_chance and is_the_sum_of(self._rows(rest))
        if is_of_no_rows or (is_the_sum and not _is_out_of_reach(cells, position, self._rows(rest))):
            return _noted(
                rest, f"Left out the last row of {name}, '{label}', which is the sum of the others. {_HOW_TO_KEEP}"
            )
        subtotals = sum(map(_is_a_subtotal, self._rows(rest)))
        if subtotals and is_the_sum_of(filterfalse(_is_a_subtotal, self._rows(rest))):
            note = f"Left out {counted(subtotals, 'subtotal')} and the last row of {name}, the sum of the others."
            return _noted(self._with_only(filterfalse(_is_a_subtotal, self._rows(rest))), f"{note} {_HOW_TO_KEEP}")
        repeats_the_one_row = position == 0 and len(others) == 1 and others[0][-1:] == cells[-1:]
        if not (is_plain or repeats_the_one_row):
            note = f"The last row of {name} says '{label}', and was kept, since it isn't plainly the sum of the others."
            return _noted(self.sheet, note)
        if is_plain:
            self._refuse_hidden_subtotals(cells, rest, f"'{label}'")
        doubt = "may be a name"
        if is_plain and not may_be_chance:
            doubt = "isn't the sum of the others, so rows may be missing"
        self._require_the_setting(f"The last row of {name} says '{label}', but {doubt}.")
        return _noted(rest, f"Left out the last row of {name}, '{label}'.")

    def without_an_inner_total(self) -> Sheet | None:
        """Finds a total that heads the rows, or below which a few have been added."""
        sheet = self.sheet
        lines = (line.decode(errors="replace") for line in islice(lines_from_the_end(sheet.path), _MOST_ROWS_BELOW))
        last_rows = (next(csv.reader([line], delimiter=self._delimiter), []) for line in lines)
        at_the_edges = [*islice(self._rows(sheet), 1), *last_rows]
        total = next((row for row in at_the_edges if PLAIN_LABEL.fullmatch(_first_value(row))), None)
        if total is None:
            return None
        rows = self._rows(sheet)
        addends = islice(rows, 1, None) if total is at_the_edges[0] else takewhile(lambda row: row != total, rows)
        # A first row is in doubt even without a sum, unless the label is a name that other rows have too.
        is_the_only_one = not any(
            _first_value(each) == _first_value(total) for each in at_the_edges[1:] if each != total
        )
        heads_the_rows = total is at_the_edges[0] and is_the_only_one and _lacks_all_but_amounts(total)
        if not (self.is_expected or heads_the_rows or _sums(total, addends, is_surely_a_label=False)):
            return None
        row = f"row '{_first_value(total)}' of {sheet.name}"
        self._require_the_setting(f"The {row} looks like the sum of others, but isn't the last.")
        summary = [total, *(each for each in at_the_edges[1:] if STATISTIC.fullmatch(_first_value(each)))]
        rest = self._with_only(each for each in self._rows(sheet) if each not in summary)
        others = f", and {counted(len(summary) - 1, 'row')} such as an average" if summary[1:] else ""
        return _noted(rest, f"Left out the {row}, as a total{others}.")

    def _refuse_hidden_subtotals(self, total: Sequence[str], rest: Sheet, title: str) -> None:
        """Each level of groups adds the whole once more. A few rows may be such a multiple of their average."""
        rows = sum(1 for _ in islice(filter(any, self._rows(rest)), _MOST_LEVELS + 1))
        levels = (each for each in range(2, _MOST_LEVELS + 1) if each != rows)
        if any(_sums(total, self._rows(rest), is_surely_a_label=False, times=each) for each in levels):
            self.refuse_summing_rows(rest)
            raise NodeError(
                f"The rows of {rest.name} add up to a multiple of its {title}, as a pivot table's do with their groups."
                ' Export the plain rows, or set `totals` to "keep" and filter the sums out in SQL.'
            )

    def _require_the_setting(self, doubt: str) -> None:
        if not self.is_expected:
            raise NodeError(
                f'{doubt} Set `totals` to "leave_out" if it is a row of totals, or to "keep" if it is data.'
            )

    def _without(self, line: "_Line", sheet: Sheet | None = None) -> Sheet:
        copy = self.new_scratch_file()
        _copy_without((sheet or self.sheet).path, copy, line)
        return replace(self.sheet, path=copy)

    def _with_only(self, rows: Iterable[list[str]]) -> Sheet:
        copy = self.new_scratch_file()
        width = len(self.sheet.header.names)
        filled = ([*row, *[""] * (width - len(row))] for row in rows if row)
        longest = write_rows(copy, width, filled, self.check_cancelled)
        return replace(self.sheet, path=copy, tidied=True, longest_row=longest)

    def _rows(self, sheet: Sheet) -> Iterator[list[str]]:
        with TextFile(sheet.name, sheet.path).open() as file:
            rows = csv.reader(file, delimiter=self._delimiter)
            if sheet.header.is_a_row or sheet.tidied:
                next(rows, None)
            for number, row in enumerate(rows):
                if not number % 4096:
                    self.check_cancelled()
                yield row


def _noted(sheet: Sheet, note: str) -> Sheet:
    return replace(sheet, notes=(*sheet.notes, note))


def _first_value(row: Sequence[str]) -> str:
    return next((cell.strip() for cell in row if cell.strip()), "")


def _is_a_subtotal(row: Sequence[str]) -> bool:
    return any(len(cell) < 60 and SUBTOTAL.search(cell) for cell in row)


@dataclass(frozen=True)
class _Line:
    cells: list[str]
    start: int
    end: int


def _last_row(path: Path, delimiter: str, *, fewest_values: int) -> _Line | None:
    """Returns the last line that has so many values. Empty rows and footnotes may follow it."""
    end = path.stat().st_size
    footnotes = 0
    filler = f"{delimiter} \r\n".encode()
    for line in lines_from_the_end(path):
        if line.strip(filler):
            footnotes += len(line)
            is_inside_a_value = line.count(b'"') % 2
            if is_inside_a_value or footnotes > _MOST_FOOTNOTE_BYTES:
                return None
            cells = next(csv.reader([line.decode(errors="replace")], delimiter=delimiter), [])
            if sum(bool(cell.strip()) for cell in cells) >= fewest_values:
                return _Line(cells, end - len(line), end)
        end -= len(line)
    return None


def _copy_without(path: Path, copy: Path, line: _Line) -> None:
    shutil.copyfile(path, copy)
    with copy.open("r+b") as file:
        file.seek(line.end)
        rest = file.read()
        file.seek(line.start)
        file.write(rest)
        file.truncate()


def _is_a_total(cells: Sequence[str], label: int, sums: set[int]) -> bool:
    """Whether the labelled row is a total.

    A value before the label is the row's own id or date, as in `3,Total Recall`, unless nothing follows the label.
    """
    filled = {n for n, cell in enumerate(cells) if cell.strip() and n != label}
    following = {n for n in filled if n > label}
    meaningful = {n for n in sums if cells[n].strip() != "3"}  # 1 and 2 make 3 in any column that counts
    if PLAIN_LABEL.fullmatch(cells[label]):
        if following:
            return bool(sums & following)
        return bool(meaningful)
    return filled == following == sums and bool(meaningful)


def _lacks_all_but_amounts(row: Sequence[str]) -> bool:
    """Whether a labelled row has an empty cell, and otherwise only amounts."""
    return "" in row and all(_is_an_amount(cell) for cell in row if cell.strip() not in ("", _first_value(row)))


def _is_out_of_reach(totals: Sequence[str], label: int, rows: Iterator[list[str]]) -> bool:
    """Whether some amount can be neither its column's sum, nor an average or a count of distinct things.

    Those lie between the least value and the sum, in a column that is filled and never negative.
    """
    readings = ((n, mark) for n in range(label + 1, len(totals)) for mark in ".," if _number(totals[n], mark))
    ranges: dict[tuple[int, str], tuple[Decimal, Decimal] | None] = dict.fromkeys(
        readings, (Decimal("inf"), Decimal(0))
    )
    for row in filter(any, rows):
        for (n, mark), so_far in ranges.items():
            number = _number(row[n], mark) if so_far and n < len(row) else None
            ranges[n, mark] = (
                (min(so_far[0], number), so_far[1] + number) if so_far and number is not None and number >= 0 else None
            )
    within: dict[int, bool] = {}
    for (n, mark), found in ranges.items():
        total = _number(totals[n], mark) or 0
        within[n] = within.get(n, False) or found is None or found[0] / _ROUNDING <= total <= found[1] * _ROUNDING
    return not all(within.values())


def _sums(totals: Sequence[str], rows: Iterator[list[str]], *, is_surely_a_label: bool, times: int = 1) -> set[int]:
    """Returns the columns that add up, with either decimal mark.

    Unless the label leaves little doubt, it takes an exact sum of two rows at least, because one may equal another by chance.
    """
    readings = {(position, mark): _number(cell, mark) for position, cell in enumerate(totals) for mark in ".,"}
    claimed = {key: times * total for key, total in readings.items() if total is not None}
    sums = dict.fromkeys(claimed, Decimal(0))
    addends = dict.fromkeys(claimed, 0)
    for row in rows:
        for position, mark in claimed:
            number = _number(row[position], mark) if position < len(row) else None
            if number:
                sums[position, mark] += number
                addends[position, mark] += 1

    def adds_up(key: tuple[int, str]) -> bool:
        position, mark = key
        tolerance = abs(claimed[key]) * _FLOAT_NOISE
        # Each amount may have been rounded to the cent after the total was taken.
        if is_surely_a_label and re.search(rf"[{mark}]\d\d\D*$", totals[position]):
            tolerance += addends[key] * _HALF_A_CENT
        return addends[key] > (0 if is_surely_a_label else 1) and abs(sums[key] - claimed[key]) <= tolerance

    return {key[0] for key in claimed if adds_up(key)}


def _is_an_amount(cell: str) -> bool:
    return bool(_AMOUNT.fullmatch(cell) or _DURATION.fullmatch(cell))


def _number(cell: str, mark: str) -> Decimal | None:
    duration = _DURATION.fullmatch(cell)
    if duration:
        hours, minutes, seconds = map(int, duration.groups("0"))
        return Decimal(3600 * hours + 60 * minutes + seconds)
    amount = _AMOUNT.fullmatch(cell)
    if amount is None:
        return None
    whole, _, fraction = amount[1].strip().partition(mark)
    first, *groups = re.split(r"\D", whole)
    if not (fraction or "0").isdecimal() or (groups and len(groups[-1]) != 3):
        return None
    number = Decimal(f"0{first}{''.join(groups)}.{fraction}0")
    if re.search("[-−(]", cell):
        return -number
    return number
