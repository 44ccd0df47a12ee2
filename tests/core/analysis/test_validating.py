"""`validate` tries SQL and checks against the columns that it can know."""

import pytest

from querylane_tui.core.analysis import known_columns
from querylane_tui.core.analysis.validating import validate
from tests.sandbox import NEVER_ENDS

READS = "-- @input a\nSELECT * FROM {{ a }}"


def found(box, *, look_outside=True):
    validation = validate(box.project.environment(), None, look_outside=look_outside)
    return [str(each) for each in validation.problems], " ".join(validation.remarks)


@pytest.fixture
def csv(box):
    box.file("a.csv", "id,amount\n1,2\n")
    box.add("a", template="read_file", params={"path": "a.csv"})


@pytest.mark.parametrize(
    "settings, place, complaint",
    [
        ({"sql": "-- @input a\nSELECT id,\n  amuont FROM {{ a }}"}, "b.sql:3", "amuont"),
        ({"sql": READS + "\n-- @test t\nFROM {{ result }} WHERE nope"}, "b.sql:4", "nope"),
        ({"sql": "-- @input a\nSELECT uper(id) FROM {{ a }}"}, "b.sql:2", "uper"),
        ({"checks": [{"kind": "unique", "fields": ["idd"]}]}, "job.toml", "Did you mean 'id'"),
        ({"checks": [{"kind": "between", "field": "x.y", "min": 1}]}, "job.toml", "'x.y'"),
        ({"checks": [{"kind": "condition", "sql": "total > 0"}]}, "job.toml", "'total'"),
        ({"checks": [{"kind": "condition", "sql": "amount"}]}, "job.toml", "must be true or false"),
        ({"checks": [{"kind": "usual", "metric": "sum(total)"}]}, "job.toml", "'total'"),
        ({"checks": [{"kind": "references", "fields": ["id"], "to": "a", "to_fields": ["key"]}]}, "job.toml", "'key'"),
        ({"keep": {"mode": "upsert", "key": ["key"]}}, "job.toml", "'key'"),
    ],
)
def test_a_mistake_is_found_once_at_its_place(box, csv, settings, place, complaint):
    box.add("b", **{"sql": READS} | settings)
    box.add("c", "-- @input b\nSELECT id FROM {{ b }}")
    [problem], _ = found(box)
    assert problem.startswith(f"jobs/main/{place}") and complaint in problem


def test_columns_flow_through_jobs_and_added_outputs_without_running_anything(box, csv):
    box.add("endless", NEVER_ENDS)
    box.add("b", READS, checks=[{"kind": "unique", "fields": ["id"], "on_fail": "quarantine"}])
    box.add("h", READS, keep={"mode": "history", "key": ["id"]})
    other = box.other("other")
    inputs = {"x": "main/b.result_rejected", "y": "main/h.result"}
    other.add("c", "-- @input x\n-- @input y\nSELECT x.amount, valid_to FROM {{ x }}, {{ y }}", inputs=inputs)
    assert found(box) == ([], "")
    other.add("c", "-- @input x\n-- @input y\nSELECT x.total FROM {{ x }}, {{ y }}")
    assert "total" in found(box)[0][0]


def test_it_says_what_it_could_not_check_and_learns_from_a_run(box):
    box.file("jobs/main/a.py", "def run():\n    return [{'amount': 1}]")
    box.add("b", "-- @input a\nSELECT total FROM {{ a }}")
    assert found(box) == (
        [],
        "Not checked against all columns: main/a, main/b. Only a run shows the columns of main/a.",
    )
    box.succeed("a")
    assert "total" in found(box)[0][0]
    box.file("jobs/main/a.py", "def run():\n    return [{'total': 1}]")
    problems, remarks = found(box)
    assert problems == [] and "The result of main/a is stale" in remarks


def test_examples_stand_in_for_data_in_ci(box, csv):
    box.file(
        "tests/main/b.toml", "[[example]]\nname = 'x'\ngiven.a = [{ id = 1, amount = 2, line1 = '' }]\nexpect = []\n"
    )
    box.add("b", "-- @input a\nSELECT id, amount, amounts, line2, lower(not_given) AS more FROM {{ a }}")
    box.add("c", "-- @input b\nSELECT more FROM {{ b }}")
    assert found(box, look_outside=False)[0] == []
    box.add("c", "-- @input b\nSELECT total FROM {{ b }}")
    assert "total" in found(box, look_outside=False)[0][0]
    box.add("b", "-- @input a\nSELECT amuont FROM {{ a }}")
    assert "Did you mean 'amount'" in found(box, look_outside=False)[0][0]


def test_a_key_that_json_lacks_today_is_no_mistake(box):
    box.file("a.json", '[{"id": 1}]')
    box.add("a", template="read_file", params={"path": "a.json"}, checks=[{"kind": "unique", "fields": ["coupon"]}])
    assert found(box)[0] == []


def test_an_unreadable_file_is_a_problem_and_a_large_one_is_only_remarked_on(box, csv, monkeypatch):
    box.file("a.csv", 'id,amount\n1,"2\n')
    [problem], _ = found(box)
    assert "A quote is never closed" in problem
    monkeypatch.setattr(known_columns, "MOST_BYTES_READ", 5)
    assert "reads more than" in found(box)[1]


def test_run_keeps_its_outcome_and_validate_leaves_no_state(box, csv, tmp_path_factory):
    box.add("b", "-- @input a\nSELECT amuont FROM {{ a }}")
    assert box.command("run", "main").returncode == 1
    repository = tmp_path_factory.mktemp("repository")
    (repository / ".git").mkdir()
    assert box.command("init", repository / "data", "--ci").returncode == 0
    assert box.command("validate", "-C", repository / "data").returncode == 0
    assert not (repository / "data/.querylane").exists()
    assert 'working-directory: "data"' in (repository / ".github/workflows/querylane.yml").read_text()
    assert "already there" in box.command("init", repository / "data", "--ci").stderr
