"""Pure rules for which nodes must sit a run out, and which exports wait for others."""

from collections.abc import Collection, Mapping, Sequence

from querylane_tui.core.project.job import Job
from querylane_tui.store.records import NodeReport


def idle_nodes(
    job: Job,
    skipped: Collection[str],
    succeeded: Collection[str],
    batch_takers: Collection[str],
    workbooks: Sequence[set[str]],
) -> set[str]:
    """Returns the nodes that can't go on today because the `skipped` ones had nothing to read.

    `batch_takers` are the exports below an incremental source. They may have pending rows, so `after` doesn't idle them.
    """
    idle = set(skipped)
    while True:
        waiting = set()
        for name, node in job.nodes.items():
            reads_an_idle_node = not idle.isdisjoint(node.read_nodes)
            follows_an_idle_node = name not in batch_takers and not idle.isdisjoint(node.after)
            # A kept table has its rows even when the nodes above it have none.
            if (reads_an_idle_node or follows_an_idle_node) and name not in succeeded:
                waiting.add(name)
        for sheets in workbooks:
            if sheets & idle:
                waiting |= sheets
        if waiting <= idle:
            return idle
        idle |= waiting


def waves(job: Job, names: Collection[str]) -> list[list[str]]:
    """Divides nodes into waves, so that a kept table takes no rows until the gates beside it have had their say.

    The first wave has the nodes that are below no kept table. Each later one starts with kept tables.
    """
    depths: dict[str, int] = {}
    for name in names:
        above = max((depths.get(parent, 0) for parent in job.parents[name]), default=0)
        depths[name] = above + 1 if job.nodes[name].keep else above
    return [[name for name in names if depths[name] == depth] for depth in sorted(set(depths.values()))]


def blocking_export(
    job: Job,
    group: Sequence[str],
    reports: Mapping[str, NodeReport],
    *,
    held_back: Collection[str],
    batch_takers: set[str],
) -> str | None:
    """Returns an earlier export that keeps this group from being written, if there is one.

    An export that takes batches can catch up later. So only `after` makes it wait, or makes others wait for it.
    """
    after = {other for name in group for other in job.nodes[name].after}
    for other, report in reports.items():
        has_failed = report.status in ("failed", "cancelled")
        can_catch_up = other in batch_takers or not batch_takers.isdisjoint(group)
        if has_failed and not can_catch_up:
            return other
        is_behind = has_failed or other in held_back or report.owed > 0
        if is_behind and other in after:
            return other
    return None
