"""Nodes, gates, publication and retention, with the SQL on a cluster."""

import json
import shutil
from datetime import date
from decimal import Decimal

import pytest

from tests.clusters import on_cluster
from tests.sandbox import Sandbox, outcomes

UNIQUE = [{"kind": "unique", "fields": ["id"]}]


def results_in(warehouse):
    return sorted(path.name.split("-")[1] for path in warehouse.glob("*/*/*"))


def test_outputs_messages_and_tests(far, warehouse):
    far.add("orders", "SELECT id, id * 1.5 AS amount FROM range(250)")
    far.add(
        "it",
        """
        -- @input orders
        -- @output small
        WITH orders AS (SELECT * FROM {{ orders }} WHERE orders.id < 2) SELECT orders.* FROM orders JOIN {{ orders }} o USING (id);
        -- @output total
        SELECT sum({{ small }}.amount) AS amount, NULL AS nothing FROM {{ small }};
        -- @message
        SELECT 'warning' AS level, concat('Order ', CAST(id AS STRING)) AS message FROM {{ orders }} ORDER BY id;
        -- @test large: warning
        SELECT * FROM {{ orders }} WHERE id >= 243 ORDER BY id;
        -- @test never
        SELECT * FROM {{ orders }} WHERE id < 0
        """,
    )
    report = far.succeed().nodes["it"]
    assert far.rows("it", "total") == [{"amount": Decimal("1.5"), "nothing": None}]
    assert (report.warnings, report.messages_omitted, report.messages[99].message) == (251, 150, "Order 99")
    assert [(test.passed, test.failing_rows) for test in report.tests] == [(False, 7), (True, 0)]
    assert report.tests[0].samples[0] == {"id": 243, "amount": Decimal("364.5")}
    assert len(far.rows("it", "test:large")) == 7
    assert len(far.logged()) == 251
    assert results_in(warehouse) == ["it", "orders"]
    assert all(path.stat().st_size < 5000 for path in far.store.results.glob("*/*/*"))


@pytest.mark.parametrize(
    "query, complaint",
    [
        ("SELECT 'info' AS level, 1 AS message", "message must be text, not of type INTEGER"),
        ("SELECT 'loud' AS level, '' AS message", "not 'loud'"),
        ("SELECT 'info' AS level, NULL AS message", "not NULL"),
        ("SELECT 'info' AS level, 'a' AS level, 'b' AS message WHERE false", "2 columns named level"),
        ("SELECT 'error' AS level, 'No good' AS message", "No good"),
    ],
)
def test_a_bad_message_fails_the_node(far, query, complaint):
    assert complaint in far.error_of(f"SELECT 1 AS x;\n-- @message\n{query}")
    assert far.reasons() == {"it": "Run 1 failed"}


@pytest.mark.zones
def test_values_stay_values(far):
    text = 'it\'s \\ "${env:HOME}" -- \n`é😀%_ \\u0041 ?'
    rows = far.result_of(
        """
        -- @param text: text
        -- @param n: number = -1.50
        -- @param day: date = "2026-01-02"
        -- @param some: list<text> = ["a", "b'"]
        -- @param none: list<number> = []
        -- @param name: identifier = "a `b`.c"
        SELECT {{ text }} AS {{ name }}, 1-{{ n }} AS n, {{ day }} AS day, 'b\\'' IN {{ some }} AS found, {{ some }} AS some,
            {{ none }} AS none, '${env:HOME}' AS own, {{ run_date }} AS today -- a comment that ends in \\
        FROM range(1) WHERE id NOT IN {{ none }}
        """,
        params={"text": text},
    )
    assert rows == [
        {
            "a `b`.c": text,
            "n": Decimal("2.50"),
            "day": "2026-01-02",
            "found": True,
            "some": ["a", "b'"],
            "none": [],
            "own": "${env:HOME}",
            "today": str(date.today()),
        }
    ]


