"""Sets of days, held as stretches so that years of them take a few bytes."""

from collections.abc import Iterable, Iterator
from datetime import date, datetime, timedelta

from querylane_tui.core.project.days import is_today, start_of
from querylane_tui.core.project.job import Job
from querylane_tui.store.deliveries import Days

ONE_DAY = timedelta(days=1)


def has_day(days: Days, day: date) -> bool:
    return any(first <= day <= last for first, last in days)


def with_days(days: Days, added: Iterable[date]) -> Days:
    return union(days, [(day, day) for day in added])


def union(*every: Days) -> Days:
    merged: Days = []
    for first, last in sorted(stretch for days in every for stretch in days):
        if merged and first - merged[-1][1] <= ONE_DAY:
            merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
        else:
            merged.append((first, last))
    return merged


def without_days(days: Days, others: Days) -> Days:
    return with_days([], (day for stretch in days for day in each_day(*stretch) if not has_day(others, day)))


def each_day(first: date, last: date) -> Iterator[date]:
    return map(date.fromordinal, range(first.toordinal(), last.toordinal() + 1))


def in_words(days: Days) -> str:
    """Writes the days as `run --date` takes them."""
    return ", ".join(str(first) if first == last else f"{first}..{last}" for first, last in days)


def latest_in_words(days: Days, most: int) -> str:
    """Writes only the last so many stretches, to fit on a line."""
    if len(days) > most:
        return f"… {in_words(days[-most:])}"
    return in_words(days)


def was_over_by(job: Job, day: date, moment: datetime | None) -> bool:
    return moment is not None and day < date.max and not is_today(job, day) and start_of(job, day + ONE_DAY) <= moment


def next_valid_from(job: Job, day: date, read_at: datetime | None, last: datetime | None) -> datetime:
    """Returns the time from which a change in the mode `history` holds. `last` is that of the change before it."""
    moment = read_at or start_of(job, day)
    if last is None or moment > last:
        return moment
    return last + timedelta(microseconds=1)
