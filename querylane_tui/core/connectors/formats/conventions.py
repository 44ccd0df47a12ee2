"""Settles what the values alone leave open: `1.234`, `01/02/2026`. The rest of the file may tell; nothing is guessed."""

import re
from collections.abc import Sequence
from datetime import datetime

from querylane_tui.core.connectors.formats.memory import NAME_OF_A_VERSION, Memory, has_long_codes
from querylane_tui.core.connectors.formats.options import ReadOptions
from querylane_tui.core.connectors.formats.proof import TextColumn, exact_type, size_questions
from querylane_tui.core.connectors.formats.spellings import DECIMAL, DOUBLE
from querylane_tui.core.local.casts import THOUSANDS_OR_A_FRACTION
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.quoting import literal

_NEARLY_ALL = 0.6
_WITH_A_UNIT = r"[-(]?[$€£¥] ?-?[\d.,]+\)?|-?[\d.,]+ ?[$€£¥%]"
_WITH_A_DECIMAL_POINT = ("$", "US$", "£", "¥", "￥", "₹", "₩", "₪", "฿", "₱", "₦")
_NAME_OF_A_LONG_CODE = re.compile(r"(?i)(?<![a-z])(ean|upc|gtin|isbn|imei|barcode|sku|phone|id|code)(?![a-z])")
_NAME_OF_A_CODE = re.compile(r"(?:(?<![A-Za-z])(?i:code|id|no|number|wbs|section)|[a-z](?:Code|Id))\W*$")
_NAME_OF_A_LIST = re.compile(r"(?:(?<![A-Za-z])(?i:ids|codes|tags|list)|[a-z](?:Ids|IDs|Codes|List))\W*$")


def settle_conventions(
    cursor: Cursor, source: str, columns: Sequence[TextColumn], settings: ReadOptions, delimiter: str, memory: Memory
) -> None:
    """Chooses each column's decimal mark or date order.

    Raises NodeError, naming the setting, if a column can be read in two ways.
    """
    for column in columns:
        if _is_a_list(column) and column.name not in settings.types:
            column.keep_as_text()
    decided = [column for column in columns if not column.rival]
    for column in columns:
        if _is_a_version(column) and column.name not in settings.types and delimiter != "cells":
            column.keep_as_text()
        is_of_codes = (
            has_long_codes(column) or memory.had_long_codes(column.name) or _NAME_OF_A_LONG_CODE.search(column.name)
        )
        if column.spelling is DOUBLE and is_of_codes and column.name not in settings.types:
            _keep_shortened_codes_as_text(cursor, source, column)
    for column in decided:
        is_known = "," in (settings.decimal, memory.convention(column.name, delimiter))
        if _convention(column) == "," and not (is_known or column.currency):
            _doubt_decimal_commas(column, decided, delimiter)
    certain = {_convention(column) for column in decided}
    for column in columns:
        if not settings.date_format:
            _refuse_a_year_that_may_be_first(cursor, source, column)
        if column.spelling and column.rival:
            _choose(cursor, source, column, certain, settings, delimiter, memory)
        refuse_doubtful_years(cursor, source, column, settings)
        mark = settings.decimal or memory.convention(column.name) or ("." if delimiter == "," else None)
        if not column.spelling and memory.had_numbers(column.name) and mark != ".":
            _refuse_thousands_among_text(cursor, source, column)


def _refuse_thousands_among_text(cursor: Cursor, source: str, column: TextColumn) -> None:
    """A stray word leaves the column text, and the table's cast would then take `1.000` for one."""
    may_be_thousands = f"regexp_full_match(trim({column.sql}), '{THOUSANDS_OR_A_FRACTION}')"
    for (value,) in cursor.run(f"SELECT {column.sql} FROM {source} WHERE {may_be_thousands} LIMIT 1"):
        words = (each for each in column.seen if not any(map(str.isdigit, each)))
        culprit = next(words, None) or column.spoiler or value
        raise NodeError(
            f"Column {column.name} had numbers in earlier deliveries, and now has '{culprit[:40]}'. Beside that,"
            f" {value} may hold a fraction or thousands. If the first means no value, list it in `null`."
            ' If the dot is a decimal point, set `decimal` to ".".'
        )


