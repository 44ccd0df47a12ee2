"""What one execution of a node reads that is new, and how far that brings its watermarks."""

from collections.abc import Callable

from querylane_tui.core.engines.base import Session, StoredTable
from querylane_tui.core.problems import NeedsChoice, NodeError
from querylane_tui.core.run.incremental.all_keys import ALL_KEYS, tables_on_their_way
from querylane_tui.core.run.incremental.late_rows import watched_table
from querylane_tui.core.run.incremental.new_rows import NewRows
from querylane_tui.core.run.incremental.overlap import edited_table, unsure_table
from querylane_tui.core.run.incremental.progress import PriorProgress
from querylane_tui.core.run.incremental.watermarks import WatermarkTracker, nulls_table, seen_table
from querylane_tui.core.run.planning.preparation import Task
from querylane_tui.core.sql.compiler import Step
from querylane_tui.core.wording import counted
from querylane_tui.store.deliveries import Reach, Window
from querylane_tui.store.records import NodeReport


class IncrementalRead:
    """Tracks a node's watermarks, and the tables that it follows, through one execution."""

    def __init__(self, task: Task, loaded: PriorProgress, report: NodeReport, warn: Callable[[str], None]) -> None:
        self.reaches: dict[str, Reach] = {}
        self.windows: dict[str, Window] = {}
        self.edited: dict[str, tuple[str, int]] = {}
        """For each output, the table of the rows that only upserts get, and their number."""
        self.unsure: dict[str, str] = {}
        """For each output, the table of the changed rows that could just as well be new."""
        self._task = task
        self._loaded = loaded
        self._report = report
        self._warn = warn
        self._trackers = {
            name: WatermarkTracker(task, param, loaded, warn)
            for name, param in task.node.script.params.items()
            if param.type == "watermark" and loaded.is_tracked
        }

    @property
    def inputs(self) -> dict[str, StoredTable]:
        tables = tables_on_their_way(self._loaded.on_their_way)
        for param, window in self._loaded.windows.items():
            stored = {
                seen_table(param): window.seen,
                watched_table(param): window.watched,
                nulls_table(param): window.nulls,
                ALL_KEYS: window.keys,
            }
            tables |= {name: StoredTable(result, name) for name, result in stored.items() if result}
        # A session that has resources can reach only the files of its inputs.
        for name, followed in self._loaded.followed.items():
            tables[f"#now:{name}"] = followed.table
            tables[f"#had:{name}"] = followed.had or followed.table
        return tables

    def provide_new_rows(self, session: Session) -> None:
        """Gives each input that follows another job's table the rows that are new to this node. Raises NodeError."""
        for name, followed in self._loaded.followed.items():
            NewRows(session, self._task.node.script.dialect, followed).provide(
                name, self._loaded.ask, self._loaded.kinds
            )

    def notice(self, session: Session, step: Step) -> None:
        """Looks at an output after it is computed, and before anything is made from it. Raises NodeError."""
        name = step.block.name
        for tracker in self._trackers.values():
            tracker.notice(session, step, self._report)
            unsure = tracker.deduplicated.unsure
            if tracker.output == name and unsure and not self._loaded.only_upserts:
                unsure.quarantined = True
                self.unsure[name] = unsure_table(name)
                self._report.outputs[unsure_table(name)] = unsure
                self._warn(
                    f"{counted(unsure.rows, 'row')} in {unsure_table(name)} may have been loaded before."
                    " If they are new, `run --requeue` delivers them; if not, `state JOB forget-quarantined` drops them."
                    " A `unique` check on the key tells an edit from a new row."
                )

    def finish(self, session: Session, result: str) -> None:
        """Works out the new watermarks, which move only when the batch is taken. Raises NodeError."""
        for name, tracker in self._trackers.items():
            try:
                reach, self.windows[name] = tracker.finish(session, self._report, result)
            except NeedsChoice:
                raise
            except NodeError as error:
                raise NodeError(str(error), self._task.node.script.params[name].line) from error
            if reach:
                self.reaches[name] = reach
            if tracker.output and tracker.deduplicated.edited:
                self.edited[tracker.output] = edited_table(tracker.output), tracker.deduplicated.edited.rows
        self.reaches |= {name: followed.reach for name, followed in self._loaded.followed.items()}
