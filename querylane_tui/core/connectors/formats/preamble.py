"""Tells a table's header from the titles and account lines above it, and from its data."""

import re
from collections import Counter
from collections.abc import Sequence

from querylane_tui.core.problems import NodeError

TextRow = Sequence[str]
_NULL_WORDS = {"na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "unknown", "\\n"}
_MOST_FACT_LINES = 40
_YEAR = re.compile(r"(19|20)\d\d")
_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}([T ].*)?")
_NUMBER = re.compile(r"[-+(]?(?:[$€£¥] ?-?)?\d[\d.,' ]*[$€£¥]?\)?|[-+]?\d*\.\d+(?:[eE][-+]?\d+)?|[-+]?\d+[eE][-+]\d+")
_CODE = re.compile(r"(?<!\d)(?!(?:19|20)\d\d(?!\d))\d{3}|\w@\w")
"""Matches what an id or an address has, and a column's name seldom."""
_ADDRESS = re.compile(r"[\w.+-]+@[\w-]+\.[\w.]+|https?://\S+|[\da-fA-F]{8}(?:-[\da-fA-F]{4}){3}-[\da-fA-F]{12}")
"""Matches a mail address, a URL or a UUID."""
_COMMENT = re.compile(r"#[# ]")
_RULE = re.compile(r"[-=_*~`:+ ]+")
_END_OF_FILE = "\x1a"
"""Ctrl+Z, which some old programs write."""


def filled_width(row: TextRow) -> int:
    """Returns the row's length, without the empty cells at its end."""
    return next((position for position in range(len(row), 0, -1) if row[position - 1].strip()), 0)


def is_data(row: TextRow, body: Sequence[TextRow]) -> bool:
    if {"NULL", "\\N"}.intersection(row):
        return True
    if not any(map(filled_width, body)):  # nothing to compare it with, and columns are seldom named by numbers
        return not _is_words(row) or all(_CODE.search(cell) for cell in row if cell.strip())
    first_record = next(filter(filled_width, body))
    if any(all(_ADDRESS.fullmatch(cell.strip()) for cell in pair) for pair in zip(row, first_record, strict=False)):
        return True
    unlike, alike = _evidence(row, body)
    starts_with_a_value = not _is_words(row[:1])  # a pivot table's header starts with a name or with nothing
    return alike > unlike and (not unlike or starts_with_a_value)


def header_position(name: str, rows: Sequence[TextRow], first: int) -> int:
    """Returns the header's row number.

    `first` is the first row that isn't empty. Raises NodeError if two rows could be the header.
    """
    below_comments = _below_comments(rows, first)
    if below_comments:
        return below_comments
    below_titles = _below_titles(rows, first)
    later = later_header(rows, below_titles) or _header_right_below(rows, below_titles)
    if later is None:
        _refuse_to_skip_data(name, rows, first, below_titles)
        _refuse_a_second_header(name, rows, below_titles)
        return below_titles
    above = [row for row in rows[first:later] if filled_width(row)]
    if _is_preamble(above, rows[later]):
        _refuse_to_skip_data(name, rows, first, later)
        return later
    # A wider row can't be data under the first, but it may start a second table.
    could_be_data = filled_width(rows[later]) <= len(rows[below_titles])
    if (could_be_data or not _is_a_table(above)) and list(rows[later]) != list(rows[below_titles]):
        raise _two_headers(name, below_titles, later)
    return below_titles


def _below_comments(rows: Sequence[TextRow], first: int) -> int | None:
    """Finds names over numbers right below lines that start with `# `, however many commas those have."""
    filled = [n for n in range(first, len(rows)) if filled_width(rows[n])]
    header = next((n for n in filled if not _COMMENT.match(rows[n][0])), first)
    body = [rows[n] for n in filled if n > header]
    is_whole = all(filled_width(row) <= _filled(rows[header]) for row in body)
    is_a_header = header > first and is_whole and _is_words(rows[header]) and _stands_over_numbers(rows[header], body)
    return header if is_a_header else None


def _two_headers(name: str, earlier: int, later: int) -> NodeError:
    return NodeError(
        f"{name}:{later + 1}: This row looks like a header, and so does row {earlier + 1}."
        f" Set `skip` to {later} if the table starts here, or to {earlier} if it starts there."
    )


