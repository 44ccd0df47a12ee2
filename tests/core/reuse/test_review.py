"""A review, and a run from another environment, try the project on published rows and change nothing there."""

import json
import os
from contextlib import closing
from datetime import date

import pytest

from querylane_tui.core.problems import BadRequest, InvalidProject
from querylane_tui.core.review.reviewing import Review

UPSERT = {"mode": "upsert", "key": ["id"]}


def review(box, job=None, environment=None):
    with closing(Review(box.project.environment(environment), box.store, job)) as reviewing:
        return reviewing.findings()


def found(box, **which):
    return review(box, **which).as_json()["nodes"]


def counts(node):
    return tuple(node["rows"].values())


def edited(box, before, after, **settings):
    box.add("a", before, **settings)
    box.succeed()
    box.add("a", after)
    return found(box).get("main/a")


@pytest.mark.parametrize("order", ["", "ORDER BY range DESC"])
def test_a_key_is_found(box, order):
    rows = "SELECT range % 3 AS shop, range // 3 AS day, {} AS amount FROM range({}) {}"
    node = edited(box, rows.format("range * 10", 30, ""), rows.format("range * 10 + 1", 30, order))
    assert (counts(node), node["changed_columns"]) == ((0, 0, 30), {"amount": 30})


def test_without_a_key_the_changed_column_is_named(box):
    rows = "SELECT range % 2 AS a, range % 3 AS b, {} AS amount FROM range(60)"
    node = edited(box, rows.format("1"), rows.format("if(range < 7, 2, 1)"))
    assert (counts(node), node["changed_columns"]) == ((0, 0, 7), {"amount": 7})


def test_repeated_and_null_keys_keep_their_count(box):
    checks = [{"kind": "unique", "fields": ["id"], "on_fail": "warn"}]
    node = edited(box, "SELECT unnest([1, NULL]) AS id", "SELECT unnest([1, 1, NULL, NULL]) AS id", checks=checks)
    assert counts(node) == (2, 0, 0) and not node["checks"][0].passed


def test_last_digits_are_counted_apart(box):
    rows = "SELECT unnest([1, 2, 3, 4]) AS id, unnest([{}]::DOUBLE[]) AS v"
    node = edited(
        box, rows.format("0.3::DOUBLE, 1, 'nan', 'inf'"), rows.format("0.1::DOUBLE + 0.2::DOUBLE, 2, 'nan', 5")
    )
    assert (counts(node), node["changed_columns"], node["last_digits"]) == ((0, 0, 2), {"v": 2}, {"v": 1})


def test_a_retyped_column_is_compared_by_its_values(box):
    node = edited(box, "SELECT 1 AS id, 2 AS v, 3 AS gone", "SELECT 1 AS id, 2.0 AS v")
    assert counts(node) == (0, 0, 0) and node["columns"] == {"added": [], "removed": ["gone"], "retyped": ["v"]}


def test_it_reaches_the_exports_of_other_jobs_and_writes_nothing(box, site):
    box.add("a", "SELECT 1 AS id")
    box.add("clock", "SELECT now() AS at")
    below = box.other("below")
    below.add("hook", template="write_http", inputs={"source": "main/a"}, params={"request": {"url": site.url}})
    below.file(
        "jobs/below/send.py", "# @kind export\n# @input rows\ndef run(rows):\n    open('sent', 'a').write('x')\n"
    )
    below.add("send", inputs={"rows": "main/a"})
    sent = []
    site.answer = lambda request: sent.append(request) or {}
    box.succeed(), below.succeed()
    box.add("a", "SELECT range AS id FROM range(3)")
    nodes = found(box, job="main")
    assert list(nodes) == ["main/a", "below/hook", "below/send"] and nodes["below/hook"]["writes"][0].rows == 3
    assert (len(sent), (box.root / "sent").read_text(), len(box.store.history.runs())) == (1, "x", 2)


def test_a_failure_blocks_what_is_below_it(box):
    box.add("a", "SELECT 1 AS v")
    box.add("b", "-- @input a\nSELECT v FROM {{ a }}")
    box.add("c", "-- @input b\nFROM {{ b }}")
    box.succeed()
    box.add("a", "SELECT 1 AS w")
    findings = review(box)
    assert [each.report.status for each in findings.found] == ["success", "failed", "blocked"]
    assert findings.status == "failed"


