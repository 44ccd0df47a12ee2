"""What another job's kept table has gained since a node last read it.

The node remembers a version, and compares it with today's. So it needs nothing of the nights in between, and a
rollback there can't make it repeat a row unseen.
"""

from collections.abc import Callable, Collection

from msgspec import Struct

from querylane_tui.core.connectors.write_modes import VALID_FROM
from querylane_tui.core.delivery.changes import Comparer
from querylane_tui.core.delivery.choices import Question, lost_rows_above
from querylane_tui.core.engines.base import Session, StoredTable
from querylane_tui.core.engines.segments import VersionRows
from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.models import Keep
from querylane_tui.core.sql.dialect import Dialect
from querylane_tui.store.deliveries import A_VERSION, Reach, Watermark, WriteKind
from querylane_tui.store.records import Segment


class FollowedTable(Struct, frozen=True):
    label: str
    """The table's node, as `job/node`."""
    keep: Keep
    run: int
    table: StoredTable
    had: StoredTable | None = None
    """The version that the node last read, unless it starts from the beginning."""
    obstacle: str | None = None
    """Why that version can't be used."""

    @property
    def reach(self) -> Reach:
        return Reach(Watermark(self.label, A_VERSION, str(self.run)), result=self.table.result.rpartition("/")[2])


class NewRows:
    """Its methods raise NodeError or Cancelled."""

    def __init__(self, session: Session, dialect: Dialect, followed: FollowedTable) -> None:
        self._session = session
        self._dialect = dialect
        self._followed = followed
        self._comparer = Comparer(session, dialect)

    def provide(self, input: str, ask: Callable[[Question], str], kinds: Collection[WriteKind]) -> None:
        """Makes the input stand for the new rows. `kinds` are those of the destinations that are to get them."""
        followed = self._followed
        comparer = self._comparer
        if followed.obstacle:
            raise NodeError(followed.obstacle)
        keep = followed.keep
        only_adds = not {"append", "request"}.isdisjoint(kinds)
        if keep.by and only_adds and "groups" in kinds:
            raise NodeError(
                f"{followed.label} replaces groups. Read it with one node for destinations that do so too,"
                " and with another for those that add rows."
            )
        if followed.had is None:
            self._session.bind(input, followed.table)
            return
        now, then = (
            VersionRows(each, self._session.numbered, self._dialect) for each in (followed.table, followed.had)
        )
        settled = self._settled_segments(now, then)
        new, new_rows = self._staged_without(now, settled)
        old, old_rows = self._staged_without(then, settled)
        whole = comparer.bind(followed.table)
        if keep.by and only_adds:  # their unchanged rows are in segments that both versions have
            new, old = whole, comparer.bind(followed.had)
        # A reader that replaces a group at once gets all the rows of one that has changed.
        is_by_groups = keep.by and not only_adds
        select = comparer.changed_groups(whole, new, old, keep.by or ()) if is_by_groups else comparer.without(new, old)
        gained = self._session.stage(input, select)
        if keep.by and only_adds:
            lost = comparer.count(old) + gained - comparer.count(new)
        elif keep.mode == "append":
            lost = old_rows + gained - new_rows
        else:
            identity = [*(keep.key or keep.by or ()), *([VALID_FROM] if keep.mode == "history" else [])]
            _, lost = comparer.stage(comparer.lacking(comparer.bind(followed.had), whole, identity))
        # With `deletes`, keys are meant to go.
        if lost and not (keep.deletes and keep.mode == "upsert"):
            ask(lost_rows_above(followed.label, followed.had.result, lost))

    def _settled_segments(self, now: VersionRows, then: VersionRows) -> set[tuple[str, str]]:
        """Returns the segments that both versions have, and that can have no new or lost row. Leaving them out saves time."""
        earlier = {_identity(segment): segment for segment in then.version.segments}
        settled = set()
        for segment in now.version.segments:
            before = earlier.get(_identity(segment))
            # Only a corrected file takes rows out of a table that appends.
            has_lost_rows = self._followed.keep.mode == "append" and segment.removed
            if before and not has_lost_rows and not (before.removed and self._has_rows_back(segment, now, then)):
                settled.add(_identity(segment))
        return settled

    def _has_rows_back(self, segment: Segment, now: VersionRows, then: VersionRows) -> bool:
        """Whether rows that had been replaced are in force again, which only a rollback brings about."""
        if not segment.removed:
            return True
        old, new = (
            f"(SELECT place FROM {each.removals} AS r WHERE segment = {segment.number})" for each in (then, now)
        )
        _, back = self._comparer.stage(
            f"SELECT t.place FROM {old} AS t {self._dialect.anti_join} {new} AS n ON n.place = t.place"
        )
        return back > 0

    def _staged_without(self, rows: VersionRows, settled: set[tuple[str, str]]) -> tuple[str, int]:
        others = [each for each in rows.version.segments if _identity(each) not in settled]
        return self._comparer.stage(rows.select(segments=others))


def _identity(segment: Segment) -> tuple[str, str]:
    return segment.file, segment.table
