"""Reads `tests/JOB/NODE.toml`."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from querylane_tui.core.gates.checks import CHECK_KINDS, References
from querylane_tui.core.problems import InvalidProject, Place, Problem, unknown
from querylane_tui.core.project.job import Job, Node
from querylane_tui.core.project.layout import files_under
from querylane_tui.core.project.models import TomlTable
from querylane_tui.core.project.toml_file import TomlFile, read_text
from querylane_tui.core.queries.preview import output_name
from querylane_tui.core.settings import Key, Name, Settings, parse
from querylane_tui.core.sql.parameters import PARAM_TYPES

FROZEN_DATE = date(2000, 1, 1)
MOST_ROWS = 10_000
A_MESSAGE = "message"
"""What `fails` says to expect a message of the level `error`."""
Rows = Annotated[list[TomlTable], Field(max_length=MOST_ROWS)]


class ExampleSettings(Settings):
    name: Name
    given: dict[str, Rows] = Field(default_factory=dict)
    types: dict[str, dict[str, Name]] = Field(default_factory=dict)
    params: TomlTable = Field(default_factory=dict)
    run_date: Annotated[date, BeforeValidator(PARAM_TYPES["date"].accept)] = FROZEN_DATE
    expect: Rows | dict[str, Rows] | None = None
    fails: Name | None = None

    @model_validator(mode="after")
    def _expects_something(self) -> Self:
        if self.expect in (None, {}) and self.fails is None:
            raise ValueError("An example needs 'expect' or 'fails'.")
        return self


class _FileSettings(Settings):
    example: Annotated[list[Any], Field(min_length=1)]


@dataclass(frozen=True)
class Example:
    job: Job
    node: Node
    settings: ExampleSettings
    file: TomlFile
    index: int

    @property
    def expected(self) -> dict[str, list[TomlTable]]:
        """The rows, by output. Rows that name none are those of the last."""
        expect = self.settings.expect
        if isinstance(expect, list):
            return {own_outputs(self.node)[-1]: expect}
        return expect or {}

    def place(self, *key: str | int) -> Place:
        return self.file.place("example", self.index, *key)


@dataclass
class Examples:
    found: list[Example] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def own_outputs(node: Node) -> list[str]:
    """Returns the outputs of the node's code. Those of an export are the rows that it would write."""
    return [output_name(block) for block in node.script.blocks if block.role in ("output", "write")]


def tables_to_give(node: Node) -> list[str]:
    """Returns all that an example may give rows for."""
    resources = [name for name, param in node.script.params.items() if param.type in ("file", "request", "table")]
    referred = [check.to for check in node.checks if isinstance(check, References)]
    return [*node.script.inputs, *(resources if node.is_source else ()), *referred]


def read_examples(root: Path, job: Job) -> Examples:
    examples = Examples()
    for path in files_under(root / "tests" / job.name, [".toml"]):
        name = path.relative_to(root).as_posix()
        if path.stem not in job.nodes:
            examples.problems.append(Problem(name, 1, unknown("node", path.stem, job.nodes)))
            continue
        try:
            file = TomlFile.parse(name, read_text(root, name))
        except InvalidProject as invalid:
            examples.problems += invalid.problems
        else:
            add_examples(examples, file, job, job.nodes[path.stem])
    return examples


def stray_examples(root: Path, job_names: list[str]) -> Iterator[Problem]:
    """Finds the files of examples that are in no job's folder, and so would never run."""
    for path in files_under(root / "tests", [".toml"]):
        name = path.relative_to(root).as_posix()
        folder, _, rest = name.removeprefix("tests/").partition("/")
        if rest and folder in job_names:
            continue
        try:
            has_examples = "[[example]]" in read_text(root, name)
        except InvalidProject:
            continue
        if has_examples:
            complaint = unknown("job", folder, job_names) if rest else "Examples go in tests/JOB/NODE.toml."
            yield Problem(name, 1, complaint)


def add_examples(examples: Examples, file: TomlFile, job: Job, node: Node) -> None:
    tables = file.attempt((), examples.problems, partial(parse, _FileSettings, file.data))
    for index, table in enumerate(tables.example if tables else ()):
        settings = file.attempt(("example", index), examples.problems, partial(parse, ExampleSettings, table))
        if settings is None:
            continue
        example = Example(job, node, settings, file, index)
        complaints = [] if node.problems or job.problems else list(_complaints(example))
        examples.problems += [example.place(*key).problem(text) for key, text in complaints]
        if not complaints:
            examples.found.append(example)


def _complaints(example: Example) -> Iterator[tuple[Key, str]]:
    node = example.node
    settings = example.settings
    if node.engine:
        yield (), f"Examples run on DuckDB, and the SQL of {example.job.name} is for {node.engine}."
    if node.is_export and node.script.program:
        yield (), "A Python export can't have examples, since calling it would send their rows."
    names: dict[str, tuple[str, Collection[str], Collection[str]]] = {
        "given": ("input", settings.given, tables_to_give(node)),
        "types": ("given table", settings.types, settings.given),
        "params": ("parameter", settings.params, node.script.params),
        "expect": ("output", example.expected, [*own_outputs(node), *node.rejected]),
    }
    for key, (what, written, known) in names.items():
        yield from (((key, name), unknown(what, name, known)) for name in written if name not in known)
    gates = [*CHECK_KINDS, *(block.name for block in node.script.blocks if block.role == "test"), A_MESSAGE]
    if settings.fails and settings.fails not in gates:
        yield ("fails",), unknown("kind of check or test", settings.fails, gates)
    lacking = [name for name in node.script.inputs if name not in settings.given]
    if lacking and settings.given.keys() <= set(tables_to_give(node)):
        yield (), f"The input {lacking[0]} needs rows. For none, write given.{lacking[0]} = []."
