"""A job's graph, drawn like a commit graph: a row for each node, and a lane down from it to its last reader."""

from collections.abc import Iterator

from querylane_tui.core.project.job import Job

# By which sides a cell joins: up, down, left, right.
_JOINS = {"ud": "│", "lr": "─", "ur": "╰", "ul": "╯", "udr": "├", "udl": "┤", "ulr": "┴", "udlr": "┼", "": " "}


def graph_rows(job: Job) -> Iterator[tuple[str, str, str]]:
    """For each node in run order: its name, and the drawing to the left and to the right of its own mark."""
    lanes: list[str | None] = []
    unread = {name: set(children) for name, children in job.children.items()}
    for name, parents in ((name, job.parents[name]) for name in job.nodes):
        sources = [lanes.index(parent) for parent in parents if parent in lanes]
        above = list(lanes)
        for lane in sources:
            unread[above[lane] or ""].discard(name)
            lanes[lane] = above[lane] if unread[above[lane] or ""] else None
        free = [lane for lane in sources if lanes[lane] is None] or [
            lane for lane, owner in enumerate(above) if owner is None
        ]
        own = min(free, default=len(lanes))
        if own == len(lanes):
            lanes.append(None)
            above.append(None)
        first = min([own, *sources])
        last = max([own, *sources])
        cells = []
        for lane, owner in enumerate(lanes):
            sides = "u" * bool(above[lane]) + "d" * bool(owner)
            if lane in sources or not sides:  # a lane that only passes by crosses over the line
                sides += "l" * (first < lane <= last) + "r" * (first <= lane < last)
            cells.append(_JOINS.get(sides, " ") + ("─" if first <= lane < last else " "))
        lanes[own] = name if unread[name] else None
        yield name, "".join(cells[:own]), "".join(cells[own:])[1:]
