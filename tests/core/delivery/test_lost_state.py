"""After lost state the run goes on from the ledgers, and asks only what nobody could know."""

import secrets
import shutil
from datetime import date

import pytest

from querylane_tui.core.problems import BadRequest
from tests.choices import offered, take
from tests.shop import QUERY, Shop


@pytest.fixture
def loaded(box, shop):
    shop.load()
    shop.add(1)
    box.succeed()
    shop.add(2)
    return shop


@pytest.mark.parametrize("answer, sent", [("skip", [1, 2]), ("again", [1, 1, 2])])
def test_a_fresh_clone_goes_on_from_the_ledger_and_asks_about_a_request(box, db, site, answer, sent):
    shop = Shop(box, db)
    hook = shop.hook(site)
    shop.load()
    shop.add(1)
    box.succeed()
    box.replace_state()
    shop.add(2)
    run = box.run()
    assert (shop.ids(), hook.ids) == ([1, 2], [1]) and "goes on from the ledger" in run.nodes["load"].notes[0]
    assert "the 1 row" in take(box, run, "hook", answer)
    take(box, box.run(), "hook", "again")
    box.succeed(), box.succeed()
    assert (shop.ids(), hook.ids) == ([1, 2], sent)


def test_each_table_gets_just_what_it_lacks_after_a_clone(box, db):
    shop = Shop(box, db)
    shop.load()
    shop.load("other", connection="mirror")
    shop.add(1)
    box.succeed()
    shop.add(2)
    box.succeed("+load")
    box.replace_state()
    shop.add(3)
    box.succeed()
    assert shop.ids() == [id for (id,) in shop.sql("SELECT id FROM fact", file="mirror.db")] == [1, 2, 3]


def test_a_row_in_the_future_is_not_loaded_again_after_a_clone(box, loaded):
    loaded.add(7, at="2099-01-01 00:00:00")
    box.succeed()
    box.replace_state()
    loaded.add(3)
    box.succeed(), box.succeed()
    assert loaded.ids() == [1, 2, 3, 7]


@pytest.mark.parametrize("present, ids", [([1], [1, 2]), ([7], [1, 2, 7]), ([1, 7], None)])
def test_a_table_without_a_ledger_is_compared_with_the_rows(box, db, present, ids):
    shop = Shop(box, db)
    db("CREATE TABLE fact (id INT, amount INT, updated_at VARCHAR(30))")
    for id in present:
        db(f"INSERT INTO fact VALUES ({id}, 10, '2026-01-01 10:01:00')")
    shop.load()
    shop.add(1, 2)
    run = box.run()
    if ids is None:
        assert "Adds the 1 row" in take(box, run, "load", "add")
        box.succeed()
    assert shop.ids() == (ids or [1, 2, 7])


@pytest.mark.parametrize("value", ["2026-01-01 10:00:00", "2026-01-01 10:01:30", "2026-01-01"])
def test_the_ledger_counts_for_more_than_a_watermark_that_was_set(box, loaded, value):
    box.replace_state()
    loaded.state("set", "orders", value)
    box.succeed()
    assert loaded.ids() == [1, 2]


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_renamed_job_of_only_a_webhook_goes_on_or_asks(box, shop, site, is_edited):
    hook = shop.hook(site)
    shop.add(1)
    box.succeed()
    if is_edited:
        shop.source(QUERY + " AND true")
    (box.root / "jobs/main").rename(box.root / "jobs/nightly")
    done = box.command("run", "nightly")
    assert (done.returncode, "move-job main" in done.stdout, hook.ids) == (int(is_edited), is_edited, [1])


def test_a_ledger_that_cannot_be_read_changes_nothing(box, loaded, site):
    hook = loaded.hook(site)
    box.add("t", "-- @input orders\nFROM {{ orders }}", keep={"mode": "append"})
    loaded.db("""UPDATE querylane_ledger SET reached = '{"files": 7}'""")
    box.replace_state()
    assert "can't be read" in loaded.refusal("t")
    assert (loaded.ids(), hook.ids, loaded.state("--json").count("since")) == ([1], [], 0)


def test_a_ledger_of_another_project_is_asked_about(box, loaded):
    loaded.db("UPDATE querylane_ledger SET project = 'other'")
    box.replace_state()
    run = box.run()
    assert "of the project other" in run.nodes["load"].error and loaded.ids() == [1]
    take(box, run, "load", "go-on")
    box.succeed()
    assert loaded.ids() == [1, 2]


