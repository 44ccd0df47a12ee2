"""All that a node's result follows from, and the nodes whose result follows from nothing that can be known."""

import os
import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

import duckdb

from querylane_tui.core.connectors.resources import SourceFiles
from querylane_tui.core.gates.check import Check
from querylane_tui.core.gates.drift import DriftCheck, Fresh
from querylane_tui.core.gates.usual import Usual
from querylane_tui.core.project.job import Job
from querylane_tui.core.run.planning.preparation import Task
from querylane_tui.core.run.planning.staleness import CHANGES, READ_WHOLE_UP_TO, digest_of
from querylane_tui.core.sql.volatility import varying_word
from querylane_tui.store.records import Basis

Recipe = dict[str, str | None]
"""A digest of each ingredient."""

_CHANGES = CHANGES | {
    "queries": "Its code, or a value in it, changed",
    "rows": "The rows of its inputs changed",
    "stamps": "Its source file changed",
    "setting": "The time zone, the project's folder or querylane-tui itself changed",
}
_READS_FILE_TIMES = re.compile(r"(?i)read_(text|blob)")


def is_evaluated_every_time(check: Check) -> bool:
    """Whether the check goes by the time or by earlier runs. Such a check stores no rows."""
    return isinstance(check, Fresh | DriftCheck | Usual)


def why_never_reused(job: Job, task: Task) -> str | None:
    node = task.node
    if node.script.program:
        return "It is Python"
    if job.sources_of(node.name):
        return "It works on a batch of new rows"
    for resource in task.arguments.resources.values():
        if not isinstance(resource, SourceFiles):
            return "It reads a database, a request or a cluster's files"
        if not resource.filesystem.shows_every_change:
            return "Its server can't say whether a file has changed"
    words = (varying_word(sql, node.script.dialect.name) for sql in _every_sql(task))
    word = next(filter(None, words), None)
    return word and f"It uses {word}, which may give something else each time"


def _every_sql(task: Task) -> Iterator[str]:
    yield from (step.query.sql for step in task.steps)
    yield from (sql for check in task.node.checks for sql in check.expressions.values())
    yield from (macro.definition.sql for macro in task.arguments.macros)


def recipe_of(task: Task, basis: Basis, rows: Mapping[str, str], setting: object, key: bytes) -> Recipe:
    """Returns the ingredients that the basis has no digest of. `rows` names those of each input."""
    sources = [each for each in task.arguments.resources.values() if isinstance(each, SourceFiles)]
    queries = [(step.block.origin, step.block.severity, step.block.line, step.query.sql) for step in task.steps]
    settings = [(each.pattern, each.settings.model_dump(exclude_defaults=True)) for each in sources]
    hints = [check.hint for check in task.node.checks]
    reads_file_times = any(step.query.files and _READS_FILE_TIMES.search(step.query.sql) for step in task.steps)
    stamps = [_stamps(source) for source in sources if reads_file_times or not _is_known_by_content(source)]
    parts = {
        "queries": (queries, settings, hints),
        "stamps": stamps,
        "rows": sorted(rows.items()),
        "setting": (setting, basis.zone, _program()),
    }
    return {name: digest_of(part, key) for name, part in parts.items()}


def _is_known_by_content(source: SourceFiles) -> bool:
    size = sum(status.size for status in source.listing.values())
    return size <= READ_WHOLE_UP_TO and not (source.filesystem.is_remote or source.settings.only)


def _stamps(source: SourceFiles) -> list[tuple[str, str]]:
    """Unlike a file's size and time, its stamp changes with every write."""
    return [(name, status.stamp) for name, status in source.listing.items()]


def first_change(ours: Basis, theirs: Basis) -> str | None:
    """Returns, in words, an ingredient that differs between the two."""
    if not theirs.recipe:
        return "Its last result can't be told from another"
    own, other = (each.digests | each.recipe for each in (ours, theirs))
    for name, digest in own.items():
        # The recipe has the rows of the inputs, whichever nodes they come from.
        if name != "inputs" and (digest is None or digest != other.get(name)):
            return _CHANGES[name]
    return None


@cache
def _program() -> tuple[str, int, int]:
    """An upgrade may read a file in another way, and needn't bring a new version number."""
    core = Path(__file__).parents[2]
    folders = [core / "connectors/formats", core / "gates", core / "engines/duck", core / "local", core / "sql"]
    files = [each.stat() for folder in folders for each in os.scandir(folder) if each.name.endswith(".py")]
    return duckdb.__version__, sum(each.st_size for each in files), max(each.st_mtime_ns for each in files)
