"""What a trace needs in both directions: the outputs that it has reached, and sessions on a node's stored tables."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count

from querylane_tui.core.analysis.versions import with_its_rows
from querylane_tui.core.engines.base import Engine, Inspector, Session, SessionScope, StoredTable
from querylane_tui.core.engines.registry import LOCAL_ENGINE
from querylane_tui.core.engines.rows import Evidence
from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.job import Job, Node, Source
from querylane_tui.core.project.project import Environment
from querylane_tui.core.run.planning.preparation import Task, prepare
from querylane_tui.core.run.planning.staleness import changes_since
from querylane_tui.core.sql.compiler import Step
from querylane_tui.core.sql.macros import Macro
from querylane_tui.core.trace.findings import Traced
from querylane_tui.core.trace.following import Values
from querylane_tui.core.trace.hop import CannotFollow, Hop, every_row, keep, rows_among
from querylane_tui.store.deliveries import QUARANTINE_MARK
from querylane_tui.store.records import Execution
from querylane_tui.store.state import Store

_DEFINITION = {"code", "macros", "inputs", "variables", "parameters"}
_MADE = "#made"


@dataclass(frozen=True)
class Spot:
    """One output of a node, as one run made it."""

    job: Job
    node: Node
    output: str
    execution: Execution | None

    @property
    def key(self) -> tuple[str, str, str, int]:
        return self.job.name, self.node.name, self.output, self.execution.run if self.execution else 0

    @property
    def stored(self) -> StoredTable | None:
        """It is None if the rows are no longer kept, or aren't on this machine."""
        execution = self.execution
        if not (execution and execution.result and execution.result.endswith(LOCAL_ENGINE.suffix)):
            return None
        output = execution.report.outputs.get(self.output)
        if output is None or (QUARANTINE_MARK in execution.result and not output.quarantined):
            return None
        return StoredTable.of(execution, self.output)

    @property
    def query_output(self) -> str:
        """The output of the node's SQL that its rows are of."""
        node = self.node
        if node.keep and self.output == node.new_output:
            return node.kept_output
        return node.rejected.get(self.output, self.output)


@dataclass
class Visit:
    spot: Spot
    depth: int
    parts: list[tuple[StoredTable, Evidence]] = field(default_factory=list)
    """Its rows that the trace has reached, on each way there."""
    why: str = ""


