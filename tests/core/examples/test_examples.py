from inspect import cleandoc
from xml.etree import ElementTree

import pytest

from querylane_tui.core.editing.recording import record_example
from querylane_tui.core.examples.preparing import make_ready
from querylane_tui.core.examples.reading import read_examples
from querylane_tui.core.examples.running import example_runner
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.run.planning.staleness import node_states

READS = "-- @input a\nSELECT * FROM {{ a }}"


@pytest.fixture(autouse=True)
def absent_source(box):
    box.add("a", template="read_file", params={"path": "absent.csv"})


def write(box, text, node="it"):
    box.file(f"tests/main/{node}.toml", f'[[example]]\nname = "one"\n{cleandoc(text)}\n')


def outcomes(box):
    environment = box.project.environment()
    examples = read_examples(box.root, box.job)
    assert not examples.problems
    with example_runner(environment, box.job.zone) as runner:
        return runner.run_all([make_ready(each, environment) for each in examples.found])


def tried(box, sql, text, **settings):
    box.add("it", sql, **settings)
    write(box, text)
    [outcome] = outcomes(box)
    return outcome


@pytest.mark.zones
@pytest.mark.parametrize(
    "sql, expected, passes",
    [
        ("1.50", "1.5", True),
        ("2::DOUBLE", "2", True),
        ("2", "1.6", False),
        ("1.25::DECIMAL(4, 2)", "1.254", False),
        ("0.1::DOUBLE + 0.2", "0.3", False),
        ("0.1::DOUBLE + 0.2", "0.30000000000000004", True),
        ("9007199254740993", "9007199254740992", False),
        ("'nan'::DOUBLE", "nan", True),
        ("'1'", "1", False),
        ("1", "'1'", False),
        ("1", "true", False),
        ("'a'", "'A'", False),
        ("''", "{}", False),
        ("NULL", "{}", True),
        ("DATE '2026-01-02'", "'2026-01-02'", True),
        ("DATE '2026-01-02'", "2026-01-02T10:00:00", False),
        ("'2026-01-02'", "2026-01-02", False),
        ("TIMESTAMPTZ '2026-01-02 10:00Z'", "2026-01-02T12:00:00+02:00", True),
        ("TIMESTAMP '2026-01-02 10:00'", "2026-01-02T10:00:00Z", False),
        ("[{'k': 1, 'j': NULL}]", "[{ k = 1 }]", True),
        ("[1, 2]", "[2, 1]", False),
        ("[1]", "[1.4]", False),
    ],
)
def test_no_value_is_rounded_to_fit(box, sql, expected, passes):
    outcome = tried(box, f"SELECT {sql} AS v", f"expect = [{{ v = {expected} }}]")
    assert (outcome.error, outcome.passed) == (None, passes)


def test_rows_match_in_any_order_and_copies_count(box):
    given = "given.a = [{ id = 1, more = 5 }, { id = 2 }, { id = 2 }]\n"
    assert tried(box, READS, given + "expect = [{ id = 2 }, { ID = 1 }, { id = 2 }]").passed
    [difference] = tried(box, READS, given + "expect = [{ id = 1 }, { id = 2 }, { id = 3 }]").differences
    assert difference.rows == [["extra", "2"], ["missing", "3"]]
    assert not tried(box, READS, given + "expect = []").passed
    assert "Did you mean 'more'" in tried(box, READS, given + "expect = [{ mor = 5 }]").differences[0].summary


def test_columns_that_no_row_gives_are_null(box):
    box.add("b", template="read_file", params={"path": "absent.csv"})
    sql = """
        -- @input a
        -- @input b
        SELECT x.id, upper(x.name) AS name, y.name AS other, amount * 2 AS twice
        FROM {{ a }} AS x LEFT JOIN {{ b }} AS y USING (shop)
        """
    checks = [{"kind": "not_empty", "fields": ["name"]}, {"kind": "min_rows", "rows": 100}]
    checks += [{"kind": "references", "fields": ["id"], "to": "a", "to_fields": ["id"], "on_fail": "quarantine"}]
    outcome = tried(box, sql, "given.a = [{ id = 1 }]\ngiven.b = []\nexpect = [{ id = 1, twice = {} }]", checks=checks)
    assert outcome.passed, outcome


def test_types_params_and_the_frozen_date(box):
    sql = "-- @input a\n-- @param n: number = 1\nSELECT {{ run_date }} + days + {{ n }} AS day FROM {{ a }}"
    text = "types.a = { days = 'INTEGER' }\ngiven.a = [{ days = %s }]\n"
    assert tried(box, sql, text % 1 + "expect = [{ day = 2000-01-03 }]").passed
    assert tried(box, sql, text % 1 + "run_date = 2026-01-01\nparams.n = 9\nexpect = [{ day = 2026-01-11 }]").passed
    assert "days has 1.5, which INTEGER can't hold" in tried(box, sql, text % 1.5 + "expect = []").error


def test_checks_and_tests_must_agree_with_fails(box):
    sql = READS + "\n-- @test small\nFROM {{ result }} WHERE id > 9"
    box.add("it", checks=[{"kind": "unique", "fields": ["id"]}])
    twice = "given.a = [{ id = 1 }, { id = 1 }]\n"
    assert tried(box, sql, twice + "fails = 'unique'").passed
    assert tried(box, sql, "given.a = [{ id = 10 }]\nfails = 'small'").passed
    for text, words in {
        twice + "expect = [{ id = 1 }, { id = 1 }]": "It was stopped: Unique",
        twice + "fails = 'small'": "stopped by something else",
        "given.a = [{ id = 1 }]\nfails = 'unique'": "it came through",
    }.items():
        assert words in tried(box, sql, text).differences[0].summary
    assert not tried(box, READS, "given.a = [{ other = 1 }]\nfails = 'unique'").passed