def test_new_and_removed_nodes_are_listed(box, shop):
    box.add("old", "FROM range(2)")
    box.succeed()
    box.add("new", "FROM range(3)"), shop.remove("old")
    assert {name: counts(node) for name, node in found(box).items()} == {"main/new": (3, 0, 0), "main/old": (0, 2, 0)}


def test_an_edited_node_is_tried_for_the_day_that_is_published(box):
    box.add("a", "SELECT {{ run_date }} AS day")
    box.succeed(date=date(2026, 1, 1))
    box.add("a", "SELECT {{ run_date }} + 0 AS day")
    findings = review(box)
    assert not findings.found and findings.same == ["main/a"]


def test_an_edit_reaches_only_the_later_rows_of_a_table_of_batches(box, kept):
    kept.from_files(**UPSERT)
    box.add("total", "-- @input t\nSELECT sum(n) AS n FROM {{ t }}")
    kept.night("id,n\n1,1\n2,2\n"), kept.night("id,n\n2,2\n3,3\n")
    kept.from_files("SELECT id, n * 2 AS n FROM {{ source }}", **UPSERT)
    nodes = found(box)
    assert list(nodes) == ["main/t.result", "main/t.result_new"] and counts(nodes["main/t.result_new"]) == (0, 0, 1)
    assert "Only --reset would change the 3 rows" in nodes["main/t.result"]["reach"]
    assert kept.table() == [(1, 1), (2, 2), (3, 3)]


def test_an_edit_reaches_the_keys_that_a_whole_input_still_has(box):
    box.add("t", "SELECT range AS id, 1 AS n FROM range(3)", keep=UPSERT)
    box.add("total", "-- @input t\nSELECT sum(n) AS n FROM {{ t }}")
    box.succeed()
    box.add("t", "SELECT range AS id, 5 AS n FROM range(2)")
    nodes = found(box)
    assert counts(nodes["main/t"]) == (0, 0, 2) and "the other 1" in nodes["main/t"]["reach"]
    assert nodes["main/total"]["changed_columns"] == {"n": 1}


def test_an_edited_watermark_is_tried_on_its_last_batch_and_does_not_move(box, shop):
    shop.load()
    shop.add(1), box.succeed(), shop.add(2), box.succeed()
    shop.source("SELECT id, amount + 1 AS amount, updated_at FROM orders WHERE updated_at > {{ since }}")
    assert counts(found(box)["main/orders"]) == (0, 0, 1)
    assert shop.ids() == [1, 2]


def test_an_environment_that_has_never_run_is_named(box):
    box.configure(environments={"prod": {}})
    box.add("a", "SELECT 1")
    with pytest.raises(BadRequest, match="Nothing has run in prod"):
        review(box, environment="prod")
    with pytest.raises(BadRequest, match="Nothing has run in prod"):
        box.run(lender="prod")


def test_only_an_edited_source_needs_its_secret(box, site, monkeypatch):
    box.configure(
        connections={"api": {"type": "http", "url": site.url, "token": {"env": "TOKEN"}}}, environments={"prod": {}}
    )
    box.add("a", template="read_http", params={"request": {"connection": "api", "url": "/a"}})
    site.answer = lambda request: [{"v": 5}]
    monkeypatch.setenv("TOKEN", "hunter2hunter2")
    box.succeed(environment="prod")
    monkeypatch.delenv("TOKEN")
    box.add("b", "-- @input a\nFROM {{ a }}")
    box.succeed(lender="prod")
    assert box.rows("b") == [{"v": 5}] and list(found(box, environment="prod")) == ["main/b"]
    box.add("a", params={"request": {"connection": "api", "url": "/b"}})
    for attempt in (lambda: box.run(lender="prod"), lambda: review(box, environment="prod")):
        with pytest.raises(InvalidProject, match="TOKEN"):
            attempt()