def test_a_choice_is_refused_once_the_state_has_moved_on(box, loaded):
    loaded.mirror()
    late = offered(box.run(), "mirror")["catch-up"].command
    box.succeed(accept=True)
    done = box.command(*late)
    assert done.returncode == 2 and "moved on" in done.stderr
    box.succeed()
    assert list(loaded.mirrored()) == [2]


def test_reset_takes_the_place_of_pending_rows_and_of_the_days_file(box, loaded):
    box.export("report", "orders", "{{ run_date }}.csv")
    loaded.mirror()
    assert "hasn't had the rows" in loaded.refusal("mirror", again=True)
    loaded.db("DELETE FROM fact")
    box.succeed(reset=True)
    [report] = box.root.glob("*.csv")
    assert loaded.ids() == list(loaded.mirrored()) == [row["id"] for row in box.read(report.name)] == [1, 2]


@pytest.mark.parametrize("others", [[], ["b"]])
@pytest.mark.parametrize("day, files", [(1, [[1, 8]]), (2, [[1, 2], [8]])])
def test_a_dated_file_has_no_row_of_a_corrected_file_twice(box, others, day, files):
    box.add("files", template="read_file", params={"path": {"path": "in/*.csv", "only": "new"}})
    box.export("report", "files", "out/{{ run_date }}.csv")
    box.file("in/a.csv", "id\n1\n2\n")
    for name in others:
        box.file(f"in/{name}.csv", "id\n30\n")
    box.succeed(date=date(2026, 1, 1))
    for id in (9, 8):
        box.file("in/a.csv", f"id\n1\n{id}\n")
        box.succeed(date=date(2026, 1, day))
    found = [sorted(map(int, file.read_text().split()[1:])) for file in sorted(box.root.glob("out/*"))]
    assert found == [files[0] + [30] * len(others), *files[1:]]


def test_two_sources_may_share_a_table(box, loaded):
    box.succeed()
    loaded.source("SELECT id + 100 AS id, updated_at FROM orders WHERE updated_at > {{ since }}", name="others")
    loaded.load("second", source="others")
    box.succeed()
    assert loaded.ids() == [1, 2, 101, 102]


@pytest.mark.parametrize("query", [QUERY, QUERY + " AND true"], ids=["as it was", "edited"])
def test_a_renamed_source_goes_on(box, loaded, query):
    loaded.source(query)
    loaded.rename("orders", "sales")
    box.succeed()
    assert loaded.ids() == [1, 2]


def test_a_renamed_export_is_known_by_its_destination(box, loaded):
    loaded.rename("load", "store")
    assert box.succeed().warnings == 0 and loaded.ids() == [1, 2]


def test_a_renamed_job_takes_its_pending_rows_along(box, loaded, site):
    hook = loaded.hook(site)
    hook.status = 400
    box.run()
    hook.status = 200
    (box.root / "jobs/main").rename(box.root / "jobs/nightly")
    assert box.command("state", "nightly", "move-job", "main").returncode == 0
    assert box.command("run", "nightly").returncode == 0
    assert (loaded.ids(), hook.ids) == ([1, 2], [2])


def test_reset_adds_only_what_a_table_lacks_unless_it_is_told_to(box, loaded):
    box.succeed(reset=True)
    assert loaded.ids() == [1, 2]
    loaded.db("DELETE FROM fact")
    box.succeed(reset=True)
    box.succeed(reset=True, again=True)
    assert loaded.ids() == [1, 1, 2, 2]


def test_resetting_one_export_leaves_the_others_alone(box, loaded, site):
    hook = loaded.hook(site)
    box.succeed()
    loaded.db("DELETE FROM fact")
    loaded.add(3)
    box.succeed("load", reset=True)
    box.succeed()
    assert (loaded.ids(), hook.ids) == ([1, 2, 3], [2, 3])


def test_a_watermark_that_is_set_back_repeats_nothing(box, loaded):
    loaded.state("set", "orders", "2020-01-01")
    box.succeed()
    assert loaded.ids() == [1, 2]


