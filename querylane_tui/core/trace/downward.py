"""From some rows to those below that have a part of them, or to the node that dropped them."""

from collections.abc import Iterator
from dataclasses import replace

from querylane_tui.core.analysis.versions import with_its_rows
from querylane_tui.core.connectors.write_modes import VALID_TO
from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.engines.rows import Evidence
from querylane_tui.core.project.job import Job, Source
from querylane_tui.core.trace.batches import doubt_about_its_batches, mixes_rows, took_several_batches
from querylane_tui.core.trace.findings import Traced
from querylane_tui.core.trace.following import Values
from querylane_tui.core.trace.hop import CannotFollow, every_row, keep, rows_among
from querylane_tui.core.trace.walk import Spot, Walk
from querylane_tui.store.records import Execution

_START = "#start"
_NOW = "#now"


def trace_downward(walk: Walk, run: int | None) -> None:
    """Goes on from the outputs that the walk has reached, into this run's results or else the published ones.

    Raises NodeError or Cancelled.
    """
    endings = []
    for spot, traced in walk.visits(is_upward=False):
        is_a_table = bool(spot.node.keep) and spot.output == spot.node.kept_output
        if is_a_table or not (traced.depth or _is_of_one_run(spot)):
            walk.lasting.add(spot.key)
        if not (traced.rows or traced.why):
            endings.append((spot, traced))
            if spot.key in walk.lasting and not spot.node.keep:
                _doubt_the_tables_below(
                    walk, spot, traced.depth + 1, "it may keep what other runs made from the same rows"
                )
            continue
        exports = []
        takers = _follow_its_new_rows(walk, spot, traced) if is_a_table and not traced.depth else []
        for reader in _readers_of(walk, spot, run):
            if reader.node.is_export:
                exports += [reader.node.name] if _was_an_input(walk, spot, reader) else []
            elif traced.table:
                _through(walk, spot, traced, traced.table, reader)
            else:
                walk.reach(reader, traced.depth + 1, why=traced.why)
        if traced.rows and not _is_published(walk, spot):
            traced.remark = f"They aren't published: run {traced.run} {_what_became_of(walk, traced.run)}."
        elif traced.rows and spot.output in spot.node.rejected and not (traced.depth or exports):
            traced.remark = "They were quarantined. What a requeue has made of them since isn't followed."
        elif traced.rows:
            remarks = [f"They are in the input of the export {name}." for name in exports]
            traced.remark = " ".join([*remarks, *(f"The export {name} takes its new rows." for name in takers)])
    for spot, traced in endings:
        traced.remark = _how_they_end(walk, spot)


def _was_an_input(walk: Walk, spot: Spot, export: Spot) -> bool:
    """An earlier run's rows reach only the exports that there were then."""
    history = walk.store.history
    published = history.published(walk.environment.name, spot.job.name, spot.node.name)
    run = spot.key[-1]
    if published and published.run == run:
        return True
    return export.job is spot.job and history.execution(run, export.node.name) is not None


def _is_of_one_run(spot: Spot) -> bool:
    """Whether the rows are a batch's or a day's. Those of a lookup file may be read night after night."""
    job, name = spot.job, spot.node.name
    return bool(spot.node.keep or job.sources_taken_by(name) or job.loads_by_date(name))


def _what_became_of(walk: Walk, id: int) -> str:
    run = walk.store.history.run(id, with_successes=False)
    if run and run.debug:
        return "was a debug run"
    return "was rolled back" if run and run.status == "success" else "didn't succeed"


def _is_published(walk: Walk, spot: Spot) -> bool:
    """Whether the rows are those of the published result, or of one before it."""
    published = walk.store.history.published(walk.environment.name, spot.job.name, spot.node.name)
    if published is None or spot.execution is None:
        return False
    return spot.execution.run <= published.run and spot.execution.report.status == "success"