def test_a_run_from_prod_leaves_the_tables_and_progress_of_both(box, kept):
    box.configure(environments={"prod": {}})
    kept.from_files(**UPSERT)
    box.add("total", "-- @input t\nSELECT sum(n) AS n FROM {{ t }}")
    box.export("out", "total", "{{ environment }}.csv")
    kept.night("id,n\n1,1\n")
    kept.night("id,n\n2,2\n", environment="prod")
    run = box.succeed(lender="prod")
    assert box.rows("total") == [{"n": 3}] and run.nodes["out"].status == "skipped" and kept.table() == [(1, 1)]
    assert (box.root / "dev.csv").read_text().split() == ["n", "1"] and box.standings()["total"] == "stale"
    kept.from_files("SELECT *, 1 AS extra FROM {{ source }}", **UPSERT)
    box.add("total", "-- @input t\nSELECT count(extra) AS extra, sum(n) AS n FROM {{ t }}")
    box.succeed(lender="prod")
    assert box.rows("total") == [{"extra": 0, "n": 3}]
    box.succeed()
    assert box.rows("total") == [{"extra": 1, "n": 3}] and kept.table(environment="prod") == [(1, 1), (2, 2)]


@pytest.mark.parametrize("suffix", ["md", "html"])
def test_a_document_keeps_values_as_text_and_can_go_without_them(box, suffix):
    box.add("a", "SELECT 1 AS id, 'x' AS v", checks=[{"kind": "allowed_values", "field": "v", "values": ["x"]}])
    box.succeed()
    box.add("a", "SELECT 1 AS id, '<b>|private' AS v")
    file = box.root / f"review.{suffix}"
    assert box.command("review", "-o", file).returncode == 3
    assert "private" in file.read_text() and "<b>" not in file.read_text()
    done = box.command("review", "-o", file, "--no-rows", "--json")
    assert "private" not in file.read_text() + done.stdout and "Allowed values" in file.read_text()


def test_compare_takes_an_environment_or_a_run(box):
    box.configure(environments={"prod": {}})
    box.add("a", "SELECT 1 AS id, 1 AS v")
    box.succeed(environment="prod")
    first = box.succeed()
    box.add("a", "SELECT 1 AS id, 2 AS v")
    box.succeed(debug=True)
    assert "v: 1 → 2" in box.command("compare", "main", "a").stdout
    box.succeed()
    for place in ("prod", first.id):
        node = json.loads(box.command("compare", "main", "a", "--against", place, "--json").stdout)["nodes"]["main/a"]
        assert node["changed_columns"] == {"v": 1}


def test_an_edited_watermark_reaches_the_lookback_of_an_upsert(box, shop):
    box.add("orders", keep=UPSERT)
    box.add(
        "total", "-- @input orders\nSELECT sum(amount) AS amount FROM {{ orders }}", inputs={"orders": "orders.rows"}
    )
    shop.add(1, at="2025-12-01 10:00:00"), shop.add(2)
    box.succeed()
    shop.source("SELECT id, amount + 1 AS amount, updated_at FROM orders WHERE updated_at > {{ since }}")
    nodes = found(box)
    assert counts(nodes["main/orders"]) == (0, 0, 1) and "main/total" in nodes
    box.succeed()
    assert box.rows("total") == [{"amount": 21}]


def test_an_export_fails_for_a_repeated_key_and_names_a_new_column(box, shop):
    box.add("a", "SELECT 1 AS id")
    shop.load(source="a", mode="sync", key=["id"])
    box.succeed()
    box.add("a", "SELECT 1 AS id, 2 AS z")
    assert found(box)["main/load"]["writes"][0].new_columns == ["z"]
    box.add("a", "SELECT unnest([1, 1]) AS id")
    assert found(box)["main/load"]["status"] == "failed"


def test_an_export_of_batches_has_had_its_rows_and_a_sync_of_the_table_has_none_to_write(box, shop, kept):
    kept.from_files(**UPSERT)
    shop.remove("orders")
    shop.load(source="t.result_new", mode="append"), shop.load("copy", "copy", "t", mode="sync")
    kept.night("id,n\n1,1\n")
    kept.from_files("SELECT id, n * 2 AS n FROM {{ source }}", **UPSERT)
    nodes = found(box)
    assert nodes["main/load"]["writes"][0].is_of_a_batch and "main/copy" not in nodes


