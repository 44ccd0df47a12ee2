"""How one result differs from another."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from querylane_tui.core.engines.duck.fields import Value, position_of
from querylane_tui.core.engines.duck.rows import DuckRows
from querylane_tui.core.engines.duck.values import column_sql
from querylane_tui.core.gates.drift import column_changes
from querylane_tui.core.wording import counted
from querylane_tui.store.records import to_json

EXAMPLES = 20


@dataclass
class Rows:
    count: int = 0
    examples: list[str] = field(default_factory=list)


@dataclass
class Difference:
    columns: list[str]
    added: Rows
    removed: Rows
    changed: Rows | None = None
    """None without a key."""

    def lines(self) -> Iterator[tuple[str, str]]:
        """Each with what it is: a heading, or added, removed or changed."""
        yield (
            "heading",
            "Columns changed, so rows are compared by the others" if self.columns else "The columns are the same",
        )
        yield from (("changed", f"  {change}") for change in self.columns)
        for what, sign, rows in (
            ("added", "+", self.added),
            ("removed", "-", self.removed),
            ("changed", "~", self.changed),
        ):
            if rows:
                more = f", of which the first {len(rows.examples)}" if rows.count > len(rows.examples) else ""
                yield "heading", f"{counted(rows.count, 'row')} {what}{more}"
                yield from ((what, f"  {sign} {example}") for example in rows.examples)
        if self.changed is None and self.added.count and self.removed.count:
            yield "heading", "With a Unique check for a key, changed rows would be told from these"


def difference(old: DuckRows, new: DuckRows, key: Sequence[str]) -> Difference:
    """A row counts as changed if one with its key went and one came."""
    cursor, before, after = new.cursor, dict(old.columns), dict(new.columns)
    names, changes = [name for name in after if name in before], column_changes(old.layout(), new.layout())
    if not names:
        return Difference(changes, Rows(new.count(["true"])[0]), Rows(old.count(["true"])[0]))

    def texts(rows: DuckRows) -> str:
        values = (Value(column_sql(name), dict(rows.columns)[name]).opened() for name in names)
        spelled = (
            value.text if before[name] == after[name] else value.comparable_text
            for name, value in zip(names, values, strict=True)
        )
        return f"SELECT {', '.join(f'{text} AS c{n}' for n, text in enumerate(spelled))} FROM {rows.source}"

    def shown(cells: Sequence[str | None], among: Sequence[int] = range(len(names))) -> str:
        return ", ".join(f"{names[n]}: {to_json(cells[n]).decode()}" for n in among)

    def found(select: str) -> tuple[int, list[tuple[str | None, ...]]]:
        return cursor.one(f"SELECT count(*) FROM ({select})")[0], cursor.run(
            f"FROM ({select}) ORDER BY ALL LIMIT {EXAMPLES}"
        )

    def listed(select: str) -> Rows:
        count, examples = found(select)
        return Rows(count, [shown(row) for row in examples])

    cursor.run(f"CREATE TEMP TABLE came AS {texts(new)} EXCEPT ALL {texts(old)}")
    cursor.run(f"CREATE TEMP TABLE went AS {texts(old)} EXCEPT ALL {texts(new)}")
    positions = [position for name in key if (position := position_of(name, names)) is not None]
    if not key or len(positions) < len(key):
        return Difference(changes, listed("FROM came"), listed("FROM went"))
    keys = ", ".join(f"c{n}" for n in positions)
    once = f"GROUP BY {keys} HAVING count(*) = 1"
    cursor.run(f"CREATE TEMP TABLE pairs AS SELECT {keys} FROM came {once} INTERSECT SELECT {keys} FROM went {once}")
    count, pairs = found(f"SELECT came.*, went.* FROM pairs JOIN came USING ({keys}) JOIN went USING ({keys})")
    changed = Rows(count)
    for pair in pairs:
        now, then = pair[: len(names)], pair[len(names) :]
        moved = (f"{shown(then, [n])} → {to_json(now[n]).decode()}" for n in range(len(names)) if then[n] != now[n])
        changed.examples.append(", ".join([shown(now, positions), *moved]))
    added, removed = (listed(f"FROM {table} ANTI JOIN pairs USING ({keys})") for table in ("came", "went"))
    return Difference(changes, added, removed, changed)
