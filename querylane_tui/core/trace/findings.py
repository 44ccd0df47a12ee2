"""What a trace has found."""

from dataclasses import dataclass, field
from typing import Any

from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.wording import counted
from querylane_tui.store.records import Execution, Row


@dataclass
class Traced:
    """The rows of one output, as one run made it, that a trace has reached."""

    job: str
    node: str
    output: str
    """It is empty where the node has no other."""
    run: int
    depth: int
    """How many nodes lie between it and the start."""
    rows: int = 0
    samples: list[Row] = field(default_factory=list)
    table: StoredTable | None = None
    """It has all the rows, for as long as the trace is open."""
    why: str = ""
    """Why there may be other rows too. It is empty if there are none."""
    remark: str = ""
    """Where the rows came from, or what became of them."""
    execution: Execution | None = None

    @property
    def name(self) -> str:
        return f"{self.job}/{self.node}{'.' if self.output else ''}{self.output}"

    @property
    def summary(self) -> str:
        if not self.why:
            return counted(self.rows, "row")
        known = f"At least {counted(self.rows, 'row')}" if self.rows else "Can't tell"
        return f"{known}: {self.why}"


def as_json(found: list[Traced]) -> dict[str, Any]:
    """Several runs may have loaded a kept table's rows, and each had its own input."""
    nodes: dict[str, dict[str, Any]] = {}
    for each in found:
        node = nodes.setdefault(
            each.name, {"exact": True, "rows": 0, "samples": [], "why": None, "runs": [], "remark": None}
        )
        node["exact"] &= not each.why
        node["rows"] += each.rows
        node["samples"] += each.samples
        node["why"] = node["why"] or each.why or None
        node["runs"] += [each.run] if each.run else []
        if each.remark not in (node["remark"] or ""):
            node["remark"] = " ".join(filter(None, [node["remark"], each.remark]))
    return {"nodes": nodes}
