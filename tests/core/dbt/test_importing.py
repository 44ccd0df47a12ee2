"""The manifests here have the shape that dbt 1.11 writes, with only the keys that an import reads."""

import json
import shutil

import duckdb
import pytest

from querylane_tui.core.dbt.importing import import_project
from querylane_tui.core.problems import BadRequest, InvalidProject
from tests.sandbox import Sandbox

PEOPLE = '"db"."main"."people"'


class Dbt:
    def __init__(self, folder):
        self.folder = folder / "dbt"
        self.target = folder / "new"
        version = "https://schemas.getdbt.com/dbt/manifest/v12.json"
        self.metadata = {"dbt_schema_version": version, "adapter_type": "duckdb", "project_name": "main"}
        self.nodes = {}
        self.sources = {}
        self.others = {}
        self.box = None
        (self.folder / "seeds").mkdir(parents=True)
        (self.folder / "seeds/people.csv").write_text("id,name\n1,a\n2,\n")
        self.add("seed", "people", original_file_path="seeds/people.csv", config={"column_types": {"id": "integer"}})

    def add(self, type, name, sql=None, reads=(), **more):
        id = f"{type}.main.{name}"
        node = {"unique_id": id, "name": name, "resource_type": type, "package_name": "main", "compiled_code": sql}
        node |= {"relation_name": f'"db"."main"."{more.get("alias", name)}"', "database": "db", "schema": "main"}
        reads = [each for each in (*self.nodes, *self.sources) if each.rpartition(".")[2] in reads]
        (self.sources if type == "source" else self.nodes)[id] = node | {"depends_on": {"nodes": reads}} | more
        return self.nodes.get(id)

    def generic(self, kind, on, sql="select 1 where false", reads=(), config=(), **arguments):
        test = self.add("test", f"{kind}_{len(self.nodes)}", sql, [on, *reads], config=dict(config))
        test["test_metadata"] = {"name": kind, "kwargs": arguments}
        test["depends_on"]["macros"] = [f"macro.dbt.test_{kind}"]
        if f"source.main.raw.{on}" in self.sources:
            test["test_metadata"]["kwargs"]["model"] = f"{{{{ get_where_subquery(source('raw', '{on}')) }}}}"
        else:
            test["attached_node"] = next(id for id in self.nodes if id.endswith(f".{on}"))

    def run_import(self):
        manifest = self.folder / "manifest.json"
        manifest.write_text(
            json.dumps(
                {"metadata": self.metadata, "nodes": self.nodes, "sources": self.sources, **self.others}, indent=1
            )
        )
        return import_project(self.folder, manifest, self.target)

    def imported(self):
        imported = self.run_import()
        assert imported.problems == []
        settings = (self.target / "querylane.toml").read_text()
        self.box = Sandbox(self.target)
        self.box.file("querylane.toml", settings)
        return self.box, "\n".join(imported.remarks)


@pytest.fixture
def dbt(tmp_path):
    project = Dbt(tmp_path)
    yield project
    if project.box:
        project.box.close()


def test_models_keep_their_sql_folders_tags_and_descriptions(dbt):
    dbt.add("model", "eph", f"select * from {PEOPLE}", config={"materialized": "ephemeral"})
    sql = f"""with __dbt__cte__eph as (select * from {PEOPLE}), x as (select * from __dbt__cte__eph)
        -- @author nobody
        select id, '{PEOPLE}' as text from x;"""
    columns = {"id": {"name": "id", "description": "Who\nit is"}}
    dbt.add(
        "model",
        "a",
        sql,
        alias="other",
        path="../_marts/a.sql",
        tags=["daily"],
        description="One.\nTwo.",
        columns=columns,
    )
    dbt.add("model", "b", 'select other.id from "db"."main"."other"')
    code = "def model(dbt, session):\n    return dbt.ref('b').filter('id = 2')"
    dbt.add("model", "c", "…", ["b"], language="python", raw_code=code, config={"materialized": "table"})
    box, _ = dbt.imported()
    node = box.job.nodes["a"]
    assert (list(node.inputs), node.settings.tags, node.script.description) == (["eph"], ["daily"], "One. Two.")
    assert (node.script.file, node.settings.columns) == ("jobs/main/n/marts/a.sql", {"id": "Who it is"})
    box.succeed()
    assert box.rows("a")[0] == {"id": 1, "text": PEOPLE} and box.rows("c") == [{"id": 2}]


