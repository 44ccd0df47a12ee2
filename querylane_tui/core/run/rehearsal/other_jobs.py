"""Which rows of other jobs a `run --from` reads: the lender's, or those of an edit that has been tried here."""

from collections.abc import Iterator
from dataclasses import replace

from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.job import Job, Node
from querylane_tui.core.project.project import Environment
from querylane_tui.core.run.planning.staleness import RESULT_IS_MISSING, edit_since
from querylane_tui.core.run.rehearsal.borrowing import Published
from querylane_tui.store.records import Execution
from querylane_tui.store.state import Store


class OtherJobs:
    def __init__(self, job: Job, published: Published, base: Environment, here: Environment, store: Store) -> None:
        """`published` is what the lender, `base`, has."""
        self._job = job
        self._published = published
        self._base = base
        self._here = here
        self._store = store

    def rows_of(self, name: str) -> Execution:
        """`name` is `job/node`. Raises NodeError."""
        job, node = self._find(name)
        theirs = self._published.get(name)
        own = self._store.history.published(self._here.name, job.name, node.name)
        is_on_their_rows = own and own.basis.lender == self._base.name and (theirs is None or own.run > theirs.run)
        if own and own.result and is_on_their_rows and self._is_as_it_was_tried(name, own.run):
            return own
        # A kept table or an incremental source is only tried here, and publishes nothing.
        is_a_batch = node.is_incremental and not node.keep
        if is_a_batch or not self._differs(name) or (node.keep and theirs and self._stays_as_it_is(name, theirs)):
            if theirs is None:
                raise NodeError(f"{name} has no result in {self._base.name}.")
            return theirs
        raise NodeError(
            f"{name} is no longer what {self._base.name} has run, and hasn't been tried on its latest rows."
            f" Run +{self._job.name} with --from {self._base.name}."
        )

    def _stays_as_it_is(self, name: str, theirs: Execution) -> bool:
        """Whether a trial of the edited table has left it the lender's rows. Raises NodeError if it hasn't."""
        job, node = self._find(name)
        history = self._store.history
        latest = (history.execution(run.id, node.name) for run in history.runs(job.name, self._here.name, limit=1))
        tried = next(latest, None)
        is_current = tried and tried.basis.lender == self._base.name and tried.run > theirs.run
        if not (tried and is_current and self._is_as_it_was_tried(name, tried.run)):
            return False
        if tried.rows_of(node.kept_output) != theirs.rows_of(node.kept_output):
            raise NodeError(
                f"An edit changes the kept table {name}, which --from only tries, so no other job can read it."
                f" `querylane-tui review --against {self._base.name}` shows what the edit does here."
            )
        return True

    def _find(self, name: str) -> tuple[Job, Node]:
        job, _, node = name.partition("/")
        found = next(each for each in self._job.needs() if each.name == job)
        return found, found.nodes[node]

    def _with_those_above(self, name: str) -> Iterator[tuple[Job, Node]]:
        job, node = self._find(name)
        return ((job, job.nodes[each]) for each in {node.name, *job.feeders([node.name])})

    def _differs(self, name: str) -> bool:
        return any(
            self._is_edited(job, node, self._published.get(f"{job.name}/{node.name}"), self._base)
            or any(map(self._differs, node.foreign_parents))
            for job, node in self._with_those_above(name)
        )

    def _is_as_it_was_tried(self, name: str, run: int) -> bool:
        for job, node in self._with_those_above(name):
            tried = self._store.history.execution(run, node.name)
            # A borrowed node has the lender's values, and the others have this environment's.
            if tried is None or all(self._is_edited(job, node, tried, each) for each in (self._here, self._base)):
                return False
            if any(tried.basis.parents.get(parent) != self.rows_of(parent).run for parent in node.foreign_parents):
                return False
        return True

    def _is_edited(self, job: Job, node: Node, since: Execution | None, environment: Environment) -> bool:
        if since and since.basis.run_date:
            environment = replace(environment, run_date=since.basis.run_date)
        # What was only tried has no result of its own, and that is no edit.
        return edit_since(job, node, since, environment, self._store) not in (None, RESULT_IS_MISSING)
