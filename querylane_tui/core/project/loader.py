"""Reads a job's folder. A mistake is recorded on the node that it spoils, so the others can still run."""

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from querylane_tui.core.engines.engine_type import EngineType
from querylane_tui.core.engines.registry import REMOTE_ENGINES, engines_by_connection_type
from querylane_tui.core.gates.check import Check
from querylane_tui.core.gates.checks import CHECK_KINDS
from querylane_tui.core.problems import InvalidProject, Problem, nearest, unknown
from querylane_tui.core.project.job import Job, Node
from querylane_tui.core.project.layout import (
    BUILT_IN_TEMPLATES,
    code_files,
    job_file,
    name_complaint,
    node_file,
    sql_files,
)
from querylane_tui.core.project.linking import in_wiring_order, refuse_unknown_leaders
from querylane_tui.core.project.models import Chart, JobSettings, Keep, NodeSettings
from querylane_tui.core.project.project import Project, load_project
from querylane_tui.core.project.schedule import Schedule
from querylane_tui.core.project.toml_file import TomlFile, read_text
from querylane_tui.core.project.wiring import wire
from querylane_tui.core.python.parsing import is_python, looks_like_a_node, parse_python
from querylane_tui.core.settings import parse, parse_variant
from querylane_tui.core.sql.dialect import DUCKDB, Dialect
from querylane_tui.core.sql.directives import parse_script
from querylane_tui.core.sql.script import Script

MOST_NODES = 10_000


