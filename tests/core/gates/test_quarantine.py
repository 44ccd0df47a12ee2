from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from querylane_tui.core.sql.quoting import literal
from tests.sandbox import column

ASIDE = {"on_fail": "quarantine", "tolerance": "100%"}
RULES = {
    "Not empty (x)": ({"kind": "not_empty", "fields": ["x"]}, lambda x, every: x is None),
    "Unique (x)": ({"kind": "unique", "fields": ["x"]}, lambda x, every: x is not None and every.count(x) > 1),
    "Between (x ≤ 5)": ({"kind": "between", "field": "x", "max": 5}, lambda x, every: x is not None and x > 5),
    "Condition (x % 2 = 0)": ({"kind": "condition", "sql": "x % 2 = 0"}, lambda x, every: x is not None and x % 2),
}


@settings(max_examples=25)
@given(
    st.lists(st.none() | st.integers(0, 9), min_size=1, max_size=9),
    st.lists(st.sampled_from(list(RULES)), min_size=1, unique=True),
)
def test_kept_and_rejected_are_the_computed_rows_in_order(box, values, titles):
    checks = [RULES[title][0] | ASIDE for title in titles] + [{"kind": "min_rows", "rows": 0}]
    box.add("it", column(*(f"{literal(value)}::INT" for value in values)), checks=checks)
    report = box.succeed().nodes["it"]
    reasons = [(x, "; ".join(title for title in titles if RULES[title][1](x, values))) for x in values]
    assert box.rows("it") == (kept := [{"x": x} for x, why in reasons if not why])
    assert box.rows("it", "result_rejected") == [{"x": x, "reasons": why} for x, why in reasons if why]
    assert report.checks[-1].detail.startswith(f"{len(kept)} row")


def test_a_condition_that_answers_at_random_loses_no_row(box):
    box.add("it", "FROM range(5000) AS t(x)", checks=[{"kind": "condition", "sql": "random() < 0.5"} | ASIDE])
    [check] = box.succeed().nodes["it"].checks
    kept, rejected = box.rows("it"), box.rows("it", "result_rejected")
    assert Counter(row["x"] for row in kept + rejected) == Counter(range(5000)) and check.failing_rows == len(rejected)


def test_nothing_is_made_from_rejected_rows_unless_it_asks_for_them(box):
    sql = "-- @output raw\nFROM (VALUES (1, 'own'), (2, 'own'), (99, 'own')) AS t(x, reasons);\n-- @output total\nSELECT sum(x) AS x FROM {{ raw }}"
    box.add("it", sql, checks=[{"kind": "between", "field": "x", "max": 9, "output": "raw", "on_fail": "quarantine"}])
    box.add("bad", "-- @input rows\nFROM {{ rows }}", inputs={"rows": "it.raw_rejected"})
    assert box.succeed().warnings == 1
    assert (box.rows("it", "total"), box.rows("bad")) == (
        [{"x": 3}],
        [{"x": 99, "reasons": "own", "reasons_2": "Between (x ≤ 9)"}],
    )


@pytest.mark.parametrize("values, status", [(["1", "NULL"], "success"), (["1", "NULL", "NULL"], "stopped")])
def test_more_than_half_stops_the_job(box, values, status):
    box.add("it", column(*values), checks=[{"kind": "not_empty", "fields": ["x"], "on_fail": "quarantine"}])
    assert box.run().status == status


def test_exports_and_rows_from_cannot_quarantine(box):
    check = {"kind": "not_empty", "fields": ["x"]} | ASIDE
    box.add("it", "SELECT [1] AS x", checks=[check], rows_from="x")
    box.export("out", "it", "out.csv", checks=[check])
    assert [problem.split(": ")[1][:14] for problem in box.problems()] == ["With rows_from", "An export can'"]


@pytest.mark.parametrize(
    "rows, tolerances, status",
    [
        (6, [None, None, None], "success"),
        (5, [None, None, None], "stopped"),
        (4, ["40%", 1, None], "stopped"),
        (4, ["40%", "40%", "40%"], "stopped"),
        (4, ["100%", None, None], "success"),
    ],
)
def test_the_default_tolerance_covers_the_checks_together(box, rows, tolerances, status):
    checks = [
        {"kind": "condition", "sql": f"x <> {n}", "on_fail": "quarantine"} | ({"tolerance": each} if each else {})
        for n, each in enumerate(tolerances)
    ]
    box.add("it", f"FROM range({rows}) AS t(x)", checks=checks)
    run = box.run()
    assert run.status == status
    assert (f"3 of {rows} rows, beyond the tolerance of 50%" in (run.nodes["it"].error or "")) == (status == "stopped")


def test_quarantine_is_refused_where_it_has_no_output_to_split(box):
    check = {"kind": "not_empty", "fields": ["x"], "on_fail": "quarantine"}
    box.add("nested", "SELECT [{x: 1}] AS items", rows_from="items", checks=[check])
    box.add(
        "taken", "-- @output a\nSELECT 1 AS x;\n-- @output a_rejected\nSELECT 2 AS x", checks=[check | {"output": "a"}]
    )
    box.export("out", "nested", "out.csv", checks=[check])
    problems = "\n".join(box.problems())
    assert "they can't be quarantined" in problems
    assert "Quarantine adds the output a_rejected" in problems
    assert "An export can't quarantine" in problems
