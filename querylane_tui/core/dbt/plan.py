"""The job that an import is making."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from querylane_tui.core.dbt.compiled_sql import EPHEMERAL, Words, words_of
from querylane_tui.core.dbt.manifest import DbtNode
from querylane_tui.core.sql.script import BARE_OUTPUT, BUILT_IN_NAMES

LEFT_FOLDER = "_left"


@dataclass(eq=False)
class PlannedNode:
    origin: DbtNode
    name: str
    folder: str
    directives: list[str] = field(default_factory=list)
    inputs: dict[str, "PlannedNode"] = field(default_factory=dict)
    referred: list["PlannedNode"] = field(default_factory=list)
    code: str = ""
    table: dict[str, Any] = field(default_factory=dict)
    """Its table in `job.toml`, apart from inputs and checks."""
    checks: list[dict[str, Any]] = field(default_factory=list)
    examples: list[str] = field(default_factory=list)
    """Each as the TOML of its table."""
    output: str = BARE_OUTPUT
    """The output that stands for dbt's relation."""
    is_left: bool = False
    """Whether it can't run as it is, and so goes into a folder that isn't read."""

    @property
    def is_python(self) -> bool:
        return self.origin.language == "python"

    @property
    def reference(self) -> str:
        if self.output == BARE_OUTPUT:
            return self.name
        return f"{self.name}.{self.output}"

    @property
    def file(self) -> str:
        """Its path in the job's folder."""
        name = f"{self.name}.py" if self.is_python else f"{self.name}.sql"
        return PurePosixPath(LEFT_FOLDER if self.is_left else "", self.folder, name).as_posix()

    def input_for(self, other: "PlannedNode") -> str:
        """An input has the name of dbt's table, by which the SQL may qualify its columns."""
        if other is self:
            return self.output
        for name, source in self.inputs.items():
            if source is other:
                return name
        taken = [*self.inputs, *BUILT_IN_NAMES, BARE_OUTPUT, "kept", "snapshot", "path", "table"]
        name = free_name(other.origin.table_name, taken)
        self.inputs[name] = other
        return name

    def ancestors(self) -> set["PlannedNode"]:
        found: set[PlannedNode] = set()
        pending = [self]
        while pending:
            node = pending.pop()
            new = {*node.inputs.values(), *node.referred} - found
            found |= new
            pending += new
        return found


@dataclass
class Plan:
    nodes: dict[str, PlannedNode] = field(default_factory=dict)
    """By dbt's id. A source that is one of the project's seeds has that seed's node."""
    relations: dict[Words, str] = field(default_factory=dict)
    connections: dict[str, dict[str, Any]] = field(default_factory=dict)
    variables: dict[str, Any] = field(default_factory=dict)
    seeds: dict[str, Path] = field(default_factory=dict)
    """The files to copy, by their path in the new project."""
    remarks: list[str] = field(default_factory=list)
    """What wasn't carried over."""
    tests: int = 0

    @property
    def distinct_nodes(self) -> list[PlannedNode]:
        return list(dict.fromkeys(self.nodes.values()))

    def add(self, origin: DbtNode, folders: Collection[str]) -> PlannedNode:
        wish = origin.name if origin.version is None else f"{origin.name}_v{origin.version}"
        taken = [node.name for node in self.nodes.values()]
        if origin.source_name and wish in taken:
            wish = f"{origin.source_name}_{wish}"
        node = PlannedNode(origin, free_name(wish, taken), "/".join(map(plain_name, folders)))
        self.nodes[origin.unique_id] = node
        if origin.config.get("materialized") == "ephemeral":
            for name in (origin.name, origin.table_name):
                self.relations[words_of(EPHEMERAL + name)] = origin.unique_id
        elif origin.relation_name:
            self.relations[words_of(origin.relation_name)] = origin.unique_id
        return node

    def remark(self, origin: DbtNode, text: str) -> None:
        self.remarks.append(f"{origin.original_file_path or origin.unique_id}: {origin.name} {text}")

    def leave(self, node: PlannedNode, why: str) -> None:
        node.is_left = True
        self.remark(node.origin, f"was left out, since {why}")


def plain_name(wish: str) -> str:
    """Returns a name that serves for a node, an input and a folder. One that starts with `_` wouldn't be read."""
    name = re.sub(r"\W", "_", wish, flags=re.ASCII).lstrip("_")[:90]
    if not name[:1].isalpha():
        return f"n{name}"
    return name


def free_name(wish: str, taken: Collection[str]) -> str:
    name = plain_name(wish)
    in_lower_case = set(map(str.lower, taken))
    number = 1
    while name.lower() in in_lower_case:
        number += 1
        name = f"{plain_name(wish)}_{number}"
    return name
