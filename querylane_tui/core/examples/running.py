"""Runs examples. They reach no data, no secret and no history, and leave nothing behind."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count
from pathlib import Path

from querylane_tui.core.engines.base import IN_MEMORY, Engine, Session
from querylane_tui.core.examples.comparing import Difference, difference
from querylane_tui.core.examples.evaluation import ExampleEvaluation, Reader
from querylane_tui.core.examples.given import (
    NULL_TYPE,
    Added,
    add_missing_columns,
    near_miss,
    not_named_in,
)
from querylane_tui.core.examples.preparing import ReadyExample
from querylane_tui.core.examples.reading import A_MESSAGE, Example
from querylane_tui.core.gates.check import RowCheck
from querylane_tui.core.gates.checks import CHECK_KINDS
from querylane_tui.core.problems import Cancelled
from querylane_tui.core.project.project import Environment
from querylane_tui.core.project.results import Results
from querylane_tui.core.run.execution.node import NodeContext
from querylane_tui.store.records import NodeReport


@dataclass
class Outcome:
    example: Example
    differences: list[Difference] = field(default_factory=list)
    error: str | None = None
    """Why the example has no rows to compare."""
    notes: list[str] = field(default_factory=list)
    seconds: float = 0

    @property
    def passed(self) -> bool:
        return not self.differences and self.error is None

    def redact(self, mask: Callable[[str], str]) -> None:
        self.error = self.error and mask(self.error)
        self.notes = list(map(mask, self.notes))
        for each in self.differences:
            each.summary = mask(each.summary)
            each.rows = [list(map(mask, row)) for row in each.rows]


class ExampleRunner:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._numbers = count()

    def interrupt(self) -> None:
        self._engine.interrupt()

    def run_all(self, examples: Sequence[ReadyExample]) -> list[Outcome]:
        """Raises Cancelled."""
        with ThreadPoolExecutor(min(os.cpu_count() or 1, self._engine.nodes_at_once)) as threads:
            return list(threads.map(self.run, examples))

    def run(self, ready: ReadyExample, also: Reader | None = None) -> Outcome:
        """Raises Cancelled."""
        started = time.monotonic()
        outcome = Outcome(ready.example)
        report = NodeReport()

        def read(session: Session, report: NodeReport) -> None:
            outcome.differences = list(_differences(ready.example, session, report))
            if also:
                also(session, report)

        def attempt(added: Added) -> str | None:
            nonlocal report
            outcome.differences = []
            report = self._evaluate(ready, added, read)
            return None if report.stopped else report.error

        columns = {name: [column.name for column in table.columns] for name, table in ready.tables.items()}
        added = add_missing_columns(columns, attempt)
        _judge(outcome, report)
        nulls = [name for names in added.values() for name in names]
        tokens = [token for step in ready.task.steps for token in step.block.tokens]
        unused = not_named_in(tokens, [name for names in columns.values() for name in names])
        for name in () if ready.task.call else nulls:
            slip = near_miss(name, unused)
            if slip:
                outcome.error = f"The node reads {name}, and the rows give {slip}. If both are columns, give both."
        if nulls:
            outcome.notes.append(f"No given row has {', '.join(nulls)}, so that was null.")
        if NULL_TYPE in (outcome.error or ""):
            outcome.notes.append("A column without values has no type. Give it one in `types`.")
        outcome.notes += (note for note in report.notes if note.startswith(("Printed", "Through")))
        outcome.seconds = round(time.monotonic() - started, 3)
        return outcome

    def _evaluate(self, ready: ReadyExample, added: Added, read: Reader) -> NodeReport:
        # Only a file can be handed to the process of a Python node.
        result = f"{next(self._numbers)}.duckdb" if ready.task.call else IN_MEMORY
        day = ready.example.settings.run_date
        start = datetime.combine(day, datetime.min.time()).astimezone()
        context = NodeContext(
            published=None, accept_changes=False, redact=str, provenance={}, as_of=start, run_date=day
        )
        execution = ExampleEvaluation(ready.task, {}, result, self._engine, lambda origin, lines: None, context)
        execution.use(ready, added, read)
        execution.evaluate()
        if execution.report.status == "cancelled":
            raise Cancelled
        return execution.report


@contextmanager
def example_runner(environment: Environment, zone: str | None) -> Iterator[ExampleRunner]:
    with tempfile.TemporaryDirectory(prefix="querylane-") as folder:
        scratch = Path(folder)
        with closing(Results(scratch, environment.project, zone).engine(None, scratch, scratch)) as engine:
            yield ExampleRunner(engine)


def _differences(example: Example, session: Session, report: NodeReport) -> Iterator[Difference]:
    for name, expected in example.expected.items():
        if name not in report.outputs:
            continue  # its quarantine couldn't be evaluated, which has failed the node
        found = difference(expected, session.rows(name, None), report.outputs[name].rows)
        if found and len(report.outputs) > 1:
            found.summary = f"{name}: {found.summary}"
        if found:
            yield found


def _judge(outcome: Outcome, report: NodeReport) -> None:
    """Holds the node's verdict against the one that the example expects."""
    fails = outcome.example.settings.fails
    gates = [check.summary for check in report.checks] + [test.summary for test in report.tests if test.failing_rows]
    gates += [each.message for each in report.messages]
    if report.status == "skipped" or (report.error is not None and report.error not in gates):
        outcome.error = report.error or " ".join(report.notes)
    elif fails is None and report.error is not None:
        outcome.differences.insert(0, Difference(f"It was stopped: {report.error}"))
    elif fails and fails not in _what_stopped(report):
        instead = f"and it was stopped by something else: {report.error}" if report.error else "and it came through."
        outcome.differences.insert(0, Difference(f"Expected {fails} to stop it, {instead}"))


def _what_stopped(report: NodeReport) -> set[str]:
    """A row check that stops without a failing row wasn't evaluated, which is not what an example means."""
    stopping = [check for check in report.checks if check.stops]
    found = {each.kind for each in stopping if each.failing_rows or not issubclass(CHECK_KINDS[each.kind], RowCheck)}
    found |= {test.name for test in report.tests if test.level == "error"}
    return found | {A_MESSAGE for each in report.messages if each.level == "error"}
