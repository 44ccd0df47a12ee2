"""What the app does to a job's files. Each returns a Change that isn't applied yet, or raises BadRequest."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from querylane_tui.core.editing.changes import Change, ChangedOutside
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.job import Job, Node
from querylane_tui.core.project.layout import (
    BUILT_IN_TEMPLATES,
    MACROS,
    code_files,
    examples_file,
    files_under,
    job_file,
    name_complaint,
    node_file,
    sql_files,
    template_file,
)
from querylane_tui.core.sql.dialect import DUCKDB


def new_name_complaint(what: str, name: str, taken: Mapping[str, Any] | list[str]) -> str | None:
    if name.lower() in map(str.lower, taken):
        return f"{what} called '{name}' is already there."
    return name_complaint(what, name)


def add_job(root: Path, name: str) -> Change:
    change = Change(root, f"add job {name}")
    _create(change, job_file(name), "")
    return change


def add_node(
    root: Path, job: str, name: str, settings: Mapping[str, Any], code: str | None = None, file: str | None = None
) -> Change:
    """Without `file`, the code is SQL, and goes into the job's own folder."""
    change = Change(root, f"add {name}")
    if code is not None:
        _create(change, file or node_file(job, name), code)
    with change.toml(job_file(job)) as toml:
        if toml.get(("nodes", name)) is not None:
            raise ChangedOutside(job_file(job))
        toml.update(("nodes", name), {key: value for key, value in settings.items() if key != "checks"})
        for check in settings.get("checks", []):
            toml.append(("nodes", name, "checks"), check)
    return change


def add_readers(root: Path, job: str, paths: Mapping[str, str]) -> Change:
    """Adds a node for each file. `paths` is by the nodes' names."""
    change = Change(root, f"add {', '.join(paths)}")
    with change.toml(job_file(job)) as toml:
        for name, path in paths.items():
            if toml.get(("nodes", name)) is not None:
                raise ChangedOutside(job_file(job))
            toml.update(("nodes", name), {"template": "read_file", "params": {"path": path}})
    return change


def add_macro(root: Path, name: str) -> Change:
    change = Change(root, f"add the macro {name}")
    _create(
        change,
        f"{MACROS}/{name}.sql",
        f"CREATE MACRO {DUCKDB.readable_name(name.replace('-', '_'))}(value) AS value;\n",
    )
    return change


def duplicate_node(root: Path, job: Job, node: Node, name: str) -> Change:
    if not node.has_own_code:
        return add_node(root, job.name, name, node.table)
    return add_node(root, job.name, name, node.table, Change(root).read(node.script.file), _file_beside(node, name))


def _file_beside(node: Node, name: str) -> str:
    return PurePosixPath(node.script.file).with_stem(name).as_posix()


def delete_node(root: Path, job: Job, node: Node) -> Change:
    change = Change(root, f"delete {node.name}")
    if node.has_own_code:
        change.write(node.script.file, None)
    _move(change, examples_file(job.name, node.name), None)
    with change.toml(job.file.name) as toml:
        toml.remove(("nodes", node.name))
    if len(job.nodes) == 1:
        change.write(job.file.name, change.read(job.file.name) or "")  # the job outlives its last node
    return change


def rename_node(root: Path, job: Job, node: Node, name: str, every_job: Iterable[Job] = ()) -> Change:
    change = Change(root, f"rename {node.name}")
    if node.has_own_code:
        _move(change, node.script.file, _file_beside(node, name))
    _move(change, examples_file(job.name, node.name), examples_file(job.name, name))

    def renamed(owner: Job, reference: str) -> str:
        path, dot, output = reference.partition(".")
        if path == f"{job.name}/{node.name}":
            return f"{job.name}/{name}{dot}{output}"
        if path == node.name and owner.name == job.name:
            return name + dot + output
        return reference

    for each in {other.name: other for other in (*every_job, job)}.values():
        _rewire(change, each, renamed)
    with change.toml(job.file.name) as toml:
        for other in (other for other in job.nodes.values() if node.name in other.after):
            toml.set(("nodes", other.name, "after"), [name if each == node.name else each for each in other.after])
        toml.rename("nodes", node.name, name)
    return change


def _rewire(change: Change, job: Job, renamed: Callable[[Job, str], str]) -> None:
    for node in job.nodes.values():
        by_their_names = [(name, ("inputs", name)) for name in node.script.inputs if name not in node.settings.inputs]
        for reference, key in (*by_their_names, *node.references()):
            if renamed(job, reference) != reference:
                with change.toml(job.file.name) as toml:
                    toml.set(("nodes", node.name, *key), renamed(job, reference))