def _how_they_end(walk: Walk, spot: Spot) -> str:
    node = spot.node
    beside = {each.output for each in walk.found if each.rows and (each.job, each.node) == (spot.job.name, node.name)}
    if any(name in beside for name, output in node.rejected.items() if output == spot.output):
        return "They end here: a check has quarantined them."
    if node.keep and spot.output == node.kept_output and node.new_output in beside:
        return "They end here: the table took them, and has since changed or lost those rows."
    if node.keep:
        return "They end here: its query makes no row of them, or the table has kept another in its place."
    return "They end here: its query makes no row of them."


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
                if of_the_run and not of_the_run.result:
                    of_the_run = with_its_rows(history, job.name, node.name, of_the_run)
                is_whole = of_the_run and of_the_run.report.outputs and not _is_past(spot, of_the_run)
                execution = of_the_run if is_whole else history.published(walk.environment.name, job.name, node.name)
            else:
                continue
            if node.is_export:
                yield Spot(job, node, "", execution)
            readers = (Spot(job, node, output, execution) for output in node.script.outputs)
            yield from (each for each in readers if _names_of(walk, spot, each))


def _is_past(read: Spot, execution: Execution) -> bool:
    """Whether the trace has come to a later version of a kept table than this execution read."""
    return bool(read.node.keep and read.execution and read.execution.run > execution.run)


def _follow_its_new_rows(walk: Walk, table: Spot, traced: Traced) -> list[str]:
    """Notes the nodes that take a kept table's rows as they come, which a start at the table can't follow.

    Returns the exports among them.
    """
    exports = []
    for job in walk.jobs.values():
        name = table.node.name if job is table.job else f"{table.job.name}/{table.node.name}"
        for node in job.nodes.values():
            if Source(name, table.node.new_output) not in node.all_inputs.values():
                continue
            if node.is_export:
                exports.append(node.name)
            else:
                why = f"{node.name} gets the new rows of {table.node.name} only in the run that loads them"
                walk.reach(Spot(job, node, node.script.outputs[0], None), traced.depth + 1, why=why)
    return exports


def _names_of(walk: Walk, spot: Spot, reader: Spot) -> list[str]:
    """Returns those that the reader's query has for the output, whichever run made it."""
    return [name for name, each in walk.read_by(reader).items() if each.key[:-1] == spot.key[:-1]]


def _through(walk: Walk, spot: Spot, traced: Traced, rows: StoredTable, reader: Spot) -> None:
    node = reader.node
    names = _names_of(walk, spot, reader)
    read = walk.read_by(reader)
    beside = [name for name, output in node.rejected.items() if output == reader.output]
    beside += [node.new_output] if reader.output == node.kept_output else []
    spots = {name: replace(reader, output=name) for name in (reader.output, *beside)}
    # The rows that an earlier run gave a kept table go on from the table as it is now.
    if reader.output == node.kept_output and reader.execution and reader.execution.report.status == "success":
        latest = walk.store.history.published(walk.environment.name, reader.job.name, node.name)
        if latest and latest.run > reader.execution.run:
            spots[reader.output] = replace(reader, execution=latest)
    outputs = {name: table for name, each in spots.items() if (table := each.stored)}
    try:
        # A kept table has the rows of earlier inputs too.
        if reader.execution and not node.keep and not all(_has_the_rows_of(read[name], spot) for name in names):
            raise CannotFollow(f"it was made from another run's {spot.node.name}")
        has_versions = bool(node.keep and node.keep.mode == "history" and reader.output == node.kept_output)
        # Which versions were open is told by the table as that run left it.
        if has_versions and reader.stored:
            outputs[reader.output] = reader.stored
        tables = {f"#output:{name}": table for name, table in outputs.items()}
        with walk.hop(reader, read | dict.fromkeys(names, spot), {_START: rows, **tables}) as (hop, result):
            found = hop.downward(dict.fromkeys(names, _START), dict(zip(outputs, tables, strict=True)))
    except CannotFollow as obstacle:
        walk.reach(reader, traced.depth + 1, why=f"{node.name} can't be followed, since {obstacle}")
        return
    is_lasting = spot.key in walk.lasting
    for name, each in found.items():
        if name == reader.output or each.rows.rows:
            why = traced.why or (each.why and f"in {node.name}, {each.why}")
            if node.keep and name in (node.kept_output, node.new_output) and not why:
                has_rows = bool(each.rows.rows)
                why = _doubt_about_other_runs(walk, reader, is_lasting=is_lasting, has_rows=has_rows)
                if reader.key[-1] < spot.key[-1] and not all(_has_the_rows_of(read[each], spot) for each in names):
                    why = f"{node.name} has yet to get the rows of run {spot.key[-1]}"
                if not why and hop.ignores_a_column and has_rows and not node.keep.key and name == node.kept_output:
                    why = f"{node.name} may have rows of other runs that differ from these only in their time"
            place = (result, each.rows)
            if has_versions and name == reader.output and each.rows.rows:
                place = _open_versions(walk, StoredTable(result, each.rows.table), spots[name].stored)
            walk.reach(spots[name], traced.depth + 1, *place, why)
            if is_lasting:
                walk.lasting.add(spots[name].key)
    counts = {name: each.rows.rows for name, each in found.items()}
    if node.keep and counts.get(node.new_output, 0) > counts.get(node.kept_output, 0):
        why = f"it may keep what was made from them while {node.name} had them"
        _doubt_the_tables_below(walk, reader, traced.depth + 2, why)


