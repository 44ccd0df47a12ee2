"""Files that a spreadsheet or Spark is going to open."""

import pytest

FORMULAS = ["=1+1", " =A1", "@SUM(A1)", "+cmd|' /C calc'!A0", "-2+3", '-1*HYPERLINK("x")', "+A1+B1"]
TEXTS = [
    "+47 (0) 22",
    "+1-800-555-0100",
    "-5",
    "-5.5e-3",
    "@name",
    "- milk (2 l)",
    "-",
    "=",
    "=== Title",
    "a=b",
    "+ tax",
]


def export(box, values, path="out.csv", **settings):
    listed = ", ".join("'" + value.replace("'", "''") + "'" for value in values)
    box.add("rows", f"SELECT 1 AS id, unnest([{listed}]) AS v")
    box.export("out", "rows", {"path": path, **settings})
    return box.run().nodes["out"]


@pytest.mark.parametrize("formula", FORMULAS)
def test_a_formula_stops_a_csv_export(box, formula):
    assert "`formulas`" in export(box, [*TEXTS, formula]).error and not (box.root / "out.csv").exists()


@pytest.mark.parametrize("setting, mark", [("escape", "'"), ("keep", "")])
def test_it_is_escaped_or_kept_on_request(box, setting, mark):
    assert export(box, [*TEXTS, *FORMULAS], formulas=setting).error is None
    assert [row["v"] for row in box.read("out.csv")] == [*TEXTS, *(mark + each for each in FORMULAS)]


def test_partitions_names_and_the_command_follow_the_same_rule(box):
    assert "`formulas`" in export(box, FORMULAS, "out", partition_by=["id"], format="tsv").error
    assert export(box, FORMULAS, "out", partition_by=["id"], format="tsv", formulas="keep").error is None
    assert "--formulas" in box.command("show", "main", "rows", "-o", "a.csv").stderr
    assert box.command("sql", 'SELECT 1 AS "=A1"', "-o", "a.csv", "--formulas", "escape").returncode == 0
    assert (box.root / "a.csv").read_text() == "'=A1\n1\n"


@pytest.mark.parametrize("settings", [{}, {"only_new": True}])
def test_a_partitions_name_is_spelt_as_spark_reads_it(box, settings):
    box.file("out/v=Z%C3%BCrich%2F1/data.csv", "id\n0\n")
    assert export(box, ["Zürich/1"], "out", partition_by=["v"], format="csv", **settings).error is None
    assert [each.name for each in box.root.glob("out/v=*")] == ["v=Zürich%2F1"]
    assert box.read("out/*/*.csv") == [{"id": 1, "v": "Zürich/1"}]


def test_an_empty_value_makes_no_partition(box):
    assert "nullif" in export(box, [""], "out", partition_by=["v"]).error
