"""A dated file has no ledger, so the files themselves must show what a lost history wrote."""

from datetime import date, datetime, timedelta

from querylane_tui.core.connectors.resources import Destination
from querylane_tui.core.delivery.days import has_day, union
from querylane_tui.core.delivery.model import Writer
from querylane_tui.core.delivery.reconciling import Reconciliation
from querylane_tui.core.delivery.writers import targets_of
from querylane_tui.core.problems import NodeError
from querylane_tui.core.run.execution.context import RunContext

_MOST_DAYS_LOOKED_AT = 100


def look_at_its_files(context: RunContext, reconciliation: Reconciliation, writer: Writer) -> None:
    """Notes where the files have come further than the ledgers, or less far."""
    log = context.log
    known = union(*(each.calendar.days for each in log.facts.destinations.values()))
    if known and _has_later_files(context, writer, known[-1][1]):
        log.update(log.destination(writer), doubted_since=log.run, doubted_days=known)
    else:
        _look_for_its_last_file(context, reconciliation, writer)


def has_earlier_files(context: RunContext, writer: Writer, day: date) -> bool:
    own = _file_of(context, writer, day)
    files = (_file_of(context, writer, day - timedelta(ago)) for ago in range(1, _MOST_DAYS_LOOKED_AT))
    # A name with only the month is the same on several days.
    return own is not None and any(file and file.name != own.name and _exists(file) for file in files)


def _look_for_its_last_file(context: RunContext, reconciliation: Reconciliation, writer: Writer) -> None:
    """Rows that were pending for a dated file went with the history."""
    log = context.log
    calendars = [log.destination(each).calendar for each in reconciliation.tables_beside(writer)]
    days = union(*(each.days for each in calendars))
    if not days or any(batch.date == days[-1][1] for batch in log.pending(writer)):
        return
    file = _file_of(context, writer, days[-1][1])
    # A file is written whole, so only a day's later runs can be missing from one that is there.
    continued = [each.continued_at for each in calendars if each.continued_at and has_day(each.days, days[-1][1])]
    if file and not _is_written(file, since=max(continued, default=None)):
        log.note_losses(writer, file=file.settings.path)


def _is_written(file: Destination, since: datetime | None) -> bool:
    try:
        status = file.filesystem.status(file.name)
    except (NodeError, OSError):
        return False
    if status is None or since is None:
        return status is not None
    # Servers cut a file's time to whole seconds.
    is_cut = status.modified_ns % 10**9 == 0
    return status.modified_ns / 10**9 + is_cut >= since.timestamp()


def _file_of(context: RunContext, writer: Writer, day: date) -> Destination | None:
    """Returns None for a dated table."""
    log = context.log
    file = targets_of(log.job.nodes[writer.node], log.environment_of(day, {}))[writer.number].resource
    return file if isinstance(file, Destination) else None


def _exists(file: Destination | None) -> bool | None:
    """Returns None if that can't be found out."""
    try:
        return file.exists() if file else None
    except (NodeError, OSError):
        return None


def _has_later_files(context: RunContext, writer: Writer, last_known: date) -> bool:
    """Whether an export has files of days that no ledger knows, and so of rows that will be read again."""
    agos = range(1, min((context.log.environment.run_date - last_known).days, _MOST_DAYS_LOOKED_AT))
    return any(_exists(_file_of(context, writer, last_known + timedelta(ago))) is not False for ago in agos)
