"""A trace from start to end. It works from stored results, so a run pays nothing for it, and it changes nothing."""

from contextlib import closing
from dataclasses import dataclass

from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.engines.registry import LOCAL_ENGINE
from querylane_tui.core.engines.rows import CheckMismatch
from querylane_tui.core.problems import BadRequest, NodeError
from querylane_tui.core.project.loader import JobLoader
from querylane_tui.core.project.project import Environment
from querylane_tui.core.project.selection import selected_jobs
from querylane_tui.core.queries.question import Inquiry
from querylane_tui.core.run.rehearsal.borrowing import machine_zone_of
from querylane_tui.core.trace.downward import trace_downward
from querylane_tui.core.trace.findings import Traced
from querylane_tui.core.trace.following import Values
from querylane_tui.core.trace.hop import keep, rows_among
from querylane_tui.core.trace.upward import trace_upward
from querylane_tui.core.trace.walk import Spot, Walk
from querylane_tui.store.records import Execution
from querylane_tui.store.state import Store

_STORED = "#stored"
_SHOWN = "#shown"


@dataclass(frozen=True)
class Start:
    job: str
    node: str
    output: str
    execution: Execution
    condition: str
    """The user's SQL that chooses the rows."""
    among: StoredTable | None = None
    """Other rows with the output's columns, such as a check's failing ones, of which the condition chooses."""


class Trace(Inquiry):
    def __init__(
        self,
        start: Start,
        environment: Environment,
        store: Store,
        *,
        is_upward: bool = True,
        loader: JobLoader | None = None,
    ) -> None:
        super().__init__(environment, store)
        self._start = start
        self._is_upward = is_upward
        self._loader = loader or JobLoader(environment.project.root)

    def findings(self) -> list[Traced]:
        """The first has the chosen rows. Raises BadRequest, NodeError or Cancelled."""
        redactor = self.environment.redactor
        try:
            found = self._walk()
        except NodeError as error:
            raise NodeError(redactor(str(error))) from None
        finally:
            self._has_ended.set()
        for each in found:
            each.why, each.remark = redactor(each.why), redactor(each.remark)
            each.samples = redactor.value(each.samples)
        return found

    def _walk(self) -> list[Traced]:
        start = self._start
        project = self.environment.project
        jobs = selected_jobs(project, self._loader, [f"+{start.job}" if self._is_upward else f"{start.job}+"])
        # The jobs below read others too.
        jobs = list({each.name: each for job in jobs for each in (*job.needs(), job)}.values())
        job = next(each for each in jobs if each.name == start.job)
        spot = Spot(job, job.node(start.node), start.output, start.execution)
        if spot.stored is None:
            raise BadRequest(f"A trace needs rows on this machine, and those of {start.node} are on a cluster or gone.")
        self.results = self.results.in_zone(
            start.execution.basis.zone or machine_zone_of({start.node: start.execution})
        )
        with self._engine(LOCAL_ENGINE, None) as (engine, result), closing(LOCAL_ENGINE.inspector(None)) as inspector:
            walk = Walk(jobs, self.environment, self._store, engine, result, inspector)
            self._choose(walk, spot, spot.stored)
            if self._is_upward:
                trace_upward(walk)
            else:
                trace_downward(walk, start.execution.run)
        return walk.found

    def _choose(self, walk: Walk, spot: Spot, stored: StoredTable) -> None:
        start = self._start
        walk.inspector.inspect_expression(start.condition)
        with walk.session({_STORED: stored, _SHOWN: start.among or stored}) as (session, result):
            shown = session.rows(_SHOWN, None)
            try:
                select = f"FROM {shown.source} WHERE {shown.condition(start.condition)}"
            except CheckMismatch as mismatch:
                raise BadRequest(f"The condition: {mismatch}") from None
            if start.among:
                shared = [name for name in session.columns(_STORED) if name in shown.values()]
                if not shared:
                    raise BadRequest(
                        f"These rows have none of the columns of {start.node}, so they can't be found there."
                    )
                values = Values(session, [f"SELECT {', '.join(shown.values()[name].sql for name in shared)} {select}"])
                select = rows_among(session, _STORED, values, shared)
            rows = keep(session, "rows", select)
        if not rows.rows:
            run = start.execution.run
            publication = self._store.history.publications(self.environment.name, start.job).get(start.node)
            hints = _where_else(spot, run, publication.failure if publication else None)
            name = start.node if start.output == spot.node.script.outputs[0] else f"{start.node}.{start.output}"
            raise BadRequest(f"No row of {name} in run {run} meets the condition.{hints}")
        walk.reach(spot, 0, result, rows)


def _where_else(spot: Spot, run: int, failure: Execution | None) -> str:
    node = spot.node
    hints = [f" If it was quarantined, look in {node.name}.{name}." for name in node.rejected if name != spot.output]
    is_of_one_run = spot.output in node.rejected or (node.is_incremental and not node.keep)
    if failure and failure.run > run and failure.result and spot.output in failure.report.outputs:
        hints.append(f" For the rows that stopped run {failure.run}, give --run {failure.run}.")
    if is_of_one_run:
        hints.append(" It has only that run's new rows: for earlier ones, give --run.")
    return "".join(hints)