def move_job(root: Path, job: str, name: str | None, every_job: Iterable[Job] = ()) -> Change:
    """Renames a job, also where others name it or, without a name, deletes it. Data files stay."""
    change = Change(root, f"{'rename' if name else 'delete'} job {job}")

    def renamed(owner: Job, reference: str) -> str:
        if reference.startswith(f"{job}/"):
            return f"{name}{reference.removeprefix(job)}"
        return reference

    for other in every_job if name else ():
        _rewire(change, other, renamed)
        leaders = other.schedule.after if other.schedule else None
        if leaders and job in leaders:
            with change.toml(other.file.name) as toml:
                toml.set(("schedule", "after"), [name if each == job else each for each in leaders])
    own_files = {
        "jobs": [*code_files(root, job), root / job_file(job)],
        "tests": list(files_under(root / "tests" / job, [".toml"])),
    }
    for top, paths in own_files.items():
        for path in paths:
            inside = path.relative_to(root / top / job).as_posix()
            _move(change, f"{top}/{job}/{inside}", name and f"{top}/{name}/{inside}")
    return change


def configure_node(root: Path, job: Job, node: Node, settings: Mapping[str, Any]) -> Change:
    """Sets keys of the node's table. None removes one."""
    change = Change(root, f"change {node.name}")
    with change.toml(job.file.name) as toml:
        for key in settings:
            if toml.get(("nodes", node.name, key)) != node.table.get(key):
                raise ChangedOutside(job.file.name)
        toml.update(("nodes", node.name), settings)
    return change


def add_checks(root: Path, job: Job, node: Node, checks: Sequence[Mapping[str, Any]]) -> Change:
    change = Change(root, "add checks")
    with change.toml(job.file.name) as toml:
        for check in checks:
            toml.append(("nodes", node.name, "checks"), check)
    return change


def set_check(
    root: Path, job: Job, node: Node, index: int | None, check: Mapping[str, Any] | None, rows_from: str | None
) -> Change:
    """Adds a check (no index), replaces one, or removes one (no check)."""
    if rows_from == node.table.get("rows_from"):
        moved = {}
    else:
        moved = {"rows_from": rows_from}
    change = configure_node(root, job, node, moved)
    key = ("nodes", node.name, "checks")
    with change.toml(job.file.name) as toml:
        if index is not None and toml.get((*key, index)) != node.check_tables[index]:
            raise ChangedOutside(job.file.name)
        if index is None:
            change.summary = "add a check"
            if check is not None:
                toml.append(key, check)
        elif check is None:
            change.summary = "delete a check"
            toml.remove((*key, index))
        else:
            change.summary = "change a check"
            toml.set((*key, index), dict(check))
    return change


def set_schedule(root: Path, job: Job, schedule: Mapping[str, Any] | None) -> Change:
    change = Change(root, f"change the schedule of {job.name}")
    with change.toml(job.file.name) as toml:
        if toml.get(("schedule",)) != job.file.data.get("schedule"):
            raise ChangedOutside(job.file.name)
        if schedule is None:
            toml.remove(("schedule",))
        else:
            toml.update(("schedule",), dict.fromkeys(toml.get(("schedule",)) or ()) | dict(schedule))
    return change


def detach_template(root: Path, job: Job, node: Node) -> Change:
    change = configure_node(root, job, node, {"template": None})
    change.summary = f"detach {node.name}"
    _create(change, node_file(job.name, node.name), code_of(root, node))
    return change


def link_template(root: Path, job: Job, node: Node, template: str, settings: Mapping[str, Any]) -> Change:
    """Links a node to a template, and removes its own code.

    If no template has that name, that code becomes the template.
    """
    change = configure_node(root, job, node, {"template": template, **settings})
    change.summary = f"link {node.name} to {template}"
    if template not in sql_files(root / "templates") | sql_files(BUILT_IN_TEMPLATES):
        _create(change, template_file(template), code_of(root, node))
    if node.has_own_code:
        change.write(node.script.file, None)
    return change


def code_of(root: Path, node: Node) -> str:
    if node.script.file:
        return Change(root).read(node.script.file) or ""
    built_in = sql_files(BUILT_IN_TEMPLATES).get(node.settings.template or "")
    if not built_in:
        return ""
    return built_in.read_text()


def _create(change: Change, name: str, text: str) -> None:
    if change.read(name) is not None:
        raise BadRequest(f"{name} is already there.")
    change.write(name, text)


def _move(change: Change, old: str, new: str | None) -> None:
    """Moves a file, if it is there. Without a new name, it deletes the file."""
    text = change.read(old)
    if text is None:
        return
    if new:
        _create(change, new, text)
    change.write(old, None)
