"""Makes an example of a node as it is typed: the first rows of its inputs, and what it makes of them."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from querylane_tui.core.editing.changes import Change
from querylane_tui.core.editing.toml_editor import as_toml, dotted
from querylane_tui.core.engines.base import Session, SessionScope, StoredTable
from querylane_tui.core.engines.rows import Rows
from querylane_tui.core.examples.evaluation import Reader
from querylane_tui.core.examples.given import given_table
from querylane_tui.core.examples.preparing import make_ready
from querylane_tui.core.examples.reading import Examples, add_examples, own_outputs
from querylane_tui.core.examples.running import ExampleRunner, Outcome, example_runner
from querylane_tui.core.examples.values import Row, fetch, types_of
from querylane_tui.core.problems import BadRequest, InvalidProject, NodeError
from querylane_tui.core.project.job import Job, Node
from querylane_tui.core.project.layout import examples_file
from querylane_tui.core.project.project import Environment
from querylane_tui.core.project.results import Results
from querylane_tui.core.project.toml_file import TomlFile
from querylane_tui.core.run.planning.staleness import NodeState
from querylane_tui.store.records import NodeReport, to_json

GIVEN_ROWS = 20
_MOST_EXPECTED_ROWS = 500
_LONGEST_EXAMPLE = 10**6


@dataclass(frozen=True)
class Recording:
    change: Change
    rows: int
    is_of_all_rows: bool
    """Whether the inputs are small enough to be given whole, so that the example expects the previewed rows."""


def record_example(
    job: Job, node: Node, name: str, states: Mapping[str, NodeState], environment: Environment, results: Results
) -> Recording:
    """Returns a change that isn't applied yet. Raises BadRequest, NodeError or InvalidProject."""
    if node.problems or job.problems:
        raise InvalidProject(*node.problems, *job.problems)
    if job.engine:
        raise BadRequest(f"Examples run on DuckDB, and this job on {job.engine}.")
    lines = ["[[example]]", f"name = {as_toml(name)}"]
    if node.uses_run_date:
        lines.append(f"run_date = {environment.run_date}")
    given, is_of_all_rows = _given_lines(_inputs_of(node, states), results)
    lines += given
    expected: dict[str, list[Row]] = {}

    def read(session: Session, report: NodeReport) -> None:
        for output in own_outputs(node):
            if report.outputs[output].rows > _MOST_EXPECTED_ROWS:
                raise NodeError(f"It makes more than {_MOST_EXPECTED_ROWS} rows, too many for an example.")
            rows = session.rows(output, None)
            expected[output] = fetch(rows, types_of(rows), _MOST_EXPECTED_ROWS)

    with example_runner(environment, job.zone) as runner:
        first = _try([*lines, "expect = []"], job, node, runner, environment, read)
        if first.error:
            raise BadRequest(f"It can't be an example. {first.error}")
        for output, rows in expected.items():
            lines += table_lines(("expect", output) if len(expected) > 1 else ("expect",), rows)
        # An example that fails at once, as one with the time of day in it would, helps nobody.
        second = _try(lines, job, node, runner, environment)
    if not second.passed:
        cause = second.error or second.differences[0].summary
        raise BadRequest(f"As an example, it would fail at once. {cause}")
    text = "\n".join(lines) + "\n"
    if environment.redactor(text) != text:
        raise BadRequest("These rows hold a secret, so they can't go into the project's files.")
    change = Change(environment.project.root, f"record an example of {node.name}")
    file = examples_file(job.name, node.name)
    change.write(file, f"{(change.read(file) or '').rstrip()}\n\n{text}".lstrip())
    return Recording(change, sum(map(len, expected.values())), is_of_all_rows)


def _inputs_of(node: Node, states: Mapping[str, NodeState]) -> dict[str, StoredTable]:
    tables = {}
    for name, source in node.all_inputs.items():
        published = states.get(source.node, NodeState("none")).published
        if published is None or source.output not in published.report.outputs:
            raise BadRequest(f"{source.node} has no published rows to give. Run {source.node} first.")
        tables[name] = StoredTable.of(published, source.output)
    return tables


def _given_lines(inputs: Mapping[str, StoredTable], results: Results) -> tuple[list[str], bool]:
    lines = []
    is_of_all_rows = True
    with (
        tempfile.TemporaryDirectory(prefix="querylane-") as scratch,
        closing(results.engine(None, Path(scratch))) as engine,
        engine.session(SessionScope(inputs)) as session,
    ):
        for name in inputs:
            stored = session.rows(name, None)
            rows = fetch(stored, types_of(stored), GIVEN_ROWS + 1)
            is_of_all_rows &= len(rows) <= GIVEN_ROWS
            rows, types = _with_types(rows[:GIVEN_ROWS], stored)
            if types:
                lines.append(f"{dotted(('types', name))} = {as_toml(types)}")
            lines += table_lines(("given", name), rows)
    return lines, is_of_all_rows


def _with_types(rows: Sequence[Row], stored: Rows) -> tuple[list[Row], dict[str, str]]:
    """Returns the rows as an example gives them, and the types that their values don't show."""
    written = [dict(row) for row in rows]
    types = {}
    for column in stored.layout():
        if column.type == "JSON":
            for row in (each for each in written if each[column.name] is not None):
                row[column.name] = to_json(row[column.name]).decode()
        try:
            guessed = given_table([{column.name: row[column.name]} for row in written], {}).columns
        except NodeError:
            guessed = []
        if guessed != [column]:
            types[column.name] = column.type
    return written, types


def table_lines(key: tuple[str, ...], rows: Sequence[Row]) -> list[str]:
    if not rows:
        return [f"{dotted(key)} = []"]
    return [f"{dotted(key)} = [", *(f"  {as_toml(_without_none(row))}," for row in rows), "]"]


def _without_none(value: Any) -> Any:
    """TOML has no null, so `{}` stands for it."""
    if isinstance(value, dict):
        return {key: _without_none(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_none, value))
    return {} if value is None else value


def _try(
    lines: Sequence[str],
    job: Job,
    node: Node,
    runner: ExampleRunner,
    environment: Environment,
    also: Reader | None = None,
) -> Outcome:
    text = "\n".join(lines)
    if len(text) > _LONGEST_EXAMPLE:
        raise BadRequest("These rows are too large for an example.")
    examples = Examples()
    try:
        add_examples(examples, TomlFile.parse("", text), job, node)
        if examples.problems:
            raise InvalidProject(*examples.problems)
        ready = make_ready(examples.found[0], environment)
    except InvalidProject as invalid:
        raise BadRequest(f"It can't be recorded. {invalid.problems[0].text}") from None
    return runner.run(ready, also)
