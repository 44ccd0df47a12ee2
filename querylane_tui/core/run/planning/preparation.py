"""Takes nodes as far as they go without running: values resolved, SQL compiled and inspected."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import TypeVar

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.databases.database_type import DatabaseType
from querylane_tui.core.connectors.formats.registry import format_of, unclear_format
from querylane_tui.core.connectors.resources import Destination, SourceFiles, database_of
from querylane_tui.core.engines.base import Inspector, macro_problems
from querylane_tui.core.gates.check import Check
from querylane_tui.core.problems import InvalidProject, NodeError, Problem, unknown
from querylane_tui.core.project.arguments import Arguments, place_of, resolve_arguments
from querylane_tui.core.project.job import Job, Node
from querylane_tui.core.project.project import Environment
from querylane_tui.core.python.call import Call
from querylane_tui.core.run.planning.exports import plan_exports
from querylane_tui.core.sql.compiler import Step
from querylane_tui.core.sql.losing_watermarks import losing_watermarks
from querylane_tui.core.sql.statements import compile_block
from querylane_tui.store.deliveries import Watermark

T = TypeVar("T")


@dataclass(repr=False)
class Task:
    """A node that is ready to run, unless it has problems."""

    node: Node
    arguments: Arguments = field(default_factory=Arguments)
    steps: list[Step] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    left_out_checks: frozenset[int] = frozenset()
    """The numbers, from 1, of the node's checks that this task doesn't evaluate."""
    call: Call | None = None

    @property
    def missing_things(self) -> list[Problem]:
        """The problems of the machine, and not of the project: secrets and files that aren't there."""
        if self.arguments.missing_secrets:
            return self.arguments.missing_secrets
        sources = [each for each in self.arguments.resources.values() if isinstance(each, SourceFiles)]
        return [
            source.place().problem(source.missing())
            for source in sources
            if not (source.filesystem.is_remote or source.listing or source.may_be_missing)
        ]

    def before_keeping(self) -> "Task":
        """Returns the part of a kept node's work that makes the new rows. It doesn't see the table."""
        steps = [step for step in self.steps if not self._needs_the_table(step)]
        return replace(self, steps=steps, left_out_checks=self.left_out_checks | self._checks_of_the_table)

    def after_keeping(self) -> "Task":
        """Returns the rest, which reads the table as it would be with those rows."""
        steps = list(filter(self._needs_the_table, self.steps))
        others = frozenset(range(1, len(self.node.checks) + 1)) - self._checks_of_the_table
        return replace(self, steps=steps, left_out_checks=others)

    def _needs_the_table(self, step: Step) -> bool:
        return not self.node.whole_outputs.isdisjoint(step.query.tables)

    @property
    def _checks_of_the_table(self) -> frozenset[int]:
        node = self.node
        return frozenset(
            number
            for number, check in enumerate(node.checks, 1)
            if (check.output or node.kept_output) in node.whole_outputs and check.on_fail != "quarantine"
        )


def prepare(
    node: Node, environment: Environment, inspector: Inspector, watermarks: Mapping[str, Watermark] | None = None
) -> Task:
    if node.problems:
        return Task(node, problems=list(node.problems))
    arguments = resolve_arguments(node, environment, watermarks)
    task = Task(node, arguments, problems=list(arguments.problems))
    if node.script.program:
        task.call = Call(environment.project.root, node.script.program, arguments.values | arguments.today)
    if not task.problems:
        task.problems += macro_problems(arguments.macros, inspector)
    if not task.problems:
        _compile(task, inspector)
    task.problems += (node.place_in_code(line).problem(text) for line, text in losing_watermarks(node.script))
    for index, check in enumerate(node.checks):
        for key, complaint in check_complaints(check, inspector).items():
            task.problems.append(node.place("checks", index, key).problem(f"{key}: {complaint}"))
    for name, resource in arguments.resources.items():
        complaint = _complaint(inspector.inspect_resource, resource)
        if complaint:
            task.problems.append(place_of(node, node.script.params[name]).problem(f"Parameter '{name}': {complaint}"))
    if arguments.engine:
        complaint = _complaint(inspector.inspect_engine, arguments.engine)
        if complaint:
            task.problems.append(environment.place("connections", arguments.engine.name).problem(complaint))
    return task


def _compile(task: Task, inspector: Inspector) -> None:
    node = task.node
    arguments = task.arguments
    for block in node.script.blocks:
        try:
            step = compile_block(node.script, block, arguments.values | arguments.today)
            inspector.inspect_step(step, arguments.resources)
            _check_targets(step, arguments)
            task.steps.append(step)
        except NodeError as error:
            task.problems.append(node.place_in_code(error.line or block.line).problem(str(error)))


