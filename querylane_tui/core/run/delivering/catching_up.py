"""Makes batches of the rows that a destination lacks: from a kept table, or by reading its source again."""

from collections.abc import Sequence

from msgspec.structs import replace

from querylane_tui.core.delivery.choices import missing_rows, spelled
from querylane_tui.core.delivery.model import Writer
from querylane_tui.core.delivery.positions import count_quarantined, is_beyond, is_of_files, tables_above
from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.engines.segments import ORDER, VersionRows
from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.job import Job, node_of
from querylane_tui.core.run.delivering.rereading import CannotBeRead, Rereading
from querylane_tui.core.run.delivering.rereading_files import FileRereading
from querylane_tui.core.run.delivering.rereading_rows import RowRereading
from querylane_tui.core.run.execution.batches import new_batch
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.store.deliveries import Batch, Gap, Read


def catch_up(context: RunContext) -> None:
    """A writer whose rows can't be had gets an obstacle. Raises Cancelled."""
    log = context.log
    writers = [each for each in context.writers if each.node not in context.obstacles]
    for writer in writers:
        for source in (each for each in writer.sources if each != node_of(each)):
            try:
                _fill_from_a_table(context, writer, node_of(source))
            except NodeError as error:
                context.obstacles[writer.node] = error
    for source in sorted({source for writer in writers for source in writer.sources if source in log.job.nodes}):
        takers = [writer for writer in writers if source in writer.sources]
        anew = [writer for writer in takers if writer.node in log.flags.reset]
        lacking = [writer for writer in takers if writer not in anew and source in log.destination(writer).gaps]
        if source not in context.plan.restarted and log.has_progress(source):
            _read_again(context, source, anew, lacking)


def _read_again(context: RunContext, source: str, anew: Sequence[Writer], lacking: Sequence[Writer]) -> None:
    job = context.plan.job
    is_of_files_alone = is_of_files(job, f"{source}.{job.nodes[source].tracked[0].partition('(')[0]}")
    with context.engine.staging() as staging:
        rereading = (FileRereading if is_of_files_alone else RowRereading)(context, source, staging)
        for writers, read in ((anew, _read_everything), (lacking, _read_what_is_lacking)):
            try:
                if writers:
                    read(context, source, rereading, writers)
            except (NodeError, OSError) as error:
                failure = error if isinstance(error, NodeError) else NodeError(str(error))
                for writer in writers:
                    context.obstacles.setdefault(writer.node, failure)


def _require_one_stream(job: Job, source: str) -> None:
    """Rows that several streams made together can't be told by any one of them."""
    if len(job.nodes[source].tracked) > 1 or job.sources_of(source):
        raise CannotBeRead


def _read_everything(context: RunContext, source: str, rereading: Rereading, writers: Sequence[Writer]) -> None:
    """For destinations that are reset while others of the source go on. The batches are tentative."""
    log = context.log
    ids = tuple(log.destination(writer).id for writer in writers)
    try:
        _require_one_stream(log.job, source)
        batches = rereading.everything({"destinations": ids, "from_start": True, "has_everything": True})
    except CannotBeRead:
        command = spelled(log.commands.run("-s", f"{source}+", "--reset"))
        raise NodeError(f"{source} can be read from its start only for all its destinations: {command}.") from None
    for batch in batches:
        log.add([batch], Read(node=source, run=log.run, batches=(batch.id,)))


def _read_what_is_lacking(context: RunContext, source: str, rereading: Rereading, writers: Sequence[Writer]) -> None:
    log = context.log
    try:
        _require_one_stream(log.job, source)
        log.add(rereading.lacking(writers))
    except CannotBeRead:
        for writer in writers:
            rereading.ask(writer, missing_rows(source, Gap(is_wanted=True), is_empty=False))
    served = [writer for writer in writers if writer.node not in context.obstacles]
    for writer in (*served, *rereading.readers(served)):
        destination = log.destination(writer)
        log.update(destination, gaps={node: gap for node, gap in destination.gaps.items() if node != source})