def _refuse_a_year_that_may_be_first(cursor: Cursor, source: str, column: TextColumn) -> None:
    """`26/03/14` and `26/03/15` are more likely two recent days than one day of two years."""
    spelling = column.spelling
    if spelling is None or spelling.date_format not in ("%d/%m/%y", "%m/%d/%y", "%d.%m.%y"):
        return
    format = spelling.date_format
    year_first = format[2].join(("%y", "%m", "%d"))
    if not all(_is_written_as(year_first, value) for value in column.seen):
        return
    as_read = f"CAST({spelling.read(column.sql)} AS DATE)"
    other = f"CAST(try_strptime(split_part(trim({column.sql}), ' ', 1), {literal(year_first)}) AS DATE)"
    is_likelier = (
        f"count({other}) = count({as_read}) AND max({other}) <= current_date + 366"
        f" AND max({other}) - min({other}) <= max({as_read}) - min({as_read})"
        f" AND max(abs({other} - current_date)) < max(abs({as_read} - current_date))"
    )
    for (value,) in cursor.run(f"SELECT min({column.sql}) FROM {source} HAVING {is_likelier}"):
        raise NodeError(
            f"Column {column.name} has {value}, whose year may be first or last."
            f' Set `date_format` to "{year_first}" or "{format}".'
        )


def _is_written_as(format: str, value: str) -> bool:
    try:
        datetime.strptime(value.strip().partition(" ")[0], format)
    except ValueError:
        return False
    return True


def refuse_doubtful_years(cursor: Cursor, source: str, column: TextColumn, settings: ReadOptions) -> None:
    """Raises NodeError for two-digit years from 30 to 68, which Excel takes for the 1900s and POSIX for the 2000s."""
    spelling = column.spelling
    if spelling is None or "%y" not in (spelling.date_format or "") or settings.first_year:
        return
    is_doubtful = f"year({spelling.read(column.sql)}) BETWEEN 2030 AND 2068"
    for (value,) in cursor.run(f"SELECT {column.sql} FROM {source} WHERE {is_doubtful} LIMIT 1"):
        raise NodeError(
            f"Column {column.name} has {value}, whose year could be in the 1900s or the 2000s."
            " Set `first_year` to the earliest that two digits can mean, such as 1930 or 2000."
        )


def is_dotted(column: TextColumn) -> bool:
    """Whether the column has dates such as 02.03.2026, which are day first wherever they are written."""
    return column.spelling is not None and (column.spelling.date_format or "").startswith("%d.")


def _keep_shortened_codes_as_text(cursor: Cursor, source: str, column: TextColumn) -> None:
    """Among long codes, `4.00638E+12` is one that Excel has cut short. As a number, it would pass for another."""
    is_shortened = rf"regexp_full_match({column.sql}, '\d(\.\d{{1,5}})?E\+\d\d')"
    for (value,) in cursor.run(f"SELECT {column.sql} FROM {source} WHERE {is_shortened} LIMIT 1"):
        column.keep_as_text()
        column.spoiler = value


def _is_a_version(column: TextColumn) -> bool:
    """Whether the column's name says that it holds versions.

    As numbers, `1.1` and `1.10` would be equal, and `01.02.03` is no date.
    """
    if column.spelling and column.spelling.date_format == "%d.%m.%y":
        return bool(NAME_OF_A_VERSION.search(column.name) or _NAME_OF_A_CODE.search(column.name))
    return column.spelling is DECIMAL and NAME_OF_A_VERSION.search(column.name) is not None


def _is_a_list(column: TextColumn) -> bool:
    """Whether the column's name says that `101,205` is two values."""
    has_commas = column.spelling is not None and any(re.fullmatch(r"\d+(,\d+)+", value) for value in column.seen)
    return has_commas and _NAME_OF_A_LIST.search(column.name) is not None


def _doubt_decimal_commas(column: TextColumn, others: Sequence[TextColumn], delimiter: str) -> None:
    """Keeps as text what only looks like a number with a decimal comma, such as the address `10.100.200.101` or the
    list `"1,2"`.
    """
    with_commas = [value for value in column.seen if "," in value]
    if not with_commas and (delimiter != ";" or any(value.count(".") == 3 for value in column.seen)):
        column.keep_as_text()
    elif delimiter == "," and not any(re.search(r"[^-\d,]", value) for value in with_commas):
        if any(_convention(other) == "." for other in others):
            column.keep_as_text()
        elif not any(_convention(other) == "," and _has_only_fractions(other) for other in others):
            raise NodeError(
                f'Column {column.name} has "{with_commas[0]}". Set `decimal` to "," if that is a number, or `types` to keep it text.'
            )


def _has_only_fractions(column: TextColumn) -> bool:
    """Whether the column's commas must be decimal marks, and can't separate a list: as in `-8,15`, `4,05`, `0,17`, or
    `4,50` beside `120,40`.
    """
    pairs = [value.split(",") for value in column.seen if "," in value]
    if column.currency or any(re.search(r"\D|^0$", whole) and len(rest) > 1 for whole, rest in pairs):
        return True
    if any(whole.startswith("-") or re.match(r"0\d", rest) for whole, rest in pairs):
        return True
    if all(whole.isdecimal() and rest.isdecimal() and int(whole) < int(rest) for whole, rest in pairs):
        return False  # in order, as the sizes `8,10` and `10,12` are
    return all(len(rest) == 2 for _, rest in pairs) and len({len(whole) for whole, _ in pairs}) > 1