class JobLoader:
    """Loads a project's jobs. `drafts` holds text to use in place of files, by their path in the project."""

    def __init__(self, root: Path, drafts: Mapping[str, str] | None = None) -> None:
        self._root = root
        self._drafts = drafts or {}
        self._scripts: dict[tuple[Path, Dialect], Script] = {}
        self._jobs: dict[str, Job] = {}
        self._with_settings: set[str] = set()
        self._wired: set[str] = set()

    @cached_property
    def _templates(self) -> dict[str, Path]:
        return sql_files(BUILT_IN_TEMPLATES) | sql_files(self._root / "templates")

    def load(self, name: str) -> Job:
        """Returns a job, linked to those that it needs. Each is read only once."""
        if name in self._wired:
            return self._jobs[name]

        def read(other: str) -> Job | None:
            if other not in self._jobs and (other == name or other in self._job_names):
                self._jobs[other] = self._unwired(other)
            return self._jobs.get(other)

        for job in in_wiring_order(name, read, self._wired.__contains__):
            refuse_unknown_leaders(job, self._job_names)
            if job.name in self._with_settings:  # without them, every input would look unwired
                wire(job, self._job_names)
            self._wired.add(job.name)
        return self._jobs[name]

    def _unwired(self, name: str) -> Job:
        job = Job(name, TomlFile(job_file(name)))
        complaint = name_complaint("A job", name)
        if complaint:
            job.problems.append(Problem(f"jobs/{name}", 1, complaint))
            return job
        tables = self.read_settings(job)
        files = self._node_files(job)
        nodes = dict.fromkeys([*(tables or {}), *files])
        if len(nodes) > MOST_NODES:
            job.problems.append(Problem(f"jobs/{name}", 1, f"A job may have at most {MOST_NODES:,} nodes. Split it."))
            return job
        for node in nodes:
            job.nodes[node] = self._node(job, node, (tables or {}).get(node, {}), files)
        if tables is not None:
            self._with_settings.add(name)
        return job

    def _node_files(self, job: Job) -> dict[str, Path]:
        """Returns the file of each node that has one, by the node's name."""
        files: dict[str, Path] = {}
        for path in code_files(self._root, job.name):
            name = path.relative_to(self._root).as_posix()
            if is_python(name) and not self._is_a_python_node(name):
                job.modules.append(name)
            elif files.setdefault(path.stem, path) != path:
                first = files[path.stem].relative_to(self._root).as_posix()
                job.problems.append(Problem(name, 1, f"{first} is the node '{path.stem}' too. Rename one of them."))
        return files

    def _is_a_python_node(self, name: str) -> bool:
        if Path(name).stem.startswith("_"):
            return False
        try:
            return looks_like_a_node(self._read(name))
        except InvalidProject:
            return True  # so that the reason why it can't be read is reported

    @cached_property
    def _job_names(self) -> list[str]:
        return Project(self._root).job_names()

    def template(self, name: str, dialect: Dialect = DUCKDB) -> Script:
        return self.script(self._templates[name], dialect)

    def script(self, path: Path, dialect: Dialect = DUCKDB) -> Script:
        key = path, dialect
        if key not in self._scripts:
            if path.parent == BUILT_IN_TEMPLATES:
                self._scripts[key] = parse_script(path.read_text(), "", dialect)
            else:
                name = path.relative_to(self._root).as_posix()
                try:
                    self._scripts[key] = self._parse(name, dialect)
                except InvalidProject as invalid:
                    self._scripts[key] = Script(name, problems=invalid.problems)
        return self._scripts[key]

    def _parse(self, name: str, dialect: Dialect) -> Script:
        if is_python(name):
            return parse_python(self._read(name), name, self._text_if_there)
        return parse_script(self._read(name), name, dialect)

    def _text_if_there(self, name: str) -> str | None:
        if not (self._root / name).is_file():
            return None
        return self._read(name)

    def unused_templates(self) -> list[Script]:
        """Returns the templates that no job has asked for so far."""
        used = {path for path, _ in self._scripts}
        return [self.script(path) for path in self._templates.values() if path not in used]

    def _read(self, name: str) -> str:
        if name in self._drafts:
            return self._drafts[name]
        return read_text(self._root, name)

    def read_settings(self, job: Job) -> dict[str, Any] | None:
        """Reads `job.toml` into the job. Returns the nodes' tables, or None if they can't be known."""
        name = job.file.name
        for path in (self._root / name).parent.glob("*.[tT][oO][mM][lL]*"):
            if path.name.lower() in ("jobs.toml", "job.toml", "job.toml.txt") and not (self._root / name).exists():
                job.problems.append(
                    Problem(f"jobs/{job.name}/{path.name}", 1, "This file isn't read. Name it job.toml.")
                )
        if name not in self._drafts and not (self._root / name).exists():
            return {}
        try:
            job.file = file = TomlFile.parse(name, self._read(name))
        except InvalidProject as invalid:
            job.problems += invalid.problems
            return None
        settings = file.attempt((), job.problems, lambda: parse(JobSettings, file.data))
        if not settings:
            return None
        if settings.engine:
            job.engine = settings.engine
            job.engine_type = self._engine_type(settings.engine)
        if settings.schedule is not None:
            job.schedule = file.attempt(("schedule",), job.problems, partial(parse, Schedule, settings.schedule))
        return settings.nodes

    def _engine_type(self, connection: str) -> EngineType:
        """Returns the engine that a connection's type stands for, which decides how the job's SQL is read."""
        engines = engines_by_connection_type()
        with suppress(InvalidProject):
            project = load_project(self._root)
            for environment in project.overrides:
                type = project.connection_tables(environment).get(connection, {}).get("type")
                if str(type) in engines:
                    return engines[str(type)]
        # The connection is wrong, which resolving the node's arguments will report.
        return REMOTE_ENGINES[0]

    def _node(self, job: Job, name: str, table: Any, files: Mapping[str, Path]) -> Node:
        script = Script("")
        if name in files:
            script = self.script(files[name], job.engine_type.dialect)
        node = Node(name, job.file, script, job.engine, job.engine_type)
        key = ("nodes", name)
        complaint = name_complaint("A node", name)
        if complaint:
            node.problems.append(node.place_in_code(1).problem(complaint))
        settings = job.file.attempt(key, node.problems, partial(parse, NodeSettings, table))
        if settings is not None:
            node.settings = settings
            self._find_code(job, node, files)
            if settings.keep is not None:
                node.keep = job.file.attempt((*key, "keep"), node.problems, partial(parse, Keep, settings.keep))
            for index, raw in enumerate(settings.checks):
                read = partial(parse_variant, CHECK_KINDS, "kind", "check kind", raw)
                check = job.file.attempt((*key, "checks", index), node.problems, read)
                if check:
                    node.checks.append(check)
        node.problems += node.script.problems
        if job.engine and is_python(node.script.file):
            complaint = f"A Python node runs on this machine, and this job on {job.engine}. Put it in a job of its own."
            node.problems.append(node.place_in_code(1).problem(complaint))
        if not node.problems:
            _match_settings_to_code(node)
        return node

    def _find_code(self, job: Job, node: Node, files: Mapping[str, Path]) -> None:
        settings = node.settings
        own_file = node.script.file or node_file(job.name, node.name)
        origins = {own_file: node.name in files, "a template": settings.template, "a chart": settings.chart is not None}
        given = [origin for origin, present in origins.items() if present]
        if len(given) > 1:
            node.problems.append(node.place().problem(f"Node '{node.name}' has both {' and '.join(given)}. Keep one."))
        elif not given:
            meant = nearest(node.name, [*files, *(other for other in job.file.data["nodes"] if other != node.name)])
            advice = f" Did you mean '{meant}'?" if meant else ""
            problem = node.place().problem(f"Node '{node.name}' has no code: no {own_file}, template or chart.{advice}")
            node.problems.append(problem)
            if settings.checks:  # they may be meant for any node, so none may run without them
                job.problems.append(problem)
        elif settings.template in self._templates:
            node.script = self.template(settings.template, job.engine_type.dialect)
        elif settings.template:
            node.problems.append(
                node.place("template").problem(unknown("template", settings.template, self._templates))
            )
        elif settings.chart is not None:
            node.chart = job.file.attempt(
                ("nodes", node.name, "chart"), node.problems, partial(parse, Chart, settings.chart)
            )
            if node.chart:
                columns = [node.chart.x, *(node.chart.y or []), *filter(None, [node.chart.series])]
                node.script = chart_script(columns, job.engine_type.dialect)
            if settings.checks or settings.rows_from:
                node.problems.append(
                    node.place("checks").problem("A chart takes no checks. Put them on the node that it draws.")
                )


