"""What an incremental node knows of its past when it begins to read."""

from collections.abc import Callable, Collection, Iterator, Sequence

from msgspec import Struct

from querylane_tui.core.delivery.choices import Question
from querylane_tui.core.gates.checks import Unique
from querylane_tui.core.project.job import Job
from querylane_tui.core.run.incremental.new_rows import FollowedTable
from querylane_tui.store.deliveries import Reach, Window, WriteKind


class PriorProgress(Struct, frozen=True, kw_only=True):
    """By default, the node has none, and this read leaves none."""

    is_tracked: bool = False
    reaches: dict[str, Reach] = {}
    windows: dict[str, Window] = {}
    followed: dict[str, FollowedTable] = {}
    keys: Sequence[Sequence[str]] = ()
    """The column lists that the job declares to be the key of the node's rows."""
    kinds: Collection[WriteKind] = ()
    """Those of the destinations that take its batches."""
    deleting_key: Sequence[str] = ()
    """The columns by which destinations with `deletes` know its rows."""
    ask: Callable[[Question], str] = lambda question: "accept"
    """Returns the user's answer. Raises NeedsChoice."""

    @property
    def only_upserts(self) -> bool:
        """To an upsert, an edit and a new row are the same."""
        return set(self.kinds) == {"upsert"}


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
