"""How one result differs from another."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from querylane_tui.core.engines.base import Cells
from querylane_tui.core.engines.rows import Rows
from querylane_tui.core.gates.drift import column_changes
from querylane_tui.core.local.names import position_of
from querylane_tui.core.wording import counted
from querylane_tui.store.records import to_json

EXAMPLES = 20


@dataclass
class RowSample:
    """A number of rows, and the first few of them."""

    count: int = 0
    examples: list[Cells] = field(default_factory=list)
    before: list[Cells] = field(default_factory=list)
    """For changed rows, what each example was."""


@dataclass
class Difference:
    columns: list[str]
    """How the columns have changed, in words."""
    added: RowSample
    removed: RowSample
    changed: RowSample | None = None
    """The changed rows, or None if there is no key to tell them by."""
    names: list[str] = field(default_factory=list)
    """The columns of the examples."""
    key: list[int] = field(default_factory=list)
    """The positions of the key among them."""

    def parts(self) -> Iterator[tuple[str, "str | RowSample"]]:
        """Yields each line and each sample with its role: heading, added, removed or changed."""
        if self.columns:
            yield "heading", "Columns changed, so rows are compared by the others"
        else:
            yield "heading", "The columns are the same"
        yield from (("changed", f"  {change}") for change in self.columns)
        for what, rows in (("added", self.added), ("removed", self.removed), ("changed", self.changed)):
            if rows:
                more = ""
                if rows.count > len(rows.examples):
                    more = f", of which the first {len(rows.examples)}"
                yield "heading", f"{counted(rows.count, 'row')} {what}{more}"
                yield what, rows
        if self.changed is None and self.added.count and self.removed.count:
            yield "heading", "With a Unique check for a key, changed rows would be told from these"

    def lines(self) -> Iterator[tuple[str, str]]:
        """Yields the parts, with each example in words."""
        for role, part in self.parts():
            if isinstance(part, str):
                yield role, part
            elif role == "changed":
                yield from (
                    (role, f"  ~ {self._change(*pair)}") for pair in zip(part.before, part.examples, strict=True)
                )
            else:
                sign = "+" if role == "added" else "-"
                yield from ((role, f"  {sign} {self._shown(row, range(len(row)))}") for row in part.examples)

    def _change(self, then: Cells, now: Cells) -> str:
        moved = (f"{self._shown(then, [n])} → {to_json(now[n]).decode()}" for n in range(len(now)) if then[n] != now[n])
        return ", ".join([self._shown(now, self.key), *moved])

    def _shown(self, cells: Cells, among: Sequence[int]) -> str:
        return ", ".join(f"{self.names[n]}: {to_json(cells[n]).decode()}" for n in among)


def difference(old: Rows, new: Rows, key: Sequence[str]) -> Difference:
    """Compares two results. A row counts as changed if one with its key went and another came."""
    before, after = ({each.name: each.type for each in rows.layout()} for rows in (old, new))
    names = [name for name in after if name in before]
    changes = column_changes(old.layout(), new.layout())
    if not names:
        return Difference(changes, RowSample(new.count(["true"])[0]), RowSample(old.count(["true"])[0]))

    def texts(rows: Rows) -> str:
        values = rows.values()
        comparable = (
            values[name].text if before[name] == after[name] else values[name].comparable_text for name in names
        )
        return f"SELECT {', '.join(f'{text} AS c{n}' for n, text in enumerate(comparable))} FROM {rows.source}"

    def found(select: str, width: int = len(names)) -> tuple[int, list[Cells]]:
        order = ", ".join(f"{n + 1} NULLS LAST" for n in range(width))
        return new.ask(f"SELECT count(*) FROM ({select})")[0][0], new.ask(f"{select} ORDER BY {order} LIMIT {EXAMPLES}")

    def listed(select: str) -> RowSample:
        return RowSample(*found(select))

    came, went = (new.stage(f"{texts(one)} EXCEPT ALL {texts(other)}") for one, other in ((new, old), (old, new)))
    positions = [position for position in (position_of(name, names) for name in key) if position is not None]
    if not key or len(positions) < len(key):
        return Difference(changes, listed(f"SELECT * FROM {came}"), listed(f"SELECT * FROM {went}"), names=names)
    keys = ", ".join(f"c{n}" for n in positions)
    once = f"GROUP BY {keys} HAVING count(*) = 1"
    paired = new.stage(f"SELECT {keys} FROM {came} {once} INTERSECT SELECT {keys} FROM {went} {once}")

    def same_key(alias: str) -> str:
        return " AND ".join(f"{alias}.c{n} = p.c{n}" for n in positions)

    both = ", ".join(f"{side}.c{n} AS {side}{n}" for side in "ab" for n in range(len(names)))
    count, pairs = found(
        f"SELECT {both} FROM {paired} AS p JOIN {came} AS a ON {same_key('a')} JOIN {went} AS b ON {same_key('b')}"
    )
    changed = RowSample(count, [pair[: len(names)] for pair in pairs], [pair[len(names) :] for pair in pairs])
    unpaired = f"AS a LEFT JOIN {paired} AS p ON {same_key('a')} WHERE p.c{positions[0]} IS NULL"
    added, removed = (listed(f"SELECT a.* FROM {table} {unpaired}") for table in (came, went))
    return Difference(changes, added, removed, changed, names, positions)
