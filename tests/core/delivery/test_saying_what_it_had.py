"""After lost state, `state set EXPORT VALUE` gives a request that had only some of the rows just the others."""

from datetime import date

import pytest

from tests.choices import take


def follow_the_advice(box, placeholder, value, export="hook", **request):
    report = box.run(**request).nodes[export]
    [choice] = [each for each in report.choices if placeholder in each.effect]
    words = choice.effect.split("`")[1].split()[1:-1]
    assert words[-2:] == ["set", export]
    done = box.command(*words, value)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("loss, has_a_table", [("clone", True), ("restore", True), ("restore", False)])
def test_a_request_gets_the_rows_after_the_last_value_that_it_had(box, shop, site, tmp_path_factory, loss, has_a_table):
    if has_a_table:
        shop.load(mode="append")
    hook = shop.hook(site)
    shop.add(1), box.succeed()
    backup = tmp_path_factory.mktemp("backups") / "b.zip"
    assert box.command("backup", backup).returncode == 0
    shop.add(2, at="2026-01-02 10:00:00"), box.succeed()
    hook.status = 400
    shop.add(3, at="2026-01-03 10:00:00"), box.run()
    hook.status = 200
    box.replace_state()
    if loss == "restore":
        assert box.command("restore", backup, "--force").returncode == 0
    shop.add(4, at="2026-01-04 10:00:00")
    follow_the_advice(box, "VALUE", "2026-01-02 10:00:00")
    box.succeed()
    shop.add(5, at="2026-01-05 10:00:00"), box.succeed()
    assert (hook.ids, hook.repeats) == ([1, 2, 3, 4, 5], 0)
    if has_a_table:
        assert shop.ids() == [1, 2, 3, 4, 5]


def test_a_request_gets_the_files_that_it_has_not_had(box, shop, site):
    box.add("files", template="read_file", params={"path": {"path": "in/*.csv", "only": "new"}})
    shop.load(source="files", mode="append")
    hook = shop.hook(site, "files", each=False, batch=1)
    box.file("in/a.csv", "id\n1\n"), box.succeed()
    hook.accepts = 1
    box.file("in/b.csv", "id\n2\n"), box.file("in/c.csv", "id\n3\n"), box.run()
    assert hook.ids == [1, 2]
    hook.accepts = None
    box.replace_state()
    box.file("in/d.csv", "id\n4\n")
    follow_the_advice(box, "GLOB", "..in/b.csv")
    box.succeed()
    assert hook.ids == shop.ids() == [1, 2, 3, 4] and not hook.repeats


def test_a_dated_file_that_was_ahead_of_the_ledgers_gets_only_the_later_rows(box, shop):
    shop.load(mode="append")
    box.export("out", "orders", "out/{{ run_date }}.csv")
    shop.add(1), box.succeed(date=date(2026, 1, 1))
    shop.add(2, at="2026-01-02 10:00:00"), box.succeed("+out", date=date(2026, 1, 2))
    box.replace_state()
    shop.add(3, at="2026-01-03 10:00:00")
    follow_the_advice(box, "VALUE", "2026-01-02 10:00:00", "out", date=date(2026, 1, 3))
    box.succeed(date=date(2026, 1, 3))
    files = sorted((box.root / "out").iterdir())
    assert [[line[0] for line in file.read_text().splitlines()[1:]] for file in files] == [["1"], ["2"], ["3"]]
    assert shop.ids() == [1, 2, 3]


def test_an_export_that_is_not_in_doubt_cannot_be_set(box, shop, site):
    shop.load(mode="append"), shop.hook(site), shop.add(1), box.succeed()
    refused = box.command("state", "main", "set", "hook", "2025-01-01")
    assert refused.returncode == 2 and "in question for hook" in refused.stderr


def test_the_choice_to_put_old_values_back_says_that_they_go_on_to_a_request(box, shop, kept, site):
    kept.from_files(mode="upsert", key=["id"])
    hook = shop.hook(site, "t.result_new")
    kept.night("id,amount\n1,2\n", "2026-01-02")
    kept.deliver("id,amount\n1,1\n", "2026-01-01")
    assert "requests and dated files below it get each as a change" in take(box, box.run(), "t", "again")
    box.succeed()
    assert [row["amount"] for row in hook.rows] == [2, 1]