@pytest.mark.parametrize("answer, ids", [("accept", [2, 3]), ("catch-up", [1, 2, 3])])
def test_a_new_destination_lacks_the_earlier_rows(box, loaded, answer, ids):
    loaded.load("second", table="elsewhere", connection="mirror")
    run = box.run()
    assert [choice.safe for choice in run.nodes["second"].choices] == [True, False]
    take(box, run, "second", answer)
    loaded.add(3)
    box.succeed()
    assert [id for (id,) in loaded.sql("SELECT id FROM elsewhere", file="mirror.db")] == ids and loaded.ids() == [
        1,
        2,
        3,
    ]


def test_catching_up_takes_a_late_row_once(box, loaded):
    loaded.add(30, at="2026-01-03 10:00:00")
    box.succeed()
    loaded.load("second", table="elsewhere")
    take(box, box.run(), "second", "catch-up")
    loaded.add(4, at="2026-01-03 09:30:00"), loaded.add(5, at="2026-01-02 09:30:00")
    box.succeed()
    assert loaded.ids("elsewhere") == loaded.ids() == [1, 2, 4, 5, 30]


def test_a_new_export_gathers_its_rows_while_it_asks(box, loaded):
    loaded.mirror()
    assert "hasn't had the rows" in loaded.refusal("mirror")
    loaded.add(3)
    box.succeed(accept=True)
    assert (loaded.ids(), list(loaded.mirrored())) == ([1, 2, 3], [2, 3])


def test_a_variable_that_chooses_rows_is_not_changed_for_one_run(box, shop):
    shop.configure(variables={"least": "0"})
    shop.source(QUERY + " AND amount > CAST({{ least }} AS INT)", params={"least": {"var": "least"}})
    shop.load()
    shop.add(1)
    box.succeed(variables={"least": "0"})
    shop.add(2)
    with pytest.raises(BadRequest, match="--debug"):
        box.run(variables={"least": "50"})
    box.succeed(variables={"least": "50"}, debug=True)
    box.succeed(variables={"least": "5"}, accept=True)
    box.succeed(variables={"least": "5"})
    assert shop.ids() == [1, 2]


def test_a_history_from_a_backup_is_behind_the_ledger(box, loaded, tmp_path):
    box.store.close()
    shutil.copytree(box.store.folder, tmp_path / "backup")
    box.replace_state(tmp_path / "backup")
    box.succeed()
    box.replace_state(tmp_path / "backup")
    loaded.add(3)
    box.succeed()
    assert loaded.ids() == [1, 2, 3]


def test_a_database_from_a_backup_is_behind_the_history(box, loaded):
    file = box.root / "warehouse.db"
    backup = file.read_bytes()
    box.succeed()
    file.write_bytes(backup)
    loaded.add(3)
    assert "is behind" in box.succeed().nodes["load"].notes[0]
    assert loaded.ids() == [1, 2, 3]


def test_a_user_who_may_not_create_the_ledger_is_given_the_statements(box, server):
    user = f"u{secrets.token_hex(4)}"
    password = "PASSWORD" if server.type == "postgres" else "IDENTIFIED BY"
    server(f"CREATE USER {user} {password} 'secret-word'", "CREATE TABLE fact (id INT, amount INT, updated_at TEXT)")
    server(f"GRANT SELECT, INSERT ON fact TO {user}")
    shop = Shop(box, server)
    box.configure(
        connections=box.project.settings.connections
        | {"db": server.settings | {"user": user, "password": "secret-word"}}
    )
    shop.load()
    shop.add(1)
    statements = shop.refusal().partition("Have its owner run: ")[2].replace("this user.", user)
    assert shop.ids() == []
    box.add("plain", "SELECT 7 AS id")
    shop.load("other", source="plain")
    box.succeed("+other")  # without batches, it does without
    shop.remove("other")
    server(*statements.split("; "))
    box.succeed()
    assert shop.ids() == [1, 7]


