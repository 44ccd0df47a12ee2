"""A node's work on an example's rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from querylane_tui.core.connectors.resources import Resource
from querylane_tui.core.engines.base import Session, SessionScope
from querylane_tui.core.engines.rows import CheckMismatch, Rows
from querylane_tui.core.examples.given import Added, missing_column
from querylane_tui.core.examples.preparing import ReadyExample
from querylane_tui.core.gates.check import Check, RowCheck, referred_table
from querylane_tui.core.gates.check_runner import CheckRunner
from querylane_tui.core.gates.checks import Condition, References
from querylane_tui.core.problems import NodeError
from querylane_tui.core.run.execution.node import NodeExecution
from querylane_tui.store.records import NodeReport

Reader = Callable[[Session, NodeReport], None]
"""Looks at a node's outputs before they are gone."""


class ExampleEvaluation(NodeExecution):
    def use(self, ready: ReadyExample, added: Added, read: Reader) -> None:
        self._ready = ready
        self._added = added
        self._read = read

    def scope(self, resources: Mapping[str, Resource]) -> SessionScope:
        given = {name: table.select(self._added[name]) for name, table in self._ready.tables.items()}
        # A check may refer to a node that is given as an input.
        wired = {self._task.node.settings.inputs.get(name, name): select for name, select in given.items()}
        referred = {referred_table(name): select for name, select in (wired | given).items()}
        self._given = given | referred
        return replace(super().scope(resources), given=self._given)

    def _confirm_columns(self, session: Session) -> None:
        for name, table in self._ready.tables.items():
            try:
                if table.declared:
                    table.refuse_changes(session.rows(name, None))
            except NodeError as error:
                raise NodeError(f"{self._ready.example.place('given', name)}: {error}") from None

    def _quarantine(self, output: str, runner: CheckRunner) -> None:
        self._keep_fitting_checks(output, runner.session)
        super()._quarantine(output, runner)

    def run_checks(self, runner: CheckRunner) -> None:
        if self._task.node.is_export:
            for table in self.checks:
                self._keep_fitting_checks(table, runner.session)
        super().run_checks(runner)
        self._read(runner.session, self.report)

    def _keep_fitting_checks(self, table: str, session: Session) -> None:
        """Leaves out the checks that a few sparse rows can't answer, unless the example expects one to fail."""
        checks = self.checks.get(table, {})
        if not checks:
            return
        rows = session.rows(table, None)
        values = rows.values()
        total, *nulls = rows.count(["true", *(value.is_null() for value in values.values())])
        given = {name.lower() for table in self._ready.tables.values() for row in table.rows for name in row}
        empty = [
            name for name, found in zip(values, nulls, strict=True) if found == total and name.lower() not in given
        ]
        for number, check in list(checks.items()):
            if check.kind == self._ready.example.settings.fails or self._fits(check, rows, empty):
                continue
            del checks[number]
            # The rejected rows are an output, which must be there even if it is empty.
            if check.on_fail == "quarantine":
                checks[number] = Condition(kind="condition", sql="true", on_fail="quarantine")

    def _fits(self, check: Check, rows: Rows, empty: Sequence[str]) -> bool:
        if not isinstance(check, RowCheck) or any(map(check.mentions, empty)):
            return False
        if isinstance(check, References) and referred_table(check.to) not in self._given:
            return False
        if self._task.node.settings.rows_from:
            return True
        try:
            for sql in check.expressions.values():
                rows.condition(sql)
            return all(rows.field(name) for name in check.field_names)
        except CheckMismatch as mismatch:
            return missing_column(str(mismatch)) is None
