"""Traces rows in a sandbox, and reads all that it finds."""

import json
from contextlib import closing

from querylane_tui.core.trace.tracing import Start, Trace


def trace(box, target, where, *, job="main", run=None, is_upward=True):
    """Returns the findings by name. Each also has `every_row`."""
    node, _, output = target.partition(".")
    history = box.store.history
    execution = history.execution(run, node) if run else history.published("dev", job, node)
    start = Start(job, node, output or next(iter(execution.report.outputs)), execution, where)
    with closing(Trace(start, box.project.environment(), box.store, is_upward=is_upward)) as tracing:
        by_name = {}
        for each in tracing.findings():
            each.every_row = by_name[each.name].every_row if each.name in by_name else []
            if each.table:
                with closing(tracing.results.browse(each.table)) as table:
                    each.every_row += [json.loads(row) for rows in table.json_rows() for row in rows]
            by_name[each.name] = each
    return by_name


def ids(traced):
    return sorted(row["id"] for row in traced.every_row)