class Walk:
    """Its methods raise NodeError or Cancelled."""

    def __init__(
        self,
        jobs: Sequence[Job],
        environment: Environment,
        store: Store,
        engine: Engine,
        result: str,
        inspector: Inspector,
    ) -> None:
        """`jobs` are in the order of need. The walk's results get names that start as `result`."""
        self.jobs = {job.name: job for job in jobs}
        self.environment = environment
        self.store = store
        self.inspector = inspector
        self.found: list[Traced] = []
        self.lasting: set[tuple[str, str, str, int]] = set()
        """Going forward, the keys of the outputs whose rows other runs may have had too."""
        self._engine = engine
        self._results = (f"{result.removesuffix(LOCAL_ENGINE.suffix)}-{n}{LOCAL_ENGINE.suffix}" for n in count())
        self._ranks = {(job.name, name): (n, m) for n, job in enumerate(jobs) for m, name in enumerate(job.nodes)}
        self._waiting: dict[tuple[str, str, str, int], Visit] = {}

    def reach(self, spot: Spot, depth: int, result: str = "", rows: Evidence | None = None, why: str = "") -> None:
        """Notes rows of an output, which are in this result, or why they can't be known."""
        visit = self._waiting.setdefault(spot.key, Visit(spot, depth))
        visit.why = visit.why or why
        if rows and rows.rows:
            visit.parts.append((StoredTable(result, rows.table), rows))

    def visits(self, *, is_upward: bool) -> Iterator[tuple[Spot, Traced]]:
        """Yields each output once all the ways to it have been taken."""
        while self._waiting:
            visit = (max if is_upward else min)(self._waiting.values(), key=self._rank_of)
            del self._waiting[visit.spot.key]
            self.found.append(self._traced(visit))
            yield visit.spot, self.found[-1]

    def _rank_of(self, visit: Visit) -> tuple[int, ...]:
        spot = visit.spot
        outputs = spot.node.script.outputs
        position = outputs.index(spot.query_output) if spot.query_output in outputs else len(outputs)
        return *self._ranks[spot.job.name, spot.node.name], position

    def _traced(self, visit: Visit) -> Traced:
        spot = visit.spot
        job, node, output, run = spot.key
        traced = Traced(
            job,
            node,
            "" if spot.node.script.outputs == [output] else output,
            run,
            visit.depth,
            why=visit.why,
            execution=spot.execution,
        )
        if not visit.parts:
            return traced
        traced.table, rows = visit.parts[0]
        if spot.stored and len(visit.parts) > 1:
            parts = {f"#part:{number}": table for number, (table, _) in enumerate(visit.parts)}
            with self.session({**parts, _MADE: spot.stored}) as (session, result):
                values = Values(session, [every_row(session, name) for name in parts])
                rows = keep(session, "rows", rows_among(session, _MADE, values, session.columns(_MADE)))
            traced.table = StoredTable(result, rows.table)
        traced.rows, traced.samples = rows.rows, rows.samples
        return traced

    @contextmanager
    def session(self, tables: Mapping[str, StoredTable], macros: Sequence[Macro] = ()) -> Iterator[tuple[Session, str]]:
        """Yields a session, and the name of its result."""
        result = next(self._results)
        with self._engine.session(SessionScope(tables, result, macros=macros)) as session:
            yield session, result

    def spot_of(self, job: Job, source: Source, run: int | None) -> Spot:
        """`source` is as this job names it."""
        other, own = source.split()
        job = self.jobs[other] if other else job
        history = self.store.history
        execution = history.execution(run, own.node) if run else None
        if execution and not execution.result and own.output in execution.report.outputs:
            execution = with_its_rows(history, job.name, own.node, execution) or execution
        return Spot(job, job.nodes[own.node], own.output, execution)

    def read_by(self, spot: Spot) -> dict[str, Spot]:
        """Returns what the output's query read, by the names that it has there."""
        node = spot.node
        blocks = [
            each for each in node.script.blocks if each.role in ("output", "write") and each.name == spot.query_output
        ]
        names = {token.name for block in blocks for token in block.tokens if token.kind == "ref"}
        parents = spot.execution.basis.parents if spot.execution else {}
        inputs = {
            name: self.spot_of(spot.job, source, parents.get(source.node))
            for name, source in node.all_inputs.items()
            if name in names or node.script.program
        }
        return inputs | {name: replace(spot, output=name) for name in node.script.outputs if name in names}

    @contextmanager
    def hop(self, spot: Spot, read: Mapping[str, Spot], others: Mapping[str, StoredTable]) -> Iterator[tuple[Hop, str]]:
        """Yields the hop through an output's query, and its result. The session has `others` too. Raises CannotFollow."""
        task, step = self._step_of(spot)
        tables = {}
        for name, each in read.items():
            if each.stored is None:
                raise CannotFollow(f"the rows of {each.node.name} that it read are no longer kept")
            tables[name] = each.stored
        if spot.stored is None:
            raise CannotFollow("its rows are no longer kept")
        try:
            with self.session({**tables, **others, _MADE: spot.stored}, task.arguments.macros) as (session, result):
                yield Hop(session, task, step, _MADE), result
        except NodeError as error:
            raise CannotFollow(f"its query fails when it is taken apart ({str(error).splitlines()[0]})") from error

    def _step_of(self, spot: Spot) -> tuple[Task, Step]:
        node = spot.node
        if node.script.program:
            raise CannotFollow("it is Python")
        if spot.job.engine_type is not LOCAL_ENGINE:
            raise CannotFollow("it runs on a cluster")
        if spot.execution is None:
            raise CannotFollow("it has no result")
        if node.followed:
            raise CannotFollow("it reads what another job's table has gained")
        environment = replace(self.environment, run_date=spot.execution.basis.run_date or self.environment.run_date)
        task = prepare(node, environment, self.inspector)
        if task.problems or changes_since(spot.execution, node, environment, self.store) & _DEFINITION:
            raise CannotFollow(f"it or a macro has been edited since run {spot.execution.run}, or a variable differs")
        step = next(each for each in task.steps if each.block.role == "output" and each.block.name == spot.query_output)
        query = step.query
        if step.native or query.files or query.remote or not query.tables.isdisjoint(task.arguments.resources):
            raise CannotFollow("it also reads from outside the project")
        return task, step
