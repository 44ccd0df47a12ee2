"""Takes an example as far as it goes without running."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace

from querylane_tui.core.connectors.resources import Resource, SourceFiles
from querylane_tui.core.examples.given import GivenTable, given_table
from querylane_tui.core.examples.reading import Example
from querylane_tui.core.gates.check import Check
from querylane_tui.core.problems import InvalidProject, NodeError, Problem
from querylane_tui.core.project.project import Environment
from querylane_tui.core.queries.preview import as_an_output
from querylane_tui.core.run.planning.preparation import Task, prepare


@dataclass(frozen=True)
class ReadyExample:
    example: Example
    task: Task
    tables: Mapping[str, GivenTable]


def make_ready(example: Example, environment: Environment) -> ReadyExample:
    """Raises InvalidProject."""
    settings = example.settings
    node = example.node
    node_settings = node.settings.model_copy(update={"params": node.settings.params | settings.params})
    checks = [_for_a_few_rows(check, settings.fails) for check in node.checks]
    with closing(node.inspector()) as inspector:
        changed = replace(node, settings=node_settings, keep=None, checks=checks)
        task = prepare(changed, replace(environment, run_date=settings.run_date), inspector)
    if task.problems or example.job.problems:
        blamed = [_at_its_param(example, problem) for problem in task.problems]
        raise InvalidProject(*blamed, *example.job.problems)
    task.steps = [as_an_output(step) for step in task.steps]
    # Of all that is outside, an example reads only a file that it names itself.
    resources = task.arguments.resources.items()
    fixtures = {name: each for name, each in resources if _is_a_local_file(each) and name in settings.params}
    for complaint in _what_it_would_reach(task, {*settings.given, *fixtures}, set(fixtures)):
        raise InvalidProject(example.place().problem(complaint))
    task.arguments.resources = dict(fixtures)
    tables = {}
    for name, rows in settings.given.items():
        try:
            tables[name] = given_table(rows, settings.types.get(name, {}))
        except NodeError as error:
            raise InvalidProject(example.place("given", name).problem(f"given.{name}: {error}")) from None
    return ReadyExample(example, task, tables)


def _is_a_local_file(resource: Resource) -> bool:
    return isinstance(resource, SourceFiles) and not resource.filesystem.is_remote


def _at_its_param(example: Example, problem: Problem) -> Problem:
    for name in example.settings.params:
        if problem.text.startswith(f"Parameter '{name}'"):
            return example.place("params", name).problem(problem.text)
    return problem


def _for_a_few_rows(check: Check, fails: str | None) -> Check:
    """Lifts a quarantining check's tolerance, which one row in three would pass."""
    if check.on_fail == "quarantine" and check.kind != fails:
        return check.model_copy(update={"tolerance": "100%"})
    return check


def _what_it_would_reach(task: Task, tables: set[str], files: set[str]) -> Iterator[str]:
    script = task.node.script
    has_a_connection = any(param.type == "connection" for param in script.params.values())
    for step in task.steps:
        query = step.query
        if step.native or query.remote or (step.block.is_python and has_a_connection):
            yield f"{task.node.name} uses a connection, which an example doesn't. Give the nodes below it examples."
        for name in sorted(query.files - files):
            yield f'{name} needs a file that is kept with the examples: params.{name} = "tests/…".'
        for name in sorted((query.tables & script.params.keys()) - tables):
            yield f"An example reads no data, so {name} needs rows: given.{name} = […]."
