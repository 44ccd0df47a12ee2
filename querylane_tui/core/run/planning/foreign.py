"""The other jobs' results that a run reads: whether it may, and which versions they are."""

from collections.abc import Collection, Iterator
from functools import partial

from msgspec import Struct

from querylane_tui.core.delivery.calendar import is_still_to_load, loaders_by_date, missing_days
from querylane_tui.core.delivery.days import has_day
from querylane_tui.core.delivery.log import DeliveryLog
from querylane_tui.core.problems import Problem
from querylane_tui.core.project.job import Job, Node
from querylane_tui.core.project.project import Environment
from querylane_tui.core.run.planning.foreign_advice import advice_for_a_day, advice_for_a_result, command_that_loads
from querylane_tui.core.run.planning.staleness import NodeState, ProjectStates
from querylane_tui.core.run.request import RunRequest
from querylane_tui.store.records import Execution, Run
from querylane_tui.store.state import Store


class ForeignResults(Struct):
    executions: dict[str, Execution] = {}
    """The published executions, by `job/node`."""
    problems: list[Problem] = []


class ForeignReader(Struct):
    job: Job
    environment: Environment
    states: ProjectStates
    log: DeliveryLog
    request: RunRequest
    _runs: dict[int, Run | None] = {}

    @property
    def store(self) -> Store:
        return self.log.store

    def results_for(self, scope: Collection[str]) -> ForeignResults:
        """The nodes above the scope count too, since a pending batch goes through them again."""
        found = ForeignResults()
        readers = [node for node in self.job.nodes.values() if node.foreign_parents]
        if not readers:
            return found
        concerned = {*scope, *self.job.ancestors(scope)}
        foreign = self.states.read_by(self.job)
        if any(state.state == "stale" for state in foreign.values()):
            self.states = self.states.as_of_their_last_read()
            foreign = self.states.read_by(self.job)
        for node in (each for each in readers if each.name in concerned and not each.problems):
            for name in node.foreign_parents:
                state = foreign[name]
                complaint = next(self._complaints(node, name, state), None)
                if complaint:
                    found.problems.append(node.place_of_reading(name).problem(complaint))
                elif state.published:
                    found.executions[name] = state.published
        return found

    def _complaints(self, reader: Node, name: str, state: NodeState) -> Iterator[str]:
        other_name, _, node = name.partition("/")
        other = self.job.upstream[other_name]
        environment = self.environment.name
        advice = partial(advice_for_a_result, self.job, other, self.environment, self.store)
        if state.published is None and state.failure is None:
            if self.store.history.runs(other_name, environment, limit=1):
                yield f"{name} has no result in {environment}. {advice()}"
            yield f"{other_name} has never run in {environment}, so {name} has no result there. {advice()}"
        if state.published is None or state.state != "valid":
            yield f"{name} has no valid result. {state.reason}. {advice()}"
            return
        run = self._run(state.published.run)
        for complaint in self._open_gates(other, node, run):
            yield f"{name} can't be read yet, since {complaint}. {advice()}"
        day = self.environment.run_date
        if run and run.run_date not in (None, day) and self._needs_its_own_day(reader, name):
            mismatch = f"{name} has the rows of {run.run_date}, and this run is for {day}."
            yield f"{mismatch} {advice_for_a_day(self.job, self.environment)}"
        if self._would_load_a_gap(reader, name) and not self.log.is_accepted(reader.name, f"{name} lacks {day}"):
            command = command_that_loads(self.job, environment, day)
            yield f"{name} lacks {day}. Load it there too: {command}. To go on without those rows, add --accept."

    def _would_load_a_gap(self, reader: Node, name: str) -> bool:
        """Whether this job would count its day as loaded, from a table that is known to miss that day."""
        other_name, _, node = name.partition("/")
        other = self.job.upstream[other_name]
        if node not in loaders_by_date(other) or not loaders_by_date(self.job):
            return False
        if all(key in reader.followed for key, source in reader.foreign_inputs.items() if source.node == name):
            return False
        environment = self.environment
        if self.job.schedule and other_name in (self.job.schedule.after or ()):
            facts = self.store.progress(environment.name, other_name).deliveries()
            if facts.days_of(node) and facts.days_of(node)[-1][1] < environment.run_date:
                return is_still_to_load(other, facts, environment.run_date)
        return has_day(missing_days(environment.project, other, environment.name, self.store), environment.run_date)

    def _open_gates(self, other: Job, node: str, run: Run | None) -> Iterator[str]:
        """Finds the nodes that judge the same rows, and that would keep an export of that job from writing them."""
        states = self.states.of(other)
        sources = {node, *other.ancestors([node])}
        for name in sorted(other.descendants(sources) - sources):
            gate = other.nodes[name]
            failure = states[name].failure
            if not gate.can_stop or (gate.is_export and not (failure and failure.report.was_refused_by_a_gate)):
                continue
            if failure:
                yield f"{other.name}/{name} judges the same rows, and failed in run {failure.run}"
            has_had_its_turn = run is not None and run.status == "success" and name in run.nodes
            if states[name].state != "valid" and not has_had_its_turn:
                yield f"{other.name}/{name} has yet to check the same rows"

    def _needs_its_own_day(self, reader: Node, name: str) -> bool:
        for key, source in reader.foreign_inputs.items():
            other, own = source.split()
            if source.node != name or key in reader.followed:
                continue
            if self.job.upstream[other].is_of_one_day(own):
                return self.request.names_its_date or bool(loaders_by_date(self.job))
        return False

    def _run(self, id: int) -> Run | None:
        if id not in self._runs:
            self._runs[id] = self.store.history.run(id, with_successes=False)
        return self._runs[id]
