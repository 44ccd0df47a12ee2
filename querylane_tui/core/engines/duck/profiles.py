"""Reads the profile that DuckDB makes of a query."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from querylane_tui.core.engines.base import Operator

PROFILING = "EXPLAIN (ANALYZE, FORMAT JSON) "
_OUR_OWN = ("RESULT_COLLECTOR", "EXPLAIN_ANALYZE")
_DETAILS = ("Join Type", "Conditions", "Aggregates", "Order By", "Expression", "Filters", "Function", "CTE Name")


def operators_in(profile: str) -> list[Operator]:
    """Returns each operator before those that feed it."""
    trees = json.loads(profile).get("operator")
    if trees is None:
        # DuckDB makes no profile of a query such as `count(*)` of a whole table, for which it reads no row.
        return [Operator(0, "store", "", 0, 0.0), Operator(1, "statistics", "No row had to be read", 0, 0.0)]
    return list(_operators(trees, 0))


def _operators(trees: Sequence[dict[str, Any]], depth: int) -> Iterator[Operator]:
    for tree in trees:
        is_shown = tree["type"] not in _OUR_OWN
        if is_shown:
            name = "STORE" if "CREATE_TABLE" in tree["type"] else tree["name"].strip()
            yield Operator(
                depth,
                name.replace("_", " ").lower(),
                _detail(tree["extra_info"]),
                tree["intermediate_rows"],
                tree["timing"],
            )
        yield from _operators(tree.get("children", ()), depth + is_shown)


def _detail(facts: dict[str, Any]) -> str:
    values = (facts[key] for key in _DETAILS if facts.get(key))
    return " ".join(", ".join(value) if isinstance(value, list) else str(value) for value in values)
