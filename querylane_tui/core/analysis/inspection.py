"""The mistakes in saved SQL that only its engine can see, also in the readers of an edited node."""

from collections.abc import Mapping
from contextlib import closing
from typing import NamedTuple

from querylane_tui.core.analysis.snapshot import JobView, Snapshot
from querylane_tui.core.engines.base import Inspector
from querylane_tui.core.problems import MacroError, NodeError, Problem
from querylane_tui.core.project.job import Node
from querylane_tui.core.project.project import Environment
from querylane_tui.core.project.selection import in_order_of_need
from querylane_tui.core.run.planning.preparation import Task, prepare, redacted
from querylane_tui.store.records import Column

Tables = dict[str, list[Column]]


class Bound(NamedTuple):
    problems: list[Problem]
    outputs: Tables
    """The columns of those that could be worked out."""


def bind_task(task: Task, inputs: Mapping[str, list[Column]], inspector: Inspector) -> Bound:
    """Tries the queries whose inputs are known."""
    bound = Bound([], {})
    try:
        steps = list(inspector.bind(task.steps, inputs, task.arguments.macros))
    except MacroError as error:
        return Bound([error.problem], {})
    for step, found in steps:
        if isinstance(found, NodeError):
            bound.problems.append(task.node.place_in_code(found.line or step.block.line).problem(str(found)))
        elif step.block.role == "output":
            bound.outputs[step.block.name] = found
    return bound


class Inspection:
    """Remembers what it has found, so that a node is tried again only if it or its inputs' columns have changed."""

    def __init__(self) -> None:
        self._known: dict[str, Bound] = {}

    def problems(self, snapshot: Snapshot) -> dict[tuple[str, str], list[Problem]]:
        """Returns them by job and node. A node whose result is valid has none."""
        found = {}
        outputs: dict[str, Tables] = {}
        known, self._known = self._known, {}
        for job in in_order_of_need(view.job for view in snapshot.jobs.values()):
            view = snapshot.jobs[job.name]
            with closing(job.inspector()) as inspector:
                for name, node in job.nodes.items():
                    state = view.states[name]
                    if state.state == "valid" and state.published:
                        stored = state.published.report.outputs
                        outputs[f"{job.name}/{name}"] = {each: output.columns for each, output in stored.items()}
                    elif not (node.problems or job.problems):
                        inputs = _columns_of_inputs(view, node, outputs)
                        key = repr((identity_of(node, snapshot.environment), inputs))
                        bound = self._known[key] = known.get(key) or _bind(node, inputs, snapshot, inspector)
                        found[job.name, name] = bound.problems
                        # A kept table also has the columns of its earlier runs.
                        outputs[f"{job.name}/{name}"] = {} if node.keep else bound.outputs
        return found


def identity_of(node: Node, environment: Environment) -> str:
    lines = [block.tokens[-1].line for block in node.script.blocks if block.tokens]
    macros = [macro.code for macro in environment.project.macros.by_name.values()]
    return repr((node.script.file, node.script.code, lines, node.table, node.engine, environment.variables, macros))


def _columns_of_inputs(view: JobView, node: Node, outputs: Mapping[str, Tables]) -> Tables:
    found = {}
    for name, source in node.all_inputs.items():
        tables = outputs.get(source.node if "/" in source.node else f"{view.job.name}/{source.node}", {})
        if source.output in tables:
            found[name] = tables[source.output]
    return found


def _bind(node: Node, inputs: Tables, snapshot: Snapshot, inspector: Inspector) -> Bound:
    task = prepare(node, snapshot.environment, inspector)
    bound = Bound(task.problems, {}) if task.problems else bind_task(task, inputs, inspector)
    return Bound(redacted(bound.problems, snapshot.environment), bound.outputs)