@pytest.mark.zones
@pytest.mark.parametrize("rows", [1, 0])
def test_types_and_odd_names_reach_the_next_node(far, rows):
    far.add(
        "first",
        f"""SELECT 1Y AS a, 2 AS a, 12345678901234567890.123456789012345678 AS `#row`, TIMESTAMP_NTZ '1500-01-02 03:04:05.000006' AS old,
        TIMESTAMP '2026-01-02 00:00:00Z' AS instant, X'00FF' AS bytes, array(named_struct('x y', 0.1D)) AS nest, map('k', array(1)) AS m,
        INTERVAL 36 HOURS AS span FROM range({rows})""",
    )
    far.add("it", "-- @input first\nSELECT * FROM {{ first }}")
    far.succeed("first")
    run = far.succeed("it")
    assert [column.type for column in run.nodes["it"].outputs["result"].columns][:6] == [
        "TINYINT",
        "INTEGER",
        "DECIMAL(38,18)",
        "TIMESTAMP",
        "TIMESTAMP WITH TIME ZONE",
        "BLOB",
    ]
    assert far.rows("it") == far.rows("first")
    expected = {
        "a": 1,
        "a_2": 2,
        "#row_2": Decimal("12345678901234567890.123456789012345678"),
        "old": "1500-01-02T03:04:05.000006",
        "bytes": r"\x00\xFF",
        "nest": [{"x y": Decimal("0.1")}],
        "m": {"k": [1]},
        "span": "36:00:00",
    }
    assert [{key: row[key] for key in expected} for row in far.rows("it")] == [expected] * rows


def test_an_order_is_kept_for_show_and_for_an_export(far):
    far.add("top", "SELECT id FROM range(0, 30000, 1, 4) ORDER BY id DESC")
    far.add("even", "-- @input top\nSELECT id FROM {{ top }} WHERE id % 2 IS DISTINCT FROM 1")
    far.export("out", "even", "out.csv")
    far.succeed()
    expected = "\n".join(["id", *map(str, range(29998, -1, -2))]) + "\n"
    assert (far.root / "out.csv").read_text() == expected
    assert far.command("show", "main", "even", "--format", "csv").stdout == expected


def test_an_error_has_its_place_and_no_stack_trace(far, cluster):
    error = far.error_of("-- @label x\nSELECT id,\n  nope\nFROM range(1)")
    assert error.startswith(f"jobs/main/it.sql:{3 if cluster.kind == 'spark' else 2}: ")
    assert "nope" in error
    assert "\n" not in error
    assert "'x'" in far.error_of("SELECT CAST(x AS INT) FROM VALUES ('1'), ('x') AS t(x)")


def test_rejected_rows_are_kept_and_the_published_ones_stay(far):
    far.add("it", "SELECT 1 AS id", checks=UNIQUE)
    far.add("below", "-- @input it\nSELECT * FROM {{ it }}")
    far.export("out", "below", "out.csv")
    far.succeed()
    far.add("it", "SELECT 2 AS id FROM range(2)")
    done = far.command("run", "main", "--json")
    assert (done.returncode, json.loads(done.stdout)["nodes"]["it"]["checks"][0]["samples"]) == (3, [{"id": 2}] * 2)
    assert (far.rows("it"), far.rows("it", run=2)) == ([{"id": 1}], [{"id": 2}] * 2)
    assert (far.root / "out.csv").read_text() == "id\n1\n"
    assert far.reasons() == {"it": "Run 2 failed", "below": "it is stale", "out": "below is stale"}


def test_partial_stale_and_debug_runs(far):
    far.add("first", "SELECT uuid() AS token")
    far.add("it", "-- @input first\nSELECT token, 1 AS n FROM {{ first }}")
    assert outcomes(far.succeed("it")) == {"first": "success", "it": "success"}
    [first] = far.rows("first")
    far.add("it", "-- @input first\nSELECT token, 2 AS n FROM {{ first }}")
    debug = far.succeed("it", debug=True)
    assert (far.rows("it", run=debug.id), far.rows("it")) == ([first | {"n": 2}], [first | {"n": 1}])
    assert outcomes(far.succeed(stale_only=True)) == {"it": "success"}
    assert far.rows("it") == [first | {"n": 2}]


def test_a_watermark_advances(far):
    far.add(
        "it",
        "-- @param since: watermark(at) = \"1970-01-01\"\nSELECT * FROM (SELECT TIMESTAMP_NTZ '2026-01-01 00:00:00.000001' + make_dt_interval(id) AS at FROM range(3)) WHERE at > {{ since }} ORDER BY at LIMIT 2",
    )
    assert [far.succeed().nodes["it"].outputs["result"].rows for _ in range(3)] == [2, 1, 0]