@pytest.mark.parametrize("node", ["files", "hook"])
def test_a_last_name_without_its_folder_is_refused(box, shop, site, node):
    box.add("files", template="read_file", params={"path": {"path": "in/*.csv", "only": "new"}})
    shop.load(source="files", mode="append"), shop.hook(site, "files")
    box.file("in/v1.csv", "id\n1\n"), box.file("in/v2.csv", "id\n2\n"), box.succeed()
    box.replace_state(), box.run()
    refused = box.command("state", "main", "set", node, "..v1.csv")
    assert refused.returncode == 2 and "in/v1.csv" in refused.stderr


@pytest.mark.parametrize("rows, named", [(2, "id = 1, 2."), (12, "id = 1, 2, 3, 4, …, 12.")])
def test_the_question_names_the_rows_and_an_answer_leaves_the_others_open(box, shop, site, rows, named):
    shop.load(mode="append"), shop.hook(site)
    box.add("other", template="write_http", inputs={"source": "orders"}, params={"request": {"url": f"{site.url}/2"}})
    shop.add(*range(1, rows + 1)), box.succeed()
    box.replace_state()
    stopped = box.run()
    assert stopped.nodes["hook"].error.endswith(f"to be written have {named}")
    shop.state("set", "hook", f"2026-01-01 10:{rows:02}:00")
    take(box, stopped, "other", "skip")
    box.succeed()


def night(number):
    return {"date": date(2026, 1, number)}


def filed(box):
    files = sorted((box.root / "out").glob("*.csv"))
    return sorted(int(line.split(",")[0]) for file in files for line in file.read_text().splitlines()[1:])


@pytest.mark.parametrize("source", ["files", "orders"])
def test_a_dated_file_that_was_behind_gets_the_rest_and_no_other_export_does(box, shop, site, source):
    box.add("files", template="read_file", params={"path": {"path": "in/*.csv", "only": "new"}})
    shop.remove("orders" if source == "files" else "files")
    shop.load(source=source, mode="append")
    box.export("out", source, "out/{{ run_date }}.csv")
    for number in (1, 2, 3):
        box.file(f"in/{number}.csv", f"id\n{number}\n"), shop.add(number, at=f"2026-01-0{number} 10:00:00")
        if number < 3:
            box.succeed(*(["+load"] if number == 2 else []), **night(number))
    box.replace_state()
    placeholder, value = ("GLOB", "..in/1.csv") if source == "files" else ("VALUE", "2026-01-01 10:00:00")
    follow_the_advice(box, placeholder, value, "out", **night(3))
    box.succeed(**night(3))
    assert filed(box) == shop.ids() == [1, 2, 3]


def test_a_doubt_outlasts_a_run_in_which_nothing_takes_the_rows(box, shop):
    shop.source(checks=[{"kind": "between", "field": "amount", "max": 100, "on_fail": "quarantine"}])
    shop.load(mode="append")
    box.export("out", "orders", "out/{{ run_date }}.csv")
    shop.add(1), shop.add(9, amount=500), box.succeed(**night(1))
    shop.add(2, at="2026-01-02 10:00:00"), box.succeed("+out", **night(2))
    box.replace_state()
    shop.add(3, at="2026-01-03 10:00:00")
    stopped = box.run(**night(3))
    take(box, stopped, "load", "accept"), take(box, stopped, "out", "accept")
    follow_the_advice(box, "VALUE", "2026-01-02 10:00:00", "out", **night(3))
    box.succeed(**night(3))
    assert filed(box) == shop.ids() == [1, 2, 3]


def test_a_name_does_not_settle_a_file_that_has_been_corrected(box, shop, site):
    box.add("files", template="read_file", params={"path": {"path": "in/*.csv", "only": "new"}})
    shop.load(source="files", mode="append")
    hook = shop.hook(site, "files")
    box.file("in/a.csv", "id\n1\n"), box.succeed()
    hook.status = 400
    box.file("in/a.csv", "id\n1\n5\n"), box.file("in/b.csv", "id\n2\n"), box.run()
    hook.status = 200
    box.replace_state()
    follow_the_advice(box, "GLOB", "in/a.csv")
    assert "id = 1, 5" in box.run().nodes["hook"].error