def test_sources_are_read_where_they_are_and_seeds_keep_their_types(dbt):
    with duckdb.connect(dbt.folder / "db.duckdb") as database:
        database.execute("CREATE TABLE people (id SMALLINT, name VARCHAR); CREATE TABLE events AS SELECT 1 AS person")
    for name, relation in {"events": '"db"."main"."events"', "same": PEOPLE, "file": "'seeds/people.csv'"}.items():
        dbt.add("source", f"raw.{name}", relation_name=relation)
        dbt.sources[f"source.main.raw.{name}"] |= {"name": name, "source_name": "raw"}
    dbt.generic("relationships", "events", reads=["people"], column_name="person", field="id")
    box, remarks = dbt.imported()
    run = box.succeed()
    assert (set(run.nodes), remarks) == ({"people", "events", "file"}, "")
    assert run.nodes["people"].outputs["result"].columns[0].type == "SMALLINT"
    assert [check.title for check in run.nodes["events"].checks] == ["References (person → people)"]


def test_tests_keep_their_meaning(dbt):
    dbt.add("model", "a", f"select id + 1 as id from {PEOPLE}")
    nulls = f"select * from {PEOPLE} where name is null"
    dbt.generic("unique", "people", column_name="id")
    dbt.generic("not_null", "people", config={"severity": "WARN"}, column_name="name")
    dbt.generic("not_null", "people", config={"where": "id = 1"}, column_name="name")
    dbt.generic("accepted_values", "people", column_name="name", values=["a"])
    dbt.generic("not_null", "people", nulls, config={"error_if": "> 5", "warn_if": "!= 0"}, column_name="name")
    # As a check, this one would close a cycle.
    orphans = f'select * from {PEOPLE} where id not in (select id from "db"."main"."a")'
    dbt.generic("relationships", "people", orphans, ["a"], column_name="id", field="id")
    run = dbt.imported()[0].run()
    people = run.nodes["people"]
    assert [(each.passed, each.stops) for each in people.checks] == [
        (True, False),
        (False, False),
        (True, False),
        (True, False),
    ]
    assert [(each.severity, each.passed) for each in people.tests] == [("error", True), ("warning", False)]
    assert run.nodes["a"].tests[0].failing_rows == 1


@pytest.mark.parametrize(
    "config, raw, keep",
    [
        ({}, "", {"mode": "append"}),
        ({}, "{% if is_incremental() %}", None),
        ({"unique_key": "id"}, "{% if is_incremental() %}", {"mode": "replace", "by": ["id"]}),
        ({"unique_key": ["id"], "incremental_strategy": "merge"}, "", {"mode": "upsert", "key": ["id"]}),
        ({"unique_key": "id", "incremental_strategy": "merge", "merge_update_columns": ["name"]}, "", None),
        ({"unique_key": "id || name"}, "", None),
        ({"incremental_strategy": "microbatch"}, "", None),
    ],
)
def test_an_incremental_model_keeps_rows_only_where_that_means_the_same(dbt, config, raw, keep):
    dbt.add("model", "a", f"from {PEOPLE}", raw_code=raw, config={"materialized": "incremental", **config})
    box, remarks = dbt.imported()
    assert box.job.nodes["a"].settings.keep == keep
    assert ("is built anew" in remarks) == (keep is None)


