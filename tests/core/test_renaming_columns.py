"""A column's rename changes names, and never a row."""

from datetime import date

import pytest

from querylane_tui.core.analysis.snapshot import take_snapshot
from querylane_tui.core.editing.renaming_columns import ColumnRename
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.job import Source

A = "SELECT range AS id, 10 - range AS amount FROM range(4)"


def rename(box, node="a", old="amount", new="net"):
    snapshot = take_snapshot(box.root, None, box.store)
    renaming = ColumnRename(snapshot, snapshot.jobs["main"].job, Source(node, "result"), old, new)
    renaming.change.apply()
    return renaming


def code(box, node):
    return (box.root / f"jobs/main/{node}.sql").read_text()


def values(box, node):
    return [list(row.values()) for row in box.rows(node)]


@pytest.fixture
def two(box):
    box.add("a", A)
    box.add("o", "SELECT range AS id, range * 2 AS amount FROM range(4)")
    return box


@pytest.mark.parametrize(
    ("sql", "names"),
    [
        ("FROM {{ a }}", "id net"),
        ("SELECT amount FROM {{ a }} WHERE amount > 7 ORDER BY amount", "net"),
        ('SELECT a."Amount" FROM {{ a }} -- amount\nWHERE \'amount\' <> \'\'', "net"),
        ("SELECT id % 2 AS k, -sum(amount) AS amount FROM {{ a }} GROUP BY 1 HAVING amount < 0 ORDER BY amount", "k amount"),
        ("SELECT -amount AS amount FROM {{ a }} WHERE amount > 7 ORDER BY amount", "amount"),
        ("SELECT x.amount, y.amount AS other FROM {{ a }} x JOIN {{ o }} y USING (id) ORDER BY id", "net other"),
        ("SELECT o.amount, a.amount AS own FROM {{ a }} JOIN {{ o }} USING (id) ORDER BY id", "amount own"),
        ("SELECT amount FROM {{ a }} x JOIN {{ a }} y USING (amount) ORDER BY 1", "net"),
        ("WITH a AS (SELECT * FROM {{ o }}), b AS (FROM {{ a }}) SELECT amount FROM a WHERE amount + 4 IN (SELECT amount FROM b)", "amount"),
        ("SELECT id, (SELECT max(amount) FROM {{ o }} WHERE amount < x.amount - 4) AS m FROM {{ a }} x ORDER BY id", "id m"),
        ("SELECT (SELECT amount + 1) AS m FROM {{ a }} ORDER BY id", "m"),
        ("SELECT amount FROM {{ a }} UNION ALL SELECT amount FROM {{ o }} ORDER BY amount", "net"),
        ("SELECT amount FROM {{ o }} UNION ALL SELECT amount FROM {{ a }} ORDER BY amount", "amount"),
        ("FROM {{ o }} ANTI JOIN {{ a }} x ON x.amount = o.amount + 4 ORDER BY id", "id amount"),
        ("FROM {{ a }} SEMI JOIN {{ o }} y ON y.amount + 4 = a.amount ORDER BY id", "id net"),
        ("SELECT amount FROM {{ o }} SEMI JOIN {{ a }} USING (id) ORDER BY amount", "amount"),
        ("SELECT * EXCLUDE (amount) FROM {{ a }}", "id"),
        ("SELECT * REPLACE (amount * 2 AS amount) FROM {{ a }}", "id net"),
        ("SELECT * RENAME (amount AS v) FROM {{ a }}", "id v"),
        ("SELECT s.amount FROM (SELECT {'amount': amount} AS s FROM {{ a }}) t", "amount"),
        ("SELECT t.*, rank() OVER (ORDER BY amount) AS r FROM (SELECT amount FROM {{ a }}) t QUALIFY amount > 7 ORDER BY r", "net r"),
    ],
)  # fmt: skip
def test_a_reader_gives_the_same_rows(two, sql, names):
    two.add("b", f"-- @input a\n-- @input o\n{sql}")
    two.succeed()
    before = values(two, "b")
    assert not any(use.is_left_to_the_user for use in rename(two).uses)
    two.succeed()
    assert (values(two, "b"), " ".join(two.rows("b")[0])) == (before, names)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT amount FROM {{ a }} JOIN {{ o }} USING (amount)",
        "SELECT amount FROM {{ a }} UNION ALL BY NAME SELECT amount FROM {{ o }}",
        "FROM {{ a }} JOIN {{ o }} USING (amount)",
        "FROM {{ o }} SEMI JOIN {{ a }} USING (amount)",
        "FROM {{ a }} ANTI JOIN {{ o }} USING (amount)",
        "SELECT amount.abs() AS v FROM {{ a }}",
        "SELECT a.amount.abs() AS v FROM {{ a }}",
        "SELECT COLUMNS('am.*') FROM {{ a }}",
        "FROM {{ a }}, {{ o }}",
        "SELECT amount + net AS t FROM {{ a }}, (SELECT 1 AS net)",
    ],
)
def test_what_cannot_be_renamed_safely_is_named_and_left(two, sql):
    two.add("b", f"-- @input a\n-- @input o\n{sql}")
    two.succeed()
    assert [use.place for use in rename(two).uses if use.is_left_to_the_user] == ["main/b"]
    assert sql in code(two, "b")


