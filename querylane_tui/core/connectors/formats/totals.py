"""A last row of totals, which would double every sum if it were read as data."""

import csv
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from itertools import islice, pairwise, takewhile
from pathlib import Path

from querylane_tui.core.connectors.formats.delimited import Sheet, write_rows
from querylane_tui.core.connectors.formats.records import lines_from_the_end
from querylane_tui.core.connectors.formats.text import TextFile
from querylane_tui.core.connectors.formats.total_labels import LABEL, PLAIN_LABEL, SUBTOTAL
from querylane_tui.core.problems import NodeError
from querylane_tui.core.wording import counted

_HOW_TO_KEEP = '`totals = "keep"` keeps it.'
_DURATION = re.compile(r"\s*(\d+):([0-5]\d)(?::([0-5]\d))?\s*")
_AMOUNT = re.compile(r"[^\w.,]*(?:[A-Z]{1,2}\$)?[^\w.,]*([\d.,]*\d[\d.,'’\s]*)\W*(?:zł|Kč|kr\.?)?")
_MOST_FOOTNOTE_BYTES = 2**16
_MOST_ROWS_BELOW = 20
_HALF_A_CENT = Decimal("0.005")
_FLOAT_NOISE = Decimal("1e-12")


def without_totals(
    sheet: Sheet, new_scratch_file: Callable[[], Path], check_cancelled: Callable[[], None], *, is_expected: bool
) -> Sheet:
    """Returns a copy of the sheet without its last row, if that is a row of totals. Raises NodeError if it may be."""
    delimiter = "," if sheet.tidied else sheet.delimiter
    bare = _last_row(sheet.path, delimiter, fewest_values=1)
    if bare and _is_a_bare_sum(bare, sheet, delimiter, check_cancelled):
        if not is_expected:
            raise NodeError(
                f"The last row of {sheet.name} has nothing but the sums of the others."
                ' Set `totals` to "leave_out" if it is a row of totals, or to "keep" if it is data.'
            )
        copy = new_scratch_file()
        _copy_without(sheet.path, copy, bare)
        note = f"Left out the last row of {sheet.name}, which has nothing but sums."
        return replace(sheet, path=copy, notes=(*sheet.notes, note))
    last = _last_row(sheet.path, delimiter, fewest_values=2)
    if last is None:
        return sheet
    labels = (n for n, cell in enumerate(last.cells) if len(cell) < 60 and LABEL.fullmatch(cell))
    position = next(labels, None)
    if position is None or not any(map(_is_an_amount, last.cells)):
        return _without_an_inner_total(sheet, delimiter, new_scratch_file, check_cancelled, is_expected=is_expected)
    label = last.cells[position].strip()
    copy = new_scratch_file()
    _copy_without(sheet.path, copy, last)
    rest = replace(sheet, path=copy)
    is_plain = bool(PLAIN_LABEL.fullmatch(last.cells[position])) and not "".join(last.cells[:position]).strip()
    sums = _sums(last.cells, _rows(rest, delimiter, check_cancelled), is_surely_a_label=is_plain)
    is_the_sum = _is_a_total(last.cells, position, sums)
    if not is_the_sum:
        records = (row for row in _rows(rest, delimiter, check_cancelled) if not _is_a_subtotal(row))
        if _is_a_total(last.cells, position, _sums(last.cells, records, is_surely_a_label=is_plain)):
            return _without_subtotals(rest, delimiter, new_scratch_file(), check_cancelled)
    others = list(islice(_rows(rest, delimiter, check_cancelled), 2))
    is_of_no_rows = is_plain and not others and not any(_number(cell, ".") for cell in last.cells)
    # A payment to the company Total has a date or a reference of its own, and may equal the one before it.
    has_its_own_values = any(re.search(r"\d", cell) and not _is_an_amount(cell) for cell in last.cells[position + 1 :])
    is_by_chance = len(others) == 1 and has_its_own_values
    is_the_sum = (is_the_sum and not is_by_chance) or is_of_no_rows
    repeats_the_one_row = position == 0 and len(others) == 1 and others[0][-1:] == last.cells[-1:]
    is_said_to_be_one = is_expected and position == 0
    if (is_plain or repeats_the_one_row or is_said_to_be_one) and not is_the_sum:
        if not is_expected:
            doubt = (
                "isn't the sum of the others, so rows may be missing"
                if is_plain and not is_by_chance
                else "may be a name"
            )
            raise NodeError(
                f"The last row of {sheet.name} says '{label}', but {doubt}."
                ' Set `totals` to "leave_out" if it is a row of totals all the same, or to "keep" if it is data.'
            )
        return replace(rest, notes=(*sheet.notes, f"Left out the last row of {sheet.name}, '{label}'."))
    if not is_the_sum:
        note = (
            f"The last row of {sheet.name} says '{label}', and was kept, since it isn't plainly the sum of the others."
        )
        return replace(sheet, notes=(*sheet.notes, note))
    note = f"""Left out the last row of {sheet.name}, '{label}', which is the sum of the others. {_HOW_TO_KEEP}"""
    return replace(rest, notes=(*sheet.notes, note))


