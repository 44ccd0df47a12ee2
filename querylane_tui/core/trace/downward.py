"""From some rows to those below that have a part of them, or to the node that dropped them."""

from collections.abc import Iterator
from dataclasses import replace

from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.trace.findings import Traced
from querylane_tui.core.trace.hop import CannotFollow
from querylane_tui.core.trace.walk import Spot, Walk

_START = "#start"


def trace_downward(walk: Walk, run: int | None) -> None:
    """Goes on from the outputs that the walk has reached, into this run's results or else the published ones.

    Raises NodeError or Cancelled.
    """
    for spot, traced in walk.visits(is_upward=False):
        if not (traced.rows or traced.why):
            traced.remark = "They end here: no row of it has a part of them."
            continue
        exports = []
        for reader in _readers_of(walk, spot, run):
            if reader.node.is_export:
                exports.append(reader.node.name)
            elif traced.table:
                _through(walk, spot, traced, traced.table, reader)
            else:
                walk.reach(reader, traced.depth + 1, why=traced.why)
        if exports and traced.rows:
            traced.remark = f"The export {' and '.join(exports)} reads them."


def _readers_of(walk: Walk, spot: Spot, run: int | None) -> Iterator[Spot]:
    """Yields each output whose query reads this one, and each export that does."""
    history = walk.store.history
    for job in walk.jobs.values():
        name = spot.node.name if job is spot.job else f"{spot.job.name}/{spot.node.name}"
        for node in job.nodes.values():
            reads_it = any((each.node, each.output) == (name, spot.output) for each in node.all_inputs.values())
            if node is spot.node:
                execution = spot.execution
            elif reads_it:
                of_the_run = history.execution(run, node.name) if run and job.name == walk.found[0].job else None
                is_whole = of_the_run and of_the_run.report.outputs
                execution = of_the_run if is_whole else history.published(walk.environment.name, job.name, node.name)
            else:
                continue
            if node.is_export:
                yield Spot(job, node, "", execution)
            readers = (Spot(job, node, output, execution) for output in node.script.outputs)
            yield from (each for each in readers if _names_of(walk, spot, each))


def _names_of(walk: Walk, spot: Spot, reader: Spot) -> list[str]:
    """Returns those that the reader's query has for the output, whichever run made it."""
    return [name for name, each in walk.read_by(reader).items() if each.key[:-1] == spot.key[:-1]]


def _through(walk: Walk, spot: Spot, traced: Traced, rows: StoredTable, reader: Spot) -> None:
    node = reader.node
    names = _names_of(walk, spot, reader)
    read = walk.read_by(reader)
    beside = [name for name, output in node.rejected.items() if output == reader.output]
    beside += [node.new_output] if reader.output == node.kept_output else []
    outputs = {name: table for name in (reader.output, *beside) if (table := replace(reader, output=name).stored)}
    try:
        # A kept table has the rows of earlier inputs too.
        if reader.execution and not node.keep and not all(_has_the_rows_of(read[name], spot) for name in names):
            raise CannotFollow(f"it was made from other rows of {spot.node.name}")
        tables = {f"#output:{name}": table for name, table in outputs.items()}
        with walk.hop(reader, read | dict.fromkeys(names, spot), {_START: rows, **tables}) as (hop, result):
            found = hop.downward(dict.fromkeys(names, _START), dict(zip(outputs, tables, strict=True)))
    except CannotFollow as obstacle:
        walk.reach(reader, traced.depth + 1, why=f"{node.name} can't be followed, since {obstacle}")
        return
    for name, each in found.items():
        if name == reader.output or each.rows.rows:
            why = traced.why or (each.why and f"in {node.name}, {each.why}")
            walk.reach(replace(reader, output=name), traced.depth + 1, result, each.rows, why)


def _has_the_rows_of(one: Spot, other: Spot) -> bool:
    return bool(
        one.execution and other.execution and one.execution.rows_of(one.output) == other.execution.rows_of(other.output)
    )
