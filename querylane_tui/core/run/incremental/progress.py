"""What an incremental node knows of its past when it begins to read."""

from collections.abc import Callable, Collection, Sequence

from msgspec import Struct

from querylane_tui.core.delivery.choices import Question
from querylane_tui.core.engines.base import StoredTable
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
    on_their_way: Sequence[StoredTable] = ()
    """Rows that were read again for all the upserts, and so needn't be fetched for them."""
    ask: Callable[[Question], str] = lambda question: "accept"
    """Returns the user's answer. Raises NeedsChoice."""

    @property
    def only_upserts(self) -> bool:
        """To an upsert, an edit and a new row are the same."""
        return set(self.kinds) == {"upsert"}
