"""Plans the new project, and writes it whole or not at all."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from querylane_tui.core.analysis.validating import validate
from querylane_tui.core.dbt.compiled_sql import words_of
from querylane_tui.core.dbt.data_tests import add_test
from querylane_tui.core.dbt.manifest import MAKES_ROWS, DbtNode, Manifest, read_manifest
from querylane_tui.core.dbt.models import make_model
from querylane_tui.core.dbt.plan import LEFT_FOLDER, Plan, PlannedNode, plain_name
from querylane_tui.core.dbt.sources import SourceMaker
from querylane_tui.core.dbt.unit_tests import add_unit_tests
from querylane_tui.core.dbt.variables import carry_over_variables
from querylane_tui.core.editing.formatting import format_statements
from querylane_tui.core.editing.toml_editor import as_toml, dotted
from querylane_tui.core.engines.registry import LOCAL_ENGINE
from querylane_tui.core.problems import BadRequest, Problem
from querylane_tui.core.project.layout import PROJECT_FILE, examples_file, job_file
from querylane_tui.core.project.project import load_project
from querylane_tui.core.sql.dialect import DUCKDB

_MOST_ADDED_LINES = 5


@dataclass(frozen=True)
class Imported:
    job: str
    nodes: list[PlannedNode]
    """With those that were left out."""
    tests: int
    remarks: list[str]
    """What wasn't carried over."""
    problems: list[Problem]
    """What `validate` finds in the new project."""


def import_project(dbt_folder: Path, manifest_file: Path, target: Path) -> Imported:
    """Raises BadRequest or InvalidProject, and then has written nothing."""
    target = target.resolve()
    if target.exists() and any(each.name != ".git" for each in target.iterdir()):
        raise BadRequest(f"{target} isn't empty. Name a new folder, so that nothing is overwritten.")
    manifest = read_manifest(manifest_file)
    job = plain_name(manifest.metadata.project_name or "main")
    plan = _plan(manifest, dbt_folder.resolve(), target)
    _write(plan, job, target)
    found = validate(load_project(target).environment(), None, look_outside=True)
    return Imported(job, plan.distinct_nodes, plan.tests, plan.remarks, found.problems)


def _plan(manifest: Manifest, dbt_folder: Path, target: Path) -> Plan:
    plan = Plan()
    for origin in (each for each in manifest.nodes.values() if each.resource_type in MAKES_ROWS):
        plan.add(origin, _folders_of(origin, manifest))
    for id, source in manifest.sources.items():
        same = plan.relations.get(words_of(source.relation_name or ""))
        if same:
            plan.nodes[id] = plan.nodes[same]
        else:
            plan.add(source, ["sources"])
    sources = SourceMaker(plan, dbt_folder, target)
    for node in plan.distinct_nodes:
        match node.origin.resource_type:
            case "seed":
                sources.seed(node)
            case "source":
                sources.source(node)
            case _:
                make_model(node, plan, manifest)
                if not node.is_python:
                    sources.files_in_a_model(node)
    carry_over_variables(plan, manifest)
    _format_what_macros_wrote(plan)
    _leave_what_reads_left_nodes(plan)
    add_unit_tests(plan, manifest, dbt_folder)
    for test in (each for each in manifest.nodes.values() if each.resource_type == "test"):
        add_test(test, plan)
    plan.remarks += _without_a_counterpart(manifest)
    return plan


def _format_what_macros_wrote(plan: Plan) -> None:
    """A macro may give each word a line. SQL that a person has laid out stays as it is."""
    with closing(LOCAL_ENGINE.inspector(None)) as inspector:
        for node in plan.distinct_nodes:
            written = node.origin.raw_code
            if written and not node.is_python and node.code.count("\n") > written.count("\n") + _MOST_ADDED_LINES:
                node.code = format_statements(node.code, DUCKDB, inspector).text


