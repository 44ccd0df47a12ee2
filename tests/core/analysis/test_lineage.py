import pytest

from querylane_tui.core.analysis.lineage import ColumnId, ColumnLineage
from querylane_tui.core.analysis.snapshot import take_snapshot
from querylane_tui.core.sql.compiler import Query
from querylane_tui.core.sql.lineage import CannotTell, origins

TABLES = {"A": ["id", "Net Price", "tags", "home"], "b": ["id", "rate"]}


def traced(sql):
    sql = sql.replace("$a", 'temp."A"').replace("$b", 'temp."b"')
    return origins(Query(sql, tuple(range(1, 9))), TABLES, "duckdb")


@pytest.mark.parametrize(
    "sql, reads",
    [
        ('SELECT "net price" * rate AS x FROM $a JOIN $b USING (id)', {"A.Net Price", "b.rate"}),
        ("WITH c AS (SELECT rate + 1 AS r FROM $b) SELECT * FROM c", {"b.rate"}),
        ("SELECT id FROM $a UNION ALL SELECT rate FROM $b", {"A.id", "b.rate"}),
        ("SELECT * EXCLUDE (id) FROM $b", {"b.rate"}),
        ("SELECT * REPLACE (id AS rate) FROM $b", {"b.id"}),
        ("SELECT rate AS r, r * 2 AS x FROM $b", {"b.rate"}),
        ("SELECT home.city FROM $a", {"A.home"}),
        ("SELECT t FROM $a, unnest(tags) AS u(t)", {"A.tags"}),
        ("SELECT list_transform(tags, lambda rate: rate + 1) FROM $a, $b", {"A.tags"}),
        ("SELECT sum(rate) OVER (PARTITION BY id) FROM $b", {"b.rate", "b.id"}),
        ("SELECT rank() OVER w FROM $b WINDOW w AS (PARTITION BY id ORDER BY rate)", {"b.rate", "b.id"}),
        (
            "SELECT 1 + count(*) OVER (V ORDER BY rate) FROM $b WINDOW w AS (PARTITION BY id), v AS (w)",
            {"b.rate", "b.id"},
        ),
        ("SELECT rate.abs() FROM $b", {"b.rate"}),
        ("SELECT x.rate.abs().round(id) FROM $b AS x", {"b.rate", "b.id"}),
        ("SELECT (rate + x.id).abs() FROM $b AS x", {"b.rate", "b.id"}),
        ("SELECT rate.round(id).abs() FROM $b", {"b.rate", "b.id"}),
        ("SELECT home.city.upper() FROM $a", {"A.home"}),
        ("SELECT id FROM $a LEFT JOIN $b USING (id)", {"A.id"}),
        ("SELECT id FROM $a FULL JOIN $b USING (id)", {"A.id", "b.id"}),
        ("SELECT coalesce(x.id, y.id) FROM $a AS x LEFT JOIN $b AS y USING (id)", {"A.id", "b.id"}),
        ("SELECT id FROM $a EXCEPT SELECT rate FROM $b", {"A.id"}),
        ("SELECT (SELECT max(rate) FROM $b) FROM $a", {"b.rate"}),
        ("WITH b AS (SELECT 1 AS rate) SELECT rate FROM b", set()),
        ("SELECT c.city, b.rate FROM (SELECT unnest(home) FROM $a) AS c, $b", {"b.rate"}),
        ("SELECT count(*) FROM $b", set()),
    ],
)
def test_the_last_column_comes_from(sql, reads):
    origin = traced(sql)[-1]
    assert ({".".join(each) for each in origin.reads}, origin.is_whole) == (reads, True)


@pytest.mark.parametrize(
    "sql",
    [
        "PIVOT $b ON id USING sum(rate)",
        "SELECT COLUMNS('r.*') FROM $b",
        "SELECT #2 FROM $b",
        "SELECT b FROM $b AS b",
        "SELECT hash(b.*) FROM $b AS b",
        "SELECT id, rate FROM $b UNION ALL BY NAME SELECT id AS rate, 1 AS id FROM $a",
        "SELECT * FROM temp.unknown",
        "SELECT x FROM temp.unknown, temp.other",
        "SELECT home.* FROM $a",
        "SUMMARIZE $b",
        "SELECT c.city FROM (SELECT id, unnest(home) FROM $a) AS c",
    ],
)
def test_what_cannot_be_told_is_not_guessed(sql):
    try:
        assert not traced(sql)[-1].is_whole
    except CannotTell as why:
        assert str(why)


def test_a_column_is_followed_through_a_job(box):
    box.file("in.csv", "Id,Net\n1,2\n")
    box.add("read", template="read_file", params={"path": "in.csv"})
    box.add("gross", "-- @input read\nSELECT id,\n  net * 2 AS Gross\nFROM {{ read }}")
    box.add("wide", "-- @input gross\nPIVOT {{ gross }} ON id USING sum(gross)")
    box.export("out", "gross", "out.csv")
    box.succeed()
    snapshot = take_snapshot(box.root, None, box.store)
    tracer, place = ColumnLineage(snapshot, "main", "gross"), ColumnId(("gross", "result"), "gross")
    upstream = list(tracer.upstream(place))
    assert [hop.label for hop in upstream] == ["gross: Gross", "read: Net", "read.path: Net"] and upstream[0].line == 3
    assert {(hop.node, hop.is_certain) for hop in tracer.downstream(place)} == {("wide", False), ("out", True)}


def test_a_column_is_followed_through_a_kept_table_whose_code_has_changed(box):
    box.add("source", "SELECT 1 AS id, 2 AS v")
    box.add("t", "-- @input source\nSELECT id, v FROM {{ source }}", keep={"mode": "history", "key": ["id"]})
    box.export("out", "t.result_new", {"path": "out.csv", "only_new": True})
    box.succeed()
    box.add("t", "-- @input source\nSELECT v AS w, id * 2 AS v, id FROM {{ source }}")
    box.succeed()
    snapshot = take_snapshot(box.root, None, box.store)
    tracer = ColumnLineage(snapshot, "main", "t")
    upstream = tracer.upstream(ColumnId(("t", "result_new"), "v"))
    assert [hop.label for hop in upstream] == ["t.result_new: v", "t: v", "source: id"]
    assert [hop.remark for hop in tracer.upstream(ColumnId(("t", "result"), "valid_to"))] == ["added by keep"]
    assert [hop.label for hop in tracer.downstream(ColumnId(("t", "result"), "w"))] == ["t.result_new: w", "out: w"]


def test_an_expression_keeps_the_names_that_tell_its_columns_apart():
    [origin] = traced("SELECT x.rate - y.rate + x.id AS delta FROM $b AS x, $b AS y")
    assert origin.sql == "x.rate - y.rate + id"