def _fill_from_a_table(context: RunContext, writer: Writer, name: str) -> None:
    """Gives a reader the whole table, unless what it lacks is about to come through it. Raises NodeError."""
    log = context.log
    destination = log.destination(writer)
    above = {name, *log.job.feeders([name])}
    gaps = {node: gap for node, gap in destination.gaps.items() if node in above}
    lacks_its_rows = not all(_comes_through(context, writer, node, gap) for node, gap in gaps.items())
    is_reset = writer.node in log.flags.reset
    if name in log.flags.reset or not (lacks_its_rows or is_reset):
        return
    batch = _whole_table(context, name, destination.id)
    if batch and is_reset:
        log.add([batch], Read(node=name, run=log.run, batches=(batch.id,)))
        return
    if batch:
        # The table's earlier batches count as had with it, so that a rollback doesn't bring their rows a second time.
        table = log.facts.tables[name]
        ids = (id for version in table.line_to(table.current) for id in version.passed_on)
        earlier = [log.facts.batches[id] for id in ids if id in log.facts.batches]
        log.add(
            replace(each, destinations=(*each.destinations, destination.id))
            for each in earlier
            if destination.id not in each.destinations
        )
        log.add([batch])
    staying = {
        node: gap for node, gap in destination.gaps.items() if node not in gaps or _is_lacking_too(context, name, node)
    }
    log.update(destination, gaps=staying, recorded_through=-1)


def give_every_key(context: RunContext, writer: Writer) -> None:
    """Gives an upsert the whole of its restored kept table, if that has caught up. Raises NodeError."""
    log = context.log
    destination = log.destination(writer)
    name = node_of(writer.sources[0])
    if name not in log.kept or log.pending(log.kept[name]) or log.destination(log.kept[name]).gaps:
        return
    batch = _whole_table(context, name, destination.id)
    if batch:
        doubted_by = (destination.id,) if count_quarantined(log, writer) else ()
        log.add([replace(batch, doubted_by=doubted_by)])
    log.note_losses(writer, keys=False)


def _is_lacking_too(context: RunContext, table: str, source: str) -> bool:
    return source in context.log.destination(context.log.kept[table]).gaps


def _comes_through(context: RunContext, writer: Writer, source: str, gap: Gap) -> bool:
    """Whether every kept table on the way lacks those rows too."""
    log = context.log
    if not log.job.nodes[source].is_incremental:
        return False
    on_the_way = [name for name in tables_above(log.job, writer.node) if source in (name, *log.job.feeders([name]))]
    theirs = [log.destination(log.kept[name]).gaps.get(source) for name in on_the_way]
    return all(each is not None and _includes(each, gap) for each in theirs)


def _includes(gap: Gap, other: Gap) -> bool:
    if gap.files is not None:
        return other.files is not None and {file.form for file in gap.files} >= {file.form for file in other.files}
    return not is_beyond(gap.since, other.since)


def _whole_table(context: RunContext, name: str, destination: str) -> Batch | None:
    log = context.log
    node = log.job.nodes[name]
    table = log.facts.tables.get(name)
    execution = context.store.history.execution(table.current, name) if table and table.current else None
    if execution is None or execution.basis.version is None:
        return None
    quote = node.script.dialect.identifier
    with context.side_session(name) as (session, result):
        version = VersionRows(
            StoredTable.of(execution, execution.basis.version.output), session.numbered, node.script.dialect
        )
        select = f"SELECT {', '.join(map(quote, version.columns))} FROM ({version.select(with_places=True)}) AS t"
        rows = session.store(node.new_output, f"{select} ORDER BY {quote(ORDER)}").rows
    return new_batch(
        context,
        source=node.new_rows,
        kind="read",
        result=result,
        outputs=[node.new_output],
        tables={node.new_output: node.new_output} if rows else {},
        rows=rows,
        destinations=(destination,),
        start={node.new_rows: None},
        from_start=True,
        has_everything=True,
        is_known=True,
    )
