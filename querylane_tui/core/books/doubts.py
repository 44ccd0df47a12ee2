"""The reasons not to make a write that may repeat or skip rows. Each raises NodeError with the way forward."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from querylane_tui.core.books.environments import ADVICE
from querylane_tui.core.books.outlets import Outlet
from querylane_tui.core.connectors.tickets import Entry, TableFacts
from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.models import DEFAULT_ENVIRONMENT
from querylane_tui.store.books import Account, Batch


class ReadFromStart(NodeError):
    """The books may be lost, so no export can be sure that it hasn't had the rows."""


@dataclass(frozen=True)
class Commands:
    """How a message spells the commands for this job and environment."""

    job: str
    environment: str

    def run(self, flag: str) -> str:
        return f"`querylane-tui run {self.job} --env {self.environment} {flag}`"

    def state(self, action: str) -> str:
        return f"`querylane-tui state {self.job} --env {self.environment} {action}`"


@dataclass(frozen=True)
class Doubts:
    """About giving these batches to an outlet."""

    outlet: Outlet
    account: Account
    batches: Sequence[Batch]
    commands: Commands
    accepts_a_gap: bool

    def refuse_a_gap(self) -> None:
        if self.accepts_a_gap or self._starts_anew():
            return
        is_elsewhere = self.account.destination != self.outlet.destination
        if is_elsewhere or self.account.lacks_earlier_rows:
            raise NodeError(
                f"This {'destination is new, and' if is_elsewhere else 'export'} hasn't had the rows that"
                f" {' and '.join(self.outlet.sources)} loaded before. To load them all, {self.commands.run('--reset')}."
                f" To go on without them, {self.commands.run('--accept')}."
            )

    def refuse_a_repeat(self) -> None:
        """For a destination that would keep both copies of a row."""
        for batch in self.batches:
            if batch.corrected:
                raise NodeError(
                    f"{batch.corrected[0]} was loaded before with other content, and its rows may be there already."
                    f" Take the old ones out, and then {self.commands.run('--again')}. To ignore the change,"
                    f" {self._passing(batch, batch.corrected[0])}."
                )
            if self.account.may_have_next_rows and batch.kind == "read" and not batch.is_vouched_for:
                raise NodeError(
                    f"Run {self.account.may_have_next_rows}, of an earlier version, may have written some of these"
                    f" rows. If they aren't there, {self.commands.run('--again')}. If they are, {self._setting(batch)}."
                )
            if batch.from_start and self.outlet.kind == "request" and self.account.has_delivered:
                raise self._read_from_start(batch, "this export has sent rows before")

    def refuse_rows_that_are_there(self, table: TableFacts, is_a_neighbour: Callable[[str], bool]) -> None:
        """`is_a_neighbour` says whether an account is another of this project's, whose rows aren't ours."""
        first = next((batch for batch in self.batches if batch.from_start), None)
        if first is None:
            return
        ours = [each for each in table.entries or () if each.target == self.outlet.table]
        earlier = [each for each in ours if each.account == self.account.id or not is_a_neighbour(each.account)]
        if not (self.outlet.is_dated and earlier) and table.is_empty():
            return
        if earlier:
            last = earlier[-1]
            reached = f", up to {last.reached}" if last.reached else ""
            raise self._read_from_start(
                first, f"{table.name} has rows from {last.export} of {last.job} in {last.environment}{reached}"
            )
        has_delivered_here = self.account.has_delivered and self.account.destination == self.outlet.destination
        if has_delivered_here or table.has_some_of_the_rows():
            raise self._read_from_start(first, f"{table.name} may have those rows already")

    def refuse_a_ledger_that_differs(self, table: TableFacts) -> None:
        if table.entries is None or self.account.trusts_the_ledger:
            return
        own = next((each for each in table.entries if each.account == self.account.id), None)
        if (own.token if own else "") == self.account.token or self._starts_anew():
            return
        if own and own.writes >= self.account.writes:
            raise NodeError(
                f"{table.name} has had a write that this history doesn't know, up to {own.reached or 'later rows'}:"
                " from a copy of the project, or before the history was restored."
                f" To go on from there, {self._setting(self.batches[-1])}. To write anyway, {self.commands.run('--again')}."
            )
        if not self.accepts_a_gap:
            raise NodeError(
                f"The ledger of {table.name} lacks writes that this history has, so the database may have been restored."
                f" To load everything again, empty the table and {self.commands.run('--reset')}."
                f" To go on from here, {self.commands.run('--accept')}."
            )

    def _starts_anew(self) -> bool:
        return any(batch.from_start or batch.is_vouched_for for batch in self.batches)

    def _read_from_start(self, batch: Batch, finding: str) -> ReadFromStart:
        return ReadFromStart(
            f"{batch.node} read from its start, and {finding}. After a rename,"
            f" {self.commands.state(f'move OLD {batch.node}')}, or `move-job OLD`. To go on from where the destination is,"
            f" {self._setting(batch)}. To write these rows anyway, {self.commands.run('--again')}."
        )

    def _setting(self, batch: Batch) -> str:
        return self.commands.state(f"set {batch.node} VALUE")

    def _passing(self, batch: Batch, file: str) -> str:
        return self.commands.state(f"set {batch.node} {file}")


def refuse_other_environments(outlet: Outlet, table: TableFacts, ours: Entry) -> None:
    """The ledger knows of those that run on other machines."""
    for entry in () if outlet.is_shared else table.entries or ():
        is_another = entry.environment not in (ours.environment, DEFAULT_ENVIRONMENT)
        if is_another and (entry.project, entry.target) == (ours.project, ours.target):
            raise NodeError(
                f"The environment {entry.environment} has written {table.name}, so {ours.environment} doesn't. {ADVICE}"
            )
