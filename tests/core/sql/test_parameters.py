from decimal import Decimal

import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st

from querylane_tui.core.problems import BadRequest
from querylane_tui.core.sql.directives import parse_script
from querylane_tui.core.sql.statements import compile_block


@given(
    st.text(st.sampled_from("'\"\\;-/*$\n\r\0{}e\u00a0😀 ")),
    st.sampled_from(["SELECT {{ v }}", "SELECT{{v}}AS e", "SELECT [{{ v }}][1]"]),
)
def test_any_text_arrives_as_that_text(text, query):
    script = parse_script(f"-- @param v: text\n{query}", "x.sql")
    assert duckdb.execute(compile_block(script, script.blocks[0], {"v": text}).query.sql).fetchall() == [(text,)]


@pytest.mark.parametrize(
    "type, value, query, expected",
    [
        ("number", -2, "SELECT 1-{{ p }}", 3),
        ("number", 0.1, "SELECT {{ p }} + 0.2", Decimal("0.3")),
        ("number", 2, "SELECT (DATE '2026-01-01' + INTERVAL {{ p }} DAY)::DATE", "2026-01-03"),
        ("boolean", False, "SELECT NOT {{ p }}", True),
        ("date", "2026-03-01", "SELECT {{ p }} - 1", "2026-02-28"),
        ("choice(a|b)", "b", "SELECT {{ p }}", "b"),
        ("list<text>", ["it's", "b"], "SELECT 'it''s' IN {{ p }}", True),
        ("list<text>", [], "SELECT 'a' IN {{ p }}", False),
        ("list<number>", [1, 2.5], "SELECT list_sum({{ p }})", Decimal("3.5")),
        ("identifier", 'a "b"', 'SELECT "a ""b""" FROM (SELECT 7 AS {{ p }})', 7),
        ("column(source)", "Net Price", "SELECT {{ p }} FROM {{ source }}", 5),
        ("list<column>", ["net price", "n"], "SELECT greatest({{ p }}) FROM {{ source }}", 5),
        ("expression(source)", "n + 1 -- one more", "SELECT {{ p }} * 2 FROM {{ source }}", 6),
    ],
)
def test_each_type_means_its_value(box, type, value, query, expected):
    box.add("source", 'SELECT 5 AS "Net Price", 2 AS n')
    [row] = box.result_of(f"-- @input source\n-- @param p: {type}\n{query}", params={"p": value})
    assert list(row.values()) == [expected]


@pytest.mark.parametrize(
    "type, value, cause",
    [
        ("number", "1; DROP", "Expected a number"),
        ("number", float("inf"), "Expected a number"),
        ("text", 5, "Expected text"),
        ("date", "31/12/2026", "Expected a date"),
        ("list<number>", [1, "x"], "Expected a number"),
        ("expression(source)", "1) FROM x UNION SELECT (2", "Expected one SQL expression"),
        ("expression(source)", "1 /*", "Expected one SQL expression"),
        ("expression(source)", "(SELECT content FROM read_text('x'))", "can't read 'x'"),
        ("text", {"var": "regoin"}, "Unknown variable 'regoin'. Did you mean 'region'?"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(box, type, value, cause):
    box.configure(variables={"region": "eu"})
    box.add("source", "SELECT 1 AS n")
    box.add("it", f"-- @input source\n-- @param p: {type}\nSELECT {{{{ p }}}}", params={"p": value})
    [problem] = box.problems()
    assert cause in problem


def test_a_missing_column_is_not_mistaken_for_a_function(box):
    box.add("source", "SELECT 1 AS users")
    error = box.error_of('-- @input source\n-- @param c: column(source) = "user"\nSELECT {{ c }} FROM {{ source }}')
    assert error == "jobs/main/it.sql:2: Unknown column 'user'. Did you mean 'users'?"


def test_a_variable_given_for_one_run_takes_the_type_of_its_parameter(box):
    box.configure(variables={"v": 1})
    box.add(
        "it",
        "-- @param n: number\n-- @param t: text\nSELECT {{ n }} AS n, {{ t }} AS t",
        params={"n": {"var": "v"}, "t": {"var": "v"}},
    )
    box.succeed(variables={"v": "007"})
    assert box.rows("it") == [{"n": 7, "t": "007"}]
    with pytest.raises(BadRequest, match="Unknown variable 'vv'"):
        box.run(variables={"v": "1", "vv": "2"})


def test_an_error_keeps_its_line_past_a_value_of_several_lines(box):
    error = box.error_of('-- @param t: text = "é\\n\\n\\n"\nSELECT {{ t }},\n  nope\nFROM range(1)')
    assert error.startswith('jobs/main/it.sql:3: Binder Error: Referenced column "nope"')
