"""After a node's rename, gives its readers' SQL the new name, and keeps their results valid."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from functools import partial

from msgspec.structs import replace

from querylane_tui.core.editing.changes import Change
from querylane_tui.core.project.arguments import resolve_arguments
from querylane_tui.core.project.job import Job, Node
from querylane_tui.core.project.layout import examples_file
from querylane_tui.core.project.project import Environment
from querylane_tui.core.run.planning.staleness import NodeState, digests_of
from querylane_tui.core.sql.script import BUILT_IN_NAMES
from querylane_tui.core.sql.structure import unquoted
from querylane_tui.store.records import Basis
from querylane_tui.store.state import Store

_WITH_NAMES_OF_NODES = ("code", "inputs", "checks")


def rename_input(change: Change, job: Job, reader: Node, state: NodeState, old: str, new: str) -> None:
    """Renames an input that `job.toml` has wired to its new name. Where that could change the query, it stays wired."""
    outputs = state.published.report.outputs.values() if state.published else ()
    # An expression without an alias is named by its text.
    names_a_column = any(
        old in each.name and not each.name.isidentifier() for output in outputs for each in output.columns
    )
    is_in_a_param = any(param.argument == old for param in reader.script.params.values())
    if not reader.has_own_code or reader.script.program or names_a_column or is_in_a_param:
        return
    code = _with_the_new_name(change.read(reader.script.file) or "", reader, old, new)
    file = examples_file(job.name, reader.name)
    examples = _examples_with_the_new_name(change.read(file) or "", old, new)
    if code is None or examples is None:
        return
    change.write(reader.script.file, code)
    if examples:
        change.write(file, examples)
    with change.toml(job.file.name) as toml:
        key = ("nodes", reader.name)
        inputs = {new if name == old else name: source for name, source in toml.get((*key, "inputs")).items()}
        toml.update(
            key, {"inputs": {name: each for name, each in inputs.items() if (name, each) != (new, new)} or None}
        )
        for index, check in enumerate(reader.checks):
            if reader.is_export and check.output == old:
                toml.set((*key, "checks", index, "output"), new)


def _with_the_new_name(text: str, reader: Node, old: str, new: str) -> str | None:
    tokens = list(reader.script.dialect.scan(text))
    code = [token for token in tokens if token.is_code]
    qualifiers = set()
    before_bare_names = []
    taken = {name.lower() for name in (*reader.script.names, *BUILT_IN_NAMES)}
    for before, token, after in zip(code, code[1:], [*code[2:], code[0]], strict=False):
        if token.kind not in ("word", "quoted") or before.text == ".":
            continue
        taken.add(unquoted(token).lower())
        if unquoted(token).lower() == old.lower() and after.text == ".":
            qualifiers.add(token)
        elif unquoted(token).lower() == old.lower():
            before_bare_names.append(before.keyword)
    # A bare name is an alias of something else, or stands for the input's whole row.
    is_in_doubt = before_bare_names and (qualifiers or "AS" not in before_bare_names)
    if is_in_doubt or new.lower() in taken or not new.isidentifier():
        return None
    parts = []
    for token in tokens:
        if token in qualifiers:
            parts.append(reader.script.dialect.readable_name(new))
        elif token.kind == "ref" and token.name == old:
            parts.append(token.text.replace(old, new))
        elif token.kind == "comment":
            parts.append(re.sub(rf"^(--+\s*@\s*input\s+){old}\b", rf"\g<1>{new}", token.text))
        else:
            parts.append(token.text)
    return "".join(parts)


def _examples_with_the_new_name(text: str, old: str, new: str) -> str | None:
    renamed = re.sub(rf"\b(given|types)\.{old}\b", rf"\1.{new}", text)
    try:
        examples = tomllib.loads(renamed).get("example", [])
        is_left = any(old in each.get(key, ()) for each in examples for key in ("given", "types"))
    except (tomllib.TOMLDecodeError, AttributeError, TypeError):
        return None
    return None if is_left else renamed


def keep_results_valid(pairs: Iterable[tuple[str, Node, Node]], environment: Environment, store: Store) -> None:
    """Takes each node's job, and the node before and after a rename above it. Its results then count as the latter's."""
    for job, before, after in pairs:
        old, new = (_marks_of(node, environment, store) for node in (before, after))
        if old != new and len(old) == len(new):
            store.history.rewrite_bases(job, after.name, partial(_renamed, dict(zip(old, new, strict=True))))


def _marks_of(node: Node, environment: Environment, store: Store) -> list[str]:
    digests = digests_of(node, resolve_arguments(node, environment), store.digest_key, with_files=False)
    labels = [source.label for source in node.read_tables.values()]
    return [*(digests[name] or "" for name in _WITH_NAMES_OF_NODES), *node.parents, *node.foreign_parents, *labels]


def _renamed(marks: Mapping[str, str], basis: Basis) -> Basis:
    return replace(
        basis,
        digests={name: digest and marks.get(digest, digest) for name, digest in basis.digests.items()},
        parents={marks.get(name, name): run for name, run in basis.parents.items()},
        inputs={marks.get(label, label): rows for label, rows in basis.inputs.items()},
    )
