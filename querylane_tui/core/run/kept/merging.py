"""Pure rules for which of a kept table's segments to rewrite as one."""

from collections.abc import Sequence

from querylane_tui.store.records import Segment

MOST_SEGMENTS = 8
"""Each segment is a file that every reader opens."""
SMALL_TABLE_ROWS = 100_000
_MOST_REMOVED_SHARE = 0.2
_LEAST_WORTH_REWRITING = 0.02
"""The share of the table's rows that a rewrite must free."""


def to_merge(segments: Sequence[Segment]) -> Sequence[Segment]:
    """Returns neighbouring segments to rewrite now, or none."""
    total = sum(segment.live_rows for segment in segments)
    if len(segments) > MOST_SEGMENTS:
        return _small_end(segments, total)
    worn = [
        segment
        for segment in segments
        if segment.removed > max(_MOST_REMOVED_SHARE * (segment.rows or 0), _LEAST_WORTH_REWRITING * total)
    ]
    return sorted(worn, key=lambda segment: segment.removed)[-1:]


def _small_end(segments: Sequence[Segment], total: int) -> Sequence[Segment]:
    """Takes segments from the end while each is no larger than those after it, so that a row is rewritten only a few times."""
    start = MOST_SEGMENTS - 1
    rows = sum(segment.live_rows for segment in segments[start:])
    while start and segments[start - 1].live_rows <= rows:
        rows += segments[start - 1].live_rows
        # Earlier versions keep the old segments for a while, so rewriting most of a table would double its size.
        if rows > max(total / 2, SMALL_TABLE_ROWS):
            break
        start -= 1
    return segments[start:]
