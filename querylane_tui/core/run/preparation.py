"""Takes nodes as far as they go without running: values resolved, SQL compiled and inspected."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.resource_settings import format_of
from querylane_tui.core.connectors.resources import Destination, SourceFiles
from querylane_tui.core.problems import InvalidProject, NodeError, Problem, unknown
from querylane_tui.core.project.arguments import Arguments, resolve_arguments
from querylane_tui.core.project.job import Job, Node
from querylane_tui.core.project.project import Environment
from querylane_tui.core.run.exports import plan_exports
from querylane_tui.core.sql.access import Inspector
from querylane_tui.core.sql.compiler import Step
from querylane_tui.core.sql.statements import compile_block
from querylane_tui.store.progress import Watermark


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
            inspector.inspect_step(step)
            _confirm_ends(step, arguments)
            task.steps.append(step)
        except NodeError as error:
            task.problems.append(node.place_in_code(error.line or block.line).problem(str(error)))
    for index, check in enumerate(node.checks):
        for key, expression in check.expressions.items():
            try:
                inspector.inspect_expression(expression)
            except NodeError as error:
                task.problems.append(node.place("checks", index, key).problem(f"{key}: {error}"))
    return task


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


def prepare_all(
    job: Job,
    names: Iterable[str],
    environment: Environment,
    watermarks: Mapping[str, Mapping[str, Watermark]],
    problems: list[Problem],
) -> dict[str, Task]:
    """Raises InvalidProject, with the `problems` known so far too, unless every one of these nodes can run."""
    with closing(Inspector()) as inspector:
        tasks = {name: prepare(job.nodes[name], environment, inspector, watermarks.get(name)) for name in names}
    problems = problems + [
        problem for task in tasks.values() for problem in task.problems + task.arguments.missing_secrets
    ]
    if problems:
        raise InvalidProject(*redacted(problems, environment))
    return tasks


def find_problems(
    job: Job, environment: Environment, inspector: Inspector, *, look_outside: bool = True
) -> list[Problem]:
    problems = job.problems + [problem for _, problem in plan_exports(job, environment).problems]
    if job.schedule and (wanted := job.schedule.environment) and wanted not in environment.project.overrides:
        problems.append(
            job.file.place("schedule", "environment").problem(
                unknown("environment", wanted, environment.project.overrides)
            )
        )
    for node in job.nodes.values():
        if job.problems:  # its settings are unknown, so every parameter would look unset
            problems += node.problems
            continue
        task = prepare(node, environment, inspector)
        problems += task.problems + (task.missing_things if look_outside else [])
    return redacted(problems, environment)


def redacted(problems: Iterable[Problem], environment: Environment) -> list[Problem]:
    redact = environment.redactor
    return sorted({replace(problem, text=redact(problem.text)) for problem in problems})
