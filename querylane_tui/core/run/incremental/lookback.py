"""How far behind its watermark a query reads, so that ties and late commits are found."""

import re
from datetime import date, datetime, timedelta

from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.arguments import value_of
from querylane_tui.core.quantities import seconds_in
from querylane_tui.core.run.incremental.watermark_values import units_a_second
from querylane_tui.core.sql.parameters import Param
from querylane_tui.store.deliveries import Watermark

_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d(:\d\d)?)?")
_AN_HOUR = 3600
_A_WEEK = 7 * 24 * _AN_HOUR
_WHOLE_NUMBERS = 1000
_NUMBERS_WATCHED = 100_000


def behind(mark: Watermark, param: Param, is_in_the_sql: bool) -> Watermark:
    """Returns where the next query starts, behind the watermark.

    A number that is only passed on, as to an API, may count pages, and doesn't look back by default. Raises NodeError.
    """
    if param.lookback == 0:
        return mark
    if mark.kind == "number":
        if isinstance(param.lookback, str):
            raise NodeError(f"{mark.column} is a number, so its lookback is one too, such as lookback = 100.")
        value = value_of(mark)
        default = _WHOLE_NUMBERS if is_in_the_sql and isinstance(value, int) else 0
        units = units_a_second(mark.column, value)
        if units:
            default = _AN_HOUR * units
        return Watermark(mark.column, mark.kind, str(value - (param.lookback or default)))
    if param.lookback is not None and not (isinstance(param.lookback, str) and _ISO.match(mark.text)):
        raise NodeError(f'A lookback is a duration, such as "3d", for a date or a time. {mark.column} is {mark.text}.')
    return _earlier(mark, seconds_in(param.lookback) if param.lookback else None)


def start_of_the_watch(since: Watermark) -> Watermark:
    """Returns where the stretch begins that is watched for late rows. Text that is no time has none, and stays."""
    if since.kind != "number":
        return _earlier(since, _A_WEEK)
    value = value_of(since)
    units = units_a_second(since.column, value)
    return Watermark(since.column, since.kind, str(value - (_A_WEEK * units if units else _NUMBERS_WATCHED)))


def _earlier(mark: Watermark, seconds: int | None) -> Watermark:
    """Returns an earlier watermark in the same format.

    By default it is an hour earlier or, for a date, far enough to read the same day.
    """
    written = _ISO.match(mark.text)
    if written is None:
        return mark
    try:
        if written[1]:
            moment = datetime.fromisoformat(written[0]) - timedelta(seconds=seconds or _AN_HOUR)
            text = moment.isoformat(written[1], "seconds" if written[2] else "minutes")
        else:
            text = (date.fromisoformat(written[0]) - timedelta(days=1 + (seconds or 0) // 86400)).isoformat()
    except (ValueError, OverflowError):
        return mark
    return Watermark(mark.column, mark.kind, text + mark.text[written.end() :])
