"""What one execution of a node reads that is new, and how far that brings the node."""

from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

from querylane_tui.core.connectors.resources import SourceFiles
from querylane_tui.core.engines.base import Session, Staging, StoredTable
from querylane_tui.core.problems import NodeError
from querylane_tui.core.run.incremental.fingerprints import steady_columns, why_not_row_by_row
from querylane_tui.core.run.incremental.new_files import choose_files, corrected_files, take_sample
from querylane_tui.core.run.incremental.new_rows import FollowedTable, NewRows
from querylane_tui.core.run.incremental.overlap import edited_table, unsure_table
from querylane_tui.core.run.incremental.watermarks import WatermarkTracker, seen_table
from querylane_tui.core.run.planning.preparation import Task
from querylane_tui.core.sql.compiler import Step
from querylane_tui.core.wording import counted
from querylane_tui.store.books import A_FILE, A_VERSION, LoadedFile, NewProgress, Sample, Watermark, Window
from querylane_tui.store.records import NodeReport

_FILES_NAMED = 5


class PriorProgress(Struct, frozen=True):
    """A node's progress before this run. By default it has none."""

    watermarks: dict[str, Watermark] = {}
    windows: dict[str, Window] = {}
    files: Callable[[str], Sequence[tuple[str, str, str]]] = lambda param: ()
    samples: Callable[[str], list[Sample] | None] = lambda name: None
    keys: Sequence[Sequence[str]] = ()
    """The column lists that the job declares to be the key of the node's rows."""
    only_upserts: bool = False
    """Whether all the node's exports are upserts, to which an edit and a new row are the same."""
    followed: dict[str, FollowedTable] = {}
    undone_files: Mapping[str, str] = {}
    """The files whose rows a rollback took out, each with the command that gives them up if a table is still owed them."""
    takes_both_forms: bool = False
    """Whether the user has said that such a file, if all its rows have changed, is a new delivery."""