def read_job_settings(root: Path, name: str) -> Job:
    """Returns a job without its nodes, which is enough for its schedule."""
    job = Job(name, TomlFile(job_file(name)))
    JobLoader(root).read_settings(job)
    return job


def chart_script(axes: list[str], dialect: Dialect = DUCKDB) -> Script:
    columns = json.dumps(list(dict.fromkeys(axes)))
    code = (
        f"-- @input source\n-- @param columns: list<column> = {columns}\nSELECT {{{{ columns }}}} FROM {{{{ source }}}}"
    )
    return parse_script(code, "", dialect)


def _match_settings_to_code(node: Node) -> None:
    script = node.script
    settings = node.settings
    complaints = [
        (("inputs", name), unknown("input", name, script.inputs))
        for name in settings.inputs
        if name not in script.inputs
    ]
    for name in settings.params:
        if name not in script.params:
            complaints.append((("params", name), unknown("parameter", name, script.params)))
    node.problems += [node.place(*key).problem(text) for key, text in complaints]
    no_keeping = _why_no_keeping(node)
    if no_keeping:
        node.problems.append(node.place("keep").problem(no_keeping))
    what = "input" if node.is_export else "output"
    for index, check in enumerate(node.checks):
        if check.on_fail == "quarantine":
            complaint = _why_no_quarantine(node, check)
            if complaint:
                node.problems.append(node.place("checks", index, "on_fail").problem(complaint))
        if check.output and check.output not in node.checkable:
            node.problems.append(
                node.place("checks", index, "output").problem(unknown(what, check.output, node.checkable))
            )
        elif not check.output and not node.checkable:
            node.problems.append(node.place("checks", index).problem("There is no input to check."))
        elif not check.output and len(node.checkable) > 1:
            advice = f"Say which {what} this check reads, with 'output': {', '.join(node.checkable)}."
            node.problems.append(node.place("checks", index).problem(advice))


def _why_no_keeping(node: Node) -> str | None:
    if node.keep is None:
        return None
    outputs = node.script.outputs
    if node.is_export:
        return "An export has no rows of its own to keep. To fill a database's table, give its `table` a mode."
    if node.chart:
        return "A chart has no rows of its own to keep. Keep those of the node that it draws."
    if node.keep.output and node.keep.output not in outputs:
        return unknown("output", node.keep.output, outputs)
    if not node.keep.output and len(outputs) > 1:
        return f"Say which output is kept, with 'output': {', '.join(outputs)}."
    if node.new_output.lower() in map(str.lower, node.script.names):
        return f"`keep` adds the output {node.new_output}, and the node has that name already."
    return None


def _why_no_quarantine(node: Node, check: Check) -> str | None:
    if check.output in node.whole_outputs - {node.kept_output}:
        return f"{check.output} is made from the kept table, so it can't quarantine. Make it in a node below."
    if node.is_export:
        return "An export can't quarantine. Put the check on the node that it reads."
    if node.settings.rows_from:
        return "With rows_from, the rows aren't an output's, so they can't be quarantined. Unnest them in a node below."
    taken = [name for name in node.rejected if name.lower() in map(str.lower, node.script.names)]
    if not taken:
        return None
    return f"Quarantine adds the output {taken[0]}, and the node has that name already."