class TestEnvironments:
    @pytest.fixture(autouse=True)
    def environments(self, box, shop):
        shop.configure(environments={"prod": {}, "staging": {}})
        box.add("orders", "SELECT {{ environment }} AS who")
        box.export("out", "orders", "out.csv")

    def test_any_may_take_over_from_dev_and_none_from_it(self, box, shop):
        box.succeed()
        box.succeed(environment="prod")
        for name in ("dev", "staging"):
            assert "prod has written there" in shop.refusal("out", environment=name)
        assert (box.root / "out.csv").read_text() == "who\nprod\n"
        box.add("out", shared=True)
        box.succeed()

    def test_dev_keeps_away_from_where_the_schedule_writes(self, box, shop, site):
        box.job_settings = {"schedule": {"every": "1d", "environment": "prod"}}
        box.export("out", "orders", "{{ environment }}.csv")
        shop.hook(site)
        assert "schedule writes there in prod" in shop.refusal("hook")
        assert not site.received and not (box.root / "dev.csv").exists()

    def test_the_ledger_knows_of_another_machines_environment(self, box, shop):
        shop.remove("out")
        shop.load()
        box.succeed(environment="prod")
        box.replace_state()
        assert "prod has written" in shop.refusal()
        shop.load(shared=True)
        box.succeed()


def test_a_row_that_is_late_for_the_ledgers_position_arrives_after_a_clone(box, db):
    shop = Shop(box, db)
    shop.load()
    shop.add(5)
    box.succeed()
    box.replace_state()
    shop.add(2, 9)
    box.succeed(), box.succeed()
    assert shop.ids() == [2, 5, 9]


def test_a_restored_database_gets_the_rows_that_came_late_for_its_position(box, loaded):
    loaded.add(9)
    box.succeed()
    backup = (box.root / "warehouse.db").read_bytes()
    loaded.add(4)
    box.succeed(), box.succeed()
    (box.root / "warehouse.db").write_bytes(backup)
    box.succeed()
    assert loaded.ids() == [1, 2, 4, 9]


def test_a_table_with_the_time_of_its_load_goes_on_unasked_if_no_row_was_late(box, shop):
    box.add("stamped", "-- @input orders\nSELECT *, CAST(now() AS VARCHAR) AS loaded_at FROM {{ orders }}")
    shop.load(source="stamped")
    shop.add(1, 2)
    box.succeed()
    box.replace_state()
    shop.add(3)
    box.succeed()
    assert shop.ids() == [1, 2, 3]


def test_naming_the_files_that_a_request_has_had_settles_just_those(box, shop, site, tmp_path):
    box.add("files", template="read_file", params={"path": {"path": "in/*.csv", "only": "new"}})
    shop.load(source="files")
    hook = shop.hook(site, "files")

    def night(id, status):
        box.file(f"in/{id}.csv", f"id\n{id}\n")
        hook.status = status
        return box.run()

    night(1, 200), night(2, 400)
    assert box.command("backup", tmp_path / "state.zip").returncode == 0
    night(3, 200), night(4, 400)
    assert box.command("restore", tmp_path / "state.zip", "--force").returncode == 0
    assert night(5, 200).nodes["hook"].choices
    shop.state("set", "files", "in/[123].csv")
    box.succeed()
    assert hook.ids == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("is_cloned", [False, True])
def test_a_restored_database_gets_a_row_that_turned_up_behind_the_lookback(box, shop, is_cloned):
    shop.load()
    shop.mirror()
    shop.add(1, at="2026-01-05 10:00:00")
    box.succeed()
    backup = (box.root / "warehouse.db").read_bytes()
    shop.add(2, at="2026-01-05 07:00:00"), shop.add(3, at="2026-01-06 10:00:00")
    box.succeed()
    shop.add(4, at="2026-01-07 10:00:00")
    box.succeed()
    (box.root / "warehouse.db").write_bytes(backup)
    if is_cloned:
        box.replace_state()
    box.succeed()
    assert shop.ids() == [1, 2, 3, 4]


@pytest.mark.parametrize("source", ["day", "t.result_new"])
def test_a_request_is_asked_about_each_day_of_a_lost_history(box, shop, site, source):
    box.add("day", "SELECT day({{ run_date }}) AS id")
    box.add("t", "-- @input day\nFROM {{ day }}", keep={"mode": "append"})
    shop.load(source=source)
    hook = shop.hook(site, source)
    box.succeed(date=date(2026, 1, 1))
    box.replace_state()
    # A batch of the day right after the ledger's last is new, as on any other night.
    if source == "day":
        take(box, box.run(date=date(2026, 1, 2)), "hook", "again")
    else:
        take(box, box.run(date=date(2026, 1, 2)), "t", "accept")
    box.succeed(date=date(2026, 1, 2))
    take(box, box.run(date=date(2026, 1, 1)), "hook", "skip")
    box.succeed(date=date(2026, 1, 1))
    assert hook.ids == shop.ids() == [1, 2]


