"""Tries a node's text on the published inputs. It saves, publishes, records and sends nothing."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace

from querylane_tui.core.engines.base import Engine, Operator
from querylane_tui.core.problems import Cancelled, NodeError
from querylane_tui.core.project.job import Job, Node
from querylane_tui.core.project.layout import MACROS
from querylane_tui.core.project.loader import JobLoader
from querylane_tui.core.project.project import Environment
from querylane_tui.core.queries.answer import NO_RUN, Answer
from querylane_tui.core.queries.question import Question, limited
from querylane_tui.core.run.execution.context import inputs_and_context
from querylane_tui.core.run.execution.node import NodeExecution
from querylane_tui.core.run.planning.preparation import Task, prepare
from querylane_tui.core.run.planning.staleness import NodeState
from querylane_tui.core.sql.compiler import Step
from querylane_tui.core.sql.script import Block
from querylane_tui.core.sql.structure import Cursor, part_at
from querylane_tui.store.records import Basis, Execution
from querylane_tui.store.state import Store


class Preview(Question):
    def __init__(
        self,
        job: str,
        node: str,
        cursor: Cursor | None,
        *,
        drafts: Mapping[str, str],
        states: Mapping[str, NodeState],
        environment: Environment,
        store: Store,
    ) -> None:
        """Without a cursor, it shows the node's last output."""
        super().__init__(environment.with_drafts(drafts), store)
        self._job = job
        self._name = node
        self._cursor = cursor
        self._drafts = drafts
        self._states = states
        self.operators: dict[str, list[Operator]] | None = None
        """If it is set, it gets those of each output."""

    def _answer(self, first_rows: int | None) -> Answer:
        job = JobLoader(self.environment.project.root, self._drafts).load(self._job)
        self.results = self.results.in_zone(job.zone)
        node = job.node(self._name)
        for problem in (*job.problems, *node.problems):
            raise NodeError(problem.text, problem.line if problem.file == node.script.file else None)
        if node.script.program and node.is_export:
            raise NodeError("A Python export can't be previewed, since calling it would send its rows.")
        block, title = self._block_to_show(node)
        has_gates = not title and bool(node.checks or len(node.script.blocks) > 1)
        # A source would fetch its rows twice, as would Python, and a cluster keeps no order under a LIMIT.
        if node.is_source or node.script.program or job.engine:
            first_rows = None
        if first_rows is None and not title:
            task = self._task(replace(node, keep=None))
        else:
            task = self._task(_reduced_to(block, node))
        task.steps = [as_an_output(step) for step in task.steps]
        name = output_name(block)
        if first_rows is not None:
            task.steps[-1] = replace(task.steps[-1], query=limited(task.steps[-1].query, first_rows))
        execution = self._evaluate(job, task, compares=node.keep is None)
        if name not in execution.report.outputs:
            report = execution.report
            error = (report.error or " ".join(report.notes)).removeprefix(f"{node.script.file}:{report.error_line}: ")
            raise NodeError(error, report.error_line)
        return Answer(
            execution,
            name,
            title,
            self._cautions(node),
            is_partial=execution.report.outputs[name].rows == first_rows,
            has_gates_to_try=has_gates and first_rows is not None,
        )

    def _block_to_show(self, node: Node) -> tuple[Block, str]:
        """Returns the block and, unless it is one of the node's own outputs or writes, what to call it."""
        blocks = node.script.blocks
        block = [each for each in blocks if each.role in ("output", "write")][-1]
        if self._cursor is None or block.is_python:
            return block, ""
        begun = [each for each in blocks if each.tokens[0].start <= self._cursor.start]
        if begun:
            block = begun[-1]
        tokens, title = part_at(block.tokens, self._cursor)
        if not title and block.role in ("message", "test"):
            title = block.title.lower()
        if title:
            block = Block("output", title, block.line, connection=block.connection, tokens=tokens)
        return block, title

    def _task(self, node: Node) -> Task:
        watermarks = self._store.progress(self.environment.name, self._job).watermarks().get(node.name)
        with closing(node.inspector()) as inspector:
            task = prepare(node, self.environment, inspector, watermarks)
        for problem in (*task.problems, *task.arguments.missing_secrets):
            if problem.file.startswith(f"{MACROS}/"):
                raise NodeError(str(problem))
            raise NodeError(problem.text, problem.line if problem.file == node.script.file else None)
        return task

    def _evaluate(self, job: Job, task: Task, *, compares: bool) -> Execution:
        """With `compares`, drift checks compare with the node's published result."""
        node = task.node
        needed = {name for step in task.steps for name in step.query.tables}
        results = {}
        for name, source in (node.all_inputs | node.referred | node.foreign_referred).items():
            published = self._states.get(source.node, NodeState("none")).published
            if published and published.result and source.output in published.report.outputs:
                results[source.node] = published
            elif name in needed or node.checks:
                raise NodeError(f"{source.node} has no published rows for it to read. Run {source.node} first.")
        last = self._states.get(node.name, NodeState("none")).published if compares else None
        inputs, context = inputs_and_context(job, node, self.environment, results, last, self._store.history)
        context = replace(context, redact=self.environment.redactor, operators=self.operators)
        with self._engine(job.engine_type, task.arguments.engine) as (engine, result):
            evaluation = NodeExecution(task, inputs, result, engine, lambda origin, lines: None, context)
            evaluation.evaluate()
            self._inspect(evaluation, engine)
        if evaluation.report.status == "cancelled":
            raise Cancelled
        return Execution(NO_RUN, evaluation.report, Basis(), evaluation.result)

    def _inspect(self, evaluation: NodeExecution, engine: Engine) -> None:
        """A profile looks closer, while the engine is open."""

    def _cautions(self, node: Node) -> list[str]:
        states = {
            name: self._states[name] for name in (*node.read_nodes, *node.foreign_parents) if name in self._states
        }
        cautions = [f"{name} is stale. {state.reason}." for name, state in states.items() if state.state == "stale"]
        if node.keep:
            cautions.append("These are a run's rows, without those of the kept table.")
        if any(param.type == "watermark" for param in node.script.params.values()):
            cautions.append("It read from its watermark on.")
        elif node.is_incremental and not node.followed:
            cautions.append("It read all its files, and a run reads only the new ones.")
        return cautions


def _reduced_to(block: Block, node: Node) -> Node:
    """Returns a node of only this block, and of the outputs that it reads."""
    blocks = [block]
    names = {token.name for token in block.tokens if token.kind == "ref"}
    for other in reversed(node.script.blocks):
        if other.role == "output" and other.name in names and other is not block:
            blocks.insert(0, other)
            names |= {token.name for token in other.tokens if token.kind == "ref"}
    return replace(node, script=replace(node.script, blocks=blocks), keep=None, checks=[], referred={})


def as_an_output(step: Step) -> Step:
    """Turns a write into an output of the rows that it would write."""
    if step.block.role != "write":
        return step
    return Step(replace(step.block, role="output", name=output_name(step.block)), step.query)


def output_name(block: Block) -> str:
    if block.role == "write":
        return f"{block.name} to write"
    return block.name
