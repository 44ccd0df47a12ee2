"""A cluster reuses what needs no reading of rows, and is reviewed as this machine is."""

import json
import tomllib

import tomlkit

UPSERT = {"mode": "upsert", "key": ["id"]}


def chain(far):
    settings = tomllib.loads((far.root / "querylane.toml").read_text())
    far.file("querylane.toml", tomlkit.dumps(settings | {"environments": {"prod": {}}}))
    far.add("a", "SELECT id, id * 10 AS amount FROM range(4)")
    far.add("t", "-- @input a\nSELECT * FROM {{ a }}", keep=UPSERT)
    far.add("total", "-- @input t\nSELECT sum(amount) AS amount FROM {{ t }}")


def test_a_result_is_reused_and_outlives_the_run_that_made_it(far):
    chain(far)
    far.add("chance", "SELECT randn() AS v")
    far.succeed(), far.succeed()
    assert {name for name, report in far.succeed().nodes.items() if report.reused} == {"a", "total"}
    assert far.rows("total") == [{"amount": 60}]


def test_an_edit_is_reviewed_and_tried_from_another_environment(far):
    chain(far)
    far.succeed(environment="prod")
    far.add("a", "SELECT id, id * 20 AS amount FROM range(3)")
    nodes = json.loads(far.command("review", "--against", "prod", "--json").stdout)["nodes"]
    assert nodes["main/a"]["rows"] == {"added": 0, "removed": 1, "changed": 2}
    assert nodes["main/t"]["changed_columns"] == {"amount": 2} and nodes["main/total"]["rows"]["changed"] == 1
    far.succeed(lender="prod")
    assert far.rows("total") == [{"amount": 90}] and far.rows("total", environment="prod") == [{"amount": 60}]
    assert len(far.rows("t", environment="prod")) == 4
