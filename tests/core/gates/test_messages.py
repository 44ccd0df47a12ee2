import tracemalloc

import pytest

from querylane_tui.core.sql.script import MESSAGE_EXAMPLE
from querylane_tui.store.records import Message


def saying(*queries):
    return "SELECT 1 AS one;" + "".join(f"\n-- @message\n{query};" for query in queries)


def test_only_level_and_message_matter(box):
    box.add("it", saying("SELECT now() AS noise, 'hi' AS MESSAGE, 'info'::ENUM('info') AS Level, 1 AS noise"))
    assert box.succeed().nodes["it"].messages == [Message("info", "hi")]


@pytest.mark.zones
@pytest.mark.parametrize(
    "query, cause",
    [
        (
            "SELECT 'info' AS level WHERE false",
            f"it has no column named message. It needs one of each: {MESSAGE_EXAMPLE}",
        ),
        (
            "SELECT 'info' AS level, 'a' AS message, 'b' AS Message LIMIT 0",
            f"it has 2 columns named message. It needs one of each: {MESSAGE_EXAMPLE}",
        ),
        ("SELECT 'warn' AS level, 'a' AS message", "level must be 'info', 'warning' or 'error', not 'warn'"),
        ("SELECT 'info' AS level, NULL AS message", "message must be text, not NULL"),
        ("SELECT 'info' AS level, now() AS message", "message must be text, not of type TIMESTAMP WITH TIME ZONE"),
    ],
)
def test_a_bad_block_is_named_with_its_cause(box, query, cause):
    assert (
        box.error_of(saying("SELECT 'info' AS level, '' AS message", query))
        == f"jobs/main/it.sql:4: Message block 2: {cause}"
    )


def test_every_gate_is_evaluated_after_a_failure_and_the_first_cause_is_kept(box):
    code = (
        saying("SELECT 'error' AS level, 'first' AS message", "SELECT nope") + "\n-- @test t: warning\nSELECT 1 AS bad"
    )
    box.add("it", code, checks=[{"kind": "min_rows", "rows": 2}, {"kind": "max_rows", "rows": 0, "on_fail": "warn"}])
    run = box.run()
    assert (run.status, run.warnings, run.nodes["it"].error) == ("stopped", 2, "first")
    assert [(line["origin"], line["level"]) for line in box.logged()] == [
        ("message:1", "error"),
        ("test:t", "warning"),
        ("check:min_rows", "error"),
        ("check:max_rows", "warning"),
    ]


def test_the_hundred_kept_are_counted_across_blocks(box):
    block = "SELECT 'warning' AS level, 'no. ' || n AS message FROM range(70) AS t(n)"
    box.add("it", saying(block, block))
    report = box.succeed().nodes["it"]
    assert (len(report.messages), report.messages[-1].message, report.messages_omitted, report.warnings) == (
        100,
        "no. 29",
        40,
        140,
    )
    assert len(box.logged()) == 140


def test_memory_does_not_grow_with_the_number_of_messages(box):
    def peak(count):
        box.add("it", saying(f"SELECT 'warning' AS level, 'number ' || n AS message FROM range({count}) AS t(n)"))
        tracemalloc.start()
        assert box.succeed().warnings == count
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(20_000) * 1.5 > peak(100_000)


def test_a_failed_test_keeps_all_its_rows(box):
    box.add("it", "FROM range(9) AS t(n);\n-- @test small\nFROM {{ result }} WHERE n > 1")
    run = box.run()
    [test] = run.nodes["it"].tests
    assert (run.status, run.nodes["it"].error, len(test.samples)) == ("failed", "Test small failed: 7 rows", 5)
    assert len(box.rows("it", test.evidence, run=run.id)) == 7


def test_a_warning_test_that_cannot_run_fails_the_node(box):
    box.add("it", "SELECT 1 AS a;\n-- @test t: warning\nSELECT b FROM {{ result }}")
    report = box.run().nodes["it"]
    assert (report.status, report.tests[0].passed) == ("failed", False)
