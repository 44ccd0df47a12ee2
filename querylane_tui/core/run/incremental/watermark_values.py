"""The values that a watermark mustn't follow: those in the future, and text that doesn't sort as it reads."""

import re
from datetime import UTC, datetime

from querylane_tui.core.engines.rows import Rows
from querylane_tui.core.engines.values import Value
from querylane_tui.core.problems import NodeError

_NAME_OF_A_TIME = re.compile(
    r"(?i)(?:^|_)(?:at|ts|u?time|timestamp|epoch|updated|modified|created|changed)(?:_|$)|[a-z]At$"
)
_UNITS_A_SECOND = (1, 10**3, 10**6, 10**9)
_YEAR_2001 = 10**9
_WRITTEN_DATE = re.compile(r"\d\d?[-/. ](?:\d\d?|[A-Za-z]{3,9})[-/. ]\d{4}\b")


def units_a_second(column: str, value: object) -> int | None:
    """For a number that counts the time since 1970, going by its size and its column's name, returns its units in a
    second.
    """
    if not isinstance(value, int) or not _NAME_OF_A_TIME.search(column):
        return None
    return next((units for units in _UNITS_A_SECOND if _YEAR_2001 <= value // units < 10 * _YEAR_2001), None)


def is_ahead(column: str, value: Value, moment: datetime) -> str:
    """Returns the condition that the value is after this time. One without a zone may be in UTC or in local time."""
    if "TIME ZONE" not in value.type_name.upper():
        moment = min(moment.astimezone(UTC).replace(tzinfo=None), moment.astimezone().replace(tzinfo=None))
    seconds = int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()) + 1
    if value.family == "moment":
        return f"{value.seconds} > {seconds}"
    if value.family == "varchar":
        later = f"replace({value.text}, 'T', ' ') > '{moment.isoformat(' ')}'"
        return f"{value.text} LIKE '____-__-__%' AND {value.text} < ':' AND {later}"
    if value.family == "number" and _NAME_OF_A_TIME.search(column):
        size = f"CAST({value.sql} AS DOUBLE)"
        ranges = (f"{size} / {units} BETWEEN {seconds} AND {10 * _YEAR_2001}" for units in _UNITS_A_SECOND)
        return f"({' OR '.join(ranges)})"
    return "false"


def refuse_text_out_of_order(column: str, rows: Rows, value: Value, start: str) -> None:
    """Raises NodeError for text that doesn't sort as it reads. `start` is the watermark so far."""
    if value.family != "varchar":
        return
    [(least,)] = rows.ask(f"SELECT min({value.text}) FROM {rows.first(100)}")
    if _WRITTEN_DATE.match(least or ""):
        raise NodeError(
            f"{column} is text such as {least}, which doesn't sort by date, so the watermark would skip rows."
            " Make it a date in the query."
        )
    if not (least or "").isdecimal():
        return
    [(others, shortest, longest)] = rows.ask(
        f"SELECT count_if(translate({value.text}, '0123456789', '') <> ''),"
        f" min(length({value.text})), max(length({value.text})) FROM {rows.source}"
    )
    # Eight digits or more are a date or a time, such as 20261231, and won't gain another.
    is_padded = least.startswith("0") or longest >= 8 or (start.startswith("0") and len(start) == longest)
    if not others and (shortest != longest or not is_padded):
        raise NodeError(
            f"{column} is text of digits, in which 100 comes before 99, so the watermark would skip rows."
            " Cast it to a number in the query."
        )
