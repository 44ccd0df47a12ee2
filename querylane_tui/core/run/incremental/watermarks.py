"""Follows one watermark through a node's execution: what was loaded before, how far it gets, where it starts next."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec.structs import replace

from querylane_tui.core.connectors.resources import RemoteFiles, Request, SourceFiles
from querylane_tui.core.delivery import choices
from querylane_tui.core.delivery.changes import Comparer
from querylane_tui.core.delivery.choices import Question
from querylane_tui.core.delivery.positions import is_after
from querylane_tui.core.engines.base import Session
from querylane_tui.core.engines.rows import Rows
from querylane_tui.core.engines.values import Value
from querylane_tui.core.gates.check import rejected_name
from querylane_tui.core.local.names import position_of
from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.arguments import value_of
from querylane_tui.core.run.incremental import lookback
from querylane_tui.core.run.incremental.all_keys import ALL_KEYS, KeyReader, tables_on_their_way
from querylane_tui.core.run.incremental.fingerprints import is_a_sure_key, likely_identity, steady_columns
from querylane_tui.core.run.incremental.late_rows import Watch, watched_table
from querylane_tui.core.run.incremental.overlap import (
    SEEN_COLUMNS,
    Deduplicated,
    RowIdentity,
    deduplicate,
    drop_loaded,
    edited_table,
    loaded_table,
    set_aside_up_to,
)
from querylane_tui.core.run.incremental.progress import PriorProgress
from querylane_tui.core.run.incremental.reaches import is_covered, reach_with, with_recent_keys
from querylane_tui.core.run.incremental.watermark_values import is_ahead, refuse_text_out_of_order
from querylane_tui.core.run.planning.preparation import Task
from querylane_tui.core.run.planning.watermark_use import ONLY_A_LABEL, WatermarkUse
from querylane_tui.core.sql.aggregates import AGGREGATES
from querylane_tui.core.sql.compiler import Step
from querylane_tui.core.sql.parameters import Param
from querylane_tui.core.wording import counted
from querylane_tui.store.deliveries import Reach, Watermark, Window
from querylane_tui.store.records import NodeReport, Output


def seen_table(param: str) -> str:
    """Returns the name of a watermark's fingerprints, in a result and among the next execution's inputs."""
    return f"#seen:{param}"


def nulls_table(param: str) -> str:
    return f"#nulls:{param}"


class WatermarkTracker:
    """Works out one watermark's next value, which the delivery log stores."""

    def __init__(self, task: Task, param: Param, loaded: PriorProgress, warn: Callable[[str], None]) -> None:
        self.output: str | None = None
        """The output that the watermark follows, once that is computed."""
        self.deduplicated = Deduplicated()
        self._task = task
        self._param = param
        self._loaded = loaded
        self._column = param.argument or ""
        reach = loaded.reaches.get(param.name)
        self._reach = reach if reach and reach.watermark.column == self._column else None
        self._before = self._reach.watermark if self._reach else None
        window = loaded.windows.get(param.name)
        self._window = window if window and window.column == self._column else Window(self._column, self._before)
        self._start = task.arguments.today.get(param.name, task.arguments.values[param.name])
        self._warn = warn
        self._dialect = task.node.script.dialect
        self._use = WatermarkUse(task, param)
        self._seen = seen_table(param.name)
        self._row_identity: RowIdentity | None = None
        self._watch: Watch | None = None
        # A clock without a zone may be this machine's or UTC.
        self._now = datetime.now(UTC)
        self._tomorrow = self._now + timedelta(days=1)

    def notice(self, session: Session, step: Step, report: NodeReport) -> None:
        """Drops an output's loaded rows, and adds its late ones. Call it before anything is made from the output.

        Raises NodeError.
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
        self._row_identity = RowIdentity(names[position], identity, steady, is_a_sure_key(identity, self._loaded.keys))
        no_lookback_reason = self._use.no_lookback_reason(name, is_deduplicated=True)
        if no_lookback_reason == ONLY_A_LABEL:
            return
        limit = self._use.limit(name)
        is_full = limit is not None and read.rows >= max(limit, 1) and list(identity) != [names[position]]
        if is_full:
            report.outputs[name] = self._complete_ties(session, name) or read
        if not no_lookback_reason and self._use.can_be_watched(name) and self._reads_a_database():
            key = list(dict.fromkeys([names[position], *identity]))
            self._watch = Watch(session, self._dialect, name, key, watched_table(self._param.name), self._window)
        if read.rows or (self._watch and self._window.seen):
            self._drop_loaded_rows(session, name)
            report.outputs[name] = self.deduplicated.new or report.outputs[name]
        if is_full and not report.outputs[name].rows:
            raise NodeError(
                f"Loaded rows with one {self._column} fill the LIMIT. Compare with `>`, or raise the limit."
            )
        if self._watch:
            self._add_late_rows(session, self._watch, name, report)
        report.outputs[name].seconds = read.seconds

    def finish(self, session: Session, report: NodeReport, result: str) -> tuple[Reach | None, Window]:
        """Returns how far the watermark has come, and the next run's window. Raises NodeError."""
        reach, window = self._move_on(session, report, result)
        if reach and self.output:
            earlier = self._reach.rows if self._reach else 0
            reach = replace(reach, rows=earlier + report.outputs[self.output].rows)
        if self._loaded.deleting_key:
            self._read_all_keys(session, report)
        return reach, replace(window, keys=result if self._loaded.deleting_key else None)

    def _read_all_keys(self, session: Session, report: NodeReport) -> None:
        output = self.output
        if not (output and self._use.can_be_watched(output) and self._use.is_row_by_row(output)):
            raise NodeError(
                "For 'deletes', the source's keys are read by its own query. That needs the condition"
                f" `{self._column} > {{{{ {self._param.name} }}}}`, and no aggregates, windows or UNION."
            )
        known = [name for name in (output, rejected_name(output)) if name in report.outputs]
        if self.deduplicated.edited:
            known.append(edited_table(output))
        if self._window.keys:
            known.insert(0, ALL_KEYS)
        known += (name for name, rows in tables_on_their_way(self._loaded.on_their_way).items() if rows.name == output)
        start = self._task.arguments.values[self._param.name]
        missed = KeyReader(session, self._dialect, self._use, output, start).read(self._loaded.deleting_key, known)
        if missed:
            rows = counted(Comparer(session, self._dialect).count(missed), "row")
            report.notes.append(f"Fetched {rows} for upserts, kept or not, whose keys it hadn't seen.")
            self._add_edited(session, output, missed)

    def _move_on(self, session: Session, report: NodeReport, result: str) -> tuple[Reach | None, Window]:
        output = self.output
        if any(each.rows for each in report.outputs.values()):
            output = self._use.followed(report.outputs)
        if output is None:
            return self._reach, self._window
        no_lookback_reason = self._use.no_lookback_reason(output, is_deduplicated=output == self.output)
        tables = [
            name for name in (output, rejected_name(output)) if name in report.outputs and report.outputs[name].rows
        ]
        if self._window.is_from_a_ledger and self.deduplicated.repeated:
            tables.append(loaded_table(output))
        moved = self._greatest(session, tables, no_lookback_reason, report)
        mark = moved or self._before
        since = self._next_start(mark, output, no_lookback_reason)
        self._add_notes(report, moved, no_lookback_reason)
        reach = Reach(moved) if moved else self._reach
        if no_lookback_reason == ONLY_A_LABEL or output != self.output or self._row_identity is None:
            return reach, Window(self._column, since)
        window = replace(self._window, since=since, watched=None)
        if self.deduplicated.edited:
            tables.append(edited_table(output))
        if tables:
            self._remember(session, output, tables, since, no_lookback_reason)
            window = replace(window, seen=result, identity=list(self._row_identity.identity), is_from_a_ledger=False)
            reach = reach_with(mark, session, self._seen, self._tomorrow) if mark else None
            if reach and since and not no_lookback_reason and not self._watch:
                reach = with_recent_keys(reach, since, session, self._seen, ["seen_value", "seen_key"])
        if self._watch:
            window = replace(window, watched=result, watched_since=self._start_of_the_watch(self._watch.since, since))
            self._watch.remember(window.watched_since)
            if reach and since:
                start = window.watched_since or lookback.start_of_the_watch(since)
                reach = with_recent_keys(reach, start, session, watched_table(self._param.name), self._watch.key)
        if no_lookback_reason != AGGREGATES and self._use.can_be_probed(output):
            window = replace(window, nulls=result if self._add_null_rows(session, output) else None)
        return reach, window

    def _drop_loaded_rows(self, session: Session, output: str) -> None:
        identity = self._row_identity
        assert identity
        if self._window.is_from_a_ledger:
            is_loaded = is_covered(session.rows(output, None), identity.column, self._reach)
            self.deduplicated = drop_loaded(session, output, is_loaded, self._dialect)
        elif self._window.seen:
            self.deduplicated = deduplicate(session, output, session.rows(self._seen, None), identity, self._dialect)
        elif self._before and self._window.since == self._before:  # set by hand, or upgraded
            bound = self._dialect.literal(value_of(self._before))
            self.deduplicated = set_aside_up_to(session, output, identity, bound, self._dialect)

    def _reads_a_database(self) -> bool:
        resources = self._task.arguments.resources.values()
        return not any(isinstance(each, SourceFiles | RemoteFiles | Request) for each in resources)

    def _complete_ties(self, session: Session, output: str) -> Output | None:
        """A LIMIT may have cut between the rows with the greatest value, so all of those are read."""
        greatest = session.greatest(output, self._column, self._start, "true")
        if greatest is None:
            return None
        if not self._use.can_be_probed(output):
            raise NodeError(
                f"The LIMIT may have cut between rows with the same {self._column}. Write the condition as"
                f" `{self._column} > {{{{ {self._param.name} }}}}`, so that the others can be read too, or raise the limit."
            )
        value = value_of(Watermark(self._column, *greatest))
        session.stage_rows("#ties", self._use.ties(output, value))
        comparer = Comparer(session, self._dialect)
        assert self._row_identity
        others, _ = comparer.stage(comparer.without("#ties", output, self._row_identity.steady))
        return self._joined(session, output, [output, others])

    def _add_late_rows(self, session: Session, watch: Watch, output: str, report: NodeReport) -> None:
        late = watch.late_rows(self._use, self._task.arguments.values[self._param.name])
        if late is None:
            return
        if late.tied_rows:
            rows = session.rows(late.tied, None)
            [(first,)] = rows.ask(f"SELECT CAST(min({self._value(rows).sql}) AS STRING) FROM {rows.source}")
            self._give_to_upserts(session, output, late.tied, choices.late_rows(self._column, first, late.tied_rows))
        before = report.outputs[output].rows
        report.outputs[output] = self._joined(session, output, [late.new, output])
        if report.outputs[output].rows > before:
            added = counted(report.outputs[output].rows - before, "row")
            report.notes.append(f"Found {added} that turned up behind the lookback.")

    def _add_null_rows(self, session: Session, output: str) -> bool:
        """Gives upserts the rows without a value that they haven't had. Returns whether any such rows are stored."""
        if not session.stage_rows("#nulls", self._use.nulls(output)):
            return False
        if not self._loaded.kinds:
            self._warn(
                f"Rows whose {self._column} is null are never read. Fill it with coalesce(), if they are wanted."
            )
            return False
        assert self._row_identity
        comparer = Comparer(session, self._dialect)
        stored = nulls_table(self._param.name)
        new, count = "#nulls", comparer.count("#nulls")
        if self._window.nulls:
            new, count = comparer.stage(comparer.without("#nulls", stored, self._row_identity.steady))
        if count:
            self._give_to_upserts(session, output, new, choices.null_values(self._column, count))
        self._joined(session, stored, ["#nulls"])
        return True

    def _give_to_upserts(self, session: Session, output: str, rows: str, question: Question) -> None:
        """Any other destination could get these rows twice, so it takes the user's word to go on without them."""
        if set(self._loaded.kinds) - {"upsert"}:
            self._loaded.ask(question)
        self._add_edited(session, output, rows)

    def _add_edited(self, session: Session, output: str, rows: str) -> None:
        edited = edited_table(output)
        self.deduplicated.edited = self._joined(session, edited, [edited, rows] if self.deduplicated.edited else [rows])

    def _joined(self, session: Session, name: str, tables: Sequence[str]) -> Output:
        """Stores the rows of these tables under one name. An empty table's types were guessed, so it is left out."""
        having = [table for table in tables if session.rows(table, None).any("true")] or tables[-1:]
        listed = ", ".join(map(self._dialect.identifier, session.columns(having[0])))
        return session.store(
            name, " UNION ALL ".join(f"SELECT {listed} FROM {session.source(each)}" for each in having)
        )

    def _start_of_the_watch(self, known_since: Watermark | None, since: Watermark | None) -> Watermark | None:
        """The watch never goes behind the rows that it has seen."""
        if since is None:
            return known_since
        wanted = lookback.start_of_the_watch(since)
        known = value_of(known_since) if known_since else self._task.arguments.values[self._param.name]
        return wanted if is_after(value_of(wanted), known) else known_since

    def _identity(self, session: Session, columns: Sequence[str]) -> Sequence[str]:
        """Returns the columns that identify a row.

        Keys made with other columns wouldn't match, so they change only while nothing is remembered.
        """
        window = self._window
        likely = likely_identity(columns, self._loaded.keys)
        if likely == window.identity or not window.seen or not set(columns) >= set(window.identity):
            return likely
        if session.rows(self._seen, None).count(["true"]) == [0]:
            return likely
        return window.identity

    def _next_start(self, reached: Watermark | None, output: str, no_lookback_reason: str | None) -> Watermark | None:
        if reached is None:
            return self._window.since
        if no_lookback_reason:
            wanted = reached
        else:
            wanted = lookback.behind(reached, self._param, self._use.is_in_the_sql(output))
        # Never start further back than this run did, since nothing is remembered of earlier rows.
        if is_after(value_of(wanted), self._start):
            return wanted
        return self._window.since

    def _greatest(
        self, session: Session, tables: Sequence[str], no_lookback_reason: str | None, report: NodeReport
    ) -> Watermark | None:
        # Quarantined rows have been dealt with, unless it may be this very value that is wrong with them.
        checks = self._task.node.checks
        is_suspect = any(check.on_fail == "quarantine" and check.mentions(self._column) for check in checks)
        # Without a look back, only a plain mistake is ahead.
        horizon = self._tomorrow if no_lookback_reason else self._now
        found: list[tuple[str, str, str]] = []
        for table in tables:
            rows = session.rows(table, None)
            value = self._value(rows)
            self._inspect(rows, value, report, allows_nulls=no_lookback_reason == AGGREGATES)
            if not (is_suspect and table in report.outputs and report.outputs[table].quarantined):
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

    def _inspect(self, rows: Rows, value: Value, report: NodeReport, *, allows_nulls: bool) -> None:
        nulls, ahead = rows.count([f"{value.sql} IS NULL", is_ahead(self._column, value, self._tomorrow)])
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
            said = f"Only upserts get {rows} that may have been loaded before, since their {self._column} isn't new."
            if self._loaded.kinds and "upsert" not in self._loaded.kinds and not self.deduplicated.unsure:
                self._warn(f"{said} There is no upsert, so their new values go nowhere.")
            else:
                report.notes.append(f"{said} A kept one passes its changes on." if self._task.node.keep else said)