def _folders_of(origin: DbtNode, manifest: Manifest) -> list[str]:
    folders = list(PurePosixPath(origin.path.replace("\\", "/")).parts[:-1])
    if origin.resource_type != "model":
        folders = [f"{origin.resource_type}s"]
    if origin.package_name != (manifest.metadata.project_name or origin.package_name):
        folders.insert(0, origin.package_name)
    return folders


def _leave_what_reads_left_nodes(plan: Plan) -> None:
    left = {node for node in plan.distinct_nodes if node.is_left}
    for node in plan.distinct_nodes if left else ():
        needed = sorted(each.name for each in node.ancestors() & left)
        if needed and not node.is_left:
            plan.leave(node, f"it needs {', '.join(needed)}.")


def _without_a_counterpart(manifest: Manifest) -> Iterator[str]:
    others: dict[str, list[str]] = {
        "exposure": list(manifest.exposures),
        "metric": list(manifest.metrics),
        "semantic model": list(manifest.semantic_models),
        "saved query": list(manifest.saved_queries),
        "function": list(manifest.functions),
    }
    for id, node in manifest.nodes.items():
        if node.resource_type not in (*MAKES_ROWS, "test"):
            others.setdefault(node.resource_type.replace("operation", "hook of the run"), []).append(id)
    for what, ids in others.items():
        if ids:
            yield f"Not imported, each {what}: {', '.join(id.rpartition('.')[2] for id in ids)}."


def _write(plan: Plan, job: str, target: Path) -> None:
    nodes = plan.distinct_nodes
    left = [node for node in nodes if node.is_left]
    files = {f"jobs/{job}/{node.file}": _code_of(node) for node in nodes}
    files[job_file(job)] = _settings_of([node for node in nodes if not node.is_left])
    files |= {examples_file(job, node.name): "\n\n".join(node.examples) + "\n" for node in nodes if node.examples}
    if left:
        files[f"jobs/{job}/{LEFT_FOLDER}/nodes.toml"] = _settings_of(left)
    tables = [f"name = {as_toml(job)}"]
    if plan.variables:
        tables.append(
            "\n".join(["[variables]", *(f"{name} = {as_toml(each)}" for name, each in plan.variables.items())])
        )
    tables += [_table(("connections", name), settings) for name, settings in plan.connections.items()]
    files[PROJECT_FILE] = "\n\n".join(tables) + "\n"
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".querylane-import-", dir=target) as folder:
        draft = Path(folder)
        for name in (*files, *plan.seeds):
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (draft / name).write_text(text, encoding="utf-8", errors="replace")
        for name, seed in plan.seeds.items():
            shutil.copyfile(seed, draft / name)
        # The project file goes last, so that a half-written folder isn't a project.
        for each in sorted(draft.iterdir(), key=lambda each: each.name == PROJECT_FILE):
            each.rename(target / each.name)


def _code_of(node: PlannedNode) -> str:
    sign = "#" if node.is_python else "--"
    description = [
        f"description {line.strip()}" for line in (node.origin.description or "").splitlines() if line.strip()
    ]
    directives = [*description, *node.directives, *(f"input {name}" for name in node.inputs)]
    return "".join(f"{sign} @{directive}\n" for directive in directives) + node.code + "\n"


def _settings_of(nodes: Sequence[PlannedNode]) -> str:
    tables = []
    for node in nodes:
        inputs = {name: source.reference for name, source in node.inputs.items() if source.reference != name}
        settings = {"tags": node.origin.tags, "inputs": inputs, **node.table}
        described = {
            column.name: " ".join((column.description or "").split()) for column in node.origin.columns.values()
        }
        text = _table(("nodes", node.name), settings)
        if node.checks:
            text += "\nchecks = [\n" + "".join(f"  {as_toml(check)},\n" for check in node.checks) + "]"
        tables.append(text)
        if any(described.values()):
            tables.append(_table(("nodes", node.name, "columns"), described))
    return "\n\n".join(tables) + "\n"


def _table(key: tuple[str, ...], settings: Mapping[str, Any]) -> str:
    lines = [f"{dotted((name,))} = {as_toml(value)}" for name, value in settings.items() if value]
    return "\n".join([f"[{dotted(key)}]", *lines])