def test_a_new_warning_is_a_finding(box):
    rows = "-- @output rows\nSELECT 1;\n-- @message\nSELECT 'warning' AS level, '{}' AS message"
    assert edited(box, rows.format("old"), rows.format("new"))["new_warnings"] == ["new"]


def test_after_a_quiet_night_an_edit_is_tried_on_the_lookback(box, shop):
    box.add("t", "-- @input orders\nFROM {{ orders }}", keep=UPSERT)
    shop.add(1), box.succeed(), box.succeed()
    shop.source("SELECT id, amount + 1 AS amount, updated_at FROM orders WHERE updated_at > {{ since }}")
    nodes = found(box)
    assert (counts(nodes["main/orders"]), counts(nodes["main/t"])) == ((0, 0, 0), (0, 0, 1))


def test_an_edit_that_has_no_rows_to_be_tried_on_is_not_called_harmless(box, shop):
    box.add("priced", "-- @input orders\nFROM {{ orders }}")
    shop.load(source="priced")
    shop.add(1), box.succeed(), box.succeed()
    box.add("priced", "-- @input orders\nSELECT * REPLACE (amount * 100 AS amount) FROM {{ orders }}")
    nodes = found(box)
    assert "no rows to try it on" in nodes["main/priced"]["reach"] and "main/load" in nodes


def test_a_rename_and_a_rollback_are_no_edits(box, shop, kept):
    kept.from_files(**UPSERT)
    shop.remove("orders")
    box.add("total", "-- @input source\nSELECT count(*) AS n FROM {{ source }}", inputs={"source": "t"})
    first = kept.night("id\n1\n")
    kept.night("id\n2\n")
    shop.rename("t", "raw")
    assert found(box) == {}
    shop.rename("raw", "t")
    assert review(box).behind == []
    kept.roll_back(first)
    assert found(box) == {} and review(box).behind == ["main/t", "main/total"]


def test_an_empty_source_would_stop_a_sync(box, shop):
    box.read("a.csv", "id\n1\n")
    shop.load(source="it", mode="sync")
    box.succeed()
    box.file("a.csv", "id\n")
    assert "reads no rows" in found(box)["main/load"]["error"]


def test_an_edit_that_has_run_part_of_the_way_is_followed_from_there(box, shop):
    box.add("a", "SELECT 1 AS id, 10 AS v")
    box.add("b", "-- @input a\nSELECT id, v * 2 AS v FROM {{ a }}")
    box.add("c", "-- @input b\nSELECT id, v + 1 AS v FROM {{ b }}")
    shop.load(source="c", mode="sync")
    box.succeed()
    box.add("a", "SELECT 1 AS id, 20 AS v")
    for name, waiting in [("a", ["b", "c", "load"]), ("b", ["c", "load"]), ("c", ["load"]), ("load", [])]:
        assert box.command("run", "main", "-s", name).returncode == 0
        assert list(found(box)) == [f"main/{each}" for each in waiting]


def test_other_days_of_a_table_are_reached_by_their_date(box):
    box.add("a", "SELECT {{ run_date }} AS day, 55 AS v", keep={"mode": "replace", "by": ["day"]})
    box.succeed(date=date(2026, 3, 1))
    box.succeed(date=date(2026, 3, 2))
    box.add("a", "SELECT {{ run_date }} AS day, 110 AS v")
    assert "--env dev -s a --date DAY --again` makes an earlier day anew" in found(box)["main/a"]["reach"]


def test_a_new_column_is_named_until_the_export_has_written_it(box, shop):
    box.add("a", "SELECT 1 AS id")
    shop.load(source="a", mode="sync")
    box.succeed()
    box.add("a", "SELECT 1 AS id, 2 AS v")
    box.succeed("a")
    assert review(box).found[0].writes[0].new_columns == ["v"]


def test_a_review_has_the_time_zone_of_the_last_run(box):
    query = "SELECT 1 AS id, hour(TIMESTAMPTZ '2026-01-01 00:00:00+00') AS hour, {} AS n"
    box.add("a", query.format(1))
    assert box.command("run", "main", env=os.environ | {"TZ": "Asia/Tokyo"}).returncode == 0
    box.add("a", query.format(2))
    elsewhere = os.environ | {"TZ": "America/Lima"}
    nodes = json.loads(box.command("review", "--json", env=elsewhere).stdout)["nodes"]
    assert nodes["main/a"]["changed_columns"] == {"n": 1}
    assert "main in Asia/Tokyo" in box.command("review", env=elsewhere).stdout


