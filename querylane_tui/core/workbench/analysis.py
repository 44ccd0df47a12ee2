"""What is wrong with text as it is being typed, found without running it."""

import tempfile
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import duckdb

from querylane_tui.core.engines.duck.cursor import Cursor, open_instance
from querylane_tui.core.problems import InvalidProject, NodeError, Problem
from querylane_tui.core.project.layout import PROJECT_FILE
from querylane_tui.core.project.loader import JobLoader
from querylane_tui.core.project.project import load_project
from querylane_tui.core.run.preparation import Task, find_problems, prepare, redacted
from querylane_tui.core.sql.access import Inspector
from querylane_tui.core.sql.directives import parse_script
from querylane_tui.core.sql.quoting import identifier, node_table
from querylane_tui.core.sql.scanner import scan
from querylane_tui.core.workbench.snapshot import Snapshot, input_columns
from querylane_tui.store.records import Column


@cache
def _vocabulary() -> tuple[list[str], list[str]]:
    """DuckDB's functions, the shortest first, and its keywords."""
    with duckdb.connect() as instance:
        functions = instance.execute(
            "SELECT DISTINCT function_name FROM duckdb_functions() WHERE function_type IN ('scalar', 'aggregate', 'macro', 'window')"
            " AND regexp_full_match(function_name, '[a-z]\\w+') AND function_name NOT LIKE 'icu%' ORDER BY length(function_name), 1"
        ).fetchall()
        keywords = instance.execute(
            "SELECT upper(keyword_name) FROM duckdb_keywords() WHERE keyword_category = 'reserved'"
        ).fetchall()
    return [name for (name,) in functions], [name for (name,) in keywords]


@dataclass
class Analysis:
    problems: list[Problem] = field(default_factory=list)
    columns: dict[str, list[Column]] = field(default_factory=dict)
    """Of each input and output whose columns are known."""
    compiled: str = ""
    functions: list[str] = field(default_factory=lambda: _vocabulary()[0])
    reserved: list[str] = field(default_factory=lambda: _vocabulary()[1])


def analyse(snapshot: Snapshot, drafts: Mapping[str, str], file: str, job: str | None, node: str | None) -> Analysis:
    """Of `file`, as the code of this node, or as this job's settings, or by itself."""
    root, environment = snapshot.project.root, snapshot.environment
    if file == PROJECT_FILE:
        try:
            project = load_project(root, drafts.get(file))
            for name in project.overrides:
                project.environment(name)
        except InvalidProject as invalid:
            return Analysis(invalid.problems)
        return Analysis()
    loader = JobLoader(root, drafts)
    if job is None or job not in snapshot.jobs:
        return Analysis(
            parse_script(drafts[file], file).problems if file in drafts else loader.script(root / file).problems
        )
    loaded = loader.load(job)
    with closing(Inspector()) as inspector:
        if node not in loaded.nodes or loaded.problems:
            return Analysis(find_problems(loaded, environment, inspector, look_outside=False))
        task = prepare(loaded.nodes[node], environment, inspector)
    compiled = "\n\n".join(f"-- {step.block.title}\n{step.query.sql};" for step in task.steps)
    analysis = Analysis(task.problems + task.missing_things, compiled=environment.redactor(compiled))
    trusted = input_columns(snapshot.jobs[job], task.node, only_valid=True)
    analysis.columns = input_columns(snapshot.jobs[job], task.node)
    if not task.problems:
        _bind(task, trusted, analysis)
    analysis.problems = redacted(analysis.problems, environment)
    return analysis


def _bind(task: Task, inputs: Mapping[str, list[Column]], analysis: Analysis) -> None:
    """Binds each query to empty tables of the inputs' columns, which finds unknown columns and functions."""
    with (
        tempfile.TemporaryDirectory() as spill,
        open_instance(Path(spill)) as instance,
        closing(Cursor(instance)) as cursor,
    ):
        known: set[str] = set()

        def declare(name: str, columns: list[Column]) -> None:
            with suppress(NodeError):
                nulls = ", ".join(f"NULL::{column.type} AS {identifier(column.name)}" for column in columns)
                cursor.run(f"CREATE TEMP VIEW {node_table(name)} AS SELECT {nulls} WHERE false")
                known.add(name)

        for name, columns in inputs.items():
            declare(name, columns)
        for step in sorted(task.steps, key=lambda step: step.block.role != "output"):
            query, block = step.query, step.block
            if (
                query.files
                or query.remote
                or step.native
                or not query.tables <= known
                or any(token.keyword.startswith("PIVOT") for token in scan(query.sql))
            ):
                continue  # its columns depend on data that we don't have
            try:
                columns = [Column(name, str(type)) for name, type in cursor.describe(query.sql, query)]
            except NodeError as error:
                text = " ".join(str(error).partition(" Error: ")[2].split()) or str(error)
                analysis.problems.append(task.node.place_in_code(error.line or block.line).problem(text))
                continue
            if block.role == "output":
                analysis.columns[block.name] = columns
                declare(block.name, columns)