def _doubt_about_other_runs(walk: Walk, table: Spot, *, is_lasting: bool, has_rows: bool) -> str:
    """A kept table has what earlier runs made too, and only one run's query is followed."""
    job, name = table.job, table.node.name
    has_a_key = bool(table.node.keep and table.node.keep.key)
    if took_several_batches(walk, table) and (has_a_key or mixes_rows(walk, table)):
        return doubt_about_its_batches(table)
    if table.node.uses_run_date and not has_rows:
        return f"{name} may have taken them under another run date"
    if not (is_lasting and _has_other_runs(walk, job, name)):
        return ""
    if job.loads_by_date(name):
        return f"{name} may have taken them under other run dates too"
    if job.sources_taken_by(name):
        return f"{name} has the rows of other runs too, which may have read the same ones"
    return ""


def _has_other_runs(walk: Walk, job: Job, table: str) -> bool:
    kept = walk.store.progress(walk.environment.name, job.name).deliveries().tables.get(table)
    published = walk.store.history.published(walk.environment.name, job.name, table)
    return bool(kept and published and any(version.run != published.run for version in kept.versions))


def _doubt_the_tables_below(walk: Walk, spot: Spot, depth: int, why: str) -> None:
    """An output lacks the rows now, but the tables below it may have kept what it gave them on other nights."""
    reached = {Source(f"{spot.job.name}/{spot.node.name}", spot.output)}
    for job in walk.jobs.values():
        for node in job.nodes.values():
            read = {
                Source(each.node if "/" in each.node else f"{job.name}/{each.node}", each.output)
                for each in node.all_inputs.values()
            }
            if node.is_export or reached.isdisjoint(read):
                continue
            if node.keep and _has_other_runs(walk, job, node.name):
                published = walk.store.history.published(walk.environment.name, job.name, node.name)
                walk.reach(Spot(job, node, node.kept_output, published), depth, why=why)
            elif not node.keep:
                reached |= {Source(f"{job.name}/{node.name}", output) for output in node.script.outputs}


def _open_versions(walk: Walk, versions: StoredTable, table: StoredTable | None) -> tuple[str, Evidence]:
    """Returns those of the versions that were open, as the table has them now, and the result that they are in."""
    with walk.session({_START: versions, _NOW: table or versions}) as (session, result):
        columns = [name for name in session.columns(_START) if name != VALID_TO]
        values = Values(session, [f"{every_row(session, _START, columns)} WHERE {VALID_TO} IS NULL"])
        return result, keep(session, "rows", rows_among(session, _NOW, values, columns))


def _has_the_rows_of(one: Spot, other: Spot) -> bool:
    return bool(
        one.execution and other.execution and one.execution.rows_of(one.output) == other.execution.rows_of(other.output)
    )