@pytest.mark.parametrize("ending", ["", "WHERE range > 0"])
@pytest.mark.parametrize("first_changed", [0, 50_000])
def test_many_changed_rows_have_their_samples(box, ending, first_changed):
    box.add("a", "SELECT range AS id, 0 AS n FROM range(200_000)")
    box.succeed()
    box.add("a", f"SELECT range AS id, if(range > {first_changed}, 1, 0) AS n FROM range(200_000) {ending}")
    [finding] = review(box).found
    changed = finding.difference.changed
    assert (changed.count, len(changed.examples)) == (199_999 - first_changed, 10)
    assert all(
        (old[0], old[1], new[1]) == (new[0], "0", "1")
        for old, new in zip(changed.before, changed.examples, strict=True)
    )
    assert [list(row) for row in finding.difference.removed.examples] == ([["0", "0"]] if ending else [])


@pytest.mark.parametrize("is_below", [False, True])
def test_files_of_several_days_are_tried_as_a_run_would_take_them(box, shop, is_below):
    box.succeed()
    path = {"path": "in/*.csv", "only": "new"}
    (
        box.file("in/2026-01-01.csv", "id,state\n2,open\n3,open\n"),
        box.file("in/2026-01-02.csv", "id,state\n2,paid\n4,open\n"),
    )
    box.add("raw", template="read_file", params={"path": path}, **({} if is_below else {"keep": UPSERT}))
    if is_below:
        box.add("t", "-- @input raw\nFROM {{ raw }}", keep=UPSERT)
        shop.mirror("raw")
    assert review(box).status == "success"
    box.succeed()
    box.add("raw", params={"path": path | {"null": ["NA"]}})
    if is_below:
        box.add("t", "-- @input raw\nSELECT id, lower(state) AS state FROM {{ raw }}")
    findings = review(box)
    assert not any(each.difference for each in findings.found) and "No published row" in findings.verdict


def test_a_new_check_that_refers_to_another_node_changes_nothing(box):
    box.add("a", "SELECT 1 AS id"), box.add("b", "SELECT 1 AS id")
    box.succeed()
    box.add("b", checks=[{"kind": "references", "fields": ["id"], "to": "a", "to_fields": ["id"]}])
    assert found(box) == {}


def test_an_amount_is_not_taken_for_the_key(box):
    rows = "SELECT 'd' || range // 2 AS day, 'c' || range % 2 AS country, range * 1.5 AS revenue, {} AS n FROM range(4)"
    box.add("a", rows.format(0))
    box.succeed()
    box.add("a", rows.format("if(range = 0, 1, 0)"))
    assert '~ day: "d0", country: "c0", n: 0 → 1' in box.command("review").stdout


def test_the_advice_to_accept_stays_with_the_other_environments_rows(box):
    box.configure(environments={"prod": {}})
    box.add("a", "SELECT 1 AS id")
    box.add("b", "-- @input a\nFROM {{ a }}", checks=[{"kind": "same_columns"}])
    box.succeed(environment="prod"), box.succeed()
    box.add("b", "-- @input a\nSELECT 2 AS other FROM {{ a }}")
    assert "--env dev --from prod --accept" in box.command("run", "main", "--from", "prod").stdout
    assert "--from prod --accept" in box.command("history", "--run", 3).stdout


@pytest.fixture
def loaded(box):
    box.add("raw", template="read_file", params={"path": {"path": "in/*.csv", "only": "new"}})
    box.add("t", "-- @input raw\nSELECT id FROM {{ raw }}", keep=UPSERT)
    for id in (1, 2):
        box.file(f"in/{id}.csv", f"id,v\n{id},x\n")
        box.succeed()


