"""Keeps a job's books through one run."""

import sqlite3
from collections.abc import Collection, Iterable, Mapping
from copy import deepcopy
from dataclasses import replace
from datetime import date, timedelta
from functools import cached_property
from typing import Any

from querylane_tui.core.books.accounts import open_accounts
from querylane_tui.core.books.doubts import Commands
from querylane_tui.core.books.outlets import Outlet, digest, outlets_of, targets_of
from querylane_tui.core.books.portions import Portion, empty_debts, portions_of
from querylane_tui.core.books.upgrade import note_unrecorded_writes
from querylane_tui.core.books.variables import as_they_were
from querylane_tui.core.project.job import Job
from querylane_tui.core.project.project import Environment
from querylane_tui.store.books import Account, Attempt, Batch, Books, Held, Reading, Watermark
from querylane_tui.store.state import Store

_DATED_FILES_KEPT = 2
_UNFINISHED_DATES_KEPT = 100


class Keeper:
    """A run's batches are on trial until a write begins with them, and are forgotten if none does."""

    def __init__(self, job: Job, environment: Environment, workbooks: list[set[str]], store: Store) -> None:
        self.job = job
        self.environment = environment
        self.store = store
        self.commands = Commands(job.name, environment.name)
        self.progress = store.progress(environment.name, job.name)
        self.books = books = self.progress.books()
        self._on_trial: dict[str, Reading] = {}
        self.may_be_behind = False
        """Whether a destination has shown that it may have rows which this run read as new, as after a fresh clone."""
        self._claims: dict[str, str] = {}
        if books.readings:  # of a run that died during a write, which may have taken them
            self.confirm(list(books.readings))
        self.watermarks = self.progress.watermarks()
        self.outlets = outlets_of(job, environment, workbooks, store.digest_key)
        with_progress = self.nodes_with_progress()
        history = store.history
        open_accounts(
            books, self.outlets, with_progress, lambda name: bool(history.published(environment.name, job.name, name))
        )
        if books.is_upgraded:
            note_unrecorded_writes(books, job, environment.name, history)

    def nodes_with_progress(self) -> set[str]:
        return {*self.books.feeds, *self.watermarks, *(node for node, _ in self.progress.file_params())}

    def account(self, outlet: Outlet) -> Account:
        return self.books.accounts[outlet.key]

    def outlets_of(self, export: str) -> list[Outlet]:
        return [outlet for outlet in self.outlets if outlet.export == export]

    def starts(self, node: str) -> dict[str, Watermark]:
        """What each of the node's watermarks gives its query, unless that is the parameter's own start."""
        feed = self.books.feeds.get(node)
        found: dict[str, Watermark | None] = dict(self.watermarks.get(node, {}))
        found |= {param: window.since for param, window in feed.windows.items()} if feed else {}
        return {param: mark for param, mark in found.items() if mark}

    def reads_from_start(self, node: str) -> bool:
        feed = self.books.feeds.get(node)
        if feed:
            known = set(feed.params)
        else:  # progress from before the books were kept
            known = {f"{param}({mark.column})" for param, mark in self.watermarks.get(node, {}).items()}
            known |= {param for name, param in self.progress.file_params() if name == node}
        return not known.issuperset(self.job.nodes[node].tracked)

    def is_taken(self, node: str, result: str | None) -> bool:
        """Whether this result is the node's latest batch, and not one that was forgotten."""
        feed = self.books.feeds.get(node)
        return bool(feed and feed.last and self.books.batches[feed.last].result == result)

    def last_batch(self, node: str) -> Batch | None:
        reading = self._on_trial.get(node)
        feed = reading.feed if reading else self.books.feeds.get(node)
        return self.books.batches[feed.last] if feed and feed.last else None

    def is_kept(self, batch: Batch) -> bool:
        return batch not in self._trial_batches()

    def former_job(self, outlet: Outlet) -> str | None:
        """One that wrote to the same place, and is no longer in the project."""
        present = self.environment.project.job_names()
        return next((job for job in self.progress.jobs_writing(outlet.destination) if job not in present), None)

    def is_a_neighbour(self, account: str) -> bool:
        return account in self._present_accounts

    def environment_of(self, day: date, variables: Mapping[str, Any]) -> Environment:
        return replace(self.environment, run_date=day, variables=as_they_were(variables, self.environment.variables))

    def add(self, reading: Reading, batches: Iterable[Batch]) -> None:
        """What an incremental node has read in this run. The last batch is its new rows."""
        for batch in batches:
            takers = (
                account
                for account in self.books.accounts.values()
                if batch.node in account.sources and (batch.kind == "read" or account.kind == "upsert")
            )
            self.owe(batch, takers)
            reading.feed.last = batch.id
        self._on_trial[batch.node] = reading

    def owe(self, batch: Batch, accounts: Iterable[Account]) -> None:
        self.books.batches[batch.id] = batch
        for account in accounts:
            account.owed.append(batch.id)

    def hold(self, held: Held, accounts: Collection[str]) -> None:
        """Adds these accounts to those that went without the rows."""
        known = next((each for each in self.books.held if (each.result, each.table) == (held.result, held.table)), None)
        if known is None:
            self.books.held.append(known := held)
        known.accounts = sorted({*known.accounts, *accounts})

    def portions(self, outlet: Outlet) -> list[Portion]:
        def place_of(batch: Batch) -> str:
            if not outlet.is_dated:
                return outlet.destination
            targets = targets_of(self.job.nodes[outlet.export], self.environment_of(batch.date, batch.variables))
            return digest(targets[outlet.number].place if targets else "", self.store.digest_key)

        return portions_of(outlet, self.account(outlet), self.books, place_of)

    def begin(self, outlet: Outlet, attempt: Attempt) -> None:
        """On disk before the write, with the batches that it takes."""
        self.account(outlet).attempt = attempt
        for node in self._read_with(attempt.batches):
            self.books.readings[node] = self._on_trial[node]
        self._claims[outlet.destination] = outlet.export
        self.save()

    def settle(self, account: Account, *, is_dated: bool = False) -> None:
        """The account's attempt has landed."""
        attempt, account.attempt = account.attempt, None
        assert attempt
        paid = [self.books.batches[id] for id in attempt.batches if id in self.books.batches]
        account.owed = [id for id in account.owed if id not in attempt.batches]
        account.has_delivered |= attempt.rows > 0
        if attempt.in_ledger:
            account.token = attempt.token
            account.writes += 1
            account.trusts_the_ledger = False
        if attempt.rows or any(batch.from_start or batch.is_vouched_for for batch in paid):
            account.destination = attempt.destination
            account.lacks_earlier_rows = False
        if attempt.rows or any(batch.is_vouched_for for batch in paid):
            account.may_have_next_rows = None
        if attempt.place:
            self._release_held(account, attempt.batches)
            self._file(account, attempt.place, paid, _DATED_FILES_KEPT if is_dated else 1)
        if attempt.digest:
            account.completed[attempt.date] = attempt.digest
            account.completed = dict(list(account.completed.items())[-_UNFINISHED_DATES_KEPT:])
        for held in attempt.held:
            self.hold(held, [account.id])
        self.confirm(self._read_with(attempt.batches))

    def withdraw(self, account: Account) -> None:
        """Nothing of the account's attempt has arrived."""
        account.attempt = None
        open_attempts = (each.attempt for each in self.books.accounts.values() if each.attempt)
        in_doubt = self._read_with(id for attempt in open_attempts for id in attempt.batches)
        self.books.readings = {node: reading for node, reading in self.books.readings.items() if node in in_doubt}
        self.save()

    def confirm(self, nodes: Iterable[str]) -> None:
        """Their batches are kept from now on, and their progress moves."""
        readings = {}
        for node in nodes:
            readings[node] = self.books.readings.get(node) or self._on_trial[node]
            self.books.feeds[node] = readings[node].feed
            self.books.readings.pop(node, None)
            if readings[node].resets and node in self.job.nodes:
                self._drop_held(node, readings[node].run)
            self._on_trial.pop(node, None)
        self.save(readings)

    def save(self, readings: Mapping[str, Reading] | None = None, forgotten: Iterable[str] = ()) -> None:
        self.progress.save(self._without_trials(), readings, forgotten=forgotten, claims=self._claims)

    def close(self, read_to_the_end: Collection[str]) -> None:
        """These nodes' progress moves even if no export took their batch, as where they have none."""
        self.books.readings |= {node: self._on_trial[node] for node in read_to_the_end if node in self._on_trial}
        for account in self.books.accounts.values():
            empty = empty_debts(account, self.books) - set(account.attempt.batches if account.attempt else ())
            account.owed = [id for id in account.owed if id not in empty]
        self.confirm(list(self.books.readings))

    def complete_the_date(self, db: sqlite3.Connection, exports: Collection[str]) -> None:
        """In the transaction that ends a successful run. From then on, another run for its date is no second try."""
        day = self.environment.run_date
        accounts = [each for each in self.books.accounts.values() if each.export in exports and day in each.completed]
        for account in accounts:
            del account.completed[day]
            account.succeeded = _with_date(account.succeeded, day)
        if accounts:
            self.progress.save_in(db, self._without_trials(), {})

    @cached_property
    def _present_accounts(self) -> set[str]:
        others = [name for name in self.environment.project.job_names() if name != self.job.name]
        return self.progress.accounts_of_jobs(others) | {self.account(outlet).id for outlet in self.outlets}

    def _release_held(self, account: Account, batches: Collection[str]) -> None:
        """A file has been made again from these batches, so what it went without before has had another try."""
        for held in list(self.books.held):
            if account.id in held.accounts and not held.is_outside_the_batch and set(batches) >= set(held.origin):
                held.accounts.remove(account.id)
                if not held.accounts and held.execution != held.node:
                    self.books.held.remove(held)

    def _drop_held(self, node: str, before_run: int) -> None:
        """They have been read again, and wait anew if they still fail."""
        below = {node, *self.job.descendants([node])}
        self.books.held = [held for held in self.books.held if held.node not in below or held.run >= before_run]

    def _read_with(self, ids: Iterable[str]) -> set[str]:
        """The nodes on trial that these batches are of. One that reads another's rows moves with it."""
        ids = set(ids)
        nodes = {batch.node for batch in self._trial_batches() if batch.id in ids}
        size = 0
        while size != len(nodes):
            size = len(nodes)
            nodes |= self.job.feeders(nodes) & self._on_trial.keys()
            nodes |= {node for node in self._on_trial if self.job.feeders([node]) & nodes}
        return nodes

    def _trial_batches(self) -> list[Batch]:
        return [
            batch
            for batch in self.books.batches.values()
            if batch.node in self._on_trial and batch.run == self._on_trial[batch.node].run and batch.kind != "requeued"
        ]

    def _without_trials(self) -> Books:
        """The books without the batches that no write has begun with."""
        books = deepcopy(self.books)
        books.is_upgraded = False
        untaken = {batch.id for batch in self._trial_batches() if batch.node not in books.readings}
        books.held = [held for held in books.held if not held.origin or not untaken.issuperset(held.origin)]
        for account in books.accounts.values():
            account.owed = [id for id in account.owed if id not in untaken]
        books.tidy()
        return books

    def _file(self, account: Account, place: str, batches: list[Batch], files_kept: int) -> None:
        latest = {batch.node: batch for batch in batches if batch.kind == "read"}
        account.filed.pop(place, None)
        account.filed[place] = [batch.id for batch in batches if batch.rows or latest.get(batch.node) is batch]
        account.filed = dict(list(account.filed.items())[-files_kept:])


def _with_date(stretches: list[tuple[date, date]], day: date) -> list[tuple[date, date]]:
    merged: list[tuple[date, date]] = []
    for first, last in sorted([*stretches, (day, day)]):
        if merged and first - merged[-1][1] <= timedelta(days=1):
            merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
        else:
            merged.append((first, last))
    return merged
