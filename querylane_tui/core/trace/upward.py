"""From some rows to those above that they were made from, as far as the run that read them from outside."""

from collections.abc import Iterator
from dataclasses import replace

from querylane_tui.core.connectors.resources import SourceFiles
from querylane_tui.core.connectors.write_modes import VALID_TO
from querylane_tui.core.delivery.changes import Comparer
from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.project.arguments import resolve_arguments
from querylane_tui.core.run.planning.staleness import changes_since
from querylane_tui.core.trace.batches import doubt_about_its_batches, mixes_rows, took_several_batches
from querylane_tui.core.trace.findings import Traced
from querylane_tui.core.trace.hop import CannotFollow
from querylane_tui.core.trace.walk import Spot, Walk
from querylane_tui.core.wording import counted, first_few

_CHOSEN = "#chosen"
_WHERE_IT_READS = {"code", "variables", "parameters", "connections"}


def trace_upward(walk: Walk) -> None:
    """Goes on from the outputs that the walk has reached. Raises NodeError or Cancelled."""
    for spot, traced in walk.visits(is_upward=True):
        if traced.why:
            _give_up(walk, spot, traced, traced.why)
        if traced.table is None:
            continue
        if spot.node.keep and spot.output == spot.node.kept_output:
            _through_a_kept_table(walk, spot, traced)
        else:
            traced.remark = _origin_of(walk, spot, traced.rows)
            _through_its_query(walk, spot, traced, traced.table)


def _give_up(walk: Walk, spot: Spot, traced: Traced, why: str) -> None:
    for above in walk.read_by(spot).values():
        walk.reach(above, traced.depth + 1, why=why)


def _through_its_query(walk: Walk, spot: Spot, traced: Traced, rows: StoredTable) -> None:
    read = walk.read_by(spot)
    if not read:
        return
    try:
        with walk.hop(spot, read, {_CHOSEN: rows}) as (hop, result):
            found = hop.upward(_CHOSEN)
    except CannotFollow as obstacle:
        _give_up(walk, spot, traced, f"{spot.node.name} can't be followed, since {obstacle}")
        return
    for name, each in found.items():
        why = each.why and f"in {spot.node.name}, {each.why}"
        if why and _has_requeued(walk, spot):
            why = f"run {spot.key[-1]} also gave it rows that earlier runs had read, as a requeue does"
        elif why and took_several_batches(walk, spot):
            why = doubt_about_its_batches(spot)
        walk.reach(read[name], traced.depth + 1, result, each.rows, why)


def _has_requeued(walk: Walk, spot: Spot) -> bool:
    batches = walk.store.progress(walk.environment.name, spot.job.name).deliveries().batches.values()
    return any(batch.requeued and batch.run == spot.key[-1] for batch in batches)


def _through_a_kept_table(walk: Walk, spot: Spot, traced: Traced) -> None:
    """Each row goes back to the last run that gave it to the table."""
    assert traced.table
    loads: list[tuple[Spot, StoredTable, int]] = []
    with walk.session({}) as (session, result):
        comparer = Comparer(session, spot.node.script.dialect)
        rest, left = comparer.bind(traced.table), traced.rows
        for load in _loads_of(walk, spot):
            if not (left and load.stored):
                continue
            new = comparer.bind(load.stored)
            # A version is closed by a later run than the one that opened it.
            if spot.node.keep and spot.node.keep.mode == "history":
                new, _ = comparer.stage(f"SELECT * FROM ({comparer.everything(new)}) AS t WHERE {VALID_TO} IS NULL")
            columns = [name for name in comparer.shared_columns(rest, new) if name != VALID_TO]
            name = f"#loaded:{len(loads)}"
            if own := session.store(name, comparer.among(rest, new, columns)).rows:
                loads.append((load, StoredTable(result, name), own))
                rest, left = comparer.stage(comparer.without(rest, new, columns))
    remarks = []
    for load, rows, own in loads:
        remarks.append(_origin_of(walk, load, own) or _arrival(load, own))
        if took_several_batches(walk, load) and mixes_rows(walk, load):
            _give_up(walk, load, traced, doubt_about_its_batches(load))
        else:
            _through_its_query(walk, load, traced, rows)
    if left:
        remarks.append(
            f"{counted(left, 'row')} came with a run whose rows are no longer kept, or with an earlier batch of one."
        )
        _give_up(
            walk,
            replace(spot, execution=None),
            traced,
            f"the batch that gave {spot.node.name} some of them is no longer kept",
        )
    traced.remark = " ".join(remarks)


def _arrival(load: Spot, rows: int) -> str:
    has_landed = load.execution and load.execution.report.status == "success"
    return f"{counted(rows, 'row')} {'came' if has_landed else 'would have come'} with run {load.key[-1]}."


def _loads_of(walk: Walk, table: Spot) -> Iterator[Spot]:
    """Yields the table's new rows in each run up to its own, the latest first."""
    assert table.execution
    node = table.node
    yield replace(table, output=node.new_output)
    facts = walk.store.progress(walk.environment.name, table.job.name).deliveries()
    kept = facts.tables.get(node.name)
    runs = {version.run for version in kept.line_to(kept.current)} if kept else set()
    for run in sorted((run for run in runs if run < table.execution.run), reverse=True):
        yield replace(table, output=node.new_output, execution=walk.store.history.execution(run, node.name))


def _origin_of(walk: Walk, spot: Spot, rows: int) -> str:
    """Says what a source's run has read."""
    node = spot.node
    assert spot.execution
    run = spot.execution.run
    environment = replace(walk.environment, run_date=spot.execution.basis.run_date or walk.environment.run_date)
    arguments = resolve_arguments(node, environment)
    progress = walk.store.progress(environment.name, spot.job.name)
    places = list(arguments.connections)
    is_recorded = False
    for param, resource in arguments.resources.items():
        if isinstance(resource, SourceFiles):
            since, later = (progress.files(node.name, param, each) for each in (run - 1, run))
            own = [file.name for file in since[: len(since) - len(later)] if file.role != "copy"]
            places += own or [
                f"what matched {resource.settings.path}" if resource.is_a_glob else resource.settings.path
            ]
            is_recorded = is_recorded or bool(own)
    if not arguments.resources:
        return ""
    what = counted(rows, "row")
    where = first_few(places) if places else "its request"
    if len(places) > 1:
        where = f"one or more of {where}"
    # Only the names of new files are on record. Any others follow from the settings, as they were then.
    if not is_recorded and changes_since(spot.execution, node, environment, walk.store) & _WHERE_IT_READS:
        where = f"where its settings then pointed, which `history --run {run}` shows"
    if node.rejected and _has_requeued(walk, spot):
        return f"Run {run} requeued {what} from an earlier run's quarantine, or read them from {where}."
    return f"{what} came from {where}, in run {run}."