@pytest.mark.parametrize("is_its_own_source", [False, True])
def test_a_column_that_a_review_shows_is_there_before_any_new_row(box, loaded, is_its_own_source):
    code = "-- @input raw\nSELECT id{} FROM {{{{ raw }}}}"
    name = "t"
    if is_its_own_source:
        code, name = (
            '-- @kind source\n-- @param f: file = {{"path": "in/*.csv", "only": "new"}}\nSELECT id{} FROM {{{{ f }}}}',
            "own",
        )
        box.add(name, code.format(""), keep=UPSERT)
        box.succeed()
    box.add(name, code.format(", v"))
    box.add("below", "-- @input source\nSELECT id, v FROM {{ source }}", inputs={"source": name})
    assert review(box).status == "success"
    box.succeed(), box.succeed()
    assert box.rows("below") == [{"id": 1, "v": None}, {"id": 2, "v": None}]


def test_a_new_reader_of_batches_is_given_no_count(box, shop, loaded):
    shop.load(source="t.result_new", mode="append")
    assert "first gets the earlier rows" in box.command("review").stdout


def test_a_source_with_nothing_new_takes_its_schedules_zone(box, loaded):
    file = box.root / "jobs/main/job.toml"
    file.write_text(f'{file.read_text()}\n[schedule]\ncron = "0 6 * * *"\ntimezone = "Europe/Oslo"\n')
    box.succeed()
    assert {each.state for each in box.states().values()} == {"valid"}


def test_the_mend_of_a_stopped_night_is_tried_on_that_nights_rows(box, loaded):
    box.add("t", checks=[{"kind": "between", "field": "id", "min": 0}])
    box.file("in/3.csv", "id,v\n3,x\n-4,x\n")
    assert box.run().status == "stopped"
    box.add("t", "-- @input raw\nSELECT id FROM {{ raw }} WHERE id > 0")
    assert {name: counts(node) for name, node in found(box).items()} == {"main/t": (1, 0, 0)}


def test_what_a_run_would_refuse_a_review_refuses(box, loaded):
    box.add("t", keep={"mode": "history", "key": ["id"]})
    with pytest.raises(BadRequest, match="can't follow"):
        review(box)


def test_a_table_with_repeated_keys_cannot_become_an_upsert(box):
    box.add("t", template="read_file", params={"path": "in/{{ run_date }}.csv"}, keep={"mode": "append"})
    for number in (1, 2):
        box.file(f"in/2026-01-0{number}.csv", f"id,n\n1,{number}\n")
        box.succeed(date=date(2026, 1, number))
    box.add("t", keep=UPSERT)
    error = box.run(date=date(2026, 1, 2)).nodes["t"].error
    assert "several rows whose key (id) is 1" in error and review(box).status == "failed"
    assert box.command(*error.split("`")[-2].split()[1:]).returncode == 0
    assert box.rows("t") == [{"id": 1, "n": 2}]


def test_a_review_knows_another_environments_destination_and_from_spares_its_rows(box):
    box.configure(environments={"prod": {}})
    box.add("a", "SELECT 1 AS id")
    box.export("out", "a", "{{ environment }}.csv")
    box.succeed(environment="prod"), box.succeed()
    assert "--env dev --from prod" in box.command("run", "main", "--env", "prod", "--from", "dev").stderr
    box.export("out", "a", "prod.csv")
    assert "prod has written there" in found(box)["main/out"]["error"]


def test_a_day_that_an_edit_would_empty_is_shown(box):
    box.add("t", "SELECT {{ run_date }} - 1 AS day, 5 AS v", keep={"mode": "replace", "by": ["day"]})
    box.succeed(date=date(2026, 1, 2)), box.succeed(date=date(2026, 1, 3))
    box.add("t", "SELECT {{ run_date }} - 1 AS day, 5 AS v WHERE false")
    assert counts(found(box)["main/t"]) == (0, 1, 0)
    assert box.succeed(date=date(2026, 1, 3)).nodes["t"].kept.removed == 1


@pytest.mark.parametrize(("at", "status"), [("at", "success"), ("at - INTERVAL 3 DAY", "stopped")])
def test_published_rows_are_as_fresh_as_when_they_were_read(box, at, status):
    box.add("a", "SELECT TIMESTAMP '2026-01-02 05:00' AS at")
    box.add("b", "-- @input a\nFROM {{ a }}", checks=[{"kind": "fresh", "field": "at", "within": "24h"}])
    box.succeed(date=date(2026, 1, 2))
    box.add("b", f'-- @input a\nSELECT a.{at} AS "at", 1 AS v FROM {{{{ a }}}} AS a')
    assert review(box).status == status


