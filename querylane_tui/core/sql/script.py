"""A node's SQL file, as its directives describe it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from querylane_tui.core.problems import Problem
from querylane_tui.core.sql.dialect import DUCKDB, Dialect
from querylane_tui.core.sql.parameters import Param
from querylane_tui.core.sql.scanner import Token

NodeKind = Literal["source", "transform", "export"]
BUILT_IN_NAMES = ("run_date", "environment")
BARE_OUTPUT = "result"
MESSAGE_EXAMPLE = "SELECT 'warning' AS level, 'some text' AS message"


@dataclass
class Block:
    """One statement and the directive above it."""

    role: Literal["output", "write", "message", "test"]
    name: str
    """For a message block, its number from 1."""
    line: int
    severity: Literal["error", "warning"] = "error"
    connection: str | None = None
    """The connection parameter, for an output that runs there in that database's own dialect."""
    tokens: list[Token] = field(default_factory=list)

    @property
    def origin(self) -> str:
        return f"{self.role}:{self.name}"

    @property
    def title(self) -> str:
        return {"message": f"Message block {self.name}", "write": "The write"}.get(
            self.role, f"{self.role.capitalize()} {self.name}"
        )


@dataclass
class Script:
    file: str
    dialect: Dialect = DUCKDB
    kind: NodeKind = "transform"
    label: str = ""
    description: str = ""
    inputs: dict[str, int] = field(default_factory=dict)
    """Each input's name and line."""
    params: dict[str, Param] = field(default_factory=dict)
    blocks: list[Block] = field(default_factory=list)
    code: str = ""
    """The text without what only labels it: the part that a result depends on."""
    problems: list[Problem] = field(default_factory=list)

    @property
    def outputs(self) -> list[str]:
        return [block.name for block in self.blocks if block.role == "output"]

    @property
    def names(self) -> list[str]:
        return [*self.inputs, *self.params, *self.outputs]

    def built_in(self, token: Token) -> tuple[str, str] | None:
        """The name and date format of a `{{ run_date:%Y }}` or `{{ environment }}`, unless the node has its own of that name."""
        name, _, format = (part.strip() for part in token.name.partition(":"))
        is_one = (
            token.kind == "ref"
            and name in BUILT_IN_NAMES
            and name not in self.names
            and (name == "run_date" or not format)
        )
        return (name, format) if is_one else None

    @cached_property
    def built_ins_used(self) -> set[str]:
        return {
            found[0]
            for block in self.blocks
            for token in block.tokens
            if token.kind == "ref" and (found := self.built_in(token))
        }

    def outputs_visible_to(self, block: Block) -> list[str]:
        """An output reads the outputs above it; a message or a test reads them all."""
        outputs = self.outputs
        return outputs[: outputs.index(block.name)] if block.role == "output" else outputs

    def complain(self, line: int, text: str) -> None:
        self.problems.append(Problem(self.file, line, text))