def test_quarantine_exports_sources_and_python(box):
    box.add("it", READS, checks=[{"kind": "between", "field": "id", "min": 1, "on_fail": "quarantine"}])
    write(
        box, "given.a = [{ id = 0 }, { id = 1 }]\nexpect.result = [{ id = 1 }]\nexpect.result_rejected = [{ id = 0 }]"
    )
    box.export("out", "a", "out.csv")
    write(box, "given.source = [{ id = 1 }]\nexpect = [{ id = 1 }]", "out")
    box.file("tests/main/sample.csv", "id\n7\n")
    write(box, "params.path = 'tests/main/sample.csv'\nexpect = [{ id = 7 }]", "a")
    box.file("jobs/main/twice.py", "# @input a\ndef run(a):\n    return a.select('id * 2 AS id')")
    write(box, "given.a = [{ id = 1 }]\nexpect = [{ id = 2 }]", "twice")
    assert [(each.passed, each.error) for each in outcomes(box)] == [(True, None)] * 4
    assert not (box.root / "out.csv").exists()


@pytest.mark.parametrize(
    "node, text, complaint",
    [
        ("it", "given.b = []\nexpect = []", "it.toml:3: Unknown input 'b'"),
        ("it", "expect = []", "it.toml:1: The input a needs rows"),
        ("it", "given.a = []", "needs 'expect' or 'fails'"),
        ("it", "given.a = []\nexpects = []", "it.toml:4: Unknown key 'expects'"),
        ("it", "given.a = []\nfails = 'uniq'", "Did you mean 'unique'"),
        ("it", "given.a = [{ x = 1 }, { x = 'a' }]\nexpect = []", "it.toml:3: given.a: In row 2, x is text"),
        ("it", "given.a = [{ x = null }]\nexpect = []", "it.toml:3: Not valid TOML"),
        ("a", "expect = []", "path needs rows"),
        ("itt", "expect = []", "Did you mean 'it'"),
        ("../mian/it", "expect = []", "Did you mean 'main'"),
    ],
)
def test_a_mistake_in_an_example_is_refused_by_test_and_validate(box, node, text, complaint):
    box.add("it", READS)
    (box.root / "tests/main").mkdir(parents=True)
    write(box, text, node)
    for done in (box.command("test"), box.command("validate", "--code-only")):
        assert done.returncode == 2 and complaint in done.stdout + done.stderr


def test_the_command_shows_the_differences_and_writes_junit(box):
    box.add("it", READS)
    write(box, 'given.a = [{ id = 1, note = "\\u001b[2J<b>" }]\nexpect = [{ id = 1, note = "x" }]')
    done = box.command("test", "--junit", "out.xml")
    assert done.returncode == 1 and "\x1b" not in done.stdout
    assert "main/it: one (tests/main/it.toml:1)" in done.stdout and 'missing  1   "x"' in done.stdout
    report = ElementTree.parse(box.root / "out.xml").getroot()
    assert (report.get("tests"), report.get("failures")) == ("1", "1")


def record(box):
    environment = box.project.environment()
    job = box.job
    return record_example(
        job, job.nodes["it"], "recorded", node_states(job, environment, box.store), environment, box.results
    )


@pytest.mark.zones
def test_a_recorded_example_passes_until_the_code_changes(box):
    values = """i::INTEGER AS id, 1.50 AS price, 0.1::FLOAT AS f, NULL::DATE AS never, 'it''s "x"' AS t, [i, NULL] AS l,
        {'day': DATE '2026-01-01'} AS s, MAP {'k': 1} AS m, '{"a": [1.0]}'::JSON AS j, INTERVAL 1 HOUR AS span, 'inf'::DOUBLE AS d,
        TIMESTAMPTZ '2026-01-01 10:00Z' AS "at", '\\x00'::BLOB AS b"""
    box.tables["a"] = {}
    box.add("a", f"SELECT {values} FROM range(30) AS t(i)")
    box.add("it", READS + " WHERE id % 2 = 0")
    box.succeed("a")
    recording = record(box)
    recording.change.apply()
    assert (recording.rows, recording.is_of_all_rows) == (10, False)
    assert [each.passed for each in outcomes(box)] == [True]
    box.add("it", READS + " WHERE id % 2 = 1")
    assert [each.passed for each in outcomes(box)] == [False]
    box.add("it", "SELECT random() AS x")
    with pytest.raises(BadRequest, match="would fail at once"):
        record(box)


def test_a_misspelt_given_column_doesnt_pass_for_a_null(box):
    outcome = tried(box, READS + " WHERE status = 'paid'", "given.a = [{ stauts = 'refunded' }]\nexpect = []")
    assert "reads status, and the rows give stauts" in outcome.error
    box.file("absent.csv", "id,status\n")
    assert "it.toml:3: Unknown column 'stauts'" in box.command("validate").stdout


def test_a_python_node_gets_nulls_too(box):
    box.file("jobs/main/p.py", "# @input a\ndef run(a):\n    return a.select('id, note')")
    write(box, "given.a = [{ id = 1 }]\nexpect = [{ id = 1, note = {} }]", "p")
    assert outcomes(box)[0].passed