def test_no_export_of_a_failing_job_is_said_to_write(box):
    box.add("a", "SELECT 1 AS v")
    box.export("out", "a", "out.csv")
    box.add("b", "-- @input a\nSELECT v FROM {{ a }}")
    box.succeed()
    box.add("a", "SELECT 1 AS w")
    assert list(found(box)) == ["main/a", "main/b"]


@pytest.mark.parametrize("keep", [UPSERT, {"mode": "append"}])
@pytest.mark.parametrize("has_a_quiet_night", [False, True])
def test_a_kept_tables_edited_rows_are_shown_and_checked(box, kept, keep, has_a_quiet_night):
    checks = [{"kind": "between", "field": "v", "max": 100}]
    kept.from_files(checks=checks, **keep)
    kept.night("id,v\n1,10\n2,20\n")
    if has_a_quiet_night:
        box.succeed()
    kept.from_files("SELECT id, v * 2 AS v FROM {{ source }}", checks=checks, **keep)
    assert counts(found(box)["main/t.result_new"]) == (0, 0, 2)
    kept.from_files("SELECT id, v * 100 AS v FROM {{ source }}", checks=checks, **keep)
    assert review(box).status == "stopped"


def test_a_source_is_tried_on_its_copies_of_files_that_have_been_archived(box, kept):
    kept.from_files(mode="append")
    kept.night("id,v\n1,NA\n2,x\n")
    (box.root / "in/001.csv").unlink()
    box.add("source", params={"path": {"path": "in/*.csv", "only": "new", "null": ["NA"]}})
    assert counts(found(box)["main/source"]) == (0, 0, 1)


def test_new_rows_are_shown_in_the_tables_own_types(box, kept):
    kept.from_files(mode="append")
    kept.night("id,v\n1,10.50\n")
    kept.from_files("SELECT id, v::DOUBLE AS v FROM {{ source }}", mode="append")
    assert not any(node["columns"]["retyped"] for node in found(box).values())


def test_another_order_of_columns_reaches_a_file(box):
    box.add("a", "SELECT 1 AS id, 2 AS v")
    box.export("out", "a", "out.csv")
    box.succeed()
    box.add("a", "SELECT 2 AS v, 1 AS id")
    nodes = found(box)
    assert nodes["main/a"]["reordered_columns"] and nodes["main/out"]["writes"]


def test_an_edit_in_a_job_above_is_reviewed_too(box):
    box.add("a", "SELECT 1 AS v")
    below = box.other("below")
    below.add("b", "-- @input a\nFROM {{ a }}", inputs={"a": "main/a"})
    box.succeed(), below.succeed()
    box.add("a", "SELECT 2 AS v")
    assert list(found(box, job="below")) == ["main/a", "below/b"]


def test_a_source_that_is_to_be_kept_from_now_on_says_what_its_first_run_does(box):
    box.add("s", template="read_file", params={"path": {"path": "in/*.csv", "only": "new"}})
    box.file("in/1.csv", "id\n1\n"), box.succeed()
    box.add("s", keep={"mode": "append"})
    assert "asks about the earlier rows" in found(box)["main/s"]["reach"]


@pytest.mark.parametrize("warnings", [40, 3000])
def test_new_warnings_beyond_the_first_are_counted(box, warnings):
    box.add("a", "SELECT 1 AS v"), box.succeed()
    box.add(
        "a",
        f"SELECT 1 AS v;\n-- @message\nSELECT 'warning' AS level, 'bad ' || range AS message FROM range({warnings})",
    )
    assert f"And {warnings - 5:,} more new warnings." in box.command("review").stdout


def test_an_accepted_change_shows_what_it_breaks_below(box):
    box.add("a", "SELECT 1 AS total", checks=[{"kind": "same_columns"}])
    box.add("b", "-- @input a\nSELECT total FROM {{ a }}")
    box.succeed()
    box.add("a", "SELECT 1 AS revenue")
    assert "add `--accept` to see" in box.command("review").stdout
    assert json.loads(box.command("review", "--accept", "--json").stdout)["nodes"]["main/b"]["status"] == "failed"
