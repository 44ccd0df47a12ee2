"""What identifies a write that has no batch: its run date if that chooses the rows, and else the attempt that first tried it.

An attempt lasts from a date's first run until one succeeds, so retries and partial runs make the same writes.
"""

import secrets
from datetime import date
from typing import NamedTuple

from querylane_tui.core.delivery.model import RunFlags, Writer
from querylane_tui.core.project.days import fires_repeatedly_on
from querylane_tui.core.project.job import Job


class WriteKey(NamedTuple):
    day: date
    attempt: str = ""
    """It is empty where the day alone identifies the write."""


def attempt_for(job: Job, day: date, flags: RunFlags, unfinished: str | None) -> str:
    """Returns the name of a run's attempt. `unfinished` is that of the date's earlier runs, if none has succeeded."""
    is_new_work = flags.is_scheduled and not flags.is_a_retry and _runs_several_times(job, day, flags)
    if unfinished and not is_new_work:
        return unfinished
    return secrets.token_hex(4)


def key_of(job: Job, writer: Writer, day: date, attempt: str, flags: RunFlags) -> WriteKey:
    takes_each_day_once = writer.loads_by_date and not _runs_several_times(job, day, flags)
    # Whoever names a date means that day's rows, and not another copy of them.
    is_asked_for_its_day = flags.names_its_date and writer.is_a_table
    if takes_each_day_once or is_asked_for_its_day:
        return WriteKey(day)
    return WriteKey(day, attempt)


def _runs_several_times(job: Job, day: date, flags: RunFlags) -> bool:
    if job.timetable is None:
        return flags.is_scheduled
    return fires_repeatedly_on(job, day)
