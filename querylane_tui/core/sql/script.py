"""A node's file, as its directives describe it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from msgspec import Struct

from querylane_tui.core.problems import Problem
from querylane_tui.core.sql.dialect import DUCKDB, Dialect
from querylane_tui.core.sql.node_kinds import TRANSFORM, NodeKind
from querylane_tui.core.sql.parameters import Param
from querylane_tui.core.sql.scanner import Token

BUILT_IN_NAMES = ("run_date", "environment")
VARIABLE = "var."
BARE_OUTPUT = "result"
MESSAGE_EXAMPLE = "SELECT 'warning' AS level, 'some text' AS message"


@dataclass
class Block:
    """One statement and the directive above it."""

    role: Literal["output", "write", "message", "test"]
    name: str
    """The name of an output or a test. A message block has its number, from 1."""
    line: int
    severity: Literal["error", "warning"] = "error"
    connection: str | None = None
    """For an output that runs in a database's own dialect, the parameter that names the connection."""
    tokens: list[Token] = field(default_factory=list)
    is_python: bool = False
    """Whether the node's function makes these rows. The tokens are then a ref for each name that it is given."""

    @property
    def origin(self) -> str:
        return f"{self.role}:{self.name}"

    @property
    def title(self) -> str:
        if self.role == "message":
            return f"Message block {self.name}"
        if self.role == "write":
            return "The write"
        return f"{self.role.capitalize()} {self.name}"


class Program(Struct, frozen=True):
    """The code of a Python node."""

    file: str
    text: str
    line: int
    """That of `def run`."""
    arguments: tuple[str, ...]
    """The names that `run` is given."""
    outputs: tuple[str, ...]
    emits_messages: bool


@dataclass
class Script:
    file: str
    dialect: Dialect = DUCKDB
    kind: NodeKind = TRANSFORM
    label: str = ""
    description: str = ""
    inputs: dict[str, int] = field(default_factory=dict)
    """The line on which each input is declared, by name."""
    params: dict[str, Param] = field(default_factory=dict)
    blocks: list[Block] = field(default_factory=list)
    code: str = ""
    """The text without its label and description. A result is stale when this changes."""
    problems: list[Problem] = field(default_factory=list)
    program: Program | None = None
    modules: dict[str, str] = field(default_factory=dict)
    """For a Python node, the text of each file of the project that it imports, by its path."""

    @property
    def outputs(self) -> list[str]:
        return [block.name for block in self.blocks if block.role == "output"]

    @property
    def names(self) -> list[str]:
        return [*self.inputs, *self.params, *self.outputs]

    def param_of(self, token: Token) -> Param | None:
        """Returns the parameter that a `{{ name }}` token stands for, if it is one."""
        if token.kind != "ref":
            return None
        return self.params.get(token.name)

    def built_in(self, token: Token) -> tuple[str, str] | None:
        """Returns the name and date format of a `{{ run_date:%Y }}`, `{{ environment }}` or `{{ var.name }}`.

        Returns None for any other token, and where the node declares that name itself.
        """
        if token.kind != "ref":
            return None
        name, _, format = (part.strip() for part in token.name.partition(":"))
        if not (name in BUILT_IN_NAMES or name.startswith(VARIABLE)) or name in self.names:
            return None
        if format and name != "run_date":
            return None
        return name, format

    @cached_property
    def built_ins_used(self) -> set[str]:
        refs = (token for block in self.blocks for token in block.tokens if token.kind == "ref")
        return {name for name, _ in filter(None, map(self.built_in, refs))}

    def outputs_visible_to(self, block: Block) -> list[str]:
        """An output reads the outputs above it; a message or a test reads them all."""
        outputs = self.outputs
        if block.role == "output":
            return outputs[: outputs.index(block.name)]
        return outputs

    def complain(self, line: int, text: str) -> None:
        self.problems.append(Problem(self.file, line, text))