def test_a_job_moves_there_and_back_with_its_checks_and_history(box, cluster, warehouse):
    box.file("a.csv", "id,zip,amount,day\n1,00420,2.50,2026-01-02\n")
    box.add(
        "it",
        template="read_file",
        params={"path": "a.csv"},
        checks=[{"kind": "same_columns"}, {"kind": "row_change", "max": 0}],
    )
    box.succeed()
    rows = box.rows("it")
    on_cluster(box, cluster.url, warehouse).add("it")
    assert (box.reasons(), box.rows("it")) == ({"it": "It ran on another engine"}, rows)
    assert box.succeed().nodes["it"].checks[0].detail == "As last published"
    assert (box.rows("it"), [path.suffix for path in box.store.results.glob("*/*/*")]) == (rows, [".spark"])
    del box.job_settings["engine"]
    box.add("it")
    assert (box.reasons(), box.rows("it")) == ({"it": "It ran on another engine"}, rows)
    box.succeed()
    assert results_in(warehouse) == []


@pytest.mark.parametrize("shared", [True, False], ids=["shared", "the cluster's alone"])
def test_retention_deletes_only_what_it_wrote(far, cluster, warehouse, shared):
    if not shared:  # each process finds another folder under this name
        on_cluster(far, cluster.url, f"file:///proc/self/cwd/{warehouse.name}")
        warehouse = cluster.folder / warehouse.name
    far.result_of("SELECT 1 AS id")
    [first] = warehouse.glob("*/*/*")
    theirs = [warehouse / "a.parquet", first.with_name("1-it-0123456789abcdef") / "a.parquet"]
    for path in theirs:
        path.parent.mkdir(exist_ok=True)
        path.write_text("theirs")
    assert far.result_of("SELECT 2 AS id") == [{"id": 2}]
    assert [path for path in first.rglob("*") if path.is_file()] == []
    assert not first.exists() or (cluster.kind != "spark" and not shared)
    assert [path.read_text() for path in theirs] == ["theirs"] * 2
    assert len(list(far.store.results.glob("*/*/*"))) == 1
    assert not [row for row in cluster.sql("SHOW DATABASES") if row[0].startswith("querylane")]


def test_a_reader_keeps_its_rows_until_it_is_done(far, warehouse):
    far.result_of("SELECT 1 AS id")
    with far.browse("it") as reading:
        far.result_of("SELECT 2 AS id")
        assert list(reading.texts()) == [[("1",)]]
    far.succeed()
    assert results_in(warehouse) == ["it"]


def test_a_copy_of_the_project_leaves_the_originals_rows_alone(far, tmp_path):
    far.result_of("SELECT 1 AS id")
    copy = Sandbox(shutil.copytree(far.root, tmp_path / "copy"))
    shutil.copy(far.root / "querylane.toml", copy.root)
    copy.succeed()
    copy.close()
    assert far.rows("it") == [{"id": 1}]


def test_a_result_that_lost_a_file_is_not_read_as_fewer_rows(far, warehouse):
    far.add("first", "SELECT id FROM range(0, 100000, 1, 4)")
    far.add("it", "-- @input first\nSELECT count(*) AS n FROM {{ first }}")
    far.succeed("first")
    max(warehouse.rglob("*.parquet"), key=lambda path: path.stat().st_size).unlink()
    assert "A stored result can't be read; run its node again" in far.run("it").nodes["it"].error
    done = far.command("show", "main", "first")
    assert (done.returncode, done.stdout, warehouse.name in done.stderr) == (1, "", False)


def test_a_column_in_double_quotes_is_not_quietly_taken_for_text(far):
    far.add("first", "SELECT 1 AS `order id`")
    assert far.result_of('-- @input first\nSELECT "plain" AS x FROM {{ first }}') == [{"x": "plain"}]
    assert far.error_of('-- @input first\nSELECT 1,\n"Order id" FROM {{ first }}').startswith(
        'jobs/main/it.sql:3: On Spark "Order id" is text'
    )
    far.add("first", checks=[{"kind": "condition", "sql": '"order id" IS NOT NULL', "on_fail": "warn"}])
    assert "Write `order id` for the column" in far.run().nodes["first"].error
