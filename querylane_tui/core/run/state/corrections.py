"""The changes that `state` and the app make to a job's books. Each returns what it did, or raises BadRequest."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from decimal import Decimal, InvalidOperation
from fnmatch import fnmatchcase

from querylane_tui.core.books.bookkeeper import Bookkeeper
from querylane_tui.core.books.guards import UP_TO
from querylane_tui.core.books.journal import as_final
from querylane_tui.core.connectors.resources import SourceFiles
from querylane_tui.core.problems import BadRequest, unknown
from querylane_tui.core.project.arguments import resolve_arguments, value_of
from querylane_tui.core.project.job import Job, Node, node_of
from querylane_tui.core.project.project import Environment
from querylane_tui.core.run.incremental.followed import stored_version
from querylane_tui.core.run.incremental.lookback import is_after
from querylane_tui.core.run.planning.exports import plan_exports
from querylane_tui.core.wording import counted
from querylane_tui.store.books import A_VERSION, Batch, LoadedFile, NewProgress, PendingProgress, SourceState, Watermark
from querylane_tui.store.state import Store


@contextmanager
def opened_books(job: Job, environment: Environment, store: Store) -> Iterator[Bookkeeper]:
    """Opens a job's books while holding its lock. Raises AlreadyRunning."""
    if job.problems:
        raise BadRequest(f"Mend the job first. {job.problems[0]}")
    with store.claim(environment.name, job.name):
        yield Bookkeeper(job, environment, plan_exports(job, environment).workbooks, store)


def set_progress(bookkeeper: Bookkeeper, target: str, value: str) -> str:
    """Sets the progress of `node` or `node.parameter`.

    The value is a watermark, or a glob of the files that count as loaded.
    """
    name, _, param = target.partition(".")
    node = bookkeeper.job.node(name)
    params = [tracked.partition("(")[0] for tracked in node.tracked]
    if not params:
        raise BadRequest(f"{name} has no watermark, and doesn't read only new files.")
    if not param and len(params) > 1:
        raise BadRequest(f"Name one: {', '.join(f'{name}.{each}' for each in params)}.")
    param = param or params[0]
    if param not in params:
        raise BadRequest(unknown("parameter", param, params))
    source_state = bookkeeper.books.source_states.get(name)
    if source_state is None:
        source_state = SourceState(params=[] if bookkeeper.reads_from_start(name) else node.tracked)
    tracked = node.tracked[params.index(param)]
    source_state.params = sorted({*source_state.params, tracked})
    source_state.is_set_by_hand = True
    if param in node.followed:
        label = node.foreign_inputs[param].node
        if not (value.isdecimal() and len(value) < 18 and stored_version(bookkeeper, label, int(value))):
            raise BadRequest(
                f"{label} has no version of run {value}. `querylane-tui state {label.partition('/')[0]}` lists them."
            )
        before = bookkeeper.watermarks.get(name, {}).get(param)
        if before and before.column == label and int(before.text) > int(value):
            source_state.params.remove(tracked)
        new_progress = NewProgress(watermarks={param: Watermark(label, A_VERSION, str(int(value)))})
        said = f"The next run of {name} reads what {label} has gained since run {value}."
    elif node.script.params[param].type == "watermark":
        before = bookkeeper.watermarks.get(name, {}).get(param)
        mark = _watermark(node, param, value, before)
        source_state.windows.pop(param, None)
        if before and is_after(value_of(before), value_of(mark)):
            # Rows will be read again, so an append must get the user's flags as after a reset.
            source_state.params.remove(tracked)
        new_progress = NewProgress(watermarks={param: mark})
        said = f"The next run of {name} reads what is after {value}. Rows up to that value count as loaded."
    else:
        files = _files(node, param, value, bookkeeper.environment)
        new_progress = NewProgress(files={param: files})
        said = f"Marked {counted(len(files), 'file')} of {name} as loaded."
    bookkeeper.set_by_hand(name, PendingProgress(new_progress=new_progress, source_state=source_state, run=0))
    return said


def forget(bookkeeper: Bookkeeper, name: str) -> str:
    """Forgets a source's progress, what a kept table is owed, or all that the books have on an export."""
    books = bookkeeper.books
    keys = [key for key, account in books.accounts.items() if account.export == name]
    if name in bookkeeper.kept_sinks and (books.owed_to(name) or name not in bookkeeper.nodes_with_progress()):
        return _forget_debts_of_a_table(bookkeeper, name)
    if keys and name not in bookkeeper.kept_sinks:
        rows = sum(batch.size for batch in books.owed_to(name))
        for key in keys:
            del books.accounts[key]
        bookkeeper.save()
        bookkeeper.progress.release_destinations(name)
        if name in books.tables:
            return f"{name} is owed nothing more. Its table stays, until {bookkeeper.commands.state(f'drop {name}')}."
        return f"Forgot the export {name}, which was owed {counted(rows, 'row')}."
    known = bookkeeper.nodes_with_progress()
    if name not in known:
        exports = {account.export for account in books.accounts.values()}
        raise BadRequest(unknown("node with progress", name, sorted(known | exports)))
    books.source_states.pop(name, None)
    bookkeeper.save(forgotten=[name])
    return f"The next run of {name} reads from its start."


def _forget_debts_of_a_table(bookkeeper: Bookkeeper, name: str) -> str:
    owed = bookkeeper.books.owed_to(name)
    bookkeeper.account(bookkeeper.kept_sinks[name]).owed = []
    _note_absent_files(bookkeeper, name, owed)
    bookkeeper.save()
    return f"{name} keeps its table, and won't get the {counted(sum(batch.size for batch in owed), 'row')} that it was owed."