def test_a_dated_file_below_a_kept_table_goes_on_with_new_rows_after_a_clone(box, shop, kept):
    kept.from_files(mode="append")
    shop.load(source="t.result_new")
    box.export("out", "t.result_new", "out/{{ run_date }}.csv")
    kept.night("id\n1\n", date=date(2026, 1, 1))
    box.replace_state()
    kept.night("id\n2\n", date=date(2026, 1, 2))
    assert [file.read_text() for file in sorted(box.root.glob("out/*"))] == ["id\n1\n", "id\n2\n"]


def test_a_source_that_is_renamed_and_edited_is_refused_above_a_request(box, shop, site):
    hook = shop.hook(site)
    shop.add(1)
    box.succeed()
    shop.rename("orders", "sales")
    shop.source(f"{QUERY} AND id > 0", "sales")
    shop.add(2)
    with pytest.raises(BadRequest, match="move orders sales"):
        box.run()
    shop.state("move", "orders", "sales")
    box.succeed()
    assert hook.ids == [1, 2]


def test_a_choice_is_refused_once_more_rows_have_joined_those_that_it_counted(box, shop, site, tmp_path):
    shop.hook(site)
    shop.add(1)
    box.succeed()
    assert box.command("backup", tmp_path / "state.zip").returncode == 0
    shop.add(2)
    box.succeed()
    assert box.command("restore", tmp_path / "state.zip", "--force").returncode == 0
    choice = offered(box.run(), "hook")["skip"]
    shop.add(3)
    box.run()
    assert "has moved on" in box.command(*choice.command).stderr


def test_rows_that_were_requeued_after_a_backup_are_asked_about(box, shop, site, tmp_path):
    def limit(most):
        shop.source(checks=[{"kind": "between", "field": "amount", "max": most, "on_fail": "quarantine"}])

    shop.load()
    hook = shop.hook(site)
    box.export("out", "orders", "out/{{ run_date }}.csv")
    limit(100)
    shop.add(1), shop.add(2, amount=500)
    box.succeed(date=date(2026, 1, 1))
    assert box.command("backup", tmp_path / "state.zip").returncode == 0
    limit(1000)
    box.succeed(requeue=True, date=date(2026, 1, 2))
    assert box.command("restore", tmp_path / "state.zip", "--force").returncode == 0
    box.succeed(date=date(2026, 1, 3))
    run = box.run(requeue=True, date=date(2026, 1, 4))
    take(box, run, "hook", "skip"), take(box, run, "out", "skip")
    box.succeed(date=date(2026, 1, 4))
    filed = [line[0] for file in sorted(box.root.glob("out/*")) for line in file.read_text().splitlines()[1:]]
    assert (shop.ids(), hook.ids, filed) == ([1, 2], [1, 2], ["1", "2"])


def test_a_job_that_was_renamed_and_edited_is_not_taken_for_a_lost_history(box, loaded, site):
    hook = loaded.hook(site)
    hook.status = 400
    box.run()
    hook.status = 200
    loaded.source(QUERY + " AND true")
    (box.root / "jobs/main").rename(box.root / "jobs/nightly")
    assert "move-job main" in box.command("run", "nightly").stderr
    assert box.command("state", "nightly", "move-job", "main").returncode == 0
    assert box.command("run", "nightly").returncode == 0
    assert (loaded.ids(), hook.ids) == ([1, 2], [2])


def test_a_kept_table_asks_the_question_of_the_export_that_it_waits_for(box, shop, site, tmp_path_factory):
    box.add("t", "-- @input orders\nFROM {{ orders }}", keep={"mode": "upsert", "key": ["id"]})
    shop.load(mode="append"), shop.hook(site)
    shop.add(1), box.succeed()
    backup = tmp_path_factory.mktemp("backups") / "b.zip"
    assert box.command("backup", backup).returncode == 0
    shop.add(2, 3, at="2026-01-02 10:00:00"), box.succeed()
    box.replace_state()
    assert box.command("restore", backup, "--force").returncode == 0
    shop.sql("DELETE FROM orders WHERE id = 2")
    stopped = box.run()
    assert "waits for the choice about hook" in stopped.nodes["t"].error
    take(box, stopped, "t", "accept")
    assert "waits for" not in (box.run().nodes["t"].error or "")