def _refuse_a_second_header(name: str, rows: Sequence[TextRow], header: int) -> None:
    """A title with commas has as many cells as a header. The real one then stands over numbers as the first row."""
    below = [n for n in range(header + 1, len(rows)) if filled_width(rows[n]) and not is_a_rule(rows[n])]
    second, *body = below or [header]
    row = rows[second]
    kinds = column_kinds([rows[n] for n in body], len(row))
    typed = [cell for cell, kind in zip(row, kinds, strict=True) if kind in ("number", "date")]
    has_another_width = filled_width(row) != filled_width(rows[header])
    is_over_enough = len(body) > 1 and len(typed) >= (1 if has_another_width else 2)
    is_whole = 1 < _filled(row) == max(map(filled_width, rows[second:]))
    are_years = has_another_width and len(typed) > 1 and all(_YEAR.fullmatch(cell.strip()) for cell in typed)
    are_words = all(_kind(cell) == "text" and not re.search(r"\d", cell) for cell in typed)
    has_names = (are_words or are_years) and len(set(row)) == len(row)
    if is_over_enough and is_whole and has_names and all(fits(rows[n], kinds) for n in body[:20]):
        raise _two_headers(name, header, second)


def _refuse_to_skip_data(name: str, rows: Sequence[TextRow], first: int, header: int) -> None:
    """Titles and account lines start at the left, and don't have the table's numbers and dates in its columns."""
    body = [row for row in rows[header + 1 :] if filled_width(row)]
    kinds = column_kinds(body, len(rows[header]))
    typed = [n for n, kind in enumerate(kinds) if kind in ("number", "date")]
    # An empty row or a rule sets the lines above it apart.
    apart = max(
        (n for n in range(first, header) if not filled_width(rows[n]) or _is_a_single_rule(rows[n])), default=first
    )
    for row in rows[apart + 1 : header]:
        is_like_the_rows = len(typed) > 1 and all(n < len(row) and _kind(row[n]) == kinds[n] for n in typed)
        is_indented = not row[0].strip() and any(not each[0].strip() for each in body) and bool(rows[first][0].strip())
        if is_like_the_rows or is_indented:
            raise _two_headers(name, first, header)


def is_a_rule(row: TextRow) -> bool:
    """Short dashes alone may stand for missing values."""
    cells = [cell.strip(" \t") for cell in row if cell.strip(" \t")]
    return cells == [_END_OF_FILE] or (all(map(_RULE.fullmatch, cells)) and any(len(cell) > 2 for cell in cells))


def _is_a_single_rule(row: TextRow) -> bool:
    """A rule for each column stands below a header, and not above one."""
    return filled_width(row) == 1 and is_a_rule(row)


def fits(row: TextRow, kinds: Sequence[str]) -> bool:
    """Whether the row has no text in a column of numbers or dates."""
    return all(_kind(cell) in ("", kind) for cell, kind in zip(row, kinds, strict=False) if kind in ("number", "date"))


def later_header(rows: Sequence[TextRow], first: int, *, over_numbers_only: bool = False) -> int | None:
    """Finds a row of names further down that heads all the rest, and that is set apart or wider than all above it."""
    widest_above = filled_width(rows[first])
    has_a_gap = False
    for n in range(first + 1, len(rows)):
        row = rows[n]
        width = filled_width(rows[n])
        is_set_apart = width > widest_above or (has_a_gap and filled_width(rows[n - 1]) < 2)
        if width > 1 and is_set_apart and _is_words(row):
            body = [each for each in rows[n + 1 :] if filled_width(each)]
            if all(filled_width(each) <= len(row) for each in body):
                if _stands_over_numbers(row, body):
                    return n
                if not over_numbers_only and widest_above == 1 and _heads_words(row, body, rows[first:n]):
                    return n
        has_a_gap = has_a_gap or not width
        widest_above = max(widest_above, width)
    return None


def _header_right_below(rows: Sequence[TextRow], first: int) -> int | None:
    """Finds names over dates and amounts, below account lines that are just as wide, such as `Account,12345678,GBP`."""
    for n in range(first + 1, min(first + 10, len(rows))):
        row = rows[n]
        if _filled(row) < len(row) or not _is_words(row):
            continue
        body = [each for each in rows[n + 1 :] if filled_width(each)]
        kinds = column_kinds(body, len(row))
        typed = sum(kind in ("number", "date") for kind in kinds)
        if "date" not in kinds or typed < 2 or _evidence(row, body)[0] < typed or _evidence(body[0], body)[0]:
            continue
        dates = kinds.index("date")
        if not any(_kind(each[dates]) == "date" for each in rows[first:n] if len(each) > dates):
            return n
    return None


def _is_a_table(rows: Sequence[TextRow]) -> bool:
    """Tells a table from a summary above a statement, whose header has empty cells, as `Description,,Summary Amt.` has."""
    return len(rows) > _MOST_FACT_LINES or _filled(rows[0]) == filled_width(rows[0])


