"""Follows one watermark through a node's execution: what was loaded before, how far it gets, where it starts next."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from querylane_tui.core.engines.base import Session
from querylane_tui.core.engines.rows import Rows
from querylane_tui.core.engines.values import Value
from querylane_tui.core.gates.check import rejected_name
from querylane_tui.core.local.names import position_of
from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.arguments import value_of
from querylane_tui.core.run.incremental import lookback
from querylane_tui.core.run.incremental.fingerprints import AGGREGATES, is_a_sure_key, likely_identity, steady_columns
from querylane_tui.core.run.incremental.overlap import (
    SEEN_COLUMNS,
    Deduplicated,
    RowIdentity,
    deduplicate,
    edited_table,
    set_aside_up_to,
)
from querylane_tui.core.run.incremental.watermark_values import is_ahead, refuse_text_out_of_order
from querylane_tui.core.run.planning.preparation import Task
from querylane_tui.core.run.planning.watermark_use import ONLY_A_LABEL, WatermarkUse
from querylane_tui.core.sql.compiler import Step
from querylane_tui.core.sql.parameters import Param
from querylane_tui.core.wording import counted
from querylane_tui.store.books import Watermark, Window
from querylane_tui.store.records import NodeReport


def seen_table(param: str) -> str:
    """Returns the name of a watermark's fingerprints, in a result and among the next execution's inputs."""
    return f"#seen:{param}"


class WatermarkTracker:
    """Works out one watermark's next value. `Bookkeeper.confirm` stores it."""

    def __init__(
        self,
        task: Task,
        param: Param,
        reached: Watermark | None,
        window: Window | None,
        keys: Sequence[Sequence[str]],
        warn: Callable[[str], None],
    ) -> None:
        """`keys` are the column lists that the job declares to be a row's key."""
        self.output: str | None = None
        """The output that the watermark follows, once that is computed."""
        self.deduplicated = Deduplicated()
        self._task = task
        self._param = param
        self._column = param.argument or ""
        self._before = reached if reached and reached.column == self._column else None
        if window and window.column == self._column:
            self._window = window
        else:
            self._window = Window(self._column, self._before)
        self._start = task.arguments.today.get(param.name, task.arguments.values[param.name])
        self._keys = keys
        self._warn = warn
        self._dialect = task.node.script.dialect
        self._use = WatermarkUse(task, param)
        self._seen = seen_table(param.name)
        self._row_identity: RowIdentity | None = None

    def notice(self, session: Session, step: Step, report: NodeReport) -> None:
        """Drops an output's loaded rows.

        Call it after the output is computed, and before anything is made from it. Raises NodeError.
        """
        name = step.block.name
        read = report.outputs[name]
        names = [column.name for column in read.columns]
        position = position_of(self._column, names)
        if self.output or position is None or not self._use.may_follow(name):
            return
        self.output = name
        identity = self._identity(session, names)
        steady = steady_columns(session.rows(name, None), step.block, self._task.arguments.macros)
        self._row_identity = RowIdentity(names[position], identity, steady, is_a_sure_key(identity, self._keys))
        if not read.rows or self._use.no_lookback_reason(name, is_deduplicated=True) == ONLY_A_LABEL:
            return
        self._warn_of_a_full_limit(name, read.rows, identity)
        if self._window.seen:
            self.deduplicated = deduplicate(
                session, name, session.rows(self._seen, None), self._row_identity, self._dialect
            )
        elif self._before and self._window.since == self._before:  # set by hand, or upgraded
            bound = self._dialect.literal(value_of(self._before))
            self.deduplicated = set_aside_up_to(session, name, self._row_identity, bound, self._dialect)
        if self.deduplicated.new:
            self.deduplicated.new.seconds = read.seconds
            report.outputs[name] = self.deduplicated.new

    def finish(self, session: Session, report: NodeReport, result: str) -> tuple[Watermark | None, Window]:
        """Returns the watermark if it moves, and the next run's window. Raises NodeError."""
        output = self.output
        if any(each.rows for each in report.outputs.values()):
            output = self._use.followed(report.outputs)
        if output is None:
            return None, self._window
        no_lookback_reason = self._use.no_lookback_reason(output, is_deduplicated=output == self.output)
        tables = [
            name for name in (output, rejected_name(output)) if name in report.outputs and report.outputs[name].rows
        ]
        mark = self._greatest(session, tables, no_lookback_reason, report)
        since = self._next_start(mark or self._before, output, no_lookback_reason)
        self._add_notes(report, mark, no_lookback_reason)
        if not no_lookback_reason:
            self._warn_of_null_values(session, output)
        if self.deduplicated.edited:
            tables.append(edited_table(output))
        if no_lookback_reason == ONLY_A_LABEL or output != self.output or self._row_identity is None:
            return mark, Window(self._column, since)
        if not tables:
            return mark, Window(self._column, since, self._window.seen, self._window.identity)
        self._remember(session, output, tables, since, no_lookback_reason)
        return mark, Window(self._column, since, result, list(self._row_identity.identity))

    def _identity(self, session: Session, columns: Sequence[str]) -> Sequence[str]:
        """Returns the columns that identify a row.

        Keys made with other columns wouldn't match, so they change only while nothing is remembered.
        """
        window = self._window
        likely = likely_identity(columns, self._keys)
        if likely == window.identity or not window.seen or not set(columns) >= set(window.identity):
            return likely
        if session.rows(self._seen, None).count(["true"]) == [0]:
            return likely
        return window.identity

    def _warn_of_null_values(self, session: Session, output: str) -> None:
        probe = self._use.null_probe(output)
        if probe and session.finds_rows(probe):
            self._warn(
                f"Rows whose {self._column} is null are never loaded. Fill it with coalesce(), or add"
                f" `AND {self._column} IS NOT NULL` if they aren't wanted."
            )

    def _warn_of_a_full_limit(self, output: str, rows: int, identity: Sequence[str]) -> None:
        limit = self._use.limit(output)
        has_no_ties = [name.lower() for name in identity] == [self._column.lower()]
        if limit is not None and rows >= limit and not (has_no_ties and self._use.is_ordered(output)):
            self._warn(
                f"The query filled its LIMIT of {limit:,}, so the watermark may pass rows that it cut off."
                " Raise the limit, or order by a watermark that no two rows share."
            )

    def _next_start(self, reached: Watermark | None, output: str, no_lookback_reason: str | None) -> Watermark | None:
        if reached is None:
            return self._window.since
        if no_lookback_reason:
            wanted = reached
        else:
            wanted = lookback.behind(reached, self._param, self._use.is_compared(output))
        # Never start further back than this run did, since nothing is remembered of earlier rows.
        if lookback.is_after(value_of(wanted), self._start):
            return wanted
        return self._window.since

    def _greatest(
        self, session: Session, tables: Sequence[str], no_lookback_reason: str | None, report: NodeReport
    ) -> Watermark | None:
        # Quarantined rows have been dealt with, unless it may be this very value that is wrong with them.
        checks = self._task.node.checks
        is_suspect = any(check.on_fail == "quarantine" and check.mentions(self._column) for check in checks)
        # A clock without a zone may be this machine's or UTC. Without a look back, only a plain mistake is ahead.
        now = min(datetime.now(UTC).replace(tzinfo=None), datetime.now())
        tomorrow = now + timedelta(days=1)
        horizon = tomorrow if no_lookback_reason else now
        found: list[tuple[str, str, str]] = []
        for table in tables:
            rows = session.rows(table, None)
            value = self._value(rows)
            self._inspect(rows, value, tomorrow, report, allows_nulls=no_lookback_reason == AGGREGATES)
            if not (is_suspect and report.outputs[table].quarantined):
                found.append((table, self._column, f"NOT ({is_ahead(self._column, value, horizon)})"))
        # Rows that were loaded while they were in the future may be in the past by now.
        if self._window.seen and self.deduplicated.repeated:
            value = session.rows(self._seen, None).values()["seen_value"]
            found.append((self._seen, "seen_value", f"NOT (seen_aside OR {is_ahead(self._column, value, horizon)})"))
        mark = None
        above = value_of(self._before) if self._before else self._start
        for table, column, among in found:
            greatest = session.greatest(table, column, above, among)
            if greatest:
                mark = Watermark(self._column, *greatest)
                above = self._as_a_value(mark, above)
        return mark

    def _as_a_value(self, mark: Watermark, above: Any) -> Any:
        try:
            if mark.kind == "text" and re.match(r"\d{4}-\d\d-\d\d", str(above)):
                datetime.fromisoformat(mark.text)
            return value_of(mark)
        except ValueError:
            raise NodeError(
                f"The greatest {self._column} is {mark.text}, which can't follow {above} as a watermark."
            ) from None

    def _value(self, rows: Rows) -> Value:
        values = rows.values()
        return list(values.values())[position_of(self._column, list(values)) or 0]

    def _inspect(self, rows: Rows, value: Value, tomorrow: datetime, report: NodeReport, *, allows_nulls: bool) -> None:
        nulls, ahead = rows.count([f"{value.sql} IS NULL", is_ahead(self._column, value, tomorrow)])
        if nulls and not allows_nulls:
            self._warn(f"{self._column} is null in {counted(nulls, 'row')}, which the watermark can't follow.")
        if ahead:
            report.notes.append(
                f"{self._column} is in the future in {counted(ahead, 'row')}, which the watermark won't pass yet."
            )
        refuse_text_out_of_order(self._column, rows, value, self._before.text if self._before else str(self._start))

    def _remember(
        self,
        session: Session,
        output: str,
        tables: Sequence[str],
        since: Watermark | None,
        no_lookback_reason: str | None,
    ) -> None:
        """Stores the fingerprints of the rows that the next run may read again."""
        assert self._row_identity
        is_plain = self._use.is_plain(output)

        def is_in_the_window(value: str) -> str:
            if since:
                return f"{value} IS NULL OR {value} >= {self._dialect.literal(value_of(since))}"
            return "true"

        selects = []
        for table in tables:
            rows = session.rows(table, None)
            value = self._value(rows)
            # Unless the query is a plain comparison, it may give any of these rows again.
            if is_plain:
                may_come_again = is_in_the_window(value.sql)
            elif no_lookback_reason == AGGREGATES:
                # A sum of no rows has no watermark value, and is new every night.
                may_come_again = f"{value.sql} IS NOT NULL"
            else:
                may_come_again = "true"
            marks = self._row_identity.select(rows, is_aside=table == rejected_name(output))
            selects.append(f"SELECT {marks} FROM {rows.source} WHERE {may_come_again}")
        if (
            self.deduplicated.remembered
            and session.rows(self._seen, None).values()["seen_value"].family == value.family
        ):
            if is_plain:
                read_again = "false"
            else:
                read_again = f"seen_row IN ({self.deduplicated.read_again})"
            kept = f"{is_in_the_window('seen_value')} OR {read_again}"
            selects.append(f"SELECT {SEEN_COLUMNS} FROM {self.deduplicated.remembered} WHERE {kept}")
        session.store(self._seen, " UNION ALL ".join(selects))

    def _add_notes(self, report: NodeReport, mark: Watermark | None, no_lookback_reason: str | None) -> None:
        name = self._param.name
        before = self._before.text if self._before else self._start
        if mark:
            report.notes.append(f"{name} goes from {before} to {mark.text}.")
        else:
            report.notes.append(f"{name} stays at {before}.")
        if no_lookback_reason:
            report.notes.append(f"{name} doesn't look back for late rows, because the query {no_lookback_reason}.")
        if self.deduplicated.repeated:
            report.notes.append(
                f"Read from {self._start}, and left out {counted(self.deduplicated.repeated, 'loaded row')}."
            )
        if self.deduplicated.edited:
            rows = counted(self.deduplicated.edited.rows, "row")
            report.notes.append(f"Only upserts get {rows} that came before, with the same {self._column}.")
