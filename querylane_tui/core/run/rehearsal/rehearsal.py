"""Takes a job's nodes one by one: each is borrowed from an environment, or evaluated on what has been.

It writes no export, changes no kept table and moves no progress, since it never opens the delivery log for writing.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import partial

from querylane_tui.core.connectors.resources import SourceFiles
from querylane_tui.core.delivery.choices import Commands, spelled
from querylane_tui.core.delivery.log import last_batch_of
from querylane_tui.core.engines.base import Engine, Staging, StoredTable
from querylane_tui.core.gates.check_runner import published_table
from querylane_tui.core.problems import BadRequest, InvalidProject, NodeError, Problem
from querylane_tui.core.project.days import start_if_past
from querylane_tui.core.project.job import Job, Node, Source, node_of
from querylane_tui.core.project.project import Environment
from querylane_tui.core.run.execution.context import inputs_and_context
from querylane_tui.core.run.execution.node import NodeExecution
from querylane_tui.core.run.incremental.new_files import dates_in
from querylane_tui.core.run.planning.preparation import Task, prepare, redacted
from querylane_tui.core.run.planning.staleness import (
    basis_of,
    changes_since,
    digests_of,
    edit_since,
    has_its_inputs_rows,
    was_made_from,
)
from querylane_tui.core.run.planning.table_guards import refuse_another_shape, tables_without_a_node
from querylane_tui.core.run.rehearsal.half_run import has_an_edit_between
from querylane_tui.core.run.rehearsal.intakes import Intakes
from querylane_tui.core.run.rehearsal.kept_trial import KeptTrial
from querylane_tui.core.run.rehearsal.last_batch import choose_files, is_the_last_change, last_files, starts_of
from querylane_tui.core.run.reuse.identity import name_its_rows
from querylane_tui.core.run.reuse.reusing import Reuse
from querylane_tui.core.wording import first_few
from querylane_tui.store.deliveries import Deliveries
from querylane_tui.store.records import Execution, NodeReport, Readings
from querylane_tui.store.state import Store


@dataclass(frozen=True)
class Stage:
    """Where a rehearsal takes place."""

    environment: Environment
    """It gives the nodes that are evaluated their values."""
    engine: Engine
    new_result: Callable[[str], str]
    run: int = 0
    reuse: Reuse | None = None
    """With it, only sources and kept tables are borrowed. The others may have other values here, and are reused if not."""
    log: Callable[..., None] = lambda node, origin, lines: None
    on_start: Callable[[str], None] = lambda node: None
    accept: bool = False


@dataclass(frozen=True)
class Outcome:
    task: Task
    execution: Execution
    is_borrowed: bool = False
    edit: str | None = None
    """How the node itself differs from the one that made the published result."""
    reach: str = ""
    """For a kept table or an incremental source, which rows the edit reaches."""
    shows_its_last_rows: bool = False
    """Whether a kept table's new rows are those of its last run, as the edit would have made them."""


