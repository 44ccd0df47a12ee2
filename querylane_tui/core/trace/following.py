"""Takes some rows through a query's graph, in either direction."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from querylane_tui.core.engines.base import Session
from querylane_tui.core.engines.values import LAST_DIGITS
from querylane_tui.core.sql.quoting import identifier
from querylane_tui.core.trace.graph import Vertex, in_order

_VARIES = "the query gives other rows when it is run again"
_numbers = count()


@dataclass
class Reached:
    """What is known of a vertex's rows."""

    parts: list[str] = field(default_factory=list)
    """Queries of the rows, each with the vertex's columns in their order."""
    why: str = ""
    """Why there may be others."""


class Values:
    """The distinct rows of some queries, to which other rows are matched. Its methods raise NodeError or Cancelled."""

    def __init__(self, session: Session, parts: Sequence[str], ignored: Collection[int] = ()) -> None:
        name = f"#traced:{next(_numbers)}"
        self.count = session.stage(
            name, f"SELECT DISTINCT * FROM ({' UNION ALL '.join(f'({each})' for each in parts)})"
        )
        self._rows = session.rows(name, None)
        self._source = f"{session.source(name)} AS wanted"
        values = self._rows.values()
        self._names = [f"wanted.{identifier(each)}" for each in values]
        self._tolerances = [LAST_DIGITS.get(value.type_name) for value in values.values()]
        self._nulls = self._rows.count([value.is_null() for value in values.values()])
        self._compared = [number for number in range(len(values)) if number not in ignored]
        self.has_floats = any(self._tolerances[number] for number in self._compared)

    def among(self, source: str, values: Sequence[str], *, roughly: bool = False) -> str:
        """Returns a FROM clause of the source's rows that have these values. `roughly` overlooks last digits."""
        return f"{source} SEMI JOIN {self._source} ON {self._same(values, roughly)}"

    def are_all_in(self, sources: Iterable[tuple[str, Sequence[str]]], *, roughly: bool) -> bool:
        """Whether each row is in one of the sources, each of which comes with its values."""
        joins = "".join(f" ANTI JOIN {source} ON {self._same(values, roughly)}" for source, values in sources)
        return not self._rows.ask(f"SELECT 1 FROM {self._source}{joins} LIMIT 1")

    def _same(self, values: Sequence[str], roughly: bool) -> str:
        conditions = []
        for number in self._compared if values else ():
            own, other = self._names[number], values[number]
            # With `=`, DuckDB skips the parts of a table that can't have the value.
            condition = f"({other} {'IS NOT DISTINCT FROM' if self._nulls[number] else '='} {own})"
            if roughly and (tolerance := self._tolerances[number]):
                condition = (
                    f"({condition} OR abs({other} - {own}) < {tolerance} * least(abs({other}), abs({own}), 1e308))"
                )
            conditions.append(condition)
        return " AND ".join(conditions) or "true"


def upward(session: Session, top: Vertex, rows: str, ignored: Collection[int]) -> dict[Vertex, Reached]:
    """Returns the rows of each vertex that these were made from. Columns of theirs that are `ignored` may hold anything."""
    reached = {vertex: Reached() for vertex in in_order(top)}
    reached[top].parts.append(rows)
    for vertex, found in reached.items():
        why = found.why
        is_reached = bool(found.parts)
        if found.parts and vertex.links:
            wanted = Values(session, found.parts, ignored if vertex is top else ())
            is_reached = wanted.count > 0
            if is_reached and not _pass_upward(session, vertex, wanted, reached):
                why = why or _VARIES
        for link in vertex.links:
            reached[link.to].why = reached[link.to].why or why
        for other, obstacle in vertex.obstacles:
            reached[other].why = reached[other].why or why or (obstacle if is_reached else "")
    return reached


def _pass_upward(session: Session, vertex: Vertex, wanted: Values, reached: Mapping[Vertex, Reached]) -> bool:
    """Returns whether every wanted row was found."""
    for roughly in (False, True) if wanted.has_floats else (False,):
        pairs: list[str] = []
        for link in vertex.links:
            name = f"#traced:{next(_numbers)}"
            listed = [
                f"{value} AS {side}{n}"
                for side, values in (("o", link.outer), ("i", link.inner))
                for n, value in enumerate(values)
            ]
            matching = wanted.among(link.sql, link.outer, roughly=roughly)
            session.stage(name, f"SELECT DISTINCT {', '.join([*listed, 'true AS is_there'])} FROM {matching}")
            pairs.append(f"{session.source(name)} AS p{len(pairs)}")
        made = ((source, [f"p{number}.o{n}" for n in range(len(vertex.types))]) for number, source in enumerate(pairs))
        is_whole = not vertex.is_a_query or wanted.are_all_in(made, roughly=roughly)
        if is_whole:
            break
    for link, source in zip(vertex.links, pairs, strict=True):
        inner = [f"i{n}" for n in range(len(link.inner))]
        is_a_row = " OR ".join(f"{each} IS NOT NULL" for each in inner) if link.is_optional else "true"
        reached[link.to].parts.append(f"SELECT {', '.join(inner) or 'true'} FROM {source} WHERE {is_a_row}")
    return is_whole


def downward(session: Session, top: Vertex, starts: Mapping[Vertex, str]) -> Reached:
    """Returns the query's rows that have a part of these, which are by the vertex of their table.

    Rows that a LIMIT or DISTINCT ON leaves out are among them.
    """
    reached: dict[Vertex, Reached] = {}
    values: dict[Vertex, Values] = {}
    for vertex in reversed(in_order(top)):
        found = reached[vertex] = Reached([starts[vertex]] if vertex in starts else [])
        for link in vertex.links:
            found.why = found.why or reached[link.to].why
            if link.to in values:
                matching = values[link.to].among(link.sql, link.inner, roughly=bool(link.to.links))
                found.parts.append(f"SELECT {', '.join(link.outer) or 'true'} FROM {matching}")
        for other, obstacle in vertex.obstacles:
            found.why = found.why or reached[other].why or (obstacle if other in values else "")
        if found.parts and vertex is not top and (own := Values(session, found.parts)).count:
            values[vertex] = own
    return reached[top]
