"""The engine's verdicts against the rules written in plain Python, over typed columns and over JSON."""

import json
import re
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from querylane_tui.core.sql.quoting import literal

TEXTS = st.sampled_from(["a", "A", "ab", " a", "1", "1.0", "true", "é", "~x", "", " ", "\t\n", "\u00a0", "it's"])
NUMBERS = st.sampled_from([0, 1, -1, 10, 1.0, 2.5])
FIELD = st.sampled_from(["t", "n", "b", "nest.t", "absent"])
FIELDS = st.lists(FIELD, min_size=1, max_size=2, unique=True)
CHECKS = st.lists(
    st.one_of(
        st.fixed_dictionaries({"kind": st.sampled_from(["min_rows", "max_rows"]), "rows": st.integers(0, 6)}),
        st.fixed_dictionaries({"kind": st.sampled_from(["fields_present", "not_empty", "unique"]), "fields": FIELDS}),
        st.fixed_dictionaries(
            {
                "kind": st.just("allowed_values"),
                "field": FIELD,
                "values": st.lists(TEXTS.filter(lambda t: t != "1.0") | NUMBERS | st.booleans(), min_size=1),
            }
        ),
        st.fixed_dictionaries(
            {
                "kind": st.just("matches_pattern"),
                "field": FIELD,
                "pattern": st.sampled_from(["^a", "[0-9]", "^[a-z]+$", "^(?!a)"]),
            }
        ),
    ),
    min_size=4,
    max_size=10,
)
TYPED_ROW = st.fixed_dictionaries(
    {
        "t": st.none() | TEXTS,
        "n": st.none() | NUMBERS,
        "b": st.none() | st.booleans(),
        "nest": st.none() | st.fixed_dictionaries({"t": st.none() | TEXTS}),
    }
)
ANYTHING = st.none() | TEXTS | NUMBERS | st.booleans()
LOOSE_ROW = st.fixed_dictionaries(
    {},
    optional={
        "t": ANYTHING,
        "n": ANYTHING,
        "b": ANYTHING,
        "nest": ANYTHING | st.fixed_dictionaries({}, optional={"t": ANYTHING}),
    },
)
MISSING = object()


def lookup(row, field):
    for key in field.split("."):
        row = row.get(key, MISSING) if isinstance(row, dict) else MISSING
    return row


def is_empty(value):
    return value is None or value is MISSING or (isinstance(value, str) and not value.strip())


def text(value):
    return value if isinstance(value, str) else json.dumps(value).removesuffix(".0")


def model(check, rows, present, keys_are_optional):
    """(passed, failing rows)"""
    kind, fields = check["kind"], check.get("fields") or [check.get("field")]
    if kind in ("min_rows", "max_rows"):
        return (len(rows) >= check["rows"] if kind == "min_rows" else len(rows) <= check["rows"]), 0
    if kind == "fields_present":
        return all(map(present, fields)), 0
    values = [[lookup(row, field) for field in fields] for row in rows]
    judged = [tuple(map(text, row)) for row in values if not any(map(is_empty, row))]
    if not all(map(present, fields)) and (rows or not keys_are_optional):
        return False, len(rows) if kind == "not_empty" else 0
    if kind == "not_empty":
        failing = len(rows) - len(judged)
    elif kind == "unique":
        failing = sum(times for times in Counter(judged).values() if times > 1)
    elif kind == "allowed_values":
        failing = sum(
            value
            not in [*map(text, check["values"]), *(str(each) for each in check["values"] if isinstance(each, float))]
            for (value,) in judged
        )
    else:
        failing = sum(not re.search(check["pattern"], value) for (value,) in judged)
    return failing == 0, failing


def agree(results, checks, rows, present, keys_are_optional=False):
    assert [(result.passed, result.failing_rows) for result in results] == [
        model(check, rows, present, keys_are_optional) for check in checks
    ]
    assert all(len(result.samples) == min(result.failing_rows, 5) for result in results)


@settings(max_examples=50)
@given(st.lists(TYPED_ROW, max_size=8), CHECKS)
def test_over_typed_columns(box, rows, checks):
    shape = json.dumps([{"t": "VARCHAR", "n": "DECIMAL(5,2)", "b": "BOOLEAN", "nest": {"t": "VARCHAR"}}])
    query = f"SELECT unnest(from_json({literal(json.dumps(rows))}, '{shape}'), max_depth := 2)"
    agree(box.judged(query, *checks), checks, rows, lambda field: field != "absent")


@settings(max_examples=50)
@given(st.lists(LOOSE_ROW, max_size=8), CHECKS)
def test_over_json(box, rows, checks):
    results = box.judged(f"SELECT {literal(json.dumps(rows))}::JSON AS page", *checks, rows_from="page")
    agree(results, checks, rows, lambda field: any(lookup(row, field) is not MISSING for row in rows), True)
