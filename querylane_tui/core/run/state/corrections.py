"""The changes that `state` and the app make to a job's delivery log. Each returns what it did, or raises BadRequest."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from querylane_tui.core.delivery.choices import spelled
from querylane_tui.core.delivery.days import in_words, union
from querylane_tui.core.delivery.log import DeliveryLog
from querylane_tui.core.problems import BadRequest, unknown
from querylane_tui.core.project.job import Job, node_of
from querylane_tui.core.project.project import Environment
from querylane_tui.core.run.kept import ledger
from querylane_tui.core.run.planning.exports import plan_exports
from querylane_tui.core.run.request import parse_days
from querylane_tui.core.wording import counted, one_of
from querylane_tui.store.database import ExtraWrite
from querylane_tui.store.deliveries import ANY_ROWS, Calendar, Destination, rows_in
from querylane_tui.store.state import Store


@contextmanager
def opened_log(job: Job, environment: Environment, store: Store) -> Iterator[DeliveryLog]:
    """Opens a job's delivery log while holding its lock. Raises AlreadyRunning."""
    if job.problems:
        raise BadRequest(f"Mend the job first. {job.problems[0]}")
    with store.claim(environment.name, job.name):
        yield DeliveryLog(job, environment, plan_exports(job, environment).workbooks, store)


def save_a_correction(log: DeliveryLog, also: ExtraWrite | None = None) -> None:
    """The questions of earlier runs were about the state as it was."""
    log.facts.questions = {}
    log.save(also)


def choose(log: DeliveryLog, node: str, choice: str) -> str:
    """Takes `answer:key` or `answer:key:rows`, as a run that stopped has printed it."""
    answer, _, question = choice.partition(":")
    key, _, rows = question.partition(":")
    asked = log.facts.questions.get(f"{node} {key}")
    if asked is None or rows != (str(asked.rows) if asked.batches or asked.rows else ""):
        raise BadRequest(
            f"{node} isn't waiting for that choice, or the state has moved on since. Nothing was changed."
            f" {spelled(log.commands.run())} shows what there is to choose now."
        )
    if answer not in asked.answers:
        raise BadRequest(f"The answer to that question is {one_of(asked.answers)}.")
    log.facts.questions[f"{node} {key}"] = replace(asked, answer=answer)
    log.save()
    return f"Noted for {node}. It takes effect when you repeat the run that stopped."


def forget(log: DeliveryLog, name: str) -> str:
    """Forgets a source's progress, a kept table's pending rows, or all about an export."""
    facts = log.facts
    pending = facts.pending_at(name)
    rows = counted(rows_in(pending), "row")
    known = log.nodes_with_progress()
    if name in log.kept and (pending or name not in known):
        log.skip(log.destination(log.kept[name]), pending)
        save_a_correction(log)
        return f"{name} keeps its table, and won't get the {rows} that it had yet to."
    if facts.of_node(name) and name not in log.kept:
        facts.destinations = {id: each for id, each in facts.destinations.items() if each.node != name}
        save_a_correction(log, lambda db: log.progress.release_destinations(db, name))
        if name in facts.tables:
            return (
                f"Nothing more is kept for {name}. Its table stays, until {spelled(log.commands.state('drop', name))}."
            )
        return f"Forgot the export {name}, which had yet to get {rows}."
    if name not in known:
        exports = {each.node for each in facts.destinations.values()}
        raise BadRequest(unknown("node with progress", name, sorted(known | exports)))
    facts.sources.pop(name, None)
    save_a_correction(log, lambda db: log.progress.forget(db, name))
    return f"The next run of {name} reads from its start."


