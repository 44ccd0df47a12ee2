"""How one result differs from another."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

from querylane_tui.core.analysis.difference import ColumnChanges, Difference, RowSample
from querylane_tui.core.engines.rows import Rows
from querylane_tui.core.engines.values import Value
from querylane_tui.core.local.names import position_of

EXAMPLES = 10
_SAMPLE_ROWS = 10_000
_MOST_KEY_COLUMNS = 6
"""Among so many of the first columns, a key of two or three is looked for."""
_MOST_KEYS_TRIED = 4
_MOST_SORTED = 100_000
_NAME_OF_A_KEY = re.compile(r"(?i)(^|_)(id|key|no|nr|number|code|uuid)$")
_LAST_DIGITS = {"DOUBLE": 1e-12, "FLOAT": 1e-6}
"""The share by which two sums may differ, only for the order in which their terms were added."""


def difference(old: Rows, new: Rows, key: Sequence[str]) -> Difference:
    """Compares two results on the columns that both have. Without a sound `key`, it looks for one."""
    return _Comparison(old, new).difference(key)


@dataclass
class _Pairing:
    """A FROM clause with a row for each pair. The new side is `a` and the old `b`, and each has `is_there`."""

    source: str
    key: list[int] = field(default_factory=list)


class _Comparison:
    """Each side is a query with the values `c0`, `c1`… to compare, and their texts `t0`, `t1`… to show."""

    def __init__(self, old: Rows, new: Rows) -> None:
        self._rows = new
        self._dialect = new.dialect
        before, after = ({each.name: each.type for each in rows.layout()} for rows in (old, new))
        self._columns = ColumnChanges.between(old.layout(), new.layout())
        self._names = [name for name in after if name in before]
        self._every = range(len(self._names))
        self._old_total, self._new_total = old.total(), new.total()
        self._tolerances = {
            n: _LAST_DIGITS[after[name]]
            for n, name in enumerate(self._names)
            if before[name] == after[name] and after[name] in _LAST_DIGITS
        }
        alike = {name for name in self._names if before[name] == after[name]}
        self._sides = {"old": old, "new": new}
        self._old, self._new = (self._side(rows, rows.source, alike) for rows in (old, new))
        self._sample = self._side(new, new.first(_SAMPLE_ROWS), alike)

    def _side(self, rows: Rows, source: str, alike: set[str]) -> str:
        values = rows.values()
        listed = [
            f"{_comparable(values[name], is_alike=name in alike)} AS c{n}, {values[name].text} AS t{n}"
            for n, name in enumerate(self._names)
        ]
        return f"(SELECT {', '.join([*listed, 'true AS is_there'])} FROM {source})"

    def difference(self, declared: Sequence[str]) -> Difference:
        if not self._names:
            return Difference(self._columns, RowSample(self._new_total), RowSample(self._old_total))
        positions = [position_of(name, self._names) for name in declared]
        keys = [[n for n in positions if n is not None]] if declared and None not in positions else []
        is_declared = bool(keys)
        if self._old_total == self._new_total == 1 and not is_declared:
            return self._of(_Pairing(f"{self._new} AS a CROSS JOIN {self._old} AS b"))
        for number, key in enumerate(self._keys(keys)):
            found = self._side_by_side(key) or self._by_key(key, must_be_shared=number > 0 or not is_declared)
            if found:
                return found
        return self._without_a_key()

    def _keys(self, declared: list[list[int]]) -> Iterator[list[int]]:
        """Yields the declared key, and then the likeliest columns that tell the first rows apart."""
        yield from declared
        exact = [n for n in self._every if n not in self._tolerances]
        singles = sorted(exact, key=lambda n: not _NAME_OF_A_KEY.search(self._names[n]))
        first = exact[:_MOST_KEY_COLUMNS]
        candidates = [[n] for n in singles] + [list(each) for size in (2, 3) for each in combinations(first, size)]
        sample = self._rows.stage(f"SELECT * FROM {self._sample} AS s") if candidates else ""
        tried: list[list[int]] = []
        for key in candidates:
            is_wider = any(set(each) <= set(key) for each in tried)
            if not is_wider and key not in declared and self._is_unique(sample, key):
                yield key
                tried.append(key)
            if len(tried) == _MOST_KEYS_TRIED:
                return

    def _is_unique(self, side: str, key: Sequence[int]) -> bool:
        listed = ", ".join(f"c{n}" for n in key)
        is_null = " OR ".join(f"c{n} IS NULL" for n in key)
        return not self._ask(f"SELECT 1 FROM {side} AS s GROUP BY {listed} HAVING count(*) > 1 OR {is_null} LIMIT 1")

    def _side_by_side(self, key: list[int]) -> Difference | None:
        """Most edits leave each row in its place, and then no join is needed."""
        if self._old_total != self._new_total or not self._dialect.positional_join:
            return None
        pairing = _Pairing(f"{self._new} AS a {self._dialect.positional_join} {self._old} AS b", key)
        has_moved = " OR ".join(map(self._differs, key))
        if self._ask(f"SELECT 1 FROM {pairing.source} WHERE {has_moved} LIMIT 1"):
            return None
        return self._of(pairing)

    def _by_key(self, key: list[int], *, must_be_shared: bool) -> Difference | None:
        """A column that the edit has changed is no key, although it tells the rows apart."""
        if not (self._is_a_key("new", self._new, key) and self._is_a_key("old", self._old, key)):
            return None
        same_key = " AND ".join(f"a.c{n} = b.c{n}" for n in key)
        found = self._of(_Pairing(f"{self._new} AS a FULL JOIN {self._old} AS b ON {same_key}", key))
        shared = self._new_total - found.added.count
        return None if must_be_shared and 2 * shared < min(self._old_total, self._new_total) else found

    def _is_a_key(self, which: str, side: str, key: Sequence[int]) -> bool:
        rows = self._sides[which]
        is_proven = len(key) == 1 and rows.is_surely_a_key(rows.values()[self._names[key[0]]])
        return is_proven or self._is_unique(side, key)

    def _without_a_key(self) -> Difference:
        """Finds the columns whose values have changed. If they are few, the others pair the rows."""
        came, went = self._without(self._new, self._old), self._without(self._old, self._new)
        counts = {n: min(self._lacking(n, came, went), self._lacking(n, went, came)) for n in self._every}
        steady = [n for n in self._every if not counts[n]]
        changed = [n for n in self._every if counts[n]]
        if changed and len(steady) >= sum(n not in self._tolerances for n in changed):
            partition = f"PARTITION BY {', '.join(f'c{n}' for n in steady)}" if steady else ""
            turn = f"row_number() OVER ({partition} ORDER BY {', '.join(f'c{n}' for n in changed)}) AS turn"
            sides = [f"(SELECT s.*, {turn} FROM {each} AS s)" for each in (came, went)]
            same = " AND ".join([*(f"(a.c{n} IS NOT DISTINCT FROM b.c{n})" for n in steady), "a.turn = b.turn"])
            return self._of(_Pairing(f"{sides[0]} AS a FULL JOIN {sides[1]} AS b ON {same}", steady[:3]))
        added, removed = (self._listed(f"{each} AS a", "a", "true", self._count(each)) for each in (came, went))
        named = {self._names[n]: counts[n] for n in changed}
        return Difference(self._columns, added, removed, changed_columns=named, names=self._names)

    def _without(self, side: str, other: str) -> str:
        """Stages the rows that one side has more often than the other."""
        values = ", ".join(f"c{n}" for n in self._every)
        texts = ", ".join(f"CAST(c{n} AS STRING) AS t{n}" for n in self._every)
        rest = f"SELECT {values} FROM {side} AS s EXCEPT ALL SELECT {values} FROM {other} AS s"
        return self._rows.stage(f"SELECT {values}, {texts}, true AS is_there FROM ({rest}) AS r")

    def _lacking(self, n: int, side: str, other: str) -> int:
        return self._count(f"(SELECT c{n} FROM {side} AS s EXCEPT ALL SELECT c{n} FROM {other} AS s)")

    def _of(self, pairing: _Pairing) -> Difference:
        is_a_pair = "a.is_there AND b.is_there"
        changes = [f"{is_a_pair} AND {self._has_changed(n)}" for n in self._every]
        roundings = {n: f"{is_a_pair} AND {self._differs(n)} AND {self._is_close(n)}" for n in self._tolerances}
        is_changed = f"{is_a_pair} AND ({' OR '.join(map(self._has_changed, self._every))})"
        conditions = ["b.is_there IS NULL", "a.is_there IS NULL", is_changed, *changes, *roundings.values()]
        tallies = ", ".join(f"count(CASE WHEN {each} THEN 1 END)" for each in conditions)
        added, removed, changed, *counts = self._ask(f"SELECT {tallies} FROM {pairing.source}")[0]
        return Difference(
            self._columns,
            self._listed(pairing.source, "a", conditions[0], added),
            self._listed(pairing.source, "b", conditions[1], removed),
            self._listed(pairing.source, "ab", is_changed, changed),
            {name: count for name, count in zip(self._names, counts, strict=False) if count},
            {self._names[n]: count for n, count in zip(roundings, counts[len(changes) :], strict=True) if count},
            self._names,
            pairing.key,
        )

    def _listed(self, source: str, sides: str, condition: str, count: int) -> RowSample:
        if not count:
            return RowSample()
        texts = ", ".join(f"{side}.t{n} AS {side}{n}" for side in sides for n in self._every)
        order = ", ".join(f"{sides[0]}.c{n} NULLS LAST" for n in self._every)
        sorting = f" ORDER BY {order}" if count <= _MOST_SORTED else ""
        rows = self._ask(f"SELECT {texts} FROM {source} WHERE {condition}{sorting} LIMIT {EXAMPLES}")
        width = len(self._names)
        return RowSample(count, [row[:width] for row in rows], [row[width:] for row in rows if row[width:]])

    def _differs(self, n: int) -> str:
        return f"(a.c{n} IS DISTINCT FROM b.c{n})"

    def _is_close(self, n: int) -> str:
        bound = f"{self._tolerances[n]} * least(abs(a.c{n}), abs(b.c{n}))"
        return f"coalesce(abs(a.c{n} - b.c{n}) <= {bound} AND abs(a.c{n} - b.c{n}) < 1e308, false)"

    def _has_changed(self, n: int) -> str:
        if n in self._tolerances:
            return f"({self._differs(n)} AND NOT {self._is_close(n)})"
        return self._differs(n)

    def _count(self, source: str) -> int:
        return int(self._ask(f"SELECT count(*) FROM {source} AS s")[0][0])

    def _ask(self, select: str) -> list[tuple[Any, ...]]:
        return self._rows.ask(select)


def _comparable(value: Value, *, is_alike: bool) -> str:
    """As they are, a month equals 30 days, and text follows its collation."""
    if not is_alike:
        return value.comparable_text
    return value.sql if value.family in ("number", "moment", "boolean") else value.text
