"""How one result differs from another."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

from querylane_tui.core.analysis.difference import ColumnChanges, Difference, RowSample
from querylane_tui.core.engines.rows import Rows
from querylane_tui.core.engines.values import LAST_DIGITS
from querylane_tui.core.local.names import position_of

EXAMPLES = 10
_SAMPLE_ROWS = 10_000
_MOST_KEY_COLUMNS = 6
"""Among so many of the first columns, a key of two or three is looked for."""
_MOST_KEYS_TRIED = 4
_MOST_SORTED = 100_000
_NAME_OF_A_KEY = re.compile(r"(?i)(^|_)(id|key|no|nr|number|code|uuid)$")


def difference(old: Rows, new: Rows, key: Sequence[str]) -> Difference:
    """Compares two results on the columns that both have. Without a sound `key`, it looks for one."""
    return _Comparison(old, new).difference(key)


@dataclass
class _Pairing:
    """A FROM clause with a row for each pair. The new side is `a` and the old `b`, and each has `is_there`."""

    source: str
    key: list[int] = field(default_factory=list)
    first_pairs: str = ""
    """A FROM clause with only some of the pairs, which is far quicker to search."""
    unpaired: dict[str, str] = field(default_factory=dict)
    """For `a` and `b`, a FROM clause of just that side's rows without a partner, which spares joining whole rows."""


