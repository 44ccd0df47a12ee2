import tomllib
from datetime import datetime

import pytest

from querylane_tui.core.problems import BadRequest, InvalidProject
from querylane_tui.core.project.toml_file import TomlFile


@pytest.mark.parametrize(
    "toml, expected",
    [
        ("[nodes.a]\n\nparms = {}", "3: Unknown key 'parms'. Did you mean 'params'?"),
        ("\n[node.a]", "2: Unknown key 'node'. Did you mean 'nodes'?"),
        (
            '[nodes.a]\nchecks = [\n  { kind = "min_rows", rows = 1 },\n  { kind = "unique", feilds = ["x"] },\n]',
            "4: Unknown key 'feilds'. Did you mean 'fields'?",
        ),
        (
            '[[nodes.a.checks]]\nkind = "min_rows"\nrows = 1\n[[nodes.a.checks]]\nkind = "min_rows"\nrows = "1"',
            "6: rows: Expected a whole number",
        ),
        (
            '[[nodes.a.checks]]\nkind = "unique"\nfields = ["x"]\non_fail = "warning"',
            "4: on_fail: Unknown value 'warning'. Did you mean 'warn'?",
        ),
        ('[[nodes.a.checks]]\nkind = "not_null"', "2: Unknown check kind 'not_null'"),
        ('[[nodes.a.checks]]\nkind = "unique"', "1: The key 'fields' is missing."),
        ('[[nodes.a.checks]]\nkind = "unique"\nfields = []', "3: fields: It can't be empty."),
        ('[nodes.a.checks]\nkind = "unique"', "1: checks: Expected a list"),
        ('[[nodes.aa.checks]]\nkind = "min_rows"\nrows = 1', "1: Node 'aa' has no code"),
        ('[nodes.a]\ntemplate = "read_file"', "1: Node 'a' has both"),
        ('[nodes.b]\ntemplate = "read_fil"', "2: Unknown template 'read_fil'. Did you mean 'read_file'?"),
        ('[nodes.b]\ntemplate = "../jobs/main/a"', "2: Unknown template"),
        ('[nodes."../b"]\ntemplate = "read_file"', "1: A node can't be called '../b'"),
        ('[nodes.b]\ntemplate = "read_file"', "1: Parameter 'path': It needs a value."),
        ('[nodes.b]\ntemplate = "read_file"\nparams = { path = "gone.csv" }', "3: No file matches gone.csv"),
        (
            '[nodes.b]\ntemplate = "read_file"\nparams.path = { path = "x", delimter = ";" }',
            "3: Parameter 'path': Unknown key 'delimter'",
        ),
        ("[nodes.a]\nparams = { x = 1 }", "2: Unknown parameter 'x'"),
        ('[nodes.a]\nrows_from = "a..b"', "2: rows_from: 'a..b' isn't a path"),
        ('[nodes.b]\nchart = { kind = "line", x = "x" }', "2: chart: A line chart needs 'y'."),
        (
            '[nodes.b]\nchart = { kind = "histogram", x = "x" }\ninputs = { source = "a.nope" }',
            "3: Unknown output 'nope'",
        ),
        ('[nodes.a]\nrows_from = "x\n', "2: Not valid TOML"),
        (
            "[nodes.a]\nrows_from\u00a0= 'x'",
            "2: Not valid TOML: Expected '=' after a key in a key/value pair. The line holds a no-break space",
        ),
        ('[schedule]\ncorn = "* * * * *"', "2: Unknown key 'corn'. Did you mean 'cron'?"),
    ],
)
def test_a_mistake_in_job_toml_gets_one_message_at_its_line(box, toml, expected):
    box.file("jobs/main/a.sql", "SELECT 1 AS x")
    box.file("jobs/main/job.toml", toml)
    [problem] = box.problems()
    assert problem.startswith(f"jobs/main/job.toml:{expected}")


@pytest.mark.parametrize(
    "toml, expected",
    [
        ('name = "x"\n[varaibles]', "2: Unknown key 'varaibles'. Did you mean 'variables'?"),
        ('default_environment = "prod"', "1: Unknown environment 'prod'"),
        ('[environments."../x"]', "1: An environment can't be called"),
        ('[connections.db]\ntype = "postgress"', "2: Unknown connection type 'postgress'. Did you mean 'postgres'?"),
        (
            '[connections.db]\ntype = "postgres"\npassword = { evn = "X" }',
            "3: password: Unknown key 'evn'. Did you mean 'env'?",
        ),
        (
            '[connections.db]\ntype = "mysql"\n[environments.dev.connections.db]\nprot = 1',
            "4: Unknown key 'prot'. Did you mean 'port'?",
        ),
    ],
)
def test_a_mistake_in_the_project_file_gets_one_message_at_its_line(box, toml, expected):
    box.add("a", "SELECT 1")
    box.file("querylane.toml", toml)
    [problem] = box.problems()
    assert problem.startswith(f"querylane.toml:{expected}")


def test_every_key_is_found_at_its_line():
    text = 'a = """\n[fake]\nb = 1"""  # c = 2\n"d.e".f = [ # ]\n  1979-05-27 07:32:00,\n  { g = \'}\', h = [] },\n]\n[[t]]\n[[t]]\n[[t.u]]\nv = -1.5\n'
    file = TomlFile("x", text, tomllib.loads(text))
    keys = [
        ("a",),
        ("d.e", "f"),
        ("d.e", "f", 0),
        ("d.e", "f", 1, "h"),
        ("t", 1),
        ("t", 1, "u", 0, "v"),
        ("t", 0, "absent"),
        ("fake",),
    ]
    assert [file.place(*key).line for key in keys] == [1, 4, 5, 6, 9, 11, 8, 1]