def test_a_snapshot_keeps_history_under_dbts_names_or_is_left_with_its_readers(dbt):
    dbt.add("snapshot", "s", f"from {PEOPLE}", config={"unique_key": "id", "strategy": "check", "check_cols": "all"})
    dbt.add("model", "now", 'select name from "db"."main"."s" where dbt_valid_to is null and id = 1')
    dbt.add("snapshot", "timed", f"from {PEOPLE}", config={"unique_key": "id", "strategy": "timestamp"})
    dbt.add("model", "below", 'from "db"."main"."timed"')
    box, remarks = dbt.imported()
    assert "timed was left out" in remarks and "below was left out, since it needs timed" in remarks
    assert (box.root / "jobs/main/_left/below.sql").exists()
    box.succeed()
    box.file("seeds/people.csv", "id,name\n1,b\n")
    box.succeed()
    assert box.rows("now") == [{"name": "b"}] and len(box.rows("s", "snapshot")) == 3


@pytest.mark.parametrize(
    "metadata, complaint",
    [
        ({"adapter_type": "snowflake"}, "manifest.json:4: The manifest is for snowflake"),
        (
            {"dbt_schema_version": "https://schemas.getdbt.com/dbt/manifest/v99.json"},
            "manifest.json:3: .* manifest/v99",
        ),
        ({"dbt_schema_version": 1}, "isn't a manifest"),
    ],
)
def test_another_manifest_is_refused(dbt, metadata, complaint):
    dbt.metadata |= metadata
    with pytest.raises(InvalidProject, match=complaint):
        dbt.run_import()
    assert not dbt.target.exists()


def test_nothing_is_overwritten_and_an_uncompiled_model_is_refused(dbt):
    dbt.run_import()
    with pytest.raises(BadRequest, match="isn't empty"):
        dbt.run_import()
    shutil.rmtree(dbt.target)
    dbt.add("model", "a")
    with pytest.raises(InvalidProject, match="a isn't compiled"):
        dbt.run_import()


def test_files_are_read_as_dbt_read_them(dbt):
    (dbt.folder / "seeds/people.csv").write_text("id,name\n1,null\n2,NA\n")
    (dbt.folder / "prices.csv").write_text("price,flag\n0.1,yes\n")
    dbt.add("source", "prices", relation_name="'prices.csv'")
    box, _ = dbt.imported()
    run = box.succeed()
    assert [row["name"] for row in box.rows("people")] == [None, "NA"]
    assert [each.type for each in run.nodes["prices"].outputs["result"].columns] == ["DOUBLE", "BOOLEAN"]


def test_sql_that_depends_on_the_command_is_taken_only_from_a_build(dbt):
    dbt.add("model", "spine", "select 1 as n", raw_code="{% if flags.WHICH == 'build' %}…{% endif %}")
    dbt.metadata["invocation_id"] = "now"
    for id, which in [("before", "build"), ("now", "compile"), ("now", "build")]:
        with pytest.raises(InvalidProject, match="dbt build"):
            dbt.run_import()
        results = {"metadata": {"invocation_id": id}, "args": {"which": which}}
        (dbt.folder / "run_results.json").write_text(json.dumps(results))
    assert len(dbt.run_import().nodes) == 2


def test_a_contract_gives_its_types_and_what_is_not_carried_over_is_listed(dbt):
    columns = {"n": {"name": "n", "data_type": "decimal(4,1)", "constraints": [{"type": "not_null"}]}}
    config = {"materialized": "table", "contract": {"enforced": True}, "sql_header": "set threads = 1;"}
    dbt.add("model", "a", "select 1.26 as n -- the end", columns=columns, config=config)
    box, remarks = dbt.imported()
    assert box.succeed() and str(box.rows("a")[0]["n"]) == "1.3"
    assert all(word in remarks for word in ("contract", "constraints (not_null)", "sql_header"))


