"""All that can be found wrong with a project without running it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field

from querylane_tui.core.analysis.binding import ProjectBinder
from querylane_tui.core.analysis.known_columns import ColumnFinder
from querylane_tui.core.engines.base import macro_problems
from querylane_tui.core.engines.registry import LOCAL_ENGINE
from querylane_tui.core.examples.preparing import make_ready
from querylane_tui.core.examples.reading import Examples, read_examples, stray_examples
from querylane_tui.core.problems import InvalidProject, MacroError, Problem
from querylane_tui.core.project.job import Job
from querylane_tui.core.project.loader import JobLoader
from querylane_tui.core.project.project import Environment, Project
from querylane_tui.core.project.selection import in_order_of_need
from querylane_tui.core.run.planning.preparation import problems_and_tasks, redacted
from querylane_tui.store.errors import StoreError
from querylane_tui.store.state import STATE_FOLDER, Store

_NODES_NAMED = 8


@dataclass
class Validation:
    problems: list[Problem] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    """What wasn't checked, and why."""


def validate(environment: Environment, job: str | None, *, look_outside: bool) -> Validation:
    """Judges one job, or the whole project. Raises InvalidProject or BadRequest."""
    project = environment.project
    loader = JobLoader(project.root)
    names = [project.require_job(job)] if job else project.job_names()
    jobs = [loader.load(name) for name in names]
    found = _validate_jobs(jobs, environment, look_outside=look_outside)
    if not job:
        for name in project.overrides:
            project.environment(name)  # raises for a mistake in its connections
        found.problems += [problem for script in loader.unused_templates() for problem in script.problems]
        found.problems += problems_of_macros(project)
        found.problems += stray_examples(project.root, names)
        found.remarks += _unused_modules(jobs)
        if look_outside:
            found.problems += [problem for broken in environment.broken.values() for problem in broken]
    return Validation(redacted(found.problems, environment), list(map(environment.redactor, found.remarks)))


def problems_of_macros(project: Project) -> list[Problem]:
    macros = project.macros
    problems = list(macros.loose_problems)
    if not macros.by_name:
        return problems
    with closing(LOCAL_ENGINE.inspector(None)) as inspector:
        problems += macro_problems(macros.behind(macros.by_name), inspector)
    if problems:
        return problems
    try:
        with LOCAL_ENGINE.binders() as new_binder, new_binder(macros.behind(macros.by_name)):
            return []
    except MacroError as error:
        return [error.problem]


def _validate_jobs(jobs: Sequence[Job], environment: Environment, *, look_outside: bool) -> Validation:
    root = environment.project.root
    found = Validation()
    unchecked: dict[str, list[str]] = {}
    wanted = {job.name for job in jobs}
    with ExitStack() as cleanup:
        store = None
        if (root / STATE_FOLDER).exists():
            with suppress(StoreError, OSError):  # results only add to what is known
                store = cleanup.enter_context(Store(root))
        finder = ColumnFinder(environment, store, reads_files=look_outside)
        binder = ProjectBinder(cleanup.enter_context(LOCAL_ENGINE.binders()), finder)
        for job in in_order_of_need(each for chosen in jobs for each in (*chosen.needs(), chosen)):
            problems, tasks = problems_and_tasks(job, environment, look_outside=look_outside)
            examples = read_examples(root, job)
            findings = binder.bind(job, tasks, examples.found)
            if job.name in wanted:
                found.problems += [*problems, *findings.problems, *_problems_of(examples, environment)]
                for why, names in findings.unchecked.items():
                    unchecked.setdefault(why, []).extend(names)
    found.remarks = [f"Not checked against all columns: {_listed(names)}. {why}." for why, names in unchecked.items()]
    return found


def _problems_of(examples: Examples, environment: Environment) -> list[Problem]:
    problems = list(examples.problems)
    for example in examples.found:
        try:
            make_ready(example, environment)
        except InvalidProject as invalid:
            problems += invalid.problems
    return problems


def _unused_modules(jobs: Sequence[Job]) -> Iterator[str]:
    imported = {path for job in jobs for node in job.nodes.values() for path in node.script.modules}
    for path in (path for job in jobs for path in job.modules):
        if path not in imported and not path.rpartition("/")[2].startswith("_"):
            yield f"{path} isn't a node, since it has no `def run`, and no node imports it."


def _listed(names: Sequence[str]) -> str:
    if len(names) > _NODES_NAMED:
        return f"{', '.join(names[:_NODES_NAMED])} and {len(names) - _NODES_NAMED:,} more"
    return ", ".join(names)
