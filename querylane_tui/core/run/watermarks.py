"""How far a node's rows take its watermarks."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from querylane_tui.core.engines.base import Session
from querylane_tui.core.gates.check import rejected_name
from querylane_tui.core.problems import NodeError, unknown
from querylane_tui.core.project.arguments import value_of
from querylane_tui.core.project.job import Node
from querylane_tui.core.sql.parameters import Param
from querylane_tui.store.progress import Watermark
from querylane_tui.store.records import Output


def next_watermark(
    session: Session, node: Node, param: Param, outputs: Mapping[str, Output], now: Any
) -> Watermark | None:
    """None if it stays. Raises NodeError."""
    column, mark = param.argument or "", None
    tables = [_output_of(node, param, outputs)]
    # Quarantined rows have been dealt with, unless it may be this very value that is wrong with them.
    is_suspect = any(check.on_fail == "quarantine" and check.mentions(column) for check in node.checks)
    if rejected_name(tables[0]) in outputs and not is_suspect:
        tables.append(rejected_name(tables[0]))
    for table in tables:
        if found := session.greatest(table, column, now):
            mark = Watermark(column, *found)
            try:
                if mark.kind == "text" and re.match(r"\d{4}-\d\d-\d\d", str(now)):
                    datetime.fromisoformat(mark.text)
                now = value_of(mark)
            except ValueError:
                raise NodeError(
                    f"The greatest {column} is {mark.text}, which can't follow {now} as a watermark."
                ) from None
    return mark


def _output_of(node: Node, param: Param, outputs: Mapping[str, Output]) -> str:
    column = (param.argument or "").lower()
    columns = {name: [each.name.lower() for each in outputs[name].columns] for name in node.script.outputs}
    having = [name for name, names in columns.items() if column in names]
    if not having:
        known = [name for names in columns.values() for name in names]
        raise NodeError(f"The watermark needs it in an output. {unknown('column', param.argument or '', known)}")
    using = [
        block.name
        for block in node.script.blocks
        if block.role == "output"
        and block.name in having
        and any(token.kind == "ref" and token.name == param.name for token in block.tokens)
    ]
    rivals = [
        each
        for each in node.script.params.values()
        if each.type == "watermark" and (each.argument or "").lower() == column
    ]
    if using[1:] or (not using and having[1:] and rivals[1:]):
        raise NodeError(
            f"{param.name} could follow {' or '.join(using or having)}. Give each its own watermark, and use it in that query."
        )
    return (using or having)[0]
