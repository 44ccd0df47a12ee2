"""The kept tables that can't be built anew from their sources, and whose loss so mustn't reach a destination unasked."""

from querylane_tui.core.delivery.log import DeliveryLog
from querylane_tui.core.delivery.model import Writer
from querylane_tui.core.delivery.other_jobs import foreign_tables
from querylane_tui.core.delivery.positions import count_quarantined, is_of_files, streams_of, tables_above
from querylane_tui.core.project.job import Job, Node
from querylane_tui.core.sql.aggregates import sums_up

_COMBINING = {"JOIN", "GROUP", "OVER", "PIVOT"}


def history_above(job: Job, writer: Writer) -> str | None:
    """Returns the name of a kept table in the mode `history` whose rows reach the destination."""
    for owner, name in _every_table_above(job, writer.node):
        keep = owner.nodes[name].keep
        # Where the run date chooses its rows, the ledger of a whole reader says which days are missing.
        if keep and keep.mode == "history" and (writer.sources or not owner.loads_by_date(name)):
            return name if owner is job else f"{owner.name}/{name}"
    return None


def has_an_archive(log: DeliveryLog, writer: Writer) -> bool:
    """Whether a table above it may have held the only copy of rows that no list of files or days would show."""
    job = log.job
    # A row that is quarantined now may have been requeued before, or have passed in an earlier form.
    is_any_waiting = bool(tables_above(job, writer.node) and count_quarantined(log, writer))
    may_wait_elsewhere = any(may_quarantine(owner, name) for owner, name in foreign_tables(job, writer.node))
    tables = _every_table_above(job, writer.node)
    return is_any_waiting or may_wait_elsewhere or any(_is_an_archive(owner, name) for owner, name in tables)


def may_quarantine(job: Job, name: str) -> bool:
    """Whether the node, or one whose rows reach it, has a check that quarantines."""
    return any(job.nodes[each].rejected for each in (name, *job.feeders([name])))


def _every_table_above(job: Job, node: str) -> list[tuple[Job, str]]:
    return [*((job, name) for name in sorted(tables_above(job, node))), *foreign_tables(job, node)]


def _is_an_archive(job: Job, name: str) -> bool:
    keep = job.nodes[name].keep
    assert keep
    # What is quarantined from a whole input doesn't wait anywhere.
    if may_quarantine(job, name) and not streams_of(job, name):
        return True
    if keep.deletes and keep.mode != "history":
        return False
    streams = streams_of(job, name)
    is_of_files_alone = bool(streams) and all(is_of_files(job, stream) for stream in streams)
    return not (is_of_files_alone or job.loads_by_date(name))


def combines_rows(job: Job, node: str) -> bool:
    """Whether a value may be made from several rows, and so change without its key when a table above lacks some."""
    above = [job.nodes[name] for name in (node, *job.feeders([node]))]
    return bool(foreign_tables(job, node)) or any(_combines(each) for each in above if each.inputs)


def _combines(node: Node) -> bool:
    blocks = [block for block in node.script.blocks if block.role in ("output", "write")]
    words = [token.keyword for block in blocks for token in block.tokens]
    is_one_plain_query = words.count("FROM") <= len(blocks) and _COMBINING.isdisjoint(words)
    return (
        bool(node.script.program)
        or len(node.inputs) > 1
        or not is_one_plain_query
        or any(sums_up(block, ()) for block in blocks)
    )