def _note_absent_files(bookkeeper: Bookkeeper, name: str, given_up: Sequence[Batch]) -> None:
    table = bookkeeper.books.tables.get(name)
    if table:
        # The table may still have an earlier version of a corrected file.
        files = {file for batch in given_up for file in batch.files if file not in batch.corrected}
        table.absent_files = sorted({*table.absent_files, *files})


def drop(bookkeeper: Bookkeeper, name: str) -> str:
    """Gives up a kept table with all its versions. Retention then deletes its files."""
    books = bookkeeper.books
    if name not in books.tables:
        raise BadRequest(unknown("kept table", name, books.tables))
    del books.tables[name]
    books.days.pop(name, None)
    for source, source_state in books.source_states.items():
        if source != name and node_of(source) == name:
            source_state.last = None
    books.accounts = {
        key: each for key, each in books.accounts.items() if not (each.is_kept_table and each.export == name)
    }
    key = (bookkeeper.environment.name, bookkeeper.job.name, name)
    bookkeeper.save(also=lambda db: bookkeeper.store.history.point_at(db, *key, 0))
    return f"Dropped the table of {name}. The job's next run deletes its files."


def forget_quarantined(bookkeeper: Bookkeeper, node: str | None) -> str:
    books = bookkeeper.books
    if node and not books.quarantined_at(node):
        raise BadRequest(f"No quarantined rows wait at {node}.")
    rows = sum(quarantined.rows for quarantined in books.quarantined if node in (None, quarantined.node))
    books.quarantined = [quarantined for quarantined in books.quarantined if node not in (None, quarantined.node)]
    bookkeeper.save()
    return f"Forgot {counted(rows, 'quarantined row')}."


def skip(bookkeeper: Bookkeeper, export: str) -> str:
    """Counts the export's next write as made: the one that was begun, or else its oldest debt, or else its date's
    write.
    """
    books = bookkeeper.books
    accounts = [account for account in books.accounts.values() if account.export == export]
    if not accounts:
        raise BadRequest(unknown("export", export, sorted({account.export for account in books.accounts.values()})))
    begun = [account for account in accounts if account.attempt]
    if begun:
        for account in begun:
            assert account.attempt
            day = account.attempt.date
            account.attempt.digest = as_final(account.attempt.digest)
            account.attempt.in_ledger = False
            account.trusts_the_ledger = True
            bookkeeper.settle(account)
        return f"The unfinished write of {day} counts as made."
    owed = books.owed_to(export)
    if owed:
        oldest = min(owed, key=lambda batch: batch.run)
        of_that_run = [batch for batch in owed if (batch.run, batch.kind) == (oldest.run, oldest.kind)]
        # A kept table can pass on several nights in one run, and only the first of them is given up.
        skipped = [batch for batch in of_that_run if batch.node == node_of(batch.node) or batch is oldest]
        for account in accounts:
            account.owed = [id for id in account.owed if id not in {batch.id for batch in skipped}]
            account.may_have_next_rows = None
            account.trusts_the_ledger = True
        _note_absent_files(bookkeeper, export, skipped)
        bookkeeper.save()
        return f"{export} won't get the {counted(sum(batch.size for batch in skipped), 'row')} of run {oldest.run}."
    is_by_date = export in bookkeeper.job.nodes and bookkeeper.job.loads_by_date(export)
    if not any(account.completed or (is_by_date and account.last_success) for account in accounts):
        raise BadRequest(f"{export} is owed nothing.")
    for account in accounts:
        account.completed = {day: as_final(digest) for day, digest in account.completed.items()}
        if account.last_success:
            account.last_success = account.last_success[0], as_final(account.last_success[1])
    bookkeeper.save()
    return f"{export} keeps the rows that it has, and a second try writes no others."


def _watermark(node: Node, param: str, text: str, before: Watermark | None) -> Watermark:
    declared = node.script.params[param]
    start = node.settings.params.get(param, declared.default)
    column = declared.argument or ""
    if isinstance(start, int | Decimal) or (before and before.kind == "number"):
        kind = "number"
    elif before and before.kind != "text":
        if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
            kind = "date"
        else:
            kind = "moment"
    else:
        kind = "text"  # as its start is given, which each database reads as its column's type
    mark = Watermark(column, kind, text)
    try:
        value_of(mark)
        if isinstance(start, date) or (kind == "text" and re.match(r"\d{4}-\d\d-\d\d", str(start))):
            datetime.fromisoformat(text)
    except (ValueError, InvalidOperation):
        raise BadRequest(f"{param} can't be {text}. Write it as {before.text if before else start} is.") from None
    return mark


def _files(node: Node, param: str, pattern: str, environment: Environment) -> list[LoadedFile]:
    source = resolve_arguments(node, environment).resources.get(param)
    listing = {}
    if isinstance(source, SourceFiles):
        listing = source.listing
    names = [name for name in listing if name == pattern or fnmatchcase(name, pattern)]
    if pattern.startswith(UP_TO) and not names:
        names = [name for name in listing if name <= pattern.removeprefix(UP_TO)]
    if not names or not isinstance(source, SourceFiles):
        raise BadRequest(unknown("file", pattern, list(listing)[-20:]))
    # A server's files aren't downloaded just for this. If one is touched later, it counts as changed.
    digest = (lambda name: "") if source.filesystem.is_remote else source.filesystem.digest
    return [LoadedFile(name, digest(name), listing[name].stamp) for name in names]
