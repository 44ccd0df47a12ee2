"""Moves what is stored under a node's or a job's name to its new one, in every environment."""

import os
import shutil
import sqlite3
from contextlib import ExitStack
from typing import TypeVar

from msgspec.structs import replace

from querylane_tui.store.deliveries import A_VERSION, Batch, Deliveries, Destination, Quarantined
from querylane_tui.store.errors import StoreError
from querylane_tui.store.progress import NODE_TABLES
from querylane_tui.store.records import from_json, to_json
from querylane_tui.store.state import Store

T = TypeVar("T")


def rename_node(store: Store, job: str, old: str, new: str) -> bool:
    """Moves a node's results, progress and delivery log.

    Returns False if nothing is stored under the old name. Raises StoreError or AlreadyRunning.
    """
    with ExitStack() as locks:
        every = _claimed_logs(store, job, locks)
        moving = {environment: log for environment, log in every.items() if _has(store, environment, job, old)}
        for log in moving.values():
            _refuse_losing_batches(log, new)
            _refuse_losing_a_table(log, new)
        with store.database.writing(flush=True) as db:
            with_results = [
                environment
                for environment, log in every.items()
                if _rename_in_history(db, (environment, job), old, new, always=old in log.tables)
            ]
            db.execute(
                "UPDATE watermarks SET field = ? WHERE kind = ? AND field = ?",
                (f"{job}/{new}", A_VERSION, f"{job}/{old}"),
            )
            for environment, log in moving.items():
                progress = store.progress(environment, job)
                progress.forget(db, new)
                progress.save(db, log, _NodeRename(old, new).applied_to(log))
                names = (new, environment, job, old)
                for table in NODE_TABLES:
                    db.execute(f"UPDATE {table} SET node = ? WHERE environment = ? AND job = ? AND node = ?", names)
                db.execute(
                    "UPDATE OR REPLACE destinations SET export = ? WHERE environment = ? AND job = ? AND export = ?",
                    names,
                )
    return bool(moving or with_results)


def rename_job(store: Store, old: str, new: str) -> bool:
    """Moves a job's runs, results and delivery log. Returns False if it has none. Raises StoreError or AlreadyRunning."""
    with ExitStack() as locks:
        every = _claimed_logs(store, old, locks)
        for environment in every:
            locks.enter_context(store.claim(environment, new))
            _refuse_losing_batches(store.progress(environment, new).deliveries(), None)
            _refuse_losing_a_table(store.progress(environment, new).deliveries(), None)
            # Link the files now and unlink the old names last, so that history never points to a file that isn't there.
            for file in store.results_of(environment, old).iterdir():
                link = store.results_of(environment, new) / file.name
                if not link.exists():
                    os.link(file, link)
        with store.database.writing(flush=True) as db:
            db.execute(
                "UPDATE watermarks SET field = ? || substr(field, ?) WHERE kind = ? AND instr(field, ?) = 1",
                (new, len(old) + 1, A_VERSION, f"{old}/"),
            )
            for environment, log in every.items():
                before = f"{environment}/{old}/"
                after = f"{environment}/{new}/"
                db.execute(
                    "UPDATE executions SET result = ? || substr(result, ?) WHERE instr(result, ?) = 1",
                    (after, len(before) + 1, before),
                )
                for table in (*NODE_TABLES, "publications", "delivery_log"):
                    db.execute(f"DELETE FROM {table} WHERE environment = ? AND job = ?", (environment, new))
                for table in (*NODE_TABLES, "publications", "delivery_log", "destinations", "runs"):
                    db.execute(
                        f"UPDATE OR REPLACE {table} SET job = ? WHERE environment = ? AND job = ?",
                        (new, environment, old),
                    )
                store.progress(environment, new).save(db, log, _with_results_in(log, after))
        for environment in every:
            shutil.rmtree(store.results_of(environment, old))
    return bool(every)


def _claimed_logs(store: Store, job: str, locks: ExitStack) -> dict[str, Deliveries]:
    with store.database.reading() as db:
        query = "SELECT DISTINCT environment FROM delivery_log WHERE job = ? ORDER BY 1"
        found = db.execute(query, (job,)).fetchall()
    for (environment,) in found:
        locks.enter_context(store.claim(environment, job))
    return {environment: store.progress(environment, job).deliveries() for (environment,) in found}


def _has(store: Store, environment: str, job: str, node: str) -> bool:
    progress = store.progress(environment, job)
    log = progress.deliveries()
    names = {*log.sources, *log.reads, *log.tables, *progress.watermarks()}
    names.update(name for name, _ in progress.file_params())
    names.update(each.node for each in log.destinations.values())
    names.update(each.node for each in log.quarantined.values())
    return node in names


