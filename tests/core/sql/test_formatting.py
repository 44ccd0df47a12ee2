import random
from contextlib import closing
from pathlib import Path

import duckdb
import pytest

from querylane_tui.core.editing import formatting
from querylane_tui.core.editing.formatting import format_node, format_statements
from querylane_tui.core.engines.registry import LOCAL_ENGINE
from querylane_tui.core.sql.dialect import DUCKDB
from querylane_tui.core.sql.directives import parse_script

ROOT = Path(__file__).parents[3]
VALUES = ["1", "-2", "7//2", "1- -1", "2*-3", "length('a--b')", "[1,2][1]", "{'a':1}.a", "3::int", "(select 4)", "1e2"]


@pytest.fixture(scope="module")
def inspector():
    with closing(LOCAL_ENGINE.inspector(None)) as inspector:
        yield inspector


def test_clauses_get_lines_and_directives_refs_and_comments_stay(inspector):
    code = (
        "-- @input a\nwith big as (select id,amount*2 as twice, -- why\n note from {{a}} where amount>10)"
        " select * from big left join big b using(id) order by 1;\n-- @message\nselect 'info' as level, 'a'||'b' as message"
    )
    assert format_node(code, DUCKDB, inspector).text == (
        "-- @input a\nWITH big AS (\n    SELECT\n        id,\n        amount * 2 AS twice, -- why\n        note\n"
        "    FROM {{a}}\n    WHERE amount > 10\n)\nSELECT *\nFROM big\nLEFT JOIN big b USING (id)\nORDER BY 1;\n"
        "-- @message\nSELECT 'info' AS level, 'a' || 'b' AS message"
    )


@pytest.mark.parametrize("sql", ["select from  where", "select  'a'\n'b'", "-- @on db\nselect  1"])
def test_what_cannot_be_shown_to_mean_the_same_is_left_alone(inspector, sql):
    formatted = format_statements(f"select 1;\n{sql}", DUCKDB, inspector)
    assert formatted.text == f"SELECT 1;\n{sql}" and len(formatted.left_alone) == 1


def test_a_layout_that_changed_the_meaning_would_be_refused(inspector, monkeypatch):
    monkeypatch.setattr(formatting, "laid_out", lambda tokens, with_upper_case: "select 1 as Total")
    assert format_statements("select 1 as total", DUCKDB, inspector).left_alone == [1]


def test_the_projects_own_sql_is_formatted_once_and_for_all(inspector):
    files = [*(ROOT / "querylane_tui/data").rglob("*.sql"), *(ROOT / "examples").glob("*/jobs/*/*.sql")]
    for file in files:
        once = format_node(file.read_text(), DUCKDB, inspector)
        assert format_node(once.text, DUCKDB, inspector).text == once.text, file
        assert len(once.left_alone) == sum(bool(block.connection) for block in parse_script(once.text, "").blocks), file
    assert len(files) > 10


def test_random_queries_keep_their_names_and_values(inspector):
    chance = random.Random(5)

    def gap():
        return chance.choice([" ", " ", " ", "\n", "  ", " -- note\n", "\n-- note\n", " /* note */ "])

    def value(depth):
        if depth == 0:
            return chance.choice(VALUES)
        a, b, c = (value(chance.randrange(depth)) for _ in range(3))
        shapes = [
            [a, "+", b],
            ["coalesce(", a, ",", b, ")"],
            ["case", "when", a, "between", b, "and", "9", "or", "false", "then", c, "else", "0", "end"],
            ["(", "select", a, "from", "range(1)", "where", b, "is", "not", "null", ")"],
        ]
        return "".join(word + gap() for word in chance.choice(shapes))

    for _ in range(150):
        sql = f"select {value(3)} as a,{gap()}{value(2)}{gap()}from range(1){gap()}where {value(2)} is not null"
        formatted = format_statements(sql, DUCKDB, inspector)
        before, after = duckdb.sql(sql), duckdb.sql(formatted.text)
        assert (formatted.left_alone, after.columns, after.fetchall()) == ([], before.columns, before.fetchall()), sql