def _convention(column: TextColumn) -> str | None:
    if not column.spelling:
        return None
    return column.spelling.convention


def _choose(
    cursor: Cursor,
    source: str,
    column: TextColumn,
    certain: set[str | None],
    settings: ReadOptions,
    delimiter: str,
    memory: Memory,
) -> None:
    assert column.spelling and column.rival
    both = {column.spelling.convention: column.spelling, column.rival.convention: column.rival}
    differ = f"{column.spelling.read(column.sql)} <> {column.rival.read(column.sql)}"
    example = cursor.run(f"SELECT {column.sql} FROM {source} WHERE {differ} LIMIT 1")
    if not example:
        return
    [(value,)] = example
    had_only_whole_numbers = memory.had_numbers(column.name) and not memory.convention(column.name)
    has_whole_numbers = had_only_whole_numbers or any(each.strip("- ").isdecimal() for each in column.seen)
    # A column in which every value has three digits after its mark, as 48.137 has, may well be foreign to the file.
    follows_the_file = column.family != "exact" or "." in certain or has_whole_numbers
    # Those who write the month first don't write dots, so such a file is from elsewhere.
    remembered = {memory.convention(column.name, delimiter)} - ({"%m/%d"} if is_dotted(column) else set())
    conventions = set(both) & {settings.decimal} or set(both) & remembered
    if not conventions and follows_the_file:
        conventions = certain & set(both)
    if not conventions:
        conventions = _by_custom(column, value, delimiter, has_whole_numbers=has_whole_numbers)
        # Custom can't overrule what the column had in files with another delimiter.
        if earlier := memory.convention(column.name):
            conventions &= {earlier}
    if len(conventions) != 1 and column.family == "exact":
        raise NodeError(
            f'Column {column.name} has {value}, which may hold a fraction or thousands. Set `decimal` to "." or ",".'
        )
    if len(conventions) != 1:
        formats = " or ".join(f'"{each.date_format}"' for each in both.values())
        raise NodeError(
            f"Column {column.name} has {value}, and no value shows which is the day. Set `date_format` to {formats}."
        )
    column.spelling = both[conventions.pop()]
    column.rival = None
    if column.family == "exact":
        sizes = cursor.one(f"SELECT {', '.join(size_questions(column.spelling, column.sql))} FROM {source}")
        column.type = exact_type(*sizes) or "VARCHAR"


def _by_custom(column: TextColumn, value: str, delimiter: str, *, has_whole_numbers: bool) -> set[str | None]:
    """Returns the convention that nearly everyone who writes such a value means, if there is one."""
    if column.family != "exact":
        if not is_dotted(column):
            return set()
        return {"%d/%m"}
    # A workbook's number cells have no rival, so these were typed as text.
    if delimiter in (";", "cells"):
        return set()
    if column.currency:
        # Pesos have that sign too, and are written `$15.990`.
        if column.currency in _WITH_A_DECIMAL_POINT and not (column.currency == "$" and "." in value):
            return {"."}
        return set()
    # Beside whole numbers below a thousand, `450.000` is as likely to be a large one.
    if "," in value or (has_whole_numbers and delimiter != ","):
        return set()
    return {"."}


def why_text(column: TextColumn) -> str | None:
    """For a column that is nearly all numbers or dates, returns a note on the value that kept it text."""
    if column.spelling or len(column.seen) < 2:
        return None
    if column.candidates and all(re.fullmatch(_WITH_A_UNIT, value) for value in column.seen):
        advice = ""
        if column.seen[0].endswith("%"):
            advice = " `types` makes fractions of them."
        return f"Column {column.name} stayed text because a number would lose the unit in '{column.seen[0]}'.{advice}"
    if NAME_OF_A_VERSION.search(column.name) and column.candidates and all(map(DECIMAL.looks_right, column.seen)):
        return f"Column {column.name} stayed text, since the versions 1.1 and 1.10 are one number."
    if len(set(column.seen)) > 10:
        values = list(dict.fromkeys(column.seen))
    else:
        values = column.seen
    best = max(column.candidates, key=lambda spelling: sum(map(spelling.looks_right, values[:20])), default=None)
    misfits = [value for value in column.seen if best and not best.looks_right(value)]
    culprit = next(iter(misfits), column.spoiler)
    if best is None or culprit is None or len(misfits) > (1 - _NEARLY_ALL) * len(column.seen):
        return None
    if re.search(r"\d", culprit):
        advice = ""
    else:
        advice = " If that means no value, list it in `null`."
    return f"Column {column.name} stayed text because of '{culprit}'.{advice}"
