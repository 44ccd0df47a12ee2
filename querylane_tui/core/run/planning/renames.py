"""Finds a node or a job that has only been renamed, going by what its results were made from."""

from collections.abc import Iterator
from typing import NamedTuple

from querylane_tui.core.delivery.log import DeliveryLog
from querylane_tui.core.project.job import Node
from querylane_tui.core.run.planning.staleness import changes_since

_WHAT_IT_READS = {"engine", "code", "parameters", "connections", "keep"}


class Rename(NamedTuple):
    old: str
    node: str | None = None
    """The node's new name, or None if it is the job that has one."""


def find_rename(log: DeliveryLog) -> Rename | None:
    return next(_renamed_nodes(log), None) or _renamed_job(log)


def lost_their_nodes(log: DeliveryLog) -> list[str]:
    """Returns the names that have progress or a kept table, and are no longer in the job."""
    names = {*log.facts.sources, *log.facts.tables, *log.watermarks}
    return sorted(name for name in names if "." not in name and name not in log.job.nodes)


def _renamed_nodes(log: DeliveryLog) -> Iterator[Rename]:
    for old in lost_their_nodes(log):
        without_a_past = (
            node
            for name, node in log.job.nodes.items()
            if (node.is_incremental or node.keep) and not log.has_progress(name) and name not in log.facts.tables
        )
        # A kept transform is what it is by its inputs too.
        same = [
            node
            for node in without_a_past
            if _is_as_published(log, log.job.name, old, node, with_inputs=not node.is_source)
        ]
        if len(same) == 1:
            yield Rename(old, same[0].name)


def _renamed_job(log: DeliveryLog) -> Rename | None:
    stateful = [node for node in log.job.nodes.values() if node.is_incremental or node.keep or node.is_export]
    if not stateful or not log.is_blank:
        return None
    present = log.environment.project.job_names()
    absent = (job for job in log.progress.jobs_with_a_log() if job not in present)
    same = [
        job for job in absent if all(_is_as_published(log, job, node.name, node, with_inputs=True) for node in stateful)
    ]
    return Rename(same[0]) if len(same) == 1 else None


def _is_as_published(log: DeliveryLog, job: str, name: str, node: Node, *, with_inputs: bool) -> bool:
    published = log.store.history.published(log.environment.name, job, name)
    if published is None or node.problems:
        return False
    essential = {*_WHAT_IT_READS, "inputs"} if with_inputs else _WHAT_IT_READS
    return essential.isdisjoint(changes_since(published, node, log.environment, log.store))