def drop(log: DeliveryLog, name: str) -> str:
    """Gives up a kept table with all its versions. Retention then deletes its files."""
    facts = log.facts
    if name not in facts.tables:
        raise BadRequest(unknown("kept table", name, facts.tables))
    ledger.delete(log, name)
    del facts.tables[name]
    for key, source in facts.sources.items():
        if key != name and node_of(key) == name:
            facts.sources[key] = replace(source, last=None)
    facts.destinations = {
        id: each for id, each in facts.destinations.items() if not (each.is_kept_table and each.node == name)
    }
    history = log.store.history

    def forget_its_rows(db: sqlite3.Connection) -> None:
        history.point_at(db, log.environment.name, log.job.name, name, 0)
        history.forget_rows(db, log.environment.name, log.job.name, name)

    save_a_correction(log, forget_its_rows)
    return f"Dropped the table of {name}. The job's next run deletes its files."


def forget_quarantined(log: DeliveryLog, node: str | None) -> str:
    facts = log.facts
    if node and not facts.quarantined_at(node):
        raise BadRequest(f"No quarantined rows wait at {node}.")
    rows = facts.quarantined_at(node)
    facts.quarantined = {id: each for id, each in facts.quarantined.items() if node not in (None, each.node)}
    log.save()
    return f"Forgot {counted(rows, 'quarantined row')}."


def skip(log: DeliveryLog, target: str) -> str:
    """Gives up some days or, for an export, its next write: the one that was begun, its oldest batch, or its date's."""
    destinations = log.facts.of_node(target)
    if not destinations and target[:1].isdecimal():
        return _give_up_days(log, target)
    if not destinations:
        raise BadRequest(unknown("export", target, sorted({each.node for each in log.facts.destinations.values()})))
    if any(each.begun for each in destinations):
        said = _count_as_made(log, destinations)
    elif log.facts.pending_at(target):
        said = _give_up_the_oldest(log, target, destinations)
    else:
        said = _keep_what_it_has(log, target, destinations)
    save_a_correction(log)
    return said


def _give_up_days(log: DeliveryLog, text: str) -> str:
    try:
        first, last = parse_days(text)
    except ValueError as error:
        raise BadRequest(str(error)) from None
    days = [(first, last or first)]
    log.update_job(given_up=union(log.facts.whole_job.given_up, days))
    log.save()
    return f"{log.job.name} no longer counts {in_words(days)} as missing. A run for such a day still loads it."


def _count_as_made(log: DeliveryLog, destinations: list[Destination]) -> str:
    for destination in destinations:
        if destination.begun:
            day = destination.begun.date
            log.count_as_made(destination, destination.begun)
    return f"The unfinished write of {day} counts as made."


def _give_up_the_oldest(log: DeliveryLog, name: str, destinations: list[Destination]) -> str:
    pending = log.facts.pending_at(name)
    oldest = next((batch for batch in pending if batch.rows), pending[0])
    # A run can leave several batches of one source, and only the first of them is given up.
    beside = [
        batch
        for batch in pending
        if (batch.run, batch.kind) == (oldest.run, oldest.kind) and batch.source != oldest.source
    ]
    skipped = [oldest, *beside]
    for destination in destinations:
        log.skip(destination, [batch for batch in skipped if log.facts.is_pending(destination.id, batch)])
    return f"{name} won't get the {counted(rows_in(skipped), 'row')} of run {oldest.run}."


def _keep_what_it_has(log: DeliveryLog, name: str, destinations: list[Destination]) -> str:
    unfinished = log.facts.whole_job.unfinished
    is_by_date = name in log.job.nodes and log.job.loads_by_date(name)

    def settled(calendar: Calendar) -> Calendar:
        days = [day for day, each in calendar.written.items() if unfinished.get(day) == each.attempt]
        days += list(calendar.written)[-1:] if is_by_date else []
        return replace(
            calendar, written=calendar.written | {day: calendar.written[day]._replace(digest=ANY_ROWS) for day in days}
        )

    if all(settled(each.calendar) == each.calendar for each in destinations):
        raise BadRequest(f"Nothing is pending for {name}.")
    for destination in destinations:
        log.update(destination, calendar=settled(destination.calendar))
    return f"{name} keeps the rows that it has, and a second try writes no others."
