"""Where the books can't vouch for a write, it isn't made, and the message's way forward works."""

import secrets
import shutil

import pytest

from querylane_tui.core.problems import BadRequest
from tests.shop import QUERY, Shop


@pytest.fixture
def loaded(box, shop):
    shop.load()
    shop.add(1)
    box.succeed()
    shop.add(2)
    return shop


def test_a_fresh_clone_sends_nothing_until_it_is_told_where_to_go_on(box, db, site):
    shop = Shop(box, db)
    hook = shop.hook(site)
    shop.load()
    shop.add(1)
    box.succeed()
    box.replace_state()
    shop.add(2)
    assert "up to since = 2026-01-01 10:01:00" in shop.refusal()
    shop.state("set", "orders", "2026-01-01 10:01:00")
    box.succeed(), box.succeed()
    assert shop.ids() == hook.ids == [1, 2]


@pytest.mark.parametrize("present, is_refused", [(1, True), (7, False)])
def test_a_table_without_a_ledger_is_searched_for_the_rows(box, db, present, is_refused):
    shop = Shop(box, db)
    db("CREATE TABLE fact (id INT, amount INT, updated_at VARCHAR(30))")
    db(f"INSERT INTO fact VALUES ({present}, 10, '2026-01-01 10:01:00')")
    shop.load()
    shop.add(1)
    if is_refused:
        assert "may have those rows already" in shop.refusal()
    else:
        box.succeed()
    assert shop.ids() == sorted({1, present})


@pytest.mark.parametrize("value", ["2026-01-01 10:00:00", "2026-01-01 10:01:30", "2026-01-01"])
def test_a_watermark_that_is_set_elsewhere_than_the_ledgers_asks_again(box, loaded, value):
    box.replace_state()
    loaded.state("set", "orders", value)
    assert "set orders '2026-01-01 10:01:00'" in loaded.refusal() and loaded.ids() == [1]


def test_a_renamed_job_of_only_a_webhook_is_noticed(box, shop, site):
    hook = shop.hook(site)
    shop.add(1)
    box.succeed()
    (box.root / "jobs/main").rename(box.root / "jobs/nightly")
    assert "move-job main" in box.command("run", "nightly").stdout and hook.ids == [1]


def test_reset_takes_the_place_of_debts_and_of_the_days_file(box, loaded):
    box.export("report", "orders", "{{ run_date }}.csv")
    loaded.mirror()
    assert "hasn't had the rows" in loaded.refusal("mirror", again=True)
    loaded.db("DELETE FROM fact")
    box.succeed(reset=True)
    [report] = box.root.glob("*.csv")
    assert loaded.ids() == list(loaded.mirrored()) == [row["id"] for row in box.read(report.name)] == [1, 2]


@pytest.mark.parametrize("others, ids", [([], [1, 9]), (["b"], None)])
def test_a_correction_is_never_beside_its_old_version_in_a_dated_file(box, others, ids):
    box.add("files", template="read_file", params={"path": {"path": "in/*.csv", "only": "new"}})
    box.export("report", "files", "{{ run_date }}.csv")
    for name in ("a", *others):
        box.file(f"in/{name}.csv", "id\n1\n2\n")
    box.succeed()
    box.file("in/a.csv", "id\n1\n9\n")
    error = box.run().nodes["report"].error
    [report] = box.root.glob("*.csv")
    assert [row["id"] for row in box.read(report.name)] == ids if ids else "rows twice" in error


def test_two_sources_may_share_a_table(box, loaded):
    box.succeed()
    loaded.source("SELECT id + 100 AS id, updated_at FROM orders WHERE updated_at > {{ since }}", name="others")
    loaded.load("second", source="others")
    box.succeed()
    assert loaded.ids() == [1, 2, 101, 102]


def test_a_renamed_source_is_moved(box, loaded):
    loaded.rename("orders", "sales")
    assert "move OLD sales" in loaded.refusal()
    loaded.state("move", "orders", "sales")
    box.succeed()
    assert loaded.ids() == [1, 2]


def test_a_renamed_export_is_known_by_its_destination(box, loaded):
    loaded.rename("load", "store")
    assert box.succeed().warnings == 0 and loaded.ids() == [1, 2]


def test_a_renamed_job_takes_its_debts_along(box, loaded, site):
    hook = loaded.hook(site)
    hook.status = 400
    box.run()
    hook.status = 200
    (box.root / "jobs/main").rename(box.root / "jobs/nightly")
    assert "move-job" in box.command("run", "nightly").stdout
    assert box.command("state", "nightly", "move-job", "main").returncode == 0
    assert box.command("run", "nightly").returncode == 0
    assert (loaded.ids(), hook.ids) == ([1, 2], [2])


