"""Rehearses the jobs on an environment's rows, and compares each node that was evaluated with its published result."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import partial
from itertools import count

import duckdb

from querylane_tui.core.analysis.comparing import difference
from querylane_tui.core.analysis.difference import Difference, RowSample
from querylane_tui.core.analysis.versions import difference_in, differences, key_of
from querylane_tui.core.delivery.choices import Commands, spelled
from querylane_tui.core.delivery.environments import environment_conflict
from querylane_tui.core.delivery.writers import writers_of
from querylane_tui.core.engines.base import Engine, SessionScope, StoredTable
from querylane_tui.core.problems import Cancelled, InvalidProject, NodeError
from querylane_tui.core.project.job import Job, Node, Source
from querylane_tui.core.project.loader import JobLoader
from querylane_tui.core.project.project import Environment
from querylane_tui.core.project.selection import in_order_of_need, selected_jobs
from querylane_tui.core.queries.question import Inquiry
from querylane_tui.core.review.findings import Finding, Findings, failed_gates_of, title_of
from querylane_tui.core.review.writes import planned_writes
from querylane_tui.core.run.planning.exports import plan_exports
from querylane_tui.core.run.planning.preparation import redacted
from querylane_tui.core.run.rehearsal.borrowing import Published, borrowed, day_of, machine_zone_of, of_the_job
from querylane_tui.core.run.rehearsal.rehearsal import Outcome, Rehearsal, Stage
from querylane_tui.store.deliveries import rows_in
from querylane_tui.store.records import Execution, NodeReport
from querylane_tui.store.state import Store

_READER = "#review"
_DAYS_IN_TURN = "A run may write more: it takes the days in turn, and a key comes for each that changes it."
_OTHER_ROWS = (
    "It was tried on other new rows than its last run had, so no rows are compared. The edit reaches later ones."
)


class Review(Inquiry):
    def __init__(
        self,
        environment: Environment,
        store: Store,
        job: str | None,
        drafts: Mapping[str, str] | None = None,
        *,
        accept: bool = False,
    ) -> None:
        """`drafts` has unsaved text, by its file."""
        super().__init__(environment.with_drafts(drafts or {}), store)
        self._job = job
        self._accept = accept
        self._drafts = drafts or {}
        self._found = Findings(environment.name)
        self._unchanged: set[Source] = set()
        """The outputs that differ at most in the order of their rows, by `job/node`."""

    def findings(self) -> Findings:
        """Raises BadRequest, InvalidProject, NodeError or Cancelled."""
        project = self.environment.project
        try:
            jobs = selected_jobs(project, JobLoader(project.root, self._drafts), [f"{self._job}+"] if self._job else [])
            # An edit above them reaches them too.
            jobs = in_order_of_need(each for job in jobs for each in (*job.needs(), job))
            names = {each.name for job in jobs for each in (job, *job.upstream.values())}
            with borrowed(self._store, self.environment.name, names, _READER) as published:
                self._rehearse(jobs, published)
        except NodeError as error:
            raise NodeError(self.environment.redactor(str(error))) from None
        finally:
            self._has_ended.set()
        self._found.redact(project.redactor)
        return self._found

    def _rehearse(self, jobs: Sequence[Job], published: Published) -> None:
        rehearsals = [self._prepared(job, published) for job in jobs]
        reviewed = {job.name for job in jobs}
        results = {name: each for name, each in published.items() if name.partition("/")[0] not in reviewed}
        differing: set[Source] = set()
        newer_days: dict[str, date] = {}
        for rehearsal, environment in rehearsals:
            job = rehearsal.job
            rehearsal.results |= results
            rehearsal.differing |= differing
            rehearsal.published_above = published
            rehearsal.newer_days |= newer_days
            has_come_through = self._review(rehearsal, environment)
            # No job reads one that has failed.
            if has_come_through:
                results |= {
                    f"{job.name}/{name}": rehearsal.results[name] for name in job.nodes if name in rehearsal.results
                }
            differing |= {_in_the_project(job, each) for each in rehearsal.differing}
            newer_days |= {f"{job.name}/{name}": day for name, day in rehearsal.newer_days.items() if name in job.nodes}

    def _prepared(self, job: Job, published: Published) -> tuple[Rehearsal, Environment]:
        own = of_the_job(published, job.name)
        environment = replace(self.environment, run_date=day_of(own) or self.environment.run_date)
        if job.problems:
            raise InvalidProject(*redacted(job.all_problems, environment))
        rehearsal = Rehearsal(job, environment, self._store, own)
        problems = [problem for _, problem in plan_exports(job, environment).problems]
        rehearsal.prepare(list(job.nodes), environment, problems, minds_the_day=False)
        return rehearsal, environment

    def _review(self, rehearsal: Rehearsal, environment: Environment) -> bool:
        """Returns whether no node failed."""
        job = rehearsal.job
        suffix = job.engine_type.suffix
        numbers = count()
        has_come_through = True
        earlier = len(self._found.found)
        self.results = self.results.in_zone(job.zone or self._zone_of_its_runs(rehearsal))
        with self._engine(job.engine_type, environment.engine(job.engine)) as (engine, result):
            stage = Stage(
                environment,
                engine,
                lambda node: f"{result.removesuffix(suffix)}-{next(numbers)}{suffix}",
                accept=self._accept,
            )
            for name, outcome in rehearsal.outcomes(stage):
                status = outcome.execution.report.status
                if status == "cancelled":
                    raise Cancelled
                if not outcome.is_borrowed:
                    self._note(f"{job.name}/{name}", outcome, self._findings_of(rehearsal, outcome, stage))
                elif rehearsal.is_behind(outcome.task.node):
                    self._found.behind.append(f"{job.name}/{name}")
                # An export fails only as its writes are planned.
                has_come_through = has_come_through and outcome.execution.report.status != "failed"
        if not has_come_through:
            # A run that fails writes nothing.
            self._found.found[earlier:] = [each for each in self._found.found[earlier:] if not each.writes]
        publications = self._store.history.publications(environment.name, job.name)
        self._found.failed += (
            f"{job.name}/{name}"
            for name, each in publications.items()
            if each.failure and name in job.nodes and not job.nodes[name].is_export
        )
        facts = self._store.progress(environment.name, job.name).deliveries()
        self._found.pending += (f"{job.name}/{name}" for name in job.nodes if rows_in(facts.pending_at(name)))
        self._found.asking += (
            f"{job.name}/{name}"
            for name, each in publications.items()
            if each.failure and each.failure.report.choices and name in job.nodes and job.nodes[name].is_export
        )
        for name in (name for name in rehearsal.published if name not in job.nodes):
            self._found.found += _of_a_removed_node(
                Commands(job.name, environment.name), name, rehearsal.published[name]
            )
        return has_come_through

    def _zone_of_its_runs(self, rehearsal: Rehearsal) -> str | None:
        """In the reviewer's own zone, rows would differ that the edit doesn't touch."""
        zone = machine_zone_of(rehearsal.published)
        with duckdb.connect() as instance:
            [(own,)] = instance.execute("SELECT current_setting('TimeZone')").fetchall()
        if zone and zone != own:
            self._found.in_another_zone.append(f"{rehearsal.job.name} in {zone}")
        return zone

    def _note(self, name: str, outcome: Outcome, findings: Sequence[Finding]) -> None:
        shown = [each for each in findings if each.is_worth_showing]
        self._found.found += shown
        if outcome.edit and not shown:
            self._found.same.append(name)

    def _refuse_another_environments_place(self, job: Job, export: Node, environment: Environment) -> None:
        for writer in writers_of(job, environment, [], self._store.digest_key):
            if writer.node == export.name and (conflict := environment_conflict(writer, job, environment, self._store)):
                raise NodeError(conflict)

    def _findings_of(self, rehearsal: Rehearsal, outcome: Outcome, stage: Stage) -> list[Finding]:
        job = rehearsal.job
        node = outcome.task.node
        old = rehearsal.published.get(node.name)
        new = outcome.execution
        compare = partial(_compare, stage.engine)
        found: dict[str, Difference] = {}
        writes = []
        try:
            # A kept table's rows that a gate has refused never joined it, and are no form of the table.
            if new.result and new.report.outputs and not (node.keep and new.basis.version is None):
                found = differences(compare, node, old, new)
            if found and outcome.shows_its_last_rows:
                key = key_of(node, node.new_output)
                found[node.new_output] = difference_in(
                    compare, node.new_output, key, rehearsal.last_load_of(node) or old, new
                )
            differing = (each for each in rehearsal.differing_inputs(node) if each in node.all_inputs.values())
            has_other_rows = any(_in_the_project(job, each) not in self._unchanged for each in differing)
            if node.is_export and new.report.status == "success" and (outcome.edit or has_other_rows):
                self._refuse_another_environments_place(job, node, stage.environment)
                writes = planned_writes(rehearsal, outcome.task, stage)
        except NodeError as error:
            new.report.fail(str(error))
        if not node.keep and _is_of_an_edited_watermark(rehearsal, node):
            for each in found.values():
                each.added = RowSample()
        is_on_other_rows = rehearsal.follows_other_rows(node)
        for each in found.values() if is_on_other_rows else ():
            each.forget_the_rows()
        # No rows say nothing about the next batch.
        is_untried = bool(job.sources_taken_by(node.name)) and not any(
            each.rows for each in new.report.outputs.values()
        )
        if not (is_untried or is_on_other_rows):
            self._unchanged |= {Source(f"{job.name}/{node.name}", name) for name, each in found.items() if not each}
        findings = Finding.of(job.name, node.name, new.report, found)
        gates = failed_gates_of(old.report) if old else []
        for finding in findings:
            finding.edit = outcome.edit
            finding.known_failures = frozenset(title_of(each) for each in gates)
        findings[0].reach = _OTHER_ROWS if is_on_other_rows and not node.is_export else outcome.reach
        if writes and node.name not in rehearsal.published and rehearsal.gets_days_in_turn(node):
            findings[0].reach = _DAYS_IN_TURN
        findings[0].writes = writes
        earlier = old.report.messages if old else []
        findings[0].new_warnings = [
            each.message for each in new.report.messages if each.level == "warning" and each not in earlier
        ]
        findings[0].more_warnings = max(
            _unlisted_warnings(new.report) - (_unlisted_warnings(old.report) if old else 0), 0
        )
        return findings


def _unlisted_warnings(report: NodeReport) -> int:
    listed = sum(each.level == "warning" for each in (*report.messages, *failed_gates_of(report)))
    return report.warnings - listed if report.messages_omitted else 0


def _is_of_an_edited_watermark(rehearsal: Rehearsal, node: Node) -> bool:
    """Such a node is tried on more rows than its last batch had, and the others aren't the edit's doing."""
    job = rehearsal.job
    sources = [job.nodes[name] for name in job.sources_taken_by(node.name) if name in job.nodes]
    with_a_watermark = [
        each for each in sources if any(param.type == "watermark" for param in each.script.params.values())
    ]
    differing = {each.node for each in rehearsal.differing}
    return node.name in rehearsal.published and any(each.name in differing for each in with_a_watermark)


def _in_the_project(job: Job, source: Source) -> Source:
    return source if "/" in source.node else Source(f"{job.name}/{source.node}", source.output)


def _compare(engine: Engine, old: StoredTable, new: StoredTable, key: Sequence[str]) -> Difference:
    with engine.session(SessionScope({"old": old, "new": new})) as session:
        return difference(session.rows("old", None), session.rows("new", None), key)


def _of_a_removed_node(commands: Commands, name: str, published: Execution) -> Iterator[Finding]:
    if published.basis.version:
        reach = f"Its table takes no more rows, and stays until {spelled(commands.state('drop', name))}."
        yield Finding(f"{commands.job}/{name}", NodeReport(status="success"), edit="It is gone", reach=reach)
        return
    report = published.report
    outputs = {name: report.outputs[name] for name in report.main_outputs}
    gone = {name: Difference.of_whole_tables(each.rows, each.columns, 0, []) for name, each in outputs.items()}
    for finding in Finding.of(commands.job, name, NodeReport(status="success"), gone):
        finding.edit = "It is gone"
        yield finding