def test_a_python_model_gets_the_version_that_it_names(dbt):
    for version in (1, 2):
        model = dbt.add("model", f"m.v{version}", f"select {version} as n", alias=f"m_v{version}")
        model |= {"name": "m", "version": version, "latest_version": 2}
    code = "def model(dbt, session):\n    return dbt.ref('m', v=1).union(dbt.ref('m'))"
    dbt.add("model", "c", "…", ["v1", "v2"], language="python", raw_code=code, config={"materialized": "table"})
    box, _ = dbt.imported()
    assert box.succeed() and box.rows("c") == [{"n": 1}, {"n": 2}]


def test_a_model_that_reads_a_file_and_a_numeric_seed_run(dbt):
    (dbt.folder / "seeds/people.csv").write_text("id,name\n1.23456,a\n")
    dbt.nodes["seed.main.people"]["config"]["column_types"] = {"id": "numeric"}
    dbt.add("model", "a", f"select p.id from read_csv('seeds/people.csv') join {PEOPLE} as p using (name)")
    box, _ = dbt.imported()
    assert box.succeed() and str(box.rows("a")[0]["id"]) == "1.235"


def test_a_variable_is_carried_over_only_where_its_line_shows_it(dbt):
    macro = "{% macro live() %}\nwhere cast(id as {{ dbt.type_int() }} ) >= {{ var('least', 1) }}\n{% endmacro %}"
    dbt.others["macros"] = {"macro.main.live": {"macro_sql": macro}}
    raw = "select 2 as two, '{{ var(\"region\") }}' as region, 'in {{ var(\"region\") }}' as text from x\n{{ live() }}"
    sql = f"select 2 as two, 'it''s' as region, 'in it''s' as text from {PEOPLE}\n\n\n  where cast(id as integer ) >= 2"
    dbt.add("model", "a", sql, raw_code=raw.replace(", 'in", "\n, 'in"))["depends_on"]["macros"] = ["macro.main.live"]
    box, remarks = dbt.imported()
    assert (
        box.project.settings.variables == {"least": 2, "region": "it's"} and "depend on the variable region" in remarks
    )
    box.succeed(variables={"least": "1"})
    assert box.rows("a") == 2 * [{"two": 2, "region": "it's", "text": "in it's"}]


def test_a_unit_test_is_an_example_with_dbts_casts(dbt):
    with duckdb.connect(dbt.folder / "db.duckdb") as database:
        database.execute("CREATE TABLE people (id INTEGER, name VARCHAR); CREATE TABLE a (id INTEGER, name VARCHAR)")
    dbt.add("model", "a", f"select id + 1 as id, name from {PEOPLE}")
    test = {"depends_on": {"nodes": ["model.main.a"]}, "expect": {"rows": [{"id": "2", "name": 7}]}}
    test["given"] = [{"input": "ref('people')", "rows": [{"id": "1", "name": 7}], "format": "csv"}]
    dbt.others["unit_tests"] = {
        "one": test | {"name": "one"},
        "two": test | {"name": "two", "overrides": {"vars": {"x": 1}}},
    }
    box, remarks = dbt.imported()
    assert "1 example passed" in box.command("test").stdout and "two isn't an example" in remarks


@pytest.mark.parametrize("built, code, said", [("id + 1", 0, "2 of 2 tables"), ("id + 2", 1, "a differs")])
def test_verifying_compares_every_table_with_dbts(dbt, box, built, code, said):
    with duckdb.connect(dbt.folder / "db.duckdb") as database:
        database.execute("CREATE TABLE people AS SELECT * FROM (VALUES (2, NULL), (1, 'a')) AS t(id, name)")
        database.execute(f"CREATE VIEW a AS SELECT {built} AS n FROM {PEOPLE}")
    dbt.add("model", "a", f"select id + 1 as n from {PEOPLE}")
    dbt.run_import()
    done = box.command(
        "import-dbt", dbt.folder, dbt.folder.parent / "other", "--manifest", dbt.folder / "manifest.json", "--verify"
    )
    assert done.returncode == code and said in done.stdout