def test_reset_needs_an_empty_table_or_again(box, loaded):
    assert "--again" in loaded.refusal(reset=True)
    box.succeed()
    assert loaded.ids() == [1, 2]
    loaded.db("DELETE FROM fact")
    box.succeed(reset=True)
    box.succeed(reset=True, again=True)
    assert loaded.ids() == [1, 1, 2, 2]


def test_a_watermark_that_is_set_back_needs_again(box, loaded):
    loaded.state("set", "orders", "2020-01-01")
    assert "--again" in loaded.refusal()


@pytest.mark.parametrize("way, ids", [("accept", [2]), ("reset", [1, 2])])
def test_a_new_destination_lacks_the_earlier_rows(box, loaded, way, ids):
    loaded.load(table="elsewhere")
    assert f"--{way}" in loaded.refusal()
    box.succeed(**{way: True})
    loaded.add(3)
    box.succeed()
    assert loaded.ids("elsewhere") == [*ids, 3]


def test_a_new_export_is_owed_its_rows_while_it_asks(box, loaded):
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
    assert "doesn't know, up to since = 2026-01-01 10:02:00" in loaded.refusal()
    loaded.state("set", "orders", "2026-01-01 10:02:00")
    box.succeed()
    assert loaded.ids() == [1, 2, 3]


def test_a_database_from_a_backup_is_behind_the_history(box, loaded):
    file = box.root / "warehouse.db"
    backup = file.read_bytes()
    box.succeed()
    file.write_bytes(backup)
    loaded.add(3)
    assert "may have been restored" in loaded.refusal() and loaded.ids() == [1]
    loaded.db("DELETE FROM fact")
    box.succeed(reset=True)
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


class TestFiles:
    @pytest.fixture(autouse=True)
    def first_night(self, box, shop):
        shop.load(source="files")
        box.add("files", template="read_file", params={"path": {"path": "in/*.csv", "only": "new"}})
        box.file("in/a.csv", "id\n1\n2\n")
        box.file("in/b.csv", "id\n3\n")
        box.succeed("+load")

    def test_a_corrected_file_is_refused_until_its_rows_are_taken_out(self, box, shop):
        box.file("in/a.csv", "id\n1\n9\n")
        assert "in/a.csv was loaded before" in shop.refusal("load", "+load")
        shop.db("DELETE FROM fact WHERE id < 3")
        box.succeed("+load", again=True)
        assert shop.ids() == [1, 3, 9]

    def test_a_correction_can_be_ignored(self, box, shop):
        box.file("in/a.csv", "id\n1\n9\n")
        shop.state("set", "files", "in/a.csv")
        box.file("in/c.csv", "id\n4\n")
        box.succeed("+load")
        assert shop.ids() == [1, 2, 3, 4]

    def test_a_reused_name_with_no_row_in_common_is_a_new_file(self, box, shop):
        for id in (4, 5):
            box.file("in/a.csv", f"id\n{id}\n")
            box.succeed("+load")
        assert shop.ids() == [1, 2, 3, 4, 5]

    def test_a_file_with_one_more_column_is_a_correction(self, box, shop):
        box.file("in/a.csv", "id,note\n1,x\n2,y\n")
        assert "in/a.csv was loaded before" in shop.refusal("load", "+load")

    def test_a_renamed_file_is_not_appended_again(self, box, shop):
        (box.root / "in/a.csv").rename(box.root / "in/a_old.csv")
        assert "set files in/a_old.csv" in shop.refusal("load", "+load")

    def test_after_a_fresh_clone_every_file_up_to_the_last_must_be_set(self, box, shop):
        box.replace_state()
        box.file("in/c.csv", "id\n4\n")
        shop.state("set", "files", "in/b.csv")
        assert "set files ..in/b.csv" in shop.refusal("load", "+load")
        shop.state("set", "files", "..in/b.csv")
        box.succeed("+load")
        assert shop.ids() == [1, 2, 3, 4]

    def test_a_large_file_that_has_grown_is_recognised(self, box, shop):
        for end in (5000, 5001):
            box.file("in/c.csv", "id\n" + "".join(f"{id}\n" for id in range(10, end)))
            run = box.run("+load")
        assert "in/c.csv was loaded before" in run.nodes["load"].error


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


def test_a_corrected_file_that_an_upsert_has_taken_is_skipped_by_the_append(box, shop):
    box.add("files", template="read_file", params={"path": {"path": "in/*.csv", "only": "new"}})
    shop.load(source="files"), shop.mirror("files")
    for amount in (5, 6):
        box.file("in/a.csv", f"id,amount\n1,1\n2,{amount}\n")
        run = box.run()
    assert "skip load" in run.nodes["load"].error and shop.mirrored() == {1: 1, 2: 6}
    shop.state("skip", "load")
    box.succeed()
    assert shop.ids() == [1, 2]
