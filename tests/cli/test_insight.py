import json
from xml.etree import ElementTree

ORDERS = """SELECT n AS id, ['new', 'pa"id'][n % 2 + 1] AS status, if(n = 0, 'rare', 'usual') AS sort,
nullif(n % 7, 0) * 1.5 AS amount, n * n AS area FROM range(60) AS t(n)"""


def test_suggestions_hold_when_pasted_and_are_not_made_twice(box):
    box.result_of(ORDERS)
    found = json.loads(box.command("suggest", "main", "it", "--json").stdout)
    assert [each["check"] for each in found if each["check"]["kind"] != "not_empty"] == [
        {"kind": "min_rows", "rows": 30},
        {"kind": "unique", "fields": ["id"]},
        {"kind": "allowed_values", "field": "status", "values": ["new", 'pa"id']},
        {"kind": "between", "field": "amount", "min": 0, "max": 20},
        {"kind": "between", "field": "area", "min": 0, "max": 7000},
    ]
    box.file("jobs/main/job.toml", box.command("suggest", "main", "it").stdout)
    assert [check.passed for check in box.succeed().nodes["it"].checks] == [True] * len(found)
    assert "nothing to suggest" in box.command("suggest", "main", "it").stderr


def test_a_few_rows_support_no_suggestion(box):
    box.result_of(ORDERS.replace("60", "29"))
    assert box.command("suggest", "main", "it", "--json").stdout.strip() == "[]"


def test_compare_tells_changed_rows_by_their_key(box):
    unique = [{"kind": "unique", "fields": ["id"]}]
    box.result_of("FROM (VALUES (1, 'a', 1, 0), (2, 'b', 1, 0), (3, 'c', 1, 0)) AS t(id, name, n, gone)", checks=unique)
    assert "no rejected or debug rows" in box.command("compare", "main", "it").stderr
    box.add("it", "FROM (VALUES (1, 'a', 1.0), (1, 'a', 1.0), (2, NULL, 1.0), (4, 'd', 1.0)) AS t(id, name, n)")
    box.run()
    assert box.command("compare", "main", "it").stdout.splitlines()[2:] == [
        "  gone was dropped",
        "  n was INTEGER and is DECIMAL(2,1)",
        "Changed values: name (1)",
        "2 rows added",
        '  + id: 1, name: "a", n: 1',
        '  + id: 4, name: "d", n: 1',
        "1 row removed",
        '  - id: 3, name: "c", n: 1',
        "1 row changed",
        '  ~ id: 2, name: "b" → null',
    ]


def test_junit_has_a_case_for_each_gate_and_never_outlives_its_run(box):
    def report(code):
        assert box.command("run", "main", "--junit", "out/junit.xml").returncode == code
        root = ElementTree.parse(box.root / "out/junit.xml").getroot()
        return root, [int(root.get(total)) for total in ("tests", "failures", "errors", "skipped")]

    checks = [
        {"kind": "max_rows", "rows": 0, "on_fail": "warn"},
        {"kind": "condition", "sql": "x = '<'", "hint": "Look\x01"},
    ]
    box.add("it", "SELECT ']]>' AS x", checks=checks)
    box.add("child", "-- @input it\nFROM {{ it }}")
    root, totals = report(3)
    assert totals == [4, 1, 0, 1] and root.find(".//failure").text == '{"x":"]]>"}'
    box.add("it", "SELEC")
    assert report(2)[1] == [1, 0, 1, 0]


def test_neither_suggest_nor_compare_shows_a_secret_or_learns_from_rejected_rows(box):
    box.configure(connections={"api": {"type": "http", "url": "http://127.0.0.1", "token": "s3cret"}})
    box.result_of(
        "SELECT ['s3cret', 'x'][n % 2 + 1] AS t FROM range(40) AS t(n)", checks=[{"kind": "max_rows", "rows": 99}]
    )
    box.add("it", "SELECT 'a s3cret' AS t FROM range(400)")
    box.run()
    suggested, compared = (box.command(command, "main", "it").stdout for command in ("suggest", "compare"))
    assert "s3cret" not in suggested + compared and "40 rows now" in suggested and "a ***" in compared


def test_a_report_draws_charts_and_says_what_was_written(box):
    box.add("a", "SELECT range % 2 AS x, if(range < 2, 'Oslo', '<Lyon>') AS city, range + 1 AS n FROM range(4)")
    for kind in ("bar", "line"):
        box.add(kind, chart={"kind": kind, "x": "x", "y": ["n"], "series": "city"}, inputs={"source": "a"})
    box.export("out", "a", "out.csv")
    box.succeed()

    def page(*flags):
        box.command("report", "-o", box.root / "r.html", *flags)
        return (box.root / "r.html").read_text()

    whole = page()
    assert (whole.count('<rect class="series-'), whole.count('<path class="series-')) == (4, 2)
    assert "● &lt;Lyon&gt;" in whole and "Wrote 4 rows to out.csv" in whole
    assert "Oslo" not in page("--no-rows")
