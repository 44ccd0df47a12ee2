"""One write's way through the books: admitted, begun, and landed or refused."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from querylane_tui.core.books.doubts import BooksInDoubt, Doubts, refuse_other_environments
from querylane_tui.core.books.keeper import Keeper
from querylane_tui.core.books.outlets import Outlet
from querylane_tui.core.books.portions import Portion, without_superseded
from querylane_tui.core.books.variables import as_stored
from querylane_tui.core.connectors.tickets import Entry, TableFacts
from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.project import Environment
from querylane_tui.store.books import Attempt, Held

FINAL = "final "
"""Before the digest of a date's write that counts as made, whatever rows the job gives now."""


@dataclass(frozen=True)
class Consent:
    """What the user has said about this run."""

    again: bool = False
    accept: bool = False
    reset: bool = False
    is_new_work: bool = False
    """A schedule's firing is never a second try."""
    names_its_date: bool = False


class BookTicket:
    def __init__(self, keeper: Keeper, outlet: Outlet, attempt: Attempt, consent: Consent) -> None:
        self.token = attempt.token
        self.needs_a_ledger = bool(outlet.sources)
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self._keeper = keeper
        self._outlet = outlet
        self._account = keeper.account(outlet)
        self._attempt = attempt
        self.consent = consent
        self._batches = without_superseded([keeper.books.batches[id] for id in attempt.batches])
        takers = [each for each in keeper.outlets if each.kind in ("upsert", "whole")]
        self._doubts = Doubts(
            outlet,
            self._account,
            self._batches,
            keeper.commands,
            accepts_a_gap=consent.accept,
            is_a_reset=consent.reset,
            is_kept=keeper.is_kept,
            has_other_takers=any(set(each.sources) & set(outlet.sources) for each in takers),
        )

    @property
    def entry(self) -> Entry:
        keeper, account = self._keeper, self._account
        positions = {batch.node: batch.position for batch in self._batches if batch.position}
        return Entry(
            account=account.id,
            project=keeper.environment.project.name,
            environment=keeper.environment.name,
            job=keeper.job.name,
            export=self._outlet.export,
            target=self._outlet.table,
            token=self.token,
            writes=account.writes + 1,
            reached="; ".join(positions.values()),
        )

    def admit(self, rows: int, digest: Callable[[], str]) -> bool:
        self._attempt.rows = rows
        kind = self._outlet.kind
        if not rows or kind == "whole":
            return True
        if not self._outlet.sources:
            return kind == "upsert" or self._admit_for_its_date(digest())
        if kind != "upsert" and not self.consent.again:
            with self._holding_the_others():
                self._doubts.refuse_a_repeat(self._keeper.former_job(self._outlet) if kind == "request" else None)
        self._doubts.refuse_a_gap()
        return True

    def review(self, table: TableFacts) -> None:
        refuse_other_environments(self._outlet, table, self.entry)
        if self._outlet.sources and not self.consent.again:
            with self._holding_the_others():
                self._doubts.refuse_a_ledger_that_differs(table)
                self._doubts.refuse_another_start(table, self._keeper.is_a_neighbour)
                self._doubts.refuse_rows_that_are_there(table, self._keeper.is_a_neighbour)

    def freeze(self) -> Path:
        keeper = self._keeper
        self._attempt.outbox = f"{keeper.environment.name}/{keeper.job.name}/{self.token}.outbox"
        return keeper.store.results / self._attempt.outbox

    def begin(self, *, in_ledger: bool = False, draft: Path | None = None) -> None:
        self._attempt.in_ledger = in_ledger
        self._attempt.draft = _stamp(draft) if draft else ""
        self._keeper.begin(self._outlet, self._attempt)

    def accepted(self, requests: int) -> None:
        self._attempt.accepted = requests
        self._keeper.save()

    def landed(self) -> None:
        self._keeper.settle(self._account, is_dated=self._outlet.is_dated)

    def look_at(self, file: Path) -> None:
        if _stamp(file) == self._attempt.draft:
            self.landed()
        else:
            self.refused()

    def refused(self) -> None:
        self._keeper.withdraw(self._account)

    @contextmanager
    def _holding_the_others(self) -> Iterator[None]:
        """While nothing has taken the batch, the user can still say where it should have started."""
        try:
            yield
        except BooksInDoubt:
            self._keeper.may_be_behind |= not all(map(self._keeper.is_kept, self._batches))
            raise

    def _admit_for_its_date(self, digest: str) -> bool:
        """Without batches, a date's work is known by its rows."""
        consent, day, again = self.consent, self._attempt.date, self._keeper.commands.run("--again")
        self._attempt.digest = digest
        if consent.again or consent.is_new_work:
            return True
        earlier = self._account.completed.get(day)
        if earlier and earlier.startswith(FINAL) and earlier != FINAL + digest:
            self.warnings.append(
                f"An earlier try at this date made this write with other rows, so these weren't written. To write them too, {again}."
            )
            return False
        if earlier in (digest, FINAL + digest):
            self.notes.append("An earlier try at this date made this write, so it wasn't made again.")
            return False
        if self._outlet.kind != "append":
            return True
        if earlier:
            raise NodeError(
                f"An earlier try at {day} has appended rows, and these may differ from them."
                f" To add these too, {again}. To keep just those, {self._keeper.commands.state(f'skip {self._outlet.export}')}."
            )
        if consent.names_its_date and any(first <= day <= last for first, last in self._account.succeeded):
            raise NodeError(f"The rows of {day} have been appended. To add them once more, add --again.")
        return True


def as_final(digest: str) -> str:
    return digest and FINAL + digest.removeprefix(FINAL)


def new_attempt(outlet: Outlet, environment: Environment, portion: Portion | None, held: Sequence[Held]) -> Attempt:
    return Attempt(
        token=secrets.token_hex(12),
        date=environment.run_date,
        variables=as_stored(environment),
        destination=outlet.destination,
        batches=list(dict.fromkeys(batch.id for batch in (*portion.batches, *portion.owed))) if portion else [],
        place=portion.place if portion else "",
        held=list(held),
    )


def _stamp(file: Path) -> str:
    """What a rename keeps."""
    try:
        status = file.stat()
    except OSError:
        return "missing"
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"
