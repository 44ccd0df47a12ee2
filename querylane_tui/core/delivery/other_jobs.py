"""What the kept tables of other jobs hold, for a destination that is made from them."""

from collections.abc import Iterable, Iterator

from querylane_tui.core.delivery.days import union
from querylane_tui.core.delivery.log import DeliveryLog
from querylane_tui.core.project.job import Job
from querylane_tui.store.deliveries import Days, FileId


def foreign_tables(job: Job, node: str) -> list[tuple[Job, str]]:
    """Returns the kept tables of other jobs, near and far, whose rows reach a node."""
    seen: set[tuple[str, str]] = set()
    tables = []
    waiting = [(job, node)]
    while waiting:
        owner, name = waiting.pop()
        for each in sorted({name, *owner.feeders([name])}):
            if (owner.name, each) in seen:
                continue
            seen.add((owner.name, each))
            if owner is not job and owner.nodes[each].keep:
                tables.append((owner, each))
            waiting += _read_from_other_jobs(owner, each)
    return tables


def _read_from_other_jobs(job: Job, node: str) -> Iterator[tuple[Job, str]]:
    for source in job.nodes[node].foreign_inputs.values():
        other, own = source.split()
        if other in job.upstream and own.node in job.upstream[other].nodes:
            yield job.upstream[other], own.node


def foreign_days(log: DeliveryLog, node: str) -> Days:
    """Returns the run dates that those tables have had, where the date chooses their rows."""
    dated = [(job, name) for job, name in foreign_tables(log.job, node) if job.loads_by_date(name)]
    return union(
        *(log.store.progress(log.environment.name, job.name).deliveries().days_of(name) for job, name in dated)
    )


def foreign_files(log: DeliveryLog, node: str, after_run: int = -1) -> dict[str, list[FileId]]:
    """Returns the files that later runs have loaded for those tables, by `job/node.parameter`."""
    files = {}
    for job, table in foreign_tables(log.job, node):
        progress = log.store.progress(log.environment.name, job.name)
        for source in (job.nodes[name] for name in job.sources_taken_by(table) if name in job.nodes):
            for param in source.tracked:
                if loaded := progress.files(source.name, param, after_run):
                    files[f"{job.name}/{source.name}.{param}"] = loaded
    return files


def is_foreign(stream: str) -> bool:
    return "/" in stream


def missing_foreign_files(log: DeliveryLog, node: str, earlier: Iterable[FileId]) -> list[FileId]:
    """Returns those of the earlier files that aren't loaded now, under their name or under another."""
    earlier = [file for file in earlier if file.role != "copy"]
    if not earlier:
        return []
    loaded = [file for files in foreign_files(log, node).values() for file in files]
    known = {file.name for file in loaded} | {file.digest for file in loaded}
    return [file for file in earlier if known.isdisjoint(file.form)]
