"""A last row of totals, which would double every sum if it were read as data."""

import csv
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import islice, pairwise
from pathlib import Path

from querylane_tui.core.connectors.formats.delimited import Sheet, write_rows
from querylane_tui.core.connectors.formats.records import lines_from_the_end
from querylane_tui.core.connectors.formats.text import TextFile
from querylane_tui.core.problems import NodeError
from querylane_tui.core.wording import counted

_WORDS = (
    "totals?|sum|summe|gesamt(?:summe|betrag|ergebnis)?|total[et]|totaal|totaux|totales|summa|suma|somme|soma|i alt|yhteensä"
    "|razem|celkem|összesen|toplam|итого|всего|разом|合计|总计|合計|総計|합계"
)
_LABEL = re.compile(rf"(?i)\W*(?:\w+ )?(?:{_WORDS})(?:\W+\w+){{0,6}}\W*")
_PLAIN_LABEL = re.compile(
    rf"(?i)\W*(?:(?:grand|overall|net|sub|account|portfolio|report|period) ?)?(?:{_WORDS})(?: (?:for|of|amounts?|général)\b.*)?\W*"
)
"""Matches a label that can't be a name. `Total Recall` may be one."""
_SUBTOTAL = re.compile(rf"(?i)\b(?:sub-?|zwischen)?(?:{_WORDS}|ergebnis)\b")
_HOW_TO_KEEP = '`totals = "keep"` keeps it.'
_DURATION = re.compile(r"\s*(\d+):([0-5]\d)(?::([0-5]\d))?\s*")
_AMOUNT = re.compile(r"[^\w.,]*(?:[A-Z]{1,2}\$)?[^\w.,]*([\d.,]*\d[\d.,'’\s]*)\W*(?:zł|Kč|kr\.?)?")
_MOST_FOOTNOTE_BYTES = 2**16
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
    labels = (n for n, cell in enumerate(last.cells) if len(cell) < 60 and _LABEL.fullmatch(cell))
    position = next(labels, None)
    if position is None or not any(map(_is_an_amount, last.cells)):
        return sheet
    label = last.cells[position].strip()
    copy = new_scratch_file()
    _copy_without(sheet.path, copy, last)
    rest = replace(sheet, path=copy)
    is_plain = bool(_PLAIN_LABEL.fullmatch(last.cells[position])) and not "".join(last.cells[:position]).strip()
    sums = _sums(last.cells, _rows(rest, delimiter, check_cancelled), is_surely_a_label=is_plain)
    is_the_sum = _is_a_total(last.cells, position, sums)
    if not is_the_sum:
        records = (row for row in _rows(rest, delimiter, check_cancelled) if not _is_a_subtotal(row))
        if _is_a_total(last.cells, position, _sums(last.cells, records, is_surely_a_label=is_plain)):
            return _without_subtotals(rest, delimiter, new_scratch_file(), check_cancelled)
    others = list(islice(_rows(rest, delimiter, check_cancelled), 2))
    is_of_no_rows = is_plain and not others and not any(_number(cell, ".") for cell in last.cells)
    is_the_sum = is_the_sum or is_of_no_rows
    repeats_the_one_row = position == 0 and len(others) == 1 and others[0][-1:] == last.cells[-1:]
    is_said_to_be_one = is_expected and position == 0
    if (is_plain or repeats_the_one_row or is_said_to_be_one) and not is_the_sum:
        if not is_expected:
            doubt = "isn't the sum of the others, so rows may be missing" if is_plain else "may be a name"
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


def _is_a_subtotal(row: Sequence[str]) -> bool:
    return any(len(cell) < 60 and _SUBTOTAL.search(cell) for cell in row)


def _without_subtotals(sheet: Sheet, delimiter: str, copy: Path, check_cancelled: Callable[[], None]) -> Sheet:
    """For a sheet whose last row, which is gone by now, is the sum of only the rows without such a label."""
    subtotals = sum(map(_is_a_subtotal, _rows(sheet, delimiter, check_cancelled)))
    width = len(sheet.header.names)
    records = (row for row in _rows(sheet, delimiter, check_cancelled) if row and not _is_a_subtotal(row))
    longest = write_rows(copy, width, ([*row, *[""] * (width - len(row))] for row in records), check_cancelled)
    note = f"Left out {counted(subtotals, 'subtotal')} and the last row of {sheet.name}, the sum of the others. {_HOW_TO_KEEP}"
    return replace(sheet, path=copy, tidied=True, longest_row=longest, notes=(*sheet.notes, note))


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
    if _PLAIN_LABEL.fullmatch(cells[label]):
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
