"""A kept table's own ledger: files beside its rows that say what it is made of and what it has taken.

With them, the table outlives a history that is lost or damaged.
"""

import secrets
import sqlite3
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from querylane_tui.core.connectors.journal import PAGE, LedgerEntry
from querylane_tui.core.delivery.log import DeliveryLog
from querylane_tui.core.delivery.model import Writer
from querylane_tui.core.delivery.positions import ledger_entries, position_in
from querylane_tui.core.delivery.reconciling import LedgerView
from querylane_tui.store.deliveries import LEDGER_SUFFIX, LOST_RUN, Begun, Calendar, KeptTable, KeptVersion
from querylane_tui.store.files import write_atomically
from querylane_tui.store.records import Basis, Execution, NodeReport, from_json, to_json


class _Description(Struct):
    entry: LedgerEntry
    mode: str
    execution: Execution


def describe(log: DeliveryLog, name: str) -> None:
    """Writes the ledger of a table as it is stored. Raises OSError."""
    table = log.facts.tables.get(name, KeptTable())
    version = table.version(table.current)
    execution = log.store.history.execution(table.current, name) if version else None
    if version is None or execution is None or name not in log.kept:
        delete(log, name)
        return
    writer = log.kept[name]
    destination = log.destination(writer)
    before = _description(log, name)
    own = before.entry if before and before.entry.token == destination.token else None
    begun = Begun(
        token=secrets.token_hex(12),
        date=version.date,
        variables={},
        address="",
        batches=version.taken,
        calendar=destination.calendar,
    )
    *pages, entry = ledger_entries(log, writer, begun, own)
    for page in pages:
        write_atomically(_path(log, name, page.account.rpartition(":")[2]), to_json(page))
    report = NodeReport(
        status="success",
        outputs=execution.report.outputs,
        sources=execution.report.sources,
        started_at=execution.report.started_at,
    )
    stored = replace(execution, report=report, basis=Basis(version=execution.basis.version))
    write_atomically(_path(log, name), to_json(_Description(entry, version.mode, stored)))
    log.update(destination, token=entry.token, writes=entry.writes, recorded_through=log.run or log.last_run())


def delete(log: DeliveryLog, name: str) -> None:
    for path in (_path(log, name), *_pages_of(log, name)):
        path.unlink(missing_ok=True)


def take_up_lost_tables(log: DeliveryLog) -> None:
    """Enters the tables that the history doesn't have, or has only as they were earlier, under a run of their own."""
    found = {name: each for name in log.kept if (each := _description(log, name)) and _is_unknown(log, name, each)}
    if not found:
        return
    history = log.store.history
    job, environment = log.job.name, log.environment.name
    with history.running(
        job, environment, list(found), branch=None, trigger="manual", debug=False, is_whole=False
    ) as run:
        executions = {}
        for name, description in found.items():
            position = position_in(description.entry)
            calendar = position.calendar if position else Calendar()
            version = KeptVersion(
                run=run, parent=LOST_RUN, date=log.environment.run_date, mode=description.mode, calendar=calendar
            )
            log.facts.tables[name] = KeptTable(current=run, versions=(version,))
            report = replace(description.execution.report, notes=["The table was taken up from its own files."])
            executions[name] = replace(
                description.execution, run=run, report=report, result=_result_of(log, description)
            )

        def publish(db: sqlite3.Connection) -> None:
            for name, execution in executions.items():
                history.record_in(db, name, execution)

        log.save(publish)
        history.finish(run, "success")


def unreconciled_ledger(log: DeliveryLog, writer: Writer) -> LedgerView | None:
    """Returns the ledger of a table that was taken up, until the delivery log has gone on from it."""
    table = log.facts.tables.get(writer.node, KeptTable())
    version = table.version(table.current)
    description = _description(log, writer.node) if version and version.parent == LOST_RUN else None
    if description is None or description.entry.token == log.destination(writer).token:
        return None

    def pages(account: str) -> Sequence[LedgerEntry]:
        return [
            each for each in _entries_in(_pages_of(log, writer.node)) if (each.writes, each.token) == (PAGE, account)
        ]

    # Its place says whose it is, whatever the names were.
    names = {"project": log.environment.project.name, "environment": log.environment.name, "job": log.job.name}
    return LedgerView(name=writer.node, entries=[description.entry._replace(export=writer.node, **names)], pages=pages)  # type: ignore[arg-type]


def _is_unknown(log: DeliveryLog, name: str, description: _Description) -> bool:
    destination = log.destination(log.kept[name])
    if description.entry.token == destination.token:
        return False
    result = _result_of(log, description)
    version = description.execution.basis.version
    is_whole = version is not None and all(
        (log.store.results / each).exists() for each in {result, *version.results(result)}
    )
    is_ahead = name not in log.facts.tables or description.entry.writes > destination.writes
    return is_whole and is_ahead and log.store.history.run_of(result) is None


def _result_of(log: DeliveryLog, description: _Description) -> str:
    return f"{log.environment.name}/{log.job.name}/{(description.execution.result or '').rpartition('/')[2]}"


def _description(log: DeliveryLog, name: str) -> _Description | None:
    """One that can't be read counts as none. If history has the table, the next run writes it anew."""
    try:
        return from_json(_path(log, name).read_bytes(), _Description)
    except (OSError, msgspec.DecodeError):
        return None


def _entries_in(paths: Iterable[Path]) -> Iterable[LedgerEntry]:
    for path in paths:
        try:
            yield from_json(path.read_bytes(), LedgerEntry)
        except (OSError, msgspec.DecodeError):
            continue  # the page then counts as missing


def _path(log: DeliveryLog, name: str, page: str = "") -> Path:
    folder = log.store.results_of(log.environment.name, log.job.name)
    return folder / f"{name}{page and '.'}{page}{LEDGER_SUFFIX}"


def _pages_of(log: DeliveryLog, name: str) -> list[Path]:
    return list(_path(log, name).parent.glob(f"{name}.*{LEDGER_SUFFIX}"))
