"""An edited kept table as its next run would leave it. The stored table doesn't change."""

import dataclasses
import os
from collections.abc import Callable
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from querylane_tui.core.connectors.write_modes import VALID_FROM, VALID_TO
from querylane_tui.core.delivery.changes import Comparer
from querylane_tui.core.delivery.choices import Commands, spelled
from querylane_tui.core.engines.base import Engine, Session, StoredTable
from querylane_tui.core.engines.segments import PLACE
from querylane_tui.core.gates.check import RowCheck
from querylane_tui.core.gates.check_runner import published_table
from querylane_tui.core.gates.checks import Unique
from querylane_tui.core.local.names import position_of
from querylane_tui.core.project.arguments import value_of
from querylane_tui.core.project.job import Job, Node
from querylane_tui.core.run.execution.node import NodeExecution
from querylane_tui.core.run.kept.draft import DraftTable
from querylane_tui.core.run.kept.fitting import Fitting, NewRows
from querylane_tui.core.run.kept.modes import Merge, require_a_sound_key
from querylane_tui.core.run.planning.preparation import Task
from querylane_tui.core.wording import counted
from querylane_tui.store.deliveries import Watermark
from querylane_tui.store.records import Execution, NodeReport, Segment, TableChange, Version, result_beside


class TrialIntake(NamedTuple):
    """What the table's next run would make of the rows that it is tried on."""

    lookback: Watermark | None
    """Where the stretch begins that an edited watermark above reads again."""
    loaded_until: Watermark | None
    """That watermark. The rows after it are new, and no doing of the edit."""
    has_several_days: bool
    is_still_to_take: bool
    """Whether they are a batch that a failed or stopped run has read, and that the table hasn't had."""
    has_another_keep: bool
    day_to_empty: date | None
    """The day whose group goes if there are no rows."""
    why_untried: str
    """Why the rows can't be compared with any that the table has, which then stays as it is."""
    run_date: date
    commands: Commands


