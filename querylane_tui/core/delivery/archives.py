"""The kept tables that can't be built anew from their sources, and whose loss so mustn't reach a destination unasked."""

from querylane_tui.core.delivery.model import Writer
from querylane_tui.core.delivery.other_jobs import foreign_tables
from querylane_tui.core.delivery.positions import is_of_files, streams_of, tables_above
from querylane_tui.core.project.job import Job


def history_above(job: Job, writer: Writer) -> str | None:
    """Returns the name of a kept table in the mode `history` whose rows reach the destination."""
    for owner, name in _every_table_above(job, writer.node):
        keep = owner.nodes[name].keep
        # Where the run date chooses its rows, the ledger of a whole reader says which days are missing.
        if keep and keep.mode == "history" and (writer.sources or not owner.loads_by_date(name)):
            return name if owner is job else f"{owner.name}/{name}"
    return None


def has_an_archive(job: Job, node: str) -> bool:
    """Whether a table above the node may hold the only copy of rows that no list of files or days would show."""
    return any(_is_an_archive(owner, name) for owner, name in _every_table_above(job, node))


def _every_table_above(job: Job, node: str) -> list[tuple[Job, str]]:
    return [*((job, name) for name in sorted(tables_above(job, node))), *foreign_tables(job, node)]


def _is_an_archive(job: Job, name: str) -> bool:
    keep = job.nodes[name].keep
    assert keep
    # It may have rows that were requeued, or whose update is quarantined.
    if any(job.nodes[each].rejected for each in (name, *job.feeders([name]))):
        return True
    if keep.deletes and keep.mode != "history":
        return False
    streams = streams_of(job, name)
    is_of_files_alone = bool(streams) and all(is_of_files(job, stream) for stream in streams)
    return not (is_of_files_alone or job.loads_by_date(name))