class IncrementalRead:
    """Tracks a node's new files and watermarks through one execution."""

    def __init__(self, task: Task, loaded: PriorProgress, report: NodeReport, warn: Callable[[str], None]) -> None:
        self.new_progress = NewProgress()
        self.corrected: list[str] = []
        self.old_names: list[str] = []
        self.edited: dict[str, tuple[str, int]] = {}
        """For each output, the table of the loaded rows that have since changed, and their number."""
        self.unsure: dict[str, str] = {}
        """For each output, the table of the changed rows that could just as well be new."""
        self.position = ""
        self.files: list[str] = []
        self._task = task
        self._loaded = loaded
        self._report = report
        self._warn = warn
        self._new_files: dict[str, dict[str, int]] = {}
        """For each parameter, the sizes of its new files, until an output has read them."""
        self._reused: dict[str, list[str]] = {}
        self._trackers = {
            name: WatermarkTracker(
                task, param, loaded.watermarks.get(name), loaded.windows.get(name), loaded.keys, warn
            )
            for name, param in task.node.script.params.items()
            if param.type == "watermark"
        }

    @property
    def inputs(self) -> dict[str, StoredTable]:
        windows = self._loaded.windows.items()
        tables = {seen_table(name): StoredTable(each.seen, seen_table(name)) for name, each in windows if each.seen}
        # A session that has resources can reach only the files of its inputs.
        for name, followed in self._loaded.followed.items():
            tables[f"#now:{name}"] = followed.table
            tables[f"#had:{name}"] = followed.had or followed.table
        return tables

    def provide_new_rows(self, session: Session, *, accepts_a_loss: bool) -> None:
        """Gives each input that follows another job's table the rows that are new to this node. Raises NodeError."""
        for name, followed in self._loaded.followed.items():
            NewRows(session, self._task.node.script.dialect, followed).provide(name, accepts_a_loss=accepts_a_loss)

    def choose_files(self, staging: Staging) -> list[str]:
        """Chooses the files that this run reads. Returns notes for the Log. Raises NothingToRead or NodeError."""
        notes = []
        for param, source in self._task.arguments.resources.items():
            if not isinstance(source, SourceFiles):
                continue
            if source.settings.only == "new":
                notes.append(self._choose_new_files(param, source, staging))
            else:
                self.new_progress.files[param] = choose_files(source, ())
        return notes

    def _choose_new_files(self, param: str, source: SourceFiles, staging: Staging) -> str:
        loaded = self._loaded.files(param)
        self.new_progress.files[param] = choose_files(source, loaded, staging)
        sizes = {name: status.size for name, status in source.chosen.items()}
        self._new_files[param] = sizes
        self._reused[param] = sorted(sizes.keys() & {name for name, _, _ in loaded})
        self.position = A_FILE + max(sizes)
        self.files = sorted([*self.files, *sizes])
        self._warn_of_renamed_files(param, source, loaded)
        names = ", ".join(list(sizes)[:_FILES_NAMED])
        if len(sizes) > _FILES_NAMED:
            names += f" and {len(sizes) - _FILES_NAMED:,} more"
        return f"{counted(len(sizes), 'new file')}: {names}."

    def notice(self, session: Session, step: Step) -> None:
        """Looks at an output.

        Call it after the output is computed, and before anything is made from it. Raises NodeError.
        """
        name = step.block.name
        for param in self._new_files.keys() & (step.query.tables | step.query.files):
            self._recognise_files(session, step, param)
        for tracker in self._trackers.values():
            tracker.notice(session, step, self._report)
            deduplicated = tracker.deduplicated
            if tracker.output == name and deduplicated.edited:
                self.edited[name] = edited_table(name), deduplicated.edited.rows
            if tracker.output == name and deduplicated.unsure and not self._loaded.only_upserts:
                deduplicated.unsure.quarantined = True
                self.unsure[name] = unsure_table(name)
                self._report.outputs[unsure_table(name)] = deduplicated.unsure
                self._warn(
                    f"{counted(deduplicated.unsure.rows, 'row')} in {unsure_table(name)} may have been loaded before."
                    " If they are new, `run --requeue` delivers them; if not, `state JOB forget-quarantined` drops them."
                    " A `unique` check on the key tells an edit from a new row."
                )

    def finish(self, session: Session, result: str) -> None:
        """Works out the new watermarks, once every output is computed.

        They move only when the batch is taken. Raises NodeError.
        """
        positions = []
        for name, tracker in self._trackers.items():
            try:
                mark, self.new_progress.windows[name] = tracker.finish(session, self._report, result)
            except NodeError as error:
                raise NodeError(str(error), self._task.node.script.params[name].line) from error
            if mark:
                self.new_progress.watermarks[name] = mark
            reached = mark or self._loaded.watermarks.get(name)
            if reached:
                positions.append(f"{name} = {reached.text}")
        for name, followed in self._loaded.followed.items():
            self.new_progress.watermarks[name] = Watermark(followed.label, A_VERSION, str(followed.run))
            positions.append(f"{name} = {followed.run}")
        self.position = ", ".join(positions) or self.position

    def _warn_of_renamed_files(self, param: str, source: SourceFiles, loaded: Sequence[tuple[str, str, str]]) -> None:
        """Warns of a loaded file under a new name.

        A rename keeps the modification time, which tells it from a second delivery.
        """
        gone = {(digest, stamp.split()[1]): name for name, digest, stamp in loaded if name not in source.listing}
        for file in self.new_progress.files[param]:
            old = gone.get((file.digest, file.stamp.split()[1]))
            if old:
                self._warn(f"{file.name} seems to be {old}, which was loaded before, under another name.")
                self.corrected.append(file.name)
                self.old_names.append(old)

    def _recognise_files(self, session: Session, step: Step, param: str) -> None:
        sizes = self._new_files.pop(param)
        total = self._report.outputs[step.block.name].rows
        rows = session.rows(step.block.name, None)
        columns = steady_columns(rows, step.block, self._task.arguments.macros)
        # The sums of a corrected file differ from the old ones, although most of its rows don't.
        has_its_rows = why_not_row_by_row(step.block, self._task.arguments.macros) is None
        self.corrected += corrected_files(rows if has_its_rows else None, self._reused[param], self._loaded.samples)
        self._recognise_undone_files(param)
        if has_its_rows:
            sample, sampled = take_sample(rows, columns, total, sizes)
            self.new_progress.samples.append(sample)
            self.new_progress.files[param] = [
                LoadedFile(each.name, each.digest, each.stamp, each.name in sampled)
                for each in self.new_progress.files[param]
            ]

    def _recognise_undone_files(self, param: str) -> None:
        """A rollback is the time to correct a file, and a correction may change every row. Raises NodeError."""
        undone = self._loaded.undone_files
        changed = [name for name in self._reused[param] if name in undone and name not in self.corrected]
        if not changed:
            return
        contents = {(name, digest) for name, digest, _ in self._loaded.files(param)}
        names = {name for name, _ in contents}
        names_are_reused = len(names) == 1 or any(sum(each == name for each, _ in contents) > 1 for name in changed)
        for name in changed:
            if not names_are_reused:
                self.corrected.append(name)
            elif undone[name] and not self._loaded.takes_both_forms:
                raise NodeError(
                    f"{name} has changed in every row since a rollback took it out. If it is a new delivery, run with"
                    f" --accept, which loads both. If it is a correction, give up the old rows first: {undone[name]}."
                )