class KeptTrial:
    def __init__(
        self,
        job: Job,
        task: Task,
        published: Execution | None,
        new_execution: Callable[[Task], NodeExecution],
        results: Path,
        intake: TrialIntake,
    ) -> None:
        assert task.node.keep
        self.version: Version | None = None
        self.reach = ""
        """Which rows the edit reaches, and which only `--reset` would."""
        self.shows_its_last_rows = False
        self.unchanged_rows: dict[str, str] = {}
        self._job = job
        self._task = task
        self._node = task.node
        self._published = published if published and published.basis.version else None
        self._results = results
        self._intake = intake
        self._adds_to_earlier_rows = bool(job.sources_taken_by(task.node.name)) or task.node.keep.mode == "append"
        making = task.before_keeping()
        if self._published and (self._adds_to_earlier_rows or intake.why_untried):
            # The edited rows may not join the table here, and its checks must see them all the same.
            making = dataclasses.replace(
                making, left_out_checks=making.left_out_checks - _checks_of_single_rows(task.node)
            )
        self._rows = new_execution(making)
        self._table = new_execution(task.after_keeping())
        self._last = self._rows

    @property
    def report(self) -> NodeReport:
        return self._last.report

    @property
    def result(self) -> str | None:
        return self._last.result

    def evaluate(self, engine: Engine) -> None:
        self._rows.evaluate()
        if self._rows.report.status == "success":
            self._last = self._table
            self._table.evaluate(partial(self._work, engine))

    def _work(self, engine: Engine) -> None:
        node = self._node
        execution = self._table
        report = execution.report
        made = self._rows.report
        report.messages, report.message_lines, report.tests = made.messages, made.message_lines, made.tests
        report.notes, report.warnings = made.notes, made.warnings
        with engine.session(execution.scope({})) as session:
            comparer = Comparer(session, node.script.dialect)
            for name, output in made.outputs.items():
                report.outputs[name] = output
                if name != node.kept_output:
                    session.store(name, comparer.everything(comparer.bind(StoredTable(self._rows.result or "", name))))
            table = self._filled_table(session)
            session.bind(node.kept_output, table.stored)
            new_rows = session.rows(node.new_output, None)
            report.outputs[node.kept_output] = replace(
                made.outputs[node.kept_output], rows=table.version.rows, columns=table.rows().layout()
            )
            report.outputs[node.new_output] = replace(
                made.outputs[node.kept_output], rows=new_rows.total(), columns=new_rows.layout(), is_new_rows=True
            )
            self.version = table.version
            self._note_an_unchanged_table()
            steps = self._task.after_keeping().steps
            for step in (each for each in steps if each.block.role == "output"):
                report.outputs[step.block.name] = session.compute(step)
            execution.run_blocks(session, lambda step: step.query.tables.isdisjoint(self._task.arguments.resources))
            execution.run_checks(execution.check_runner(session))
        of_the_rows = self._rows.check_results
        results = of_the_rows | execution.check_results
        for number, each in of_the_rows.items():
            if not each.passed and each.failing_rows >= results[number].failing_rows:
                results[number] = each
        report.checks = [result for _, result in sorted(results.items())]

    def _filled_table(self, session: Session) -> DraftTable:
        intake = self._intake
        lookback = intake.lookback
        node = self._node
        assert node.keep
        result = self._table.result_name
        table = DraftTable(session, node.script.dialect, result, node.kept_output, self._base(result))
        if table.segments and intake.has_another_keep:
            require_a_sound_key(table, node.keep, "--reset")
        rows = StoredTable(self._rows.result or "", node.kept_output)
        made = self._rows.report.outputs[node.kept_output]
        if intake.has_several_days and node.keep.key and not node.keep.newest:
            name = table.new_name()
            made = replace(made, rows=session.store(name, self._last_of_each_key(table, rows)).rows)
            rows = table.own(name)
        fitting = Fitting(table, rows, made, has_history=node.keep.mode == "history", may_lack=lambda column: False)
        before = table.version.rows if table.segments else 0
        fitted = fitting.fit()
        self.report.notes += (f"Column {name} is new, and null in the earlier rows." for name in fitting.added_columns)
        self.report.notes += fitting.notes
        if self._published and intake.loaded_until:
            fitted = _by_value(fitted, "<=", intake.loaded_until, table)
        takes_batches = bool(self._job.sources_taken_by(node.name))
        if self._published and intake.why_untried:
            last_rows = Comparer(session, table.dialect).everything(published_table(node.new_output))
            session.store(node.new_output, last_rows)
            self.report.kept = TableChange()
            self.reach = f"{intake.why_untried} The edit reaches the rows that it takes from now on."
            return table
        if self._published and lookback and node.keep.mode in ("upsert", "history"):
            self.report.kept = self._merge(
                Merge(table, _by_value(fitted, ">", lookback, table), node.new_output), table, None
            )
            self.reach = (
                f"The edit reaches its rows from {lookback.column} = {lookback.text} on, which are read again."
                " Only --reset would change the earlier ones."
            )
            return table
        if self._published and self._adds_to_earlier_rows and not intake.is_still_to_take:
            self.shows_its_last_rows = True
            self._store_its_last_rows(table, fitted)
            self.report.kept = TableChange()
            self.reach = (
                f"The edit reaches only the rows that it takes from now on. Only --reset would change the"
                f" {counted(before, 'row')} that it has, so nodes that read them all weren't tried on the edit."
                f" If its last new rows change, they are shown as {node.new_output}."
            )
            return table
        merge = Merge(table, fitted, node.new_output)
        self.report.kept = self._merge(merge, table, None if takes_batches else rows, intake.day_to_empty)
        # The rows that its input no longer has are never made again.
        staying = table.version.rows - made.rows
        if self._published and staying > 0:
            given = counted(made.rows, "row")
            self.reach = f"The next run gives it {given}. Only --reset would change the other {staying:,}."
            if node.keep.mode == "history":
                self.reach = f"The next run gives it {given}. Its earlier versions keep their values."
            if self._job.loads_by_date(node.name) and node.keep.key:
                self.reach = f"It was tried on {intake.run_date}. The edit also reaches the days that follow."
            elif self._job.loads_by_date(node.name):
                again = spelled(intake.commands.run("-s", node.name, "--date", "DAY", "--again"))
                self.reach = (
                    f"It was tried on {intake.run_date}. A run changes only the day that it is for."
                    f" {again} makes an earlier day anew from the inputs as they are now, which overwrites a snapshot."
                )
        return table

    def _last_of_each_key(self, table: DraftTable, rows: StoredTable) -> str:
        """Returns a query of the rows that are left once each day has had its turn."""
        assert self._node.keep
        quote = table.dialect.identifier
        numbered = table.session.numbered(rows)
        key = ", ".join(map(quote, self._node.keep.key or ()))
        last = f"SELECT max({quote(PLACE)}) FROM {numbered.source} AS k GROUP BY {key}"
        listed = ", ".join(map(quote, numbered.columns))
        return f"SELECT {listed} FROM {numbered.source} AS r WHERE {quote(PLACE)} IN ({last}) ORDER BY {quote(PLACE)}"

    def _base(self, result: str) -> Version | None:
        """Returns the published version, with its files named from the folder of this result."""
        if self._published is None:
            return None
        beside = self._published.result or ""
        folder = (self._results / result).parent

        def moved(segment: Segment) -> Segment:
            return replace(segment, file=os.path.relpath(self._results / result_beside(beside, segment.file), folder))

        version = self._published.basis.version
        assert version
        removals = version.removals and moved(version.removals)
        return Version(version.output, tuple(map(moved, version.segments)), removals)

    def _merge(
        self, merge: Merge, table: DraftTable, whole: StoredTable | None, day: date | None = None
    ) -> TableChange:
        """`whole` has all the keys that are to stay, unless the rows are a batch. No rows empty the group of `day`."""
        keep = self._node.keep
        assert keep
        if keep.mode == "append":
            return merge.append()
        if keep.by:
            return merge.replace(keep.by, lambda column, days: day)
        key = keep.key or ()
        gone = None
        if keep.deletes and whole and table.version.rows:
            comparer = Comparer(table.session, table.dialect)
            absent, _ = comparer.stage(comparer.lacking(comparer.bind(table.stored), comparer.bind(whole), key))
            gone = table.session.source(absent)
        if keep.mode == "upsert":
            return merge.upsert(key, keep.newest, gone)
        return merge.history(key, datetime.now(UTC), gone)

    def _store_its_last_rows(self, table: DraftTable, rows: NewRows) -> None:
        """Stores, as the table's new rows, the edited form of those that its last run added or changed."""
        node = self._node
        assert node.keep
        comparer = Comparer(table.session, table.dialect)
        columns = ", ".join(map(table.dialect.identifier, rows.types))
        edited, _ = comparer.stage(
            f"SELECT {columns} FROM {rows.source} AS n ORDER BY {table.dialect.identifier(PLACE)}"
        )
        select = comparer.everything(edited)
        last = published_table(node.new_output)
        if node.keep.mode == "history":
            select = comparer.everything(last)
        elif node.keep.key:
            key = node.keep.key
            is_new = comparer.lacking(edited, comparer.bind(table.stored), key)
            select = f"{comparer.matching(edited, last, key)} UNION ALL {is_new}"
        table.session.store(node.new_output, select)

    def _note_an_unchanged_table(self) -> None:
        output = self._node.kept_output
        before = self._published.report.outputs.get(output) if self._published else None
        if (
            self._published
            and before
            and not self.report.kept
            and before.columns == self.report.outputs[output].columns
        ):
            self.unchanged_rows = {output: self._published.rows_of(output)}


def _checks_of_single_rows(node: Node) -> set[int]:
    """Returns the numbers of the table's checks that fail for it whenever they fail for some of its rows."""
    return {
        number
        for number, check in enumerate(node.checks, 1)
        if isinstance(check, RowCheck) and not isinstance(check, Unique) and check.tolerance is None
        if check.output in (None, node.kept_output) and not (check.mentions(VALID_FROM) or check.mentions(VALID_TO))
    }


def _by_value(rows: NewRows, comparison: str, mark: Watermark, table: DraftTable) -> NewRows:
    """Returns the rows on one side of a watermark's value. Without its column, all the rows count."""
    if position_of(mark.column, list(rows.types)) is None:
        return rows
    condition = f"n.{table.dialect.identifier(mark.column)} {comparison} {table.dialect.literal(value_of(mark))}"
    source, count = table.stage(f"SELECT * FROM {rows.source} AS n WHERE {condition}")
    return NewRows(source, rows.types, count)