def _without_an_inner_total(
    sheet: Sheet,
    delimiter: str,
    new_scratch_file: Callable[[], Path],
    check_cancelled: Callable[[], None],
    *,
    is_expected: bool,
) -> Sheet:
    """Finds a total that heads the rows, or below which a few have been added. Raises NodeError unless it is expected."""
    rows = partial(_rows, sheet, delimiter, check_cancelled)
    lines = (line.decode(errors="replace") for line in islice(lines_from_the_end(sheet.path), _MOST_ROWS_BELOW))
    at_the_edges = [*islice(rows(), 1), *(next(csv.reader([line], delimiter=delimiter), []) for line in lines)]
    total = next((row for row in at_the_edges if row and PLAIN_LABEL.fullmatch(row[0])), None)
    if total is None:
        return sheet
    addends = islice(rows(), 1, None) if total is at_the_edges[0] else takewhile(total.__ne__, rows())
    if not _sums(total, addends, is_surely_a_label=False):
        return sheet
    if not is_expected:
        raise NodeError(
            f"The row '{total[0].strip()}' of {sheet.name} is the sum of others, but isn't the last."
            ' Set `totals` to "leave_out" if it is a row of totals, or to "keep" if it is data.'
        )
    note = f"Left out the row '{total[0].strip()}' of {sheet.name}, which is the sum of others."
    return _with_only(sheet, filter(total.__ne__, rows()), new_scratch_file(), note, check_cancelled)


def _with_only(
    sheet: Sheet, rows: Iterable[list[str]], copy: Path, note: str, check_cancelled: Callable[[], None]
) -> Sheet:
    width = len(sheet.header.names)
    longest = write_rows(copy, width, ([*row, *[""] * (width - len(row))] for row in rows if row), check_cancelled)
    return replace(sheet, path=copy, tidied=True, longest_row=longest, notes=(*sheet.notes, note))


def _is_a_subtotal(row: Sequence[str]) -> bool:
    return any(len(cell) < 60 and SUBTOTAL.search(cell) for cell in row)


def _without_subtotals(sheet: Sheet, delimiter: str, copy: Path, check_cancelled: Callable[[], None]) -> Sheet:
    """For a sheet whose last row, which is gone by now, is the sum of only the rows without such a label."""
    subtotals = sum(map(_is_a_subtotal, _rows(sheet, delimiter, check_cancelled)))
    records = (row for row in _rows(sheet, delimiter, check_cancelled) if not _is_a_subtotal(row))
    note = f"Left out {counted(subtotals, 'subtotal')} and the last row of {sheet.name}, the sum of the others. {_HOW_TO_KEEP}"
    return _with_only(sheet, records, copy, note, check_cancelled)


@dataclass(frozen=True)
class _Line:
    cells: list[str]
    start: int
    end: int


def _is_a_bare_sum(last: _Line, sheet: Sheet, delimiter: str, check_cancelled: Callable[[], None]) -> bool:
    """Whether the last row has sums and no label, as a spreadsheet's AutoSum leaves it, and no first value, as records do."""
    filled = {n for n, cell in enumerate(last.cells) if cell.strip()}
    if 0 in filled or not all(_is_an_amount(last.cells[n]) for n in filled):
        return False
    first_rows = islice(filter(any, _rows(sheet, delimiter, check_cancelled)), 20)
    if not all(row[0].strip() for row in first_rows if row != last.cells):
        return False
    others = (row for row, _ in pairwise(filter(_has_several_cells, _rows(sheet, delimiter, check_cancelled))))
    return _sums(last.cells, others, is_surely_a_label=False) == filled


def _has_several_cells(row: Sequence[str]) -> bool:
    return len(row) > 1 and any(map(str.strip, row))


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


def _rows(sheet: Sheet, delimiter: str, check_cancelled: Callable[[], None]) -> Iterator[list[str]]:
    with TextFile(sheet.name, sheet.path).open() as file:
        rows = csv.reader(file, delimiter=delimiter)
        if sheet.header.is_a_row or sheet.tidied:
            next(rows, None)
        for number, row in enumerate(rows):
            if not number % 4096:
                check_cancelled()
            yield row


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


def _sums(totals: Sequence[str], rows: Iterator[list[str]], *, is_surely_a_label: bool) -> set[int]:
    """Returns the columns that add up, with either decimal mark.

    Unless the label leaves little doubt, it takes an exact sum of two rows at least, because one may equal another by chance.
    """
    readings = {(position, mark): _number(cell, mark) for position, cell in enumerate(totals) for mark in ".,"}
    claimed = {key: total for key, total in readings.items() if total is not None}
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