class Rehearsal:
    def __init__(self, job: Job, base: Environment, store: Store, published: Mapping[str, Execution]) -> None:
        """`base` is the environment that lends its rows, and `published` has them by node."""
        self.job = job
        self.published = _under_todays_names(job, published, base, store)
        self.results: dict[str, Execution] = {}
        """What the nodes read, also of other jobs, by `job/node`."""
        self.differing: set[Source] = set()
        """Their outputs whose rows an edit may have changed."""
        self.published_above: Mapping[str, Execution] = {}
        """What other jobs have published, by `job/node`."""
        self.newer_days: dict[str, date] = {}
        """For each node that was evaluated on newer rows than it has published, their run date."""
        self._base = base
        self._store = store
        self._tasks: dict[str, Task] = {}
        self._edits: dict[str, str | None] = {}

    def prepare(
        self, names: list[str], environment: Environment, problems: list[Problem], *, minds_the_day: bool = True
    ) -> None:
        """Raises InvalidProject, with the `problems` that are known so far. Only an edited source needs its secrets.

        Unless it `minds_the_day`, rows that were made for another run date stand as they are.
        """
        facts = self._store.progress(self._base.name, self.job.name).deliveries()
        with closing(self.job.inspector()) as inspector:
            for name in names:
                node = self.job.nodes[name]
                starts = starts_of(name, facts) if node.is_incremental else {}
                task = self._tasks[name] = prepare(node, environment, inspector, starts)
                problems = problems + task.problems
                if task.problems:
                    continue
                published = self._of_its_last_day(node, facts) or self.published.get(name)
                base = self._base
                if published and published.basis.run_date and not minds_the_day:
                    base = replace(base, run_date=published.basis.run_date)
                self._edits[name] = edit_since(self.job, node, published, base, self._store)
                if self._edits[name] and not node.is_export:
                    problems += task.arguments.missing_secrets
        if problems:
            raise InvalidProject(*redacted(problems, environment))
        for name in names:
            self._refuse_what_a_run_would(self.job.nodes[name], facts)

    def _of_its_last_day(self, node: Node, facts: Deliveries) -> Execution | None:
        """An edit that has been run for an earlier day has yet to reach a dated table's last one."""
        table = facts.tables.get(node.name)
        versions = table.line_to(table.current) if table and self.job.loads_by_date(node.name) else ()
        last = max(versions, key=lambda version: (version.date, version.run), default=None)
        published = self.published.get(node.name)
        if not (last and published and published.basis.run_date and published.basis.run_date < last.date):
            return None
        execution = self._store.history.execution(last.run, node.name)
        return execution if execution and execution.result else None

    def _refuse_what_a_run_would(self, node: Node, facts: Deliveries) -> None:
        """Raises BadRequest."""
        commands = Commands(self.job.name, self._base.name)
        table = facts.tables.get(node.name)
        version = table.version(table.current) if table else None
        if version:
            refuse_another_shape(node, version, commands, self._store.history)
        elif node.keep and node.name not in self.published:
            for doubt in tables_without_a_node(node, self.job, facts, commands):
                raise BadRequest(f"{doubt} To start a new table, {spelled(commands.run('--accept'))}.")

    def outcomes(self, stage: Stage) -> Iterator[tuple[str, Outcome]]:
        """Yields the prepared nodes in run order. It blocks."""
        statuses: dict[str, str] = {}
        for name, task in self._tasks.items():
            node = task.node
            above = {statuses.get(parent, "success") for parent in node.read_nodes}
            above |= {"success" if parent in self.results else "blocked" for parent in node.foreign_parents}
            if above <= {"success"}:
                stage.on_start(name)
                with stage.engine.staging() as staging:
                    outcome = self._borrowed(task, stage) or self._evaluated(task, stage, staging)
            else:
                is_blocked = not above.isdisjoint({"failed", "blocked"})
                outcome = self._unreached(task, stage, NodeReport(status="blocked" if is_blocked else "skipped"))
            statuses[name] = outcome.execution.report.status
            if statuses[name] == "success":
                self.results[name] = outcome.execution
            yield name, outcome

    def _unreached(self, task: Task, stage: Stage, report: NodeReport) -> Outcome:
        basis = basis_of(self.job, task.node, {})
        return Outcome(task, Execution(stage.run, report, basis, None), edit=self._edits[task.node.name])

    def _borrowed(self, task: Task, stage: Stage) -> Outcome | None:
        node = task.node
        published = self.published.get(node.name)
        if published is None or self._edits[node.name] or self.differing_inputs(node):
            return None
        if stage.reuse and not (node.is_source or node.is_incremental or node.keep):
            return None
        return Outcome(task, deepcopy(published), is_borrowed=True)

    def differing_inputs(self, node: Node) -> list[Source]:
        """Returns those in which an edit may have changed the rows that the node's published result was made from."""
        return [
            each for each in node.read_tables.values() if each in self.differing or self._has_run_an_edit(each, node)
        ]

    def is_behind(self, node: Node) -> bool:
        """Whether a published node was made from other rows than are now published above it."""
        published = self.published[node.name]
        is_of_another_day = published.basis.run_date not in (None, self._base.run_date)
        return is_of_another_day or not has_its_inputs_rows(node, published, {**self.results, **self.published})

    def last_read(self, reader: Node, parent: str) -> Execution | None:
        """Returns what a node's published result was made from or, for a new node or input, what is published."""
        published = self.published.get(reader.name)
        run = published.basis.parents.get(parent) if published else None
        earlier = self._store.history.execution(run, parent.rpartition("/")[2]) if run else None
        return earlier or self.published.get(parent)

    def _has_run_an_edit(self, source: Source, reader: Node) -> bool:
        read = self.published.get(reader.name)
        current = self.published.get(source.node) or self.results.get(source.node)
        if read is None or current is None or source.node not in read.basis.parents:
            return False
        # Rows that were made from another environment's, or before a rollback, differ by that and by no edit.
        if read.basis.lender != current.basis.lender or current.run < read.basis.parents[source.node]:
            return False
        if read.basis.inputs.get(source.label) == current.rows_of(source.output):
            return False
        return has_an_edit_between(self._store.history, source.node, read.basis.parents[source.node], current.run)

    def _evaluated(self, task: Task, stage: Stage, staging: Staging) -> Outcome:
        node = task.node
        name = node.name
        published = self.published.get(name)
        basis = basis_of(self.job, node, self.results)
        if "run_date" in task.arguments.today or node.reads_a_day:
            basis.run_date = stage.environment.run_date
        self._note_newer_rows(node)
        try:
            reach = self._choose_its_rows(task, staging)
        except NodeError as error:
            return self._unreached(task, stage, NodeReport(status="failed", error=str(error)))
        basis.digests = digests_of(node, task.arguments, self._store.digest_key)
        shows_its_last_rows = False
        if node.keep:
            intake = self._intakes().of(node, stage.environment.run_date)
            trial = KeptTrial(
                self.job, task, published, partial(self._new_execution, stage), self._store.results, intake
            )
            trial.evaluate(stage.engine)
            shows_its_last_rows = trial.shows_its_last_rows
            execution = Execution(stage.run, trial.report, basis, trial.result)
            basis.version = trial.version
            basis.rows = trial.unchanged_rows
            reach = "" if self._has_only_other_gates(node) else trial.reach or ("" if published else reach)
            if not published and intake.has_several_days and node.keep.key:
                reach = "A run gives it the days in turn, so a key that several of them have is among its new rows for each."
            if published and not published.basis.version and self.follows_earlier_batches(node):
                reach = (
                    "It was tried on the last batch alone. Its first run asks about the earlier rows,"
                    " and the nodes below then read all that it has."
                )
        else:
            work = self._new_execution(stage, task)
            if stage.reuse and not (node.is_export or node.is_incremental):
                stage.reuse.execution(work, task, basis, self.results, partial(stage.log, name)).evaluate()
            else:
                work.evaluate()
            execution = Execution(stage.run, work.report, basis, work.result)
        if execution.report.status == "success":
            self._compare(node, execution, stage)
        return Outcome(task, execution, edit=self._edits[name], reach=reach, shows_its_last_rows=shows_its_last_rows)

    def _intakes(self) -> Intakes:
        return Intakes(
            self.job,
            self._base,
            self._store,
            self.published,
            self.results,
            self._edits,
            self.newer_days,
            self.differing_inputs,
            self.last_load_of,
            self.has_several_days,
        )

    def _note_newer_rows(self, node: Node) -> None:
        """Notes whether a node is evaluated on rows that were published after its own, and for which day."""
        published = self.published.get(node.name)
        days = []
        for parent in (*node.read_nodes, *node.foreign_parents):
            if parent in self.newer_days:
                days.append(self.newer_days[parent])
            current = self.published.get(parent) or self.published_above.get(parent)
            if published and current and not was_made_from(node, published, parent, current):
                run = self._store.history.run(current.run, with_successes=False)
                if run and run.run_date and run.id > published.run:
                    days.append(run.run_date)
        if days:
            self.newer_days[node.name] = max(days)

    def _has_only_other_gates(self, node: Node) -> bool:
        """Such an edit changes no row, unless it quarantines some."""
        published = self.published.get(node.name)
        if published is None or node.rejected or self.differing_inputs(node):
            return False
        return changes_since(published, node, self._base, self._store) == {"checks"}

    def _choose_its_rows(self, task: Task, staging: Staging) -> str:
        """Lets an incremental source read what its last batch had. Returns a remark on that. Raises NodeError."""
        node = task.node
        for problem in () if node.is_export else task.arguments.missing_secrets:
            raise NodeError(self._base.redactor(problem.text))
        if not node.is_incremental:
            return self._remark_on_its_inputs(node)
        if last_batch_of(self._store.progress(self._base.name, self.job.name).deliveries(), node.name) is None:
            return (
                "It was tried on the last new rows alone. Its first run reads the whole table." if node.followed else ""
            )
        files = last_files(self._store.progress(self._base.name, self.job.name), node)
        names = [file.name for file in files]
        if files:
            choose_files(task, files, self._store.results_of(self._base.name, self.job.name), staging)
        tried_on = first_few(names) if names else "the rows of its last batch and its lookback"
        lookback = "" if names else ", and for upserts those of its lookback"
        if node.followed:
            return "It was tried on the last new rows of the table that it follows."
        return f"The edit reaches the rows that it reads from now on{lookback}. It was tried on {tried_on}."

    def follows_other_rows(self, node: Node) -> bool:
        """Whether a published node takes another job's new rows, and its last run had others than are new there now."""
        if node.name not in self.published:
            return False
        facts = self._store.progress(self._base.name, self.job.name).deliveries()
        for name in (name for name in self.job.sources_taken_by(node.name) if name in self.job.nodes):
            last = last_batch_of(facts, name)
            for param in self.job.nodes[name].followed if last else ():
                assert last
                if not is_the_last_change(
                    last, name, param, self.job.nodes[name].foreign_inputs[param], self._store, self._base.name
                ):
                    return True
        return False

    def gets_days_in_turn(self, export: Node) -> bool:
        tables = (self.job.nodes[node_of(each)] for each in self.job.sources_of(export.name))
        return any(each.keep and each.keep.key and self.has_several_days(each) for each in tables)

    def follows_earlier_batches(self, node: Node) -> bool:
        """Whether a node takes the batches of a source that has run, which a new node is tried on only the last of."""
        sources = [self.job.nodes[node_of(each)] for each in self.job.sources_taken_by(node.name)]
        return any(each.name in self.published or each.followed for each in sources)

    def has_several_days(self, node: Node, *, is_still_to_take: bool = False) -> bool:
        """Whether a node is tried on files of several days at once, which a run gives an upsert in turn.

        Which files a failed run has read isn't recorded, so rows that are still to be taken may be of any.
        """
        for source in (self.job.nodes[name] for name in self.job.sources_taken_by(node.name) if name in self._tasks):
            resources = self._tasks[source.name].arguments.resources.values()
            files = last_files(self._store.progress(self._base.name, self.job.name), source)
            names = [file.name for file in files]
            if is_still_to_take or (not names and self._edits[source.name]):
                names = [name for each in resources if isinstance(each, SourceFiles) for name in each.listing]
            days = dates_in(names)
            if days and days[0] < days[1]:
                return True
        return False

    def _remark_on_its_inputs(self, node: Node) -> str:
        published = self.published.get(node.name)
        if published is None and not node.is_export and self.follows_earlier_batches(node):
            return "It was tried on the last batch alone. A table below it, or its own, first gets the earlier rows, or asks."
        if published is None or node.is_export:
            return ""
        if self._edits[node.name] and self.job.sources_of(node.name):
            batches = (node.inputs[name] for name in self.job.batch_inputs_of(node.name))
            has_rows = any(self.results[each.node].report.outputs[each.output].rows for each in batches)
            trial = "It was tried on the last one." if has_rows else "The last one has no rows to try it on."
            return f"The edit reaches only later batches. {trial}"
        above = {**self.published_above, **self.published}
        has_all = all(
            each in above and each in published.basis.parents for each in (*node.read_nodes, *node.foreign_parents)
        )
        is_behind_an_edit = any(self._has_run_an_edit(each, node) for each in node.read_tables.values())
        is_behind = has_all and not is_behind_an_edit and not has_its_inputs_rows(node, published, above)
        if published.basis.run_date not in (None, self._base.run_date):
            return f"Its published result was made for {published.basis.run_date}, so more than the edit may show."
        if is_behind or self._is_a_day_behind(node.name):
            return "Its published result was made from other rows than its inputs now have, so more than the edit may show."
        return ""

    def _is_a_day_behind(self, name: str) -> bool:
        run = (
            self._store.history.run(self.published[name].run, with_successes=False) if name in self.newer_days else None
        )
        return bool(run and run.run_date and run.run_date < self.newer_days[name])

    def _new_execution(self, stage: Stage, task: Task) -> NodeExecution:
        node = task.node
        history = self._store.history
        last = self.published.get(node.name)
        inputs, context = inputs_and_context(self.job, node, stage.environment, self.results, last, history)
        if node.keep and (loaded := self.last_load_of(node)):
            inputs[published_table(node.new_output)] = StoredTable.of(loaded, node.new_output)
        context = replace(
            context,
            accept_changes=stage.accept,
            redact=stage.environment.redactor,
            is_a_batch=bool(node.rejected and self.job.sources_taken_by(node.name)),
            readings=self._readings_of(node),
            as_of=self._time_of_its_rows(node) or context.as_of,
        )
        return NodeExecution(
            task, inputs, stage.new_result(node.name), stage.engine, partial(stage.log, node.name), context
        )

    def last_load_of(self, table: Node) -> Execution | None:
        """Returns the last execution that changed a kept table. A quiet night publishes it with no new rows."""
        kept = self._store.progress(self._base.name, self.job.name).deliveries().tables.get(table.name)
        loaded = self._store.history.execution(kept.current, table.name) if kept and kept.current else None
        return loaded if loaded and loaded.result and table.new_output in loaded.report.outputs else None

    def _time_of_its_rows(self, node: Node) -> datetime | None:
        """Published rows are judged as when they were read. Their age since then is no doing of an edit."""
        above = [self.job.nodes[name] for name in (node.name, *self.job.feeders([node.name]))]
        if any(each.is_source and not each.is_incremental and self._edits.get(each.name) for each in above):
            return None
        latest = max((self.published[each.name].run for each in above if each.name in self.published), default=None)
        run = self._store.history.run(latest, with_successes=False) if latest else None
        if run is None:
            return None
        if run.run_date and run.is_for_another_day:
            return start_if_past(self.job, run.run_date)
        return datetime.fromisoformat(run.started_at)

    def _readings_of(self, node: Node) -> dict[str, Readings]:
        """A run would read an edited source's files as its earlier deliveries were read."""
        found: dict[str, Readings] = {}
        if node.is_source:
            for destination in self._store.progress(self._base.name, self.job.name).deliveries().destinations.values():
                for param, readings in destination.calendar.readings.get(node.name, {}).items():
                    found[param] = readings | found.get(param, {})
        return found

    def _compare(self, node: Node, execution: Execution, stage: Stage) -> None:
        """The nodes below one that has the published rows are as they were."""
        name = node.name
        published = self.published.get(name)
        if stage.reuse:
            stage.reuse.name_its_rows(name, execution)
        elif published and execution.result:
            name_its_rows(self.job, name, execution, [published], stage.engine, lambda result: result)
        if self._edits[name] or self.differing_inputs(node):
            outputs = execution.report.outputs
            same = [each for each in outputs if published and execution.rows_of(each) == published.rows_of(each)]
            self.differing |= {Source(name, each) for each in outputs if each not in same}


def _under_todays_names(
    job: Job, published: Mapping[str, Execution], base: Environment, store: Store
) -> dict[str, Execution]:
    """A run goes on from a node that has only been renamed."""
    found = dict(published)
    gone = [name for name in published if name not in job.nodes]
    for node in (each for each in job.nodes.values() if gone and each.name not in published and not each.problems):
        alike = [name for name in gone if changes_since(published[name], node, base, store) <= {"inputs"}]
        if len(alike) == 1:
            found[node.name] = found.pop(alike[0])
            gone.remove(alike[0])
    return found
