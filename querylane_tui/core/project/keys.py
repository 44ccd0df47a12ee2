"""The keys that a job declares for a node's rows."""

from collections.abc import Iterator, Sequence

from querylane_tui.core.gates.checks import Unique
from querylane_tui.core.project.job import Job


def declared_keys(job: Job, name: str) -> Iterator[Sequence[str]]:
    """Yields the node's keys: those of its `unique` checks, and then those of the upserts below it."""
    yield from (check.fields for check in job.nodes[name].checks if isinstance(check, Unique) and not check.where)
    for node in job.nodes.values():
        if not (node.keep or node.is_export) or name not in (node.name, *job.feeders([node.name])):
            continue
        if node.keep and node.keep.key and name in (node.name, *job.partial_feeders([node.name])):
            yield node.keep.key
        if node.is_export:
            values = (node.settings.params.get(key, param.default) for key, param in node.script.params.items())
            keys = (value.get("key") for value in values if isinstance(value, dict))
            yield from (key for key in keys if isinstance(key, list) and all(isinstance(each, str) for each in key))
