"""Tells which rows a watermark has loaded, when its query is run again from an earlier start."""

from collections.abc import Sequence
from typing import NamedTuple

from querylane_tui.core.delivery.changes import Comparer
from querylane_tui.core.engines.base import Session, StoredTable
from querylane_tui.core.local.names import position_of
from querylane_tui.core.problems import NodeError, unknown
from querylane_tui.core.project.arguments import value_of
from querylane_tui.core.run.incremental.fingerprints import fingerprint, is_a_sure_key, likely_identity, steady_columns
from querylane_tui.core.run.incremental.late_rows import watched_table
from querylane_tui.core.run.incremental.reaches import digest_of_recent_keys, is_covered
from querylane_tui.core.run.incremental.watermarks import seen_table
from querylane_tui.core.run.planning.preparation import Task
from querylane_tui.core.run.planning.watermark_use import WatermarkUse
from querylane_tui.core.sql.aggregates import FROM_PYTHON
from querylane_tui.store.deliveries import Reach, Watermark, Window


def output_to_read_again(task: Task, param: str) -> str | None:
    """Returns the output that the watermark follows, if a wider read gives the same rows as the nights' reads did."""
    use = WatermarkUse(task, task.node.script.params[param])
    output = next((name for name in task.node.script.outputs if use.may_follow(name)), None)
    if output and use.no_lookback_reason(output, is_deduplicated=True) in (None, FROM_PYTHON):
        return output
    return None


class LoadedRows(NamedTuple):
    task: Task
    param: str
    window: Window | None
    keys: Sequence[Sequence[str]]
    since: Reach | None
    until: Reach | None

    def are_the_recent_ones(self, session: Session, table: str) -> bool:
        """Whether the table's rows are those that `until` has a digest of. Raises NodeError."""
        assert self.until
        rows = session.rows(table, None)
        names = list(rows.values())
        column = self._column_among(names)
        identity = self.window.identity if self.window and self.window.seen else likely_identity(names, self.keys)
        key = list(dict.fromkeys([column, *(name for name in identity if name in names)]))
        # A watched source has the keys themselves, and any other only their fingerprints.
        watched = [rows.values()[name].sql for name in key]
        forms = (watched, [watched[0], fingerprint(rows, key)])
        return any(
            digest_of_recent_keys(session, rows, column, each, self.until) == self.until.recent for each in forms
        )

    def _column_among(self, names: Sequence[str]) -> str:
        wanted = self.task.node.script.params[self.param].argument or ""
        position = position_of(wanted, names)
        if position is None:
            raise NodeError(unknown("column", wanted, names))
        return names[position]

    def among(self, session: Session, table: str, output: str) -> str:
        """Returns a name for the table's loaded rows between the two reaches. Raises NodeError."""
        script = self.task.node.script
        comparer = Comparer(session, script.dialect)
        rows = session.rows(table, None)
        names = list(rows.values())
        column = self._column_among(names)
        value = comparer.quote(column)

        def is_after(mark: Watermark | None) -> str:
            return f"{value} > {script.dialect.literal(value_of(mark))}" if mark else "true"

        conditions = [f"NOT {is_covered(rows, column, self.since)}", is_covered(rows, column, self.until)]
        window = self.window
        # The next batch brings the rows that have turned up late since the last one.
        if window and window.seen and set(names) >= set(window.identity):
            seen = session.source(comparer.bind(StoredTable(window.seen, seen_table(self.param))))
            [block] = (each for each in script.blocks if (each.role, each.name) == ("output", output))
            mark, columns = "seen_row", steady_columns(rows, block, self.task.arguments.macros)
            if is_a_sure_key(window.identity, self.keys):
                mark, columns = "seen_key", list(dict.fromkeys([column, *window.identity]))
            conditions.append(
                f"(NOT {is_after(window.since)} OR {fingerprint(rows, columns)} IN (SELECT {mark} FROM {seen} AS s))"
            )
        loaded, _ = comparer.stage(
            f"SELECT {', '.join(map(comparer.quote, names))} FROM {rows.source} WHERE {' AND '.join(conditions)}"
        )
        if not (window and window.watched):
            return loaded
        watched = comparer.bind(StoredTable(window.watched, watched_table(self.param)))
        recent, _ = comparer.stage(f"{comparer.everything(loaded)} WHERE {is_after(window.watched_since)}")
        known = comparer.matching(recent, watched, comparer.shared_columns(recent, watched))
        return comparer.stage(
            f"{comparer.everything(loaded)} WHERE NOT {is_after(window.watched_since)} UNION ALL {known}"
        )[0]