def check_complaints(check: Check, inspector: Inspector) -> dict[str, str]:
    """Returns, by setting, what the engine may not run or can't judge exactly."""
    found = {key: _complaint(inspector.inspect_expression, sql) for key, sql in check.expressions.items()}
    found |= {key: _complaint(inspector.inspect_pattern, pattern) for key, pattern in check.patterns.items()}
    return {key: complaint for key, complaint in found.items() if complaint}


def _complaint(inspect: Callable[[T], None], subject: T) -> str:
    try:
        inspect(subject)
    except NodeError as error:
        return str(error)
    return ""


def _check_targets(step: Step, arguments: Arguments) -> None:
    """Refuses now what would otherwise fail only after an earlier export has been written."""
    target = arguments.resources.get(step.target or "")
    is_partitioned = isinstance(target, Destination) and bool(target.settings.partition_by)
    if step.block.is_python and is_partitioned:
        raise NodeError("A Python export writes one file, so its destination takes no `partition_by`.")
    if step.block.is_python:
        return
    if isinstance(target, Destination) and not is_partitioned:
        has_a_format_option = step.options is not None and "format" in step.options.sql.lower()
        if not format_of(target.name) and not has_a_format_option:
            raise NodeError(unclear_format(target.settings.path))
    for name in (step.target, step.block.connection, *(name for name, _ in step.query.remote)):
        used = arguments.resources.get(name or "")
        if isinstance(used, Connection) and not used.is_database:
            raise NodeError(f"The connection '{used.name}' is of type {used.type.name}, which has no tables.")
    database = database_of(target)
    if database is None or database is arguments.engine:
        return
    if isinstance(database.type, DatabaseType) and database.type.is_read_only:
        raise NodeError(f'Only a job with engine = "{database.name}" writes the tables of {database.name}.')


def prepare_all(
    job: Job,
    names: Iterable[str],
    environment: Environment,
    watermarks: Mapping[str, Mapping[str, Watermark]],
    problems: list[Problem],
) -> dict[str, Task]:
    """Prepares these nodes.

    Unless all can run, it raises InvalidProject, which includes the `problems` known so far.
    """
    with closing(job.inspector()) as inspector:
        tasks = {name: prepare(job.nodes[name], environment, inspector, watermarks.get(name)) for name in names}
    problems = problems + [
        problem for task in tasks.values() for problem in task.problems + task.arguments.missing_secrets
    ]
    if problems:
        raise InvalidProject(*redacted(problems, environment))
    return tasks


def find_problems(job: Job, environment: Environment, *, look_outside: bool = True) -> list[Problem]:
    return problems_and_tasks(job, environment, look_outside=look_outside)[0]


def problems_and_tasks(job: Job, environment: Environment, *, look_outside: bool) -> tuple[list[Problem], list[Task]]:
    problems = job.problems + [problem for _, problem in plan_exports(job, environment).problems]
    wanted = job.schedule.environment if job.schedule else None
    if wanted and wanted not in environment.project.overrides:
        problems.append(
            job.file.place("schedule", "environment").problem(
                unknown("environment", wanted, environment.project.overrides)
            )
        )
    problems += _leaders_elsewhere(job, environment)
    # Without the job's settings, every parameter would look unset.
    if job.problems:
        return redacted([*problems, *job.all_problems], environment), []
    with closing(job.inspector()) as inspector:
        tasks = [prepare(node, environment, inspector) for node in job.nodes.values()]
    for task in tasks:
        problems += task.problems
        if look_outside:
            problems += task.missing_things
    return redacted(problems, environment), tasks


def _leaders_elsewhere(job: Job, environment: Environment) -> Iterator[Problem]:
    """Finds a job in `after` that is scheduled in another environment, where its runs wouldn't start this one."""
    if job.schedule is None:
        return
    default = environment.project.settings.default_environment
    ours = job.schedule.environment or default
    for name in job.schedule.after or ():
        schedule = job.upstream[name].schedule if name in job.upstream else None
        if schedule and (schedule.environment or default) != ours:
            complaint = (
                f"{name} is scheduled in {schedule.environment or default}, and this waits for its runs in {ours}."
            )
            yield job.file.place("schedule", "after").problem(f"{complaint} Give both the same `environment`.")


def redacted(problems: Iterable[Problem], environment: Environment) -> list[Problem]:
    redact = environment.redactor
    return sorted({replace(problem, text=redact(problem.text)) for problem in problems})
