"""Takes nodes as far as they go without running: values resolved, SQL compiled and inspected."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import TypeVar

from querylane_tui.core.connectors.connections import ENGINES, Connection
from querylane_tui.core.connectors.resource_settings import format_of
from querylane_tui.core.connectors.resources import DatabaseTable, Destination, SourceFiles
from querylane_tui.core.engines.base import Inspector
from querylane_tui.core.engines.choice import open_inspector
from querylane_tui.core.gates.check import Check
from querylane_tui.core.problems import InvalidProject, NodeError, Problem, unknown
from querylane_tui.core.project.arguments import Arguments, place_of, resolve_arguments
from querylane_tui.core.project.job import Job, Node
from querylane_tui.core.project.project import Environment
from querylane_tui.core.run.exports import plan_exports
from querylane_tui.core.sql.compiler import Step
from querylane_tui.core.sql.statements import compile_block
from querylane_tui.store.books import Watermark

T = TypeVar("T")


@dataclass(repr=False)
class Task:
    node: Node
    arguments: Arguments = field(default_factory=Arguments)
    steps: list[Step] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    @property
    def missing_things(self) -> list[Problem]:
        """What is wrong with the machine and not with the project: secrets and files that aren't there."""
        if self.arguments.missing_secrets:
            return self.arguments.missing_secrets
        sources = [each for each in self.arguments.resources.values() if isinstance(each, SourceFiles)]
        return [
            source.place().problem(source.missing())
            for source in sources
            if not (source.listing or source.may_be_missing)
        ]


def prepare(
    node: Node, environment: Environment, inspector: Inspector, watermarks: Mapping[str, Watermark] | None = None
) -> Task:
    if node.problems:
        return Task(node, problems=list(node.problems))
    arguments = resolve_arguments(node, environment, watermarks)
    task = Task(node, arguments, problems=list(arguments.problems))
    for block in node.script.blocks if not task.problems else ():
        try:
            step = compile_block(node.script, block, arguments.values | arguments.today)
            inspector.inspect_step(step, arguments.resources)
            _confirm_ends(step, arguments)
            task.steps.append(step)
        except NodeError as error:
            task.problems.append(node.place_in_code(error.line or block.line).problem(str(error)))
    for index, check in enumerate(node.checks):
        for key, complaint in check_complaints(check, inspector).items():
            task.problems.append(node.place("checks", index, key).problem(f"{key}: {complaint}"))
    for name, resource in arguments.resources.items():
        if complaint := _complaint(inspector.inspect_resource, resource):
            task.problems.append(place_of(node, node.script.params[name]).problem(f"Parameter '{name}': {complaint}"))
    if (engine := arguments.engine) and (complaint := _complaint(inspector.inspect_engine, engine)):
        task.problems.append(environment.place("connections", engine.name).problem(complaint))
    return task


def check_complaints(check: Check, inspector: Inspector) -> dict[str, str]:
    """By setting, what the engine may not run or can't judge exactly."""
    found = {key: _complaint(inspector.inspect_expression, sql) for key, sql in check.expressions.items()}
    found |= {key: _complaint(inspector.inspect_pattern, pattern) for key, pattern in check.patterns.items()}
    return {key: complaint for key, complaint in found.items() if complaint}


def _complaint(inspect: Callable[[T], None], subject: T) -> str:
    try:
        inspect(subject)
    except NodeError as error:
        return str(error)
    return ""


def _confirm_ends(step: Step, arguments: Arguments) -> None:
    """What would otherwise fail only when an earlier export has been written."""
    target = arguments.resources.get(step.target or "")
    if (
        isinstance(target, Destination)
        and not format_of(target.path)
        and not (step.options and "format" in step.options.sql.lower())
    ):
        raise NodeError(
            f"The format of {target.settings.path} isn't clear. End its name in .csv, .tsv, .json, .jsonl, .parquet or .xlsx."
        )
    for name in (step.target, step.block.connection, *(name for name, _ in step.query.remote)):
        if isinstance(connection := arguments.resources.get(name or ""), Connection) and not connection.is_database:
            raise NodeError(f"The connection '{connection.name}' is of type {connection.type}, which has no tables.")
    end = target.connection if isinstance(target, DatabaseTable) else target
    if isinstance(end, Connection) and end.type in ENGINES and end is not arguments.engine:
        raise NodeError(f'Only a job with engine = "{end.name}" writes the tables of {end.name}.')


def prepare_all(
    job: Job,
    names: Iterable[str],
    environment: Environment,
    watermarks: Mapping[str, Mapping[str, Watermark]],
    problems: list[Problem],
) -> dict[str, Task]:
    """Raises InvalidProject, with the `problems` known so far too, unless every one of these nodes can run."""
    with closing(open_inspector(job.engine)) as inspector:
        tasks = {name: prepare(job.nodes[name], environment, inspector, watermarks.get(name)) for name in names}
    problems = problems + [
        problem for task in tasks.values() for problem in task.problems + task.arguments.missing_secrets
    ]
    if problems:
        raise InvalidProject(*redacted(problems, environment))
    return tasks


def find_problems(job: Job, environment: Environment, *, look_outside: bool = True) -> list[Problem]:
    problems = job.problems + [problem for _, problem in plan_exports(job, environment).problems]
    if job.schedule and (wanted := job.schedule.environment) and wanted not in environment.project.overrides:
        problems.append(
            job.file.place("schedule", "environment").problem(
                unknown("environment", wanted, environment.project.overrides)
            )
        )
    if job.problems:  # its settings are unknown, so every parameter would look unset
        return redacted([*problems, *job.all_problems], environment)
    with closing(open_inspector(job.engine)) as inspector:
        for node in job.nodes.values():
            task = prepare(node, environment, inspector)
            problems += task.problems + (task.missing_things if look_outside else [])
    return redacted(problems, environment)


def redacted(problems: Iterable[Problem], environment: Environment) -> list[Problem]:
    redact = environment.redactor
    return sorted({replace(problem, text=redact(problem.text)) for problem in problems})