@pytest.mark.parametrize(
    ("sql", "afterwards"),
    [
        ("SELECT -amount AS amount FROM {{ a }} WHERE amount > 7 ORDER BY amount", "-amount AS net FROM {{ a }} WHERE amount > 7 ORDER BY net"),
        ("SELECT id + 1 AS amount, amount * 2 AS twice FROM (SELECT id FROM {{ a }})", "AS net, net * 2"),
        ("SELECT a.amount FROM {{ a }} ORDER BY amount", "a.amount AS net FROM"),
        ("SELECT * FROM {{ a }};", "* RENAME (amount AS net) FROM {{ a }};"),
        ("FROM {{ a }} UNION FROM {{ a }} ORDER BY amount; -- all", "SELECT * RENAME (amount AS net) FROM (\nFROM"),
    ],
)  # fmt: skip
def test_the_node_itself_gives_the_new_name(two, sql, afterwards):
    two.add("b", f"-- @input a\n{sql}")
    two.succeed()
    before = values(two, "b")
    rename(two, "b"), two.succeed()
    assert afterwards in code(two, "b") and values(two, "b") == before and "net" in two.rows("b")[0]


def test_settings_and_other_jobs_follow_and_a_kept_table_keeps_its_name(two):
    checks = [
        {"kind": "between", "field": "amount", "min": 0, "where": "amount > 1"},
        {"kind": "references", "fields": ["amount"], "to": "o", "on_fail": "warn"},
    ]
    two.add("a", checks=checks, columns={"amount": "Before tax"})
    two.add("chart", chart={"kind": "bar", "x": "id", "y": ["amount"]}, inputs={"source": "a"})
    two.add("k", "-- @input a\nSELECT * FROM {{ a }}", keep={"mode": "upsert", "key": ["amount"]})
    two.add("below", "-- @input k\nSELECT amount FROM {{ k }}")
    other = two.other("other")
    other.add("t", "-- @input a\nSELECT max(amount) AS m FROM {{ a }}", inputs={"a": "main/a"})
    two.succeed(), other.succeed()
    change = rename(two).change
    run = two.succeed()
    assert not run.nodes["k"].kept and list(two.rows("below")[0]) == ["amount"]
    assert [check.failing_rows for check in run.nodes["a"].checks] == [0, 4]
    assert two.job.nodes["a"].settings.columns == {"net": "Before tax"} and two.job.nodes["chart"].chart.y == ["net"]
    assert other.succeed() and other.rows("t") == [{"m": 10}]
    change.inverse().apply()
    assert code(two, "a").strip() == A


def test_a_name_that_a_reader_has_already_is_refused(two):
    two.add("b", "-- @input a\nSELECT amount, 1 AS net FROM {{ a }}")
    two.succeed()
    with pytest.raises(BadRequest, match="main/b has a column net already"):
        rename(two)


@pytest.mark.parametrize("item", ["md5(to_json(x)) AS h", "struct_pack(amount) AS s", "sum(amount)"])
def test_a_value_or_a_name_that_is_made_of_the_name_is_pointed_out(two, item):
    two.add("b", f"-- @input a\nSELECT {item} FROM {{{{ a }}}} x")
    two.succeed()
    assert [use.place for use in rename(two).uses if use.is_left_to_the_user] == ["main/b"]


def test_the_metric_of_a_usual_check_follows(box):
    box.add("a", A, checks=[{"kind": "usual", "metric": "sum(amount)"}])
    box.succeed()
    rename(box)
    assert box.job.nodes["a"].checks[0].metric == "sum(net)"


def test_rows_that_wait_under_the_old_name_stop_a_rename_and_then_a_requeue(box):
    box.add("t", template="read_file", params={"path": {"path": "in/*.csv", "only": "new"}})
    check = {"kind": "between", "field": "id", "max": 1, "on_fail": "quarantine"}
    box.add("a", "-- @input t\nSELECT id, amount FROM {{ t }}", checks=[check])
    box.export("out", "a", "out/{{ run_date }}.csv")
    box.file("in/1.csv", "id,amount\n1,10\n3,30\n"), box.succeed(date=date(2026, 1, 1))
    with pytest.raises(BadRequest, match="rows that wait at main/a"):
        rename(box)
    box.add("a", "-- @input t\nSELECT id, amount AS net FROM {{ t }}", checks=[check | {"max": 9}])
    assert "Put the old name back" in box.run(requeue=True, date=date(2026, 1, 2)).nodes["out"].error
    box.add("a", "-- @input t\nSELECT id, amount FROM {{ t }}")
    box.succeed()
    assert (box.root / "out/2026-01-02.csv").read_text().split() == ["id,amount", "3,30"]