def _refuse_losing_batches(log: Deliveries, node: str | None) -> None:
    """A move drops what the new name has gathered. That is safe only for rows which the old name had loaded too."""
    for destination in log.destinations.values():
        pending = [batch for batch in log.pending(destination.id) if node in (None, batch.source)]
        is_being_written = destination.begun and (pending or node in (None, destination.node))
        if is_being_written or not all(batch.from_start or batch.is_known for batch in pending):
            raise StoreError(
                f"{destination.node} has pending rows under the new name, which the move would lose."
                " Run the job first, or give them up with `state JOB skip`."
            )


def _refuse_losing_a_table(log: Deliveries, node: str | None) -> None:
    for name in log.tables:
        if node in (None, name):
            raise StoreError(
                f"{name} has a kept table under the new name, which the move would lose."
                f" If that isn't needed, drop it with `state JOB drop {name}`."
            )


def _rename_in_history(db: sqlite3.Connection, job: tuple[str, str], old: str, new: str, *, always: bool) -> bool:
    """Moves a node's executions and results, and returns whether it had any. Unless `always`, the new name's own stay."""
    own = "environment = ? AND job = ?"
    has_a_result = db.execute(
        f"SELECT 1 FROM publications WHERE {own} AND node = ? AND published_run IS NOT NULL", (*job, new)
    ).fetchone()
    if has_a_result and not always:
        return False
    runs = f"SELECT id FROM runs WHERE {own}"
    moved = db.execute(
        f"UPDATE OR REPLACE executions SET node = ? WHERE node = ? AND run IN ({runs})", (new, old, *job)
    )
    db.execute(f"UPDATE OR REPLACE publications SET node = ? WHERE node = ? AND {own}", (new, old, *job))
    # A name has no character that JSON escapes.
    db.execute(f"UPDATE runs SET scope = replace(scope, ?, ?) WHERE {own}", (f'"{old}"', f'"{new}"', *job))
    return moved.rowcount > 0


class _NodeRename:
    def __init__(self, old: str, new: str) -> None:
        self._old = old
        self._new = new

    def applied_to(self, log: Deliveries) -> Deliveries:
        # What the new name has read before the move is a false start.
        batches = {id: batch for id, batch in log.batches.items() if batch.source != self._new}
        false_start = log.batches.keys() - batches.keys()
        has_destinations = bool(log.of_node(self._old))
        return Deliveries(
            sources=self._keys({name: each for name, each in log.sources.items() if name != self._new}),
            reads=self._keys({key: replace(each, node=self._name(each.node)) for key, each in log.reads.items()}),
            batches={id: self._batch(batch) for id, batch in batches.items()},
            destinations={
                id: self._destination(each, false_start)
                for id, each in log.destinations.items()
                if not (has_destinations and each.node == self._new)
            },
            deliveries=log.deliveries,
            quarantined={
                id: self._quarantined(each)
                for id, each in log.quarantined.items()
                if false_start.isdisjoint(each.origins)
            },
            tables=self._keys(log.tables),
            # A printed command has the old name, so only the questions that were answered stay.
            questions={
                self._name(each.node) + key.removeprefix(each.node): replace(each, node=self._name(each.node))
                for key, each in log.questions.items()
                if each.answer and each.node != self._new
            },
            job=log.job,
        )

    def _name(self, name: str) -> str:
        """Takes a node's name, also with an output or a parameter after it."""
        node, dot, rest = name.partition(".")
        return self._new + dot + rest if node == self._old else name

    def _keys(self, records: dict[str, T]) -> dict[str, T]:
        return {self._name(key): record for key, record in records.items()}

    def _batch(self, batch: Batch) -> Batch:
        return replace(
            batch,
            source=self._name(batch.source),
            start=self._keys(batch.start),
            end=self._keys(batch.end),
            old_form=batch.old_form and self._batch(batch.old_form),
            every_form=batch.every_form and self._batch(batch.every_form),
            waiting_rows=batch.waiting_rows and self._batch(batch.waiting_rows),
        )

    def _destination(self, destination: Destination, false_start: set[str]) -> Destination:
        node = self._name(destination.node)
        begun = destination.begun
        return replace(
            destination,
            node=node,
            name=node + destination.name.removeprefix(destination.node),
            sources=tuple(sorted(set(map(self._name, destination.sources)))),
            gaps=self._keys({name: gap for name, gap in destination.gaps.items() if name != self._new}),
            files={file: tuple(id for id in ids if id not in false_start) for file, ids in destination.files.items()},
            begun=begun and replace(begun, quarantined=tuple(map(self._quarantined, begun.quarantined))),
        )

    def _quarantined(self, rows: Quarantined) -> Quarantined:
        return replace(rows, node=self._name(rows.node), execution=self._name(rows.execution))


def _with_results_in(log: Deliveries, folder: str) -> Deliveries:
    """Returns the log with every result in another folder. A result's name has a random part, so no other text has it."""
    text = to_json(log)
    for result in log.results():
        text = text.replace(to_json(result), to_json(folder + result.rpartition("/")[2]))
    return from_json(text, Deliveries)