def _stands_over_numbers(row: TextRow, body: Sequence[TextRow]) -> bool:
    typed = [
        (cell, kind) for cell, kind in zip(row, column_kinds(body, len(row)), strict=True) if kind in ("number", "date")
    ]
    named = [cell for cell, _ in typed[1:] or typed if _kind(cell) == "text" or _YEAR.fullmatch(cell.strip())]
    return bool(typed) and len(named) == len(typed[1:] or typed) and _evidence(row, body)[0] > 0


def _heads_words(row: TextRow, body: Sequence[TextRow], above: Sequence[TextRow]) -> bool:
    """Whether a row below single cells heads a table of text. The single cells mustn't be a column of their own."""
    if _filled(row) < 3 or not all(_is_words(each) for each in above):
        return False
    return all(filled_width(each) > 1 for each in body[:5]) and (
        bool(body) or len(above) == 1 or not filled_width(above[-1])
    )


def _is_preamble(above: Sequence[TextRow], header: TextRow) -> bool:
    """Whether the rows above are only titles, and lines that give one fact each, such as `Balance:,12.50`."""
    lines = [row for row in above if _filled(row) > 1]
    if len(lines) > _MOST_FACT_LINES:
        return False
    if above and _is_a_single_rule(above[-1]):
        return True
    if any(_ends_a_label(row[0]) and not _ends_a_label(row[1]) for row in lines[:1]):
        return True
    names = {cell.strip().lower() for cell in header} - {""}
    shares_a_name = any(cell.strip().lower() in names for row in lines[:1] for cell in row)
    return all(2 * _filled(row) <= _filled(header) for row in lines) and not shares_a_name


def _ends_a_label(cell: str) -> bool:
    return cell.rstrip().endswith((":", "："))


def _below_titles(rows: Sequence[TextRow], first: int) -> int:
    """Returns the first row that is as wide as the table, if it is plainly a header.

    Otherwise it returns the first row of all.
    """
    filled = [_filled(row) for row in rows]
    width = max(
        Counter(filled_width(row) for row in rows[first:] if filled_width(row)).items(), key=lambda item: item[::-1]
    )[0]
    usual = max(Counter(filter(None, filled[first:])).items(), key=lambda item: item[::-1])[0]
    widest = max(filled[first : first + 20])
    if all(cell.strip() for cell in rows[first][1:width]) and len(rows[first]) >= width > 1:
        return first  # a whole header, if with the unnamed first column that pandas writes
    for n in range(first, min(len(rows), first + 50)):
        is_sparse = filled[n] < widest and filled[n] < usual * 0.75
        if filled_width(rows[n]) < width or is_sparse:
            continue
        above = [row for row in rows[first:n] if filled_width(row) > 1]
        if above[2:] and _evidence(above[0], above[1:]) > (0, 0) and len({_kind(row[1]) for row in above[1:]}) == 1:
            return first  # what is above is a table itself, and not ours to drop
        unlike, alike = _evidence(rows[n], rows[n + 1 :])
        only_titles = max(filled[first:n], default=0) == 1 and (
            len(rows[first]) >= len(rows[n]) > 2 or rows[first][0].startswith("#")
        )
        set_apart = n > first and (not filled[n - 1] or only_titles)
        if (unlike and not alike) or (set_apart and _is_words(rows[n])):
            return n
        return first
    return first


def _filled(row: TextRow) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_words(row: TextRow) -> bool:
    return not is_a_rule(row) and all(_kind(cell) in ("text", "") or _YEAR.fullmatch(cell.strip()) for cell in row)


def _kind(cell: str) -> str:
    cell = cell.strip()
    if cell.lower() in _NULL_WORDS:
        return ""
    if _DATE.fullmatch(cell):
        return "date"
    if _NUMBER.fullmatch(cell):
        return "number"
    if not cell:
        return ""
    return "text"


def column_kinds(body: Sequence[TextRow], width: int) -> list[str]:
    """Returns the kind of most of each column's values."""
    kinds = [Counter(_kind(row[n]) for row in body[:50] if n < len(row) and row[n].strip()) for n in range(width)]
    return [counts.most_common(1)[0][0] if counts else "" for counts in kinds]


def _evidence(row: TextRow, body: Sequence[TextRow]) -> tuple[int, int]:
    """Counts the row's cells that stand out from the numbers or dates below them, and those that are like them."""
    pairs = [
        (cell, kind) for cell, kind in zip(row, column_kinds(body, len(row)), strict=True) if kind in ("number", "date")
    ]
    alike = sum(_kind(cell) == kind and not _YEAR.fullmatch(cell.strip()) for cell, kind in pairs)
    return sum(_kind(cell) not in ("", kind) for cell, kind in pairs), alike
