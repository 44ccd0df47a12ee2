"""The checks that hold for a result, where it has enough rows to say so."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import ROUND_DOWN, ROUND_UP, Context, Decimal
from typing import Any

from querylane_tui.core.engines.rows import Rows
from querylane_tui.core.engines.values import Value
from querylane_tui.core.gates.check import Check
from querylane_tui.core.gates.checks import CHECK_KINDS
from querylane_tui.core.settings import parse

FEWEST_ROWS = 30
"""With fewer rows than this, a fault in one row of ten would too often go unseen."""
FEWEST_OF_A_VALUE = 5
MOST_VALUES = 12
_FIRST_ROWS = 100_000
_COUNTED_AT_ONCE = 10
"""Each count of distinct values takes some megabytes, however few the rows."""
_NAME_OF_A_KEY = re.compile(r"(?i:(?:^|[\W_])(?:id|key|code|no|number|sku|uuid|email))$|[a-z]I[dD]$")


@dataclass(frozen=True)
class Suggestion:
    table: dict[str, Any]
    """The check's table, as it goes in `job.toml`."""
    evidence: str

    @property
    def check(self) -> Check:
        return parse(CHECK_KINDS[self.table["kind"]], self.table)

    def is_among(self, checks: Sequence[Check]) -> bool:
        own = self.check
        for check in checks:
            if (check.kind, check.output) != (own.kind, own.output):
                continue
            if own.field_names == check.field_names:
                return True
            if own.kind == "not_empty" and set(own.field_names) <= set(check.field_names):
                return True
        return False


def suggest_checks(rows: Rows) -> list[Suggestion]:
    values = {name: value for name, value in rows.values().items() if name}
    total, *empties = rows.count(["true", *(f"{value.is_empty()} OR {value.is_nan()}" for value in values.values())])
    if total < FEWEST_ROWS:
        return []
    filled = {name: total - empty for name, empty in zip(values, empties, strict=True)}
    values = {name: value for name, value in values.items() if filled[name] >= FEWEST_ROWS}
    found = [Suggestion({"kind": "min_rows", "rows": _rounded(total // 2, ROUND_DOWN)}, f"{total:,} rows now")]
    found += [
        Suggestion({"kind": "not_empty", "fields": [name]}, f"filled in all {total:,} rows")
        for name in values
        if filled[name] == total
    ]
    return [*found, *_keys_and_sets(rows, values, filled, total), *_ranges(rows, values)]


def _keys_and_sets(rows: Rows, values: dict[str, Value], filled: dict[str, int], total: int) -> Iterator[Suggestion]:
    """Suggests Unique and Allowed values. The first rows rule most columns out, so that few need an exact count."""
    plain = {
        name: value
        for name, value in values.items()
        if value.is_whole or value.family in ("varchar", "enum", "uuid", "moment")
    }
    counts_sql = [f"count(DISTINCT {value.sql})" for value in plain.values()]
    first_rows = rows.first(_FIRST_ROWS) if total > _FIRST_ROWS else rows.source
    at_first: list[int] = []
    for start in range(0, len(counts_sql), _COUNTED_AT_ONCE):
        together = ", ".join(counts_sql[start : start + _COUNTED_AT_ONCE])
        at_first += rows.ask(f"SELECT {together} FROM {first_rows}")[0]
    for (name, value), seen in zip(plain.items(), at_first, strict=True):
        # A few dozen amounts or times differ by chance.
        is_a_day = value.family == "moment" and value.is_whole
        could_be_a_key = _NAME_OF_A_KEY.search(name) or value.family == "uuid" or is_a_day or total >= 1000
        if filled[name] == total and seen == min(total, _FIRST_ROWS) and could_be_a_key:
            if rows.ask(f"SELECT count(DISTINCT {value.sql}) FROM {rows.source}") == [(total,)]:
                yield Suggestion({"kind": "unique", "fields": [name]}, f"all {total:,} values differ")
        elif seen <= MOST_VALUES and value.family in ("varchar", "enum"):
            tally = f"SELECT {value.text}, count(*) FROM {rows.source} WHERE NOT {value.is_empty()} GROUP BY 1"
            counts = dict(rows.ask(f"{tally} ORDER BY 1 LIMIT {MOST_VALUES + 1}"))
            rarest = min(counts.values(), default=0)
            if 1 < len(counts) <= MOST_VALUES and rarest >= FEWEST_OF_A_VALUE:
                evidence = f"{', '.join(counts)}; the rarest {rarest:,} times"
                yield Suggestion({"kind": "allowed_values", "field": name, "values": list(counts)}, evidence)


def _ranges(rows: Rows, values: dict[str, Value]) -> Iterator[Suggestion]:
    """Suggests ranges with room to spare, since tomorrow's greatest value is likely to pass today's."""
    numbers = {
        name: value for name, value in values.items() if value.family == "number" and not _NAME_OF_A_KEY.search(name)
    }
    ends = ", ".join(f"CAST({end}({value.sql}) AS STRING)" for value in numbers.values() for end in ("min", "max"))
    if numbers:
        found = rows.ask(f"SELECT {ends} FROM {rows.source}")[0]
    else:
        found = ()
    for name, *texts in zip(numbers, found[::2], found[1::2], strict=True):
        low, high = map(Decimal, texts)
        if low.is_finite() and high.is_finite() and low != high and max(-low, high) < 10**18:
            bounds = {"min": _rounded(2 * low.min(0), ROUND_UP), "max": _rounded(2 * high.max(0), ROUND_UP)}
            yield Suggestion({"kind": "between", "field": name, **bounds}, f"from {texts[0]} to {texts[1]} now")


def _rounded(number: int | Decimal, way: str) -> int:
    """Rounds to a whole number with one significant digit."""
    return int(Context(1, way).create_decimal(number).to_integral_value(way))