class _Comparison:
    """Each side is a query with the values `c0`, `c1`… to compare, and their texts `t0`, `t1`… to show."""

    def __init__(self, old: Rows, new: Rows) -> None:
        self._rows = new
        before, after = ({each.name: each.type for each in rows.layout()} for rows in (old, new))
        self._columns = ColumnChanges.between(old.layout(), new.layout())
        self._names = [name for name in after if name in before]
        self._every = range(len(self._names))
        self._old_total, self._new_total = old.total(), new.total()
        self._tolerances = {
            n: LAST_DIGITS[after[name]]
            for n, name in enumerate(self._names)
            if before[name] == after[name] and after[name] in LAST_DIGITS
        }
        alike = {name for name in self._names if before[name] == after[name]}
        self._bare = frozenset(
            n
            for n, name in enumerate(self._names)
            if old.values()[name].family == new.values()[name].family in ("number", "boolean")
        )
        self._sides = {"old": old, "new": new}
        self._old, self._new = (self._side(rows, rows.source, alike) for rows in (old, new))
        self._old_sample, self._sample = (self._side(rows, rows.first(_SAMPLE_ROWS), alike) for rows in (old, new))

    def _side(self, rows: Rows, source: str, alike: set[str]) -> str:
        values = rows.values()
        listed = []
        for n, name in enumerate(self._names):
            value = values[name]
            text = value.text if name in alike else value.comparable_text
            # As they are, a month equals 30 days, and text follows its collation.
            is_exact = name in alike and value.family in ("number", "moment", "boolean")
            listed.append(f"{value.sql if is_exact else text} AS c{n}, {text} AS t{n}")
        return f"(SELECT {', '.join([*listed, 'true AS is_there'])} FROM {source})"

    def difference(self, declared: Sequence[str]) -> Difference:
        if not self._names:
            return Difference(self._columns, RowSample(self._new_total), RowSample(self._old_total))
        positions = [position_of(name, self._names) for name in declared]
        key = [n for n in positions if n is not None] if None not in positions else []
        if key:
            found = self._with_a_key(key)
            return self._without_a_key(key) if found is None else found
        if self._old_total == self._new_total == 1:
            return self._of(_Pairing(f"{self._new} AS a CROSS JOIN {self._old} AS b"))
        for key in self._likely_keys():
            found = self._with_a_key(key)
            # A column that the edit has changed is no key, although it tells the rows apart.
            if found is not None and 2 * (self._new_total - found.added.count) >= min(self._old_total, self._new_total):
                return found
        return self._without_a_key([])

    def _likely_keys(self) -> Iterator[list[int]]:
        """Yields the likeliest columns that tell the first rows apart."""
        exact = [n for n in self._every if n not in self._tolerances]
        # An amount or a count may tell a few rows apart by chance, so such columns come last.
        named = [n for n in exact if _NAME_OF_A_KEY.search(self._names[n])]
        labels = [*named, *(n for n in exact if n not in named and n not in self._bare)]
        candidates = [
            list(each)
            for among in (labels, exact)
            for size in (1, 2, 3)
            for each in combinations(among if size == 1 else sorted(among)[:_MOST_KEY_COLUMNS], size)
        ]
        sample = self._rows.stage(f"SELECT * FROM {self._sample} AS s") if candidates else ""
        tried: list[list[int]] = []
        for key in candidates:
            is_wider = any(set(each) <= set(key) for each in tried)
            if not is_wider and self._is_unique(sample, key):
                yield key
                tried.append(key)
            if len(tried) == _MOST_KEYS_TRIED:
                return

    def _is_unique(self, side: str, key: Sequence[int]) -> bool:
        listed = ", ".join(f"c{n}" for n in key)
        is_null = " OR ".join(f"c{n} IS NULL" for n in key)
        return not self._ask(f"SELECT 1 FROM {side} AS s GROUP BY {listed} HAVING count(*) > 1 OR {is_null} LIMIT 1")

    def _with_a_key(self, key: list[int]) -> Difference | None:
        """Returns None if the key has nulls or repeats."""
        # Most edits leave each row in its place, and then no join is needed.
        if self._old_total == self._new_total and all(rows.is_in_order for rows in self._sides.values()):
            beside = f"{self._new} AS a POSITIONAL JOIN {self._old} AS b"
            if not self._ask(f"SELECT 1 FROM {beside} WHERE {' OR '.join(map(self._differs, key))} LIMIT 1"):
                return self._of(_Pairing(beside, key, f"{self._sample} AS a POSITIONAL JOIN {self._old_sample} AS b"))
        if not (self._is_a_key("new", self._new, key) and self._is_a_key("old", self._old, key)):
            return None
        same_key = " AND ".join(f"a.c{n} = b.c{n}" for n in key)
        new, old = f"{self._new} AS a", f"{self._old} AS b"
        unpaired = {"a": f"{new} ANTI JOIN {old} ON {same_key}", "b": f"{old} ANTI JOIN {new} ON {same_key}"}
        first_pairs = f"{self._sample} AS a JOIN {old} ON {same_key}"
        return self._of(_Pairing(f"{new} FULL JOIN {old} ON {same_key}", key, first_pairs, unpaired))

    def _is_a_key(self, which: str, side: str, key: Sequence[int]) -> bool:
        rows = self._sides[which]
        is_proven = len(key) == 1 and rows.is_surely_a_key(rows.values()[self._names[key[0]]])
        return is_proven or self._is_unique(side, key)

    def _without_a_key(self, unsound_key: list[int]) -> Difference:
        """Pairs the rows that came with those that went: by a key that repeats, or by the columns that haven't changed."""
        came, went = self._without(self._new, self._old), self._without(self._old, self._new)
        if unsound_key:
            return self._of(self._in_turns(came, went, unsound_key))
        counts = {n: min(self._lacking(n, came, went), self._lacking(n, went, came)) for n in self._every}
        steady = [n for n in self._every if not counts[n]]
        changed = [n for n in self._every if counts[n]]
        if changed and len(steady) >= sum(n not in self._tolerances for n in changed):
            return self._of(self._in_turns(came, went, steady))
        added, removed = (self._listed(f"{each} AS a", "a", "true", self._count(each)) for each in (came, went))
        # Where every column differs, these are simply other rows.
        named = {self._names[n]: counts[n] for n in changed} if steady else {}
        return Difference(self._columns, added, removed, changed_columns=named, names=self._names, bare=self._bare)

    def _in_turns(self, came: str, went: str, by: Sequence[int]) -> _Pairing:
        """Pairs each side's first row that has some values in these columns, then their second, and so on."""
        partition = f"PARTITION BY {', '.join(f'c{n}' for n in by)}" if by else ""
        turn = f"row_number() OVER ({partition} ORDER BY {', '.join(f'c{n}' for n in self._every)}) AS turn"
        new, old = (f"(SELECT s.*, {turn} FROM {each} AS s)" for each in (came, went))
        same = " AND ".join([*(f"(a.c{n} IS NOT DISTINCT FROM b.c{n})" for n in by), "a.turn = b.turn"])
        return _Pairing(f"{new} AS a FULL JOIN {old} AS b ON {same}", list(by[:3]))

    def _without(self, side: str, other: str) -> str:
        """Stages the rows that one side has more often than the other."""
        return self._rows.stage(f"SELECT * FROM {side} AS s EXCEPT ALL SELECT * FROM {other} AS s")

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
            self._unpaired(pairing, "a", conditions[0], added),
            self._unpaired(pairing, "b", conditions[1], removed),
            self._changed(pairing, is_changed, changed),
            {name: count for name, count in zip(self._names, counts, strict=False) if count},
            {self._names[n]: count for n, count in zip(roundings, counts[len(changes) :], strict=True) if count},
            self._names,
            pairing.key,
            self._bare,
        )

    def _unpaired(self, pairing: _Pairing, side: str, condition: str, count: int) -> RowSample:
        if side in pairing.unpaired:
            return self._listed(pairing.unpaired[side], side, "true", count)
        return self._listed(pairing.source, side, condition, count)

    def _changed(self, pairing: _Pairing, condition: str, count: int) -> RowSample:
        if pairing.first_pairs and count > _MOST_SORTED:
            found = self._listed(pairing.first_pairs, "ab", condition, count)
            if len(found.examples) == EXAMPLES:
                return found
        return self._listed(pairing.source, "ab", condition, count)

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
