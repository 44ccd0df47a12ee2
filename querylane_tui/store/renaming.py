"""Moves what is stored under a node's or a job's name to its new one, in every environment."""

import os
import shutil
import sqlite3
from contextlib import ExitStack

from querylane_tui.store.books import A_VERSION, Books, Window
from querylane_tui.store.errors import StoreError
from querylane_tui.store.progress import NODE_TABLES
from querylane_tui.store.state import Store


def rename_node(store: Store, job: str, old: str, new: str) -> bool:
    """Moves a node's results, progress and books.

    Returns False if nothing is stored under the old name. Raises StoreError or AlreadyRunning.
    """
    with ExitStack() as locks:
        every = _claimed_books(store, job, locks)
        moving = {environment: books for environment, books in every.items() if _has(store, environment, job, old)}
        for books in moving.values():
            _refuse_debts(books, new)
            _refuse_losing_a_table(books, new)
        with store.database.writing(flush=True) as db:
            with_results = [
                environment
                for environment, books in every.items()
                if _rename_in_history(db, (environment, job), old, new, always=old in books.tables)
            ]
            db.execute(
                "UPDATE watermarks SET field = ? WHERE kind = ? AND field = ?",
                (f"{job}/{new}", A_VERSION, f"{job}/{old}"),
            )

            for environment, books in moving.items():
                _rename_in(books, old, new)
                store.progress(environment, job).save_in(db, books, {}, forgotten=[new])
                names = (new, environment, job, old)
                for table in NODE_TABLES:
                    db.execute(f"UPDATE {table} SET node = ? WHERE environment = ? AND job = ? AND node = ?", names)
                db.execute(
                    "UPDATE OR REPLACE destinations SET export = ? WHERE environment = ? AND job = ? AND export = ?",
                    names,
                )
    return bool(moving or with_results)


def rename_job(store: Store, old: str, new: str) -> bool:
    """Moves a job's runs, results and books. Returns False if it has none. Raises StoreError or AlreadyRunning."""
    with ExitStack() as locks:
        every = _claimed_books(store, old, locks)
        for environment in every:
            locks.enter_context(store.claim(environment, new))
            _refuse_debts(store.progress(environment, new).books(), None)
            _refuse_losing_a_table(store.progress(environment, new).books(), None)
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
            for environment, books in every.items():
                before = f"{environment}/{old}/"
                after = f"{environment}/{new}/"
                db.execute(
                    "UPDATE executions SET result = ? || substr(result, ?) WHERE instr(result, ?) = 1",
                    (after, len(before) + 1, before),
                )
                for table in (*NODE_TABLES, "publications", "books"):
                    db.execute(f"DELETE FROM {table} WHERE environment = ? AND job = ?", (environment, new))
                for table in (*NODE_TABLES, "publications", "books", "destinations", "runs"):
                    db.execute(
                        f"UPDATE OR REPLACE {table} SET job = ? WHERE environment = ? AND job = ?",
                        (new, environment, old),
                    )
                _move_results(books, after)
                store.progress(environment, new).save_in(db, books, {})
        for environment in every:
            shutil.rmtree(store.results_of(environment, old))
    return bool(every)


def _claimed_books(store: Store, job: str, locks: ExitStack) -> dict[str, Books]:
    with store.database.reading() as db:
        found = db.execute("SELECT environment FROM books WHERE job = ? ORDER BY 1", (job,)).fetchall()
    for (environment,) in found:
        locks.enter_context(store.claim(environment, job))
    return {environment: store.progress(environment, job).books() for (environment,) in found}


def _has(store: Store, environment: str, job: str, node: str) -> bool:
    progress = store.progress(environment, job)
    books = progress.books()
    names = {
        *books.source_states,
        *books.unconfirmed,
        *progress.watermarks(),
        *(name for name, _ in progress.file_params()),
    }
    names |= {account.export for account in books.accounts.values()} | {
        quarantined.node for quarantined in books.quarantined
    }
    return node in books.tables or node in names | {batch.node for batch in books.batches.values()}


def _refuse_debts(books: Books, node: str | None) -> None:
    """Refuses a move that would lose rows.

    It drops what the new name has gathered, which is safe only for batches that were read from the start.
    """
    for account in books.accounts.values():
        owed = [books.batches[id] for id in account.owed]
        is_concerned = node in (None, account.export) or any(batch.node == node for batch in owed)
        if is_concerned and (
            account.attempt or not all(batch.from_start for batch in owed if node in (None, batch.node))
        ):
            raise StoreError(
                f"{account.export} is owed rows under the new name, which the move would lose."
                " Run the job first, or drop them with `state JOB skip`."
            )


def _refuse_losing_a_table(books: Books, node: str | None) -> None:
    for name in books.tables:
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


def _rename_in(books: Books, old: str, new: str) -> None:
    def renamed(source: str) -> str:
        """A source of batches is a node, or a kept table's new rows as `node.output`."""
        node, dot, output = source.partition(".")
        return new + dot + output if node == old else source

    false_start = {id for id, batch in books.batches.items() if batch.node == new}
    books.source_states.pop(new, None)
    books.unconfirmed.pop(new, None)
    books.quarantined = [quarantined for quarantined in books.quarantined if not false_start & set(quarantined.origin)]
    if old in books.source_states:
        books.source_states[new] = books.source_states.pop(old)
    if old in books.unconfirmed:
        books.unconfirmed[new] = books.unconfirmed.pop(old)
    for stream in [name for name in books.source_states if name.startswith(f"{old}.")]:
        books.source_states[renamed(stream)] = books.source_states.pop(stream)
    if old in books.tables:
        books.tables[new] = books.tables.pop(old)
    if old in books.days:
        books.days[new] = books.days.pop(old)
    every_lot = list(books.quarantined)
    for key, account in list(books.accounts.items()):
        account.sources = sorted(set(map(renamed, account.sources)))
        account.owed = [id for id in account.owed if id not in false_start]
        account.filed = {place: [id for id in ids if id not in false_start] for place, ids in account.filed.items()}
        if account.attempt:
            every_lot += account.attempt.quarantined
        if account.export == old:
            account.export = new
            books.accounts[new + key.removeprefix(old)] = books.accounts.pop(key)
    for quarantined in every_lot:
        if quarantined.node == old:
            quarantined.node = new
            if quarantined.execution == old:
                quarantined.execution = new
    for batch in books.batches.values():
        batch.node = renamed(batch.node)
    books.tidy()


def _move_results(books: Books, folder: str) -> None:
    def moved(result: str) -> str:
        return folder + result.rpartition("/")[2]

    for batch in books.batches.values():
        batch.result = moved(batch.result)
    attempts = [account.attempt for account in books.accounts.values() if account.attempt]
    for quarantined in (
        *books.quarantined,
        *(quarantined for attempt in attempts for quarantined in attempt.quarantined),
    ):
        quarantined.result = moved(quarantined.result)
        quarantined.shown_in = quarantined.shown_in and moved(quarantined.shown_in)
    for attempt in attempts:
        attempt.outbox = attempt.outbox and moved(attempt.outbox)
    for source_state in (
        *books.source_states.values(),
        *(pending.source_state for pending in books.unconfirmed.values()),
    ):
        for param, window in source_state.windows.items():
            seen = window.seen and moved(window.seen)
            source_state.windows[param] = Window(window.column, window.since, seen, window.identity)
