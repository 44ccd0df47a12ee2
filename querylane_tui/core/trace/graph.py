"""A query as a graph of tables, with a link wherever the rows of one are made from those of another.

Rows are known by their values. Equal rows can't be told apart, and each has the same part in what is made of them.
"""

from dataclasses import dataclass, field


@dataclass(eq=False)
class Vertex:
    """A table, a CTE, a subquery, or the keys of some groups or partitions."""

    types: list[str]
    links: list["Link"] = field(default_factory=list)
    """To the vertices that its rows are made from."""
    obstacles: list[tuple["Vertex", str]] = field(default_factory=list)
    """The vertices that it reads in a way that can't be followed, each with the reason."""
    is_a_query: bool = False
    """Whether its links give each of its rows, so that one which they lack shows a query that varies."""


@dataclass(frozen=True)
class Link:
    sql: str
    """A query of pairs. It is called `pairs`, and its columns `c0`, `c1` and so on."""
    outer: list[str]
    """What each pair has of the row that is made."""
    inner: list[str]
    """What it has of a row of `to`."""
    to: Vertex
    is_optional: bool = False
    """Whether nothing but nulls stands for no row, as in an outer join."""


def columns(start: int, end: int) -> list[str]:
    return [f"pairs.c{number}" for number in range(start, end)]


def in_order(top: Vertex) -> list[Vertex]:
    """Returns each vertex before those that it is made from."""
    order: dict[Vertex, None] = {}

    def visit(vertex: Vertex) -> None:
        if vertex not in order:
            for each in (*(link.to for link in vertex.links), *(to for to, _ in vertex.obstacles)):
                visit(each)
            order[vertex] = None

    visit(top)
    return list(reversed(order))