def test_a_cycle_is_reported_once_and_spares_the_rest(box):
    for name, parent in {"a": "c", "b": "a", "c": "b", "below": "c"}.items():
        box.add(name, f"-- @input {parent}\nFROM {{{{ {parent} }}}}")
    box.add("apart", "SELECT 1")
    assert box.problems() == ["jobs/main/a.sql:1: These nodes form a cycle: a reads c reads b reads a."]
    box.succeed("apart")
    with pytest.raises(InvalidProject, match="cycle"):
        box.run("below")


def test_a_broken_node_stops_only_the_runs_that_need_it(box):
    box.add("good", "SELECT 1 AS x")
    box.succeed()
    box.add("syntax", "SELEC 1")
    box.add("settings", "SELECT 1", checks=[{"kind": "nope"}])
    box.file("jobs/main/bytes.sql", b"SELECT 1\n-- caf\xe9")
    assert [problem.split(": ")[0] for problem in box.problems()] == [
        "jobs/main/bytes.sql:2",
        "jobs/main/job.toml:6",
        "jobs/main/syntax.sql:1",
    ]
    with pytest.raises(InvalidProject, match=r"syntax\.sql:1"):
        box.run()
    assert box.rows("good") == [{"x": 1}]
    box.succeed("good")


def test_checks_under_a_mistyped_node_name_stop_every_run(box):
    box.add("orders", "SELECT 1")
    box.add("ordres", checks=[{"kind": "min_rows", "rows": 5}])
    with pytest.raises(InvalidProject, match="Did you mean 'orders'"):
        box.run("orders")


def test_a_misnamed_job_file_is_not_passed_over(box):
    box.file("jobs/main/a.sql", "SELECT 1")
    box.file("jobs/main/jobs.toml", "")
    assert box.problems() == ["jobs/main/jobs.toml:1: This file isn't read. Name it job.toml."]


def test_files_from_windows_mean_the_same(box):
    box.add("a", "-- @param n: number\n-- @output out\nSELECT {{ n }} AS n, 'x\ny' AS t;", params={"n": 1})
    box.succeed()
    for name in ("querylane.toml", "jobs/main/job.toml", "jobs/main/a.sql"):
        box.file(name, (box.root / name).read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert box.reasons() == {"a": "valid"}
    box.succeed()
    assert box.rows("a") == [{"n": 1, "t": "x\ny"}]


def test_a_job_name_cannot_lead_out_of_the_project(box):
    box.file("elsewhere/a.sql", "SELECT 1")
    with pytest.raises(BadRequest, match="Unknown job"):
        box.project.require_job("../elsewhere")


def test_a_projects_template_comes_before_a_built_in_one(box):
    box.file("templates/read_file.sql", "SELECT 'mine' AS x")
    assert box.result_of(None, template="read_file") == [{"x": "mine"}]


def test_an_environment_overrides_key_by_key(box, monkeypatch):
    monkeypatch.setenv("KEY", "k-123")
    box.file("token.txt", "t-456\n")
    api = {"type": "http", "url": "http://dev", "token": {"env": "UNSET"}, "headers": {"A": "plain", "B": "old"}}
    prod = {"token": {"file": "token.txt"}, "headers": {"B": {"env": "KEY"}}}
    box.configure(
        variables={"a": 1, "b": 2},
        connections={"api": api},
        environments={"prod": {"variables": {"b": 3}, "connections": {"api": prod}}},
    )
    environment = box.project.environment("prod")
    api = environment.connections["api"]
    assert environment.variables == {"a": 1, "b": 3}
    assert [api.get("url"), api.get("token"), api.values["headers", "A"], api.values["headers", "B"]] == [
        "http://dev",
        "t-456",
        "plain",
        "k-123",
    ]
    assert environment.redactor("http://dev t-456 plain k-123") == "http://dev *** plain ***"


def test_a_folder_connection_roots_paths_and_a_missing_secret_stops_only_its_users(box, monkeypatch):
    box.configure(connections={"drop": {"type": "folder", "root": {"env": "DROP"}}})
    box.file("inbox/a.csv", "n\n1\n")
    box.add("own", '-- @kind source\n-- @param c: connection = "drop"\n-- @param f: file(c) = "a.csv"\nFROM {{ f }}')
    box.add("other", "SELECT 1")
    assert box.problems() == ["querylane.toml:6: Connection drop, root: The environment variable DROP isn't set."]
    with pytest.raises(InvalidProject, match="DROP isn't set"):
        box.run()
    box.succeed("other")
    monkeypatch.setenv("DROP", "inbox")
    box.succeed()
    assert box.rows("own") == box.read("a.csv", connection="drop") == [{"n": 1}]


def test_a_time_in_a_path_is_iso_text(box):
    box.configure(variables={"at": datetime(2027, 1, 4, 6, 30)})
    box.file("2027-01-04T06:30:00.csv", "n\n1\n")
    assert box.read("{{ var.at }}.csv") == [{"n": 1}]


def test_validating_names_a_missing_secret_that_a_node_needs(box):
    box.configure(connections={"api": {"type": "http", "url": "http://localhost/", "token": {"env": "NOT_SET"}}})
    box.add("it", template="read_http", params={"request": {"connection": "api"}})
    assert ["NOT_SET isn't set" in problem for problem in box.problems()] == [True]
