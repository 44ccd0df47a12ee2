"""A job's graph, drawn like a commit graph: a row for each node, and a lane down from it to its last reader."""

from collections.abc import Iterator

from querylane_tui.core.project.job import Job

# By which sides a cell joins: up, down, left, right.
_JOINS = {"ud": "│", "lr": "─", "ur": "╰", "ul": "╯", "udr": "├", "udl": "┤", "ulr": "┴", "udlr": "┼", "": " "}


def graph_rows(job: Job) -> Iterator[tuple[str, str, str]]:
    """Yields, for each node in run order, its name and the drawing to the left and to the right of its mark."""
    # Each lane carries one node down to its readers, or is free.
    lanes: list[str | None] = []
    readers_to_come = {name: set(children) for name, children in job.children.items()}
    for name in job.nodes:
        above = list(lanes)
        sources = []
        for parent in job.parents[name]:
            if parent in above:
                lane = above.index(parent)
                sources.append(lane)
                readers_to_come[parent].discard(name)
                if not readers_to_come[parent]:
                    lanes[lane] = None
        # A node continues a lane that ends at it, or else takes a free one, or else opens one.
        ended = [lane for lane in sources if lanes[lane] is None]
        free = [lane for lane, owner in enumerate(above) if owner is None]
        own = min(ended or free, default=len(lanes))
        if own == len(lanes):
            lanes.append(None)
            above.append(None)
        cells = _cells(above, lanes, sources, own)
        if readers_to_come[name]:
            lanes[own] = name
        yield name, "".join(cells[:own]), "".join(cells[own:])[1:]


def _cells(above: list[str | None], below: list[str | None], sources: list[int], own: int) -> list[str]:
    """Draws each lane of one row, with a line across from the lanes in `sources` to the node's own."""
    first = min([own, *sources])
    last = max([own, *sources])
    cells = []
    for lane in range(len(below)):
        sides = ""
        if above[lane]:
            sides += "u"
        if below[lane]:
            sides += "d"
        # A lane that only passes by crosses over the line, without joining it.
        if lane in sources or not sides:
            if first < lane <= last:
                sides += "l"
            if first <= lane < last:
                sides += "r"
        gap = "─" if first <= lane < last else " "
        cells.append(_JOINS.get(sides, " ") + gap)
    return cells
