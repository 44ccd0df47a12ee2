"""What is wrong with text as it is being typed, found without running it."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field

from querylane_tui.core.analysis.inspection import bind_task
from querylane_tui.core.analysis.snapshot import JobView, Snapshot, input_columns
from querylane_tui.core.analysis.validating import problems_of_macros
from querylane_tui.core.engines.base import Inspector
from querylane_tui.core.engines.registry import LOCAL_ENGINE
from querylane_tui.core.problems import InvalidProject, NodeError, Problem
from querylane_tui.core.project.layout import MACROS, PROJECT_FILE
from querylane_tui.core.project.loader import JobLoader
from querylane_tui.core.project.project import load_project
from querylane_tui.core.queries.console import ConsoleQuery, resolve
from querylane_tui.core.run.planning.preparation import Task, find_problems, prepare, redacted
from querylane_tui.core.sql.scanner import scan
from querylane_tui.core.sql.structure import Cursor, statements_in
from querylane_tui.store.records import Column


@dataclass
class Analysis:
    problems: list[Problem] = field(default_factory=list)
    columns: dict[str, list[Column]] = field(default_factory=dict)
    """The columns of each input and output, where they are known."""
    compiled: str = ""
    functions: list[str] = field(default_factory=list)
    reserved: list[str] = field(default_factory=list)


def analyse(snapshot: Snapshot, drafts: Mapping[str, str], file: str, job: str | None, node: str | None) -> Analysis:
    """Analyses `file`: as this node's code, as this job's settings, or by itself."""
    root = snapshot.project.root
    environment = snapshot.environment.with_drafts(drafts)
    if file == PROJECT_FILE:
        try:
            project = load_project(root, drafts.get(file))
            for name in project.overrides:
                project.environment(name)
        except InvalidProject as invalid:
            return Analysis(invalid.problems)
        return Analysis()
    loader = JobLoader(root, drafts)
    loaded = None
    if job is not None and job in snapshot.jobs:
        loaded = loader.load(job)
    inspector = loaded.inspector() if loaded else LOCAL_ENGINE.inspector(None)
    with closing(inspector):
        analysis = Analysis()
        analysis.functions, analysis.reserved = inspector.vocabulary()
        if file.startswith(f"{MACROS}/"):
            analysis.problems = [each for each in problems_of_macros(environment.project) if each.file == file]
        elif loaded is None:
            analysis.problems = loader.script(root / file).problems
        elif node not in loaded.nodes or loaded.problems:
            analysis.problems = find_problems(loaded, environment, look_outside=False)
        else:
            task = prepare(loaded.nodes[node], environment, inspector)
            _look_at(task, snapshot.jobs[loaded.name], inspector, analysis)
    analysis.compiled = environment.redactor(analysis.compiled)
    analysis.problems = redacted(analysis.problems, environment)
    return analysis


def _look_at(task: Task, view: JobView, inspector: Inspector, analysis: Analysis) -> None:
    analysis.problems = task.problems + task.missing_things
    queries = [step for step in task.steps if not step.block.is_python]
    analysis.compiled = "\n\n".join(f"-- {step.block.title}\n{step.query.sql};" for step in queries)
    analysis.columns = input_columns(view, task.node)
    trusted = input_columns(view, task.node, only_valid=True)
    if task.problems:
        return
    bound = bind_task(task, trusted, inspector)
    analysis.problems += bound.problems
    analysis.columns |= bound.outputs


def analyse_console(snapshot: Snapshot, text: str, cursor: Cursor, file: str) -> Analysis:
    """Analyses the console's statement at the cursor. Its problems are given as those of `file`."""
    environment = snapshot.environment
    with closing(LOCAL_ENGINE.inspector(None)) as inspector:
        analysis = Analysis()
        analysis.functions, analysis.reserved = inspector.vocabulary()
        if not statements_in(list(scan(text))):
            return analysis
        errors = []
        query = ConsoleQuery.at(text, Cursor(cursor.start, cursor.start), takes_ctes=False)
        try:
            reads = resolve(query, snapshot.catalog, environment)
            columns = {reads.names[path]: table.columns for path, table in reads.results.items()}
            # Only reading a file would show its columns.
            bound = inspector.bind([] if reads.files else [reads.step], columns, reads.macros)
            errors += [found for _, found in bound if isinstance(found, NodeError)]
        except NodeError as error:
            errors.append(error)
    problems = [Problem(file, error.line or query.tokens[0].line, str(error)) for error in errors]
    analysis.problems = redacted(problems, environment)
    return analysis
