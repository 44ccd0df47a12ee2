import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st

from querylane_tui.core.sql.directives import parse_script
from querylane_tui.core.sql.quoting import identifier, literal
from querylane_tui.core.sql.scanner import scan

TRICKY = st.lists(
    st.sampled_from(
        [
            *"'\";\\\n $%e*/-{}é\0",
            "--",
            "/*",
            "*/",
            "$$",
            "{{ a }}",
            "\n-- @message\n",
            "\n-- @output b\n",
            "\n-- @",
            "SELECT 1",
        ]
    ),
    max_size=12,
).map("".join)


def problems(text):
    return [f"{problem.line}: {problem.text}" for problem in parse_script(text, "x.sql").problems]


def test_every_directive_is_read():
    script = parse_script(
        "-- @kind source\n  --@label Big spenders\n-- @description One,\n-- @description two\n-- @input people\n"
        '-- @param mode: choice(a | b) = "b"\n-- @param cols: list<column(people)>\n'
        "-- @output first\nSELECT 1;\n-- @test sane: warning\nSELECT 2\n-- @message\nSELECT 3;;\n-- @test other\nSELECT 4",
        "x.sql",
    )
    assert (script.problems, script.kind.name, script.label, script.description) == (
        [],
        "source",
        "Big spenders",
        "One, two",
    )
    assert script.inputs == {"people": 5}
    assert [(p.type, p.argument, p.default) for p in script.params.values()] == [
        ("choice", "a | b", "b"),
        ("list<column>", "people", None),
    ]
    assert [(b.origin, b.line, b.severity) for b in script.blocks] == [
        ("output:first", 8, "error"),
        ("test:sane", 10, "warning"),
        ("message:1", 12, "error"),
        ("test:other", 14, "error"),
    ]


def test_a_bare_query_is_called_result_and_messages_can_read_it():
    script = parse_script("SELECT 1;\n-- @message\nFROM {{ result }}", "x.sql")
    assert (script.problems, script.outputs) == ([], ["result"])


@pytest.mark.parametrize(
    "text, expected",
    [
        ("SELECT 1\n-- @tset x\nSELECT 1", "2: Unknown directive '@tset'. Did you mean '@test'?"),
        ("SELECT 1\n-- @Message\nSELECT 1", "2: Unknown directive '@Message'. Did you mean '@message'?"),
        ("SELECT 1; -- @test x\n", "1: Put `-- @test` alone on its line"),
        ("SELECT 1\n-- @test x: warn\nSELECT 1", "2: Unknown severity 'warn'. Did you mean 'warning'?"),
        ("SELECT 1\n-- @test x warning\nSELECT 1", "2: `-- @test` needs one name"),
        ("SELECT 1\n-- @message hello\nSELECT 1", "2: `-- @message` takes nothing"),
        ("SELECT 1\n-- @message\n-- only a comment", "2: Message block 1 has no query"),
        ("-- @kind sorce\nSELECT 1", "1: Unknown kind 'sorce'. Did you mean 'source'?"),
        ("-- @input a\n-- @param A: text\nSELECT 1", "2: 'A' is already declared on line 1."),
        ("-- @param a: txt\nSELECT 1", "1: Unknown parameter type 'txt'. Did you mean 'text'?"),
        ("-- @param a: text = paid\nSELECT 1", "1: paid is not JSON."),
        ("-- @param a: number = true\nSELECT 1", "1: Expected a number, not true."),
        ('-- @param a: choice(x|y) = "z"\nSELECT 1', "1: Unknown choice 'z'"),
        ("-- @param a: column(nope)\nSELECT 1", "1: Unknown input 'nope'"),
        ("-- @param a: file\nSELECT 1", "1: A file parameter needs `-- @kind source`."),
        ("-- @output a\nFROM {{ b }}\n-- @output b\nSELECT 1", "2: An output reads only the outputs above it"),
        ("SELECT 1;\n\nSELECT 2;", "3: A block holds one statement."),
        ("SELECT 1;\n-- @output a\nSELECT 2;", "1: This query needs a name"),
        ("SELECT 1,\n'open", "2: This quote is never closed."),
        ("SELECT 1 /* /* */", "1: This comment is never closed."),
        ("", "1: This node needs a query."),
        ("-- @param s: text\nSELECT 1 WHERE x LIKE\n'%{{ s }}%'", "3: '%{{ s }}%' is plain text"),
        ("SELECT * FROM {{ ref('a') }}", "1: A node reads another as an input: write `-- @input a`"),
    ],
)
def test_a_mistake_gets_one_message_at_its_line(text, expected):
    [problem] = problems(text)
    assert problem.startswith(expected)


def test_labels_and_layout_are_not_code():
    plain = parse_script("SELECT 1 AS a", "x.sql").code
    assert parse_script("-- @label A\n-- @description B\n\nSELECT  1\n  AS a\n", "x.sql").code == plain
    assert parse_script("SELECT 2 AS a", "x.sql").code != plain


@given(TRICKY)
def test_scanning_loses_nothing_and_parsing_never_raises(text):
    tokens = list(scan(text))
    assert "".join(token.text for token in tokens) == text
    assert all(token.line == text.count("\n", 0, token.start) + 1 for token in tokens)
    assert all(1 <= problem.line <= text.count("\n") + 1 for problem in parse_script(text, "x.sql").problems)


@given(TRICKY.filter(lambda text: text.replace("\0", "").strip("% \n") != "{{ a }}"), st.integers(0, 4))
def test_nothing_inside_a_string_or_comment_is_a_directive(text, style):
    inert = text.replace("*", "").replace("/", "")
    escaped = text.replace("\\", "\\\\").replace("'", "\\'").replace("\0", "")  # DuckDB refuses a NUL there
    wrapped = [
        literal(text),
        f"$tag${text} $tag$",
        f"E'{escaped}'",
        f"/* {inert} /* {inert} */ */ 1",
        f"1 AS {identifier('x' + text)}",
    ][style]
    script = parse_script(
        f"-- @param a: number = 1\n-- @output one\nSELECT {wrapped};\n-- @output two\nSELECT 2", "x.sql"
    )
    assert (script.problems, [block.origin for block in script.blocks]) == ([], ["output:one", "output:two"])
    assert len(duckdb.extract_statements("".join(token.text for token in script.blocks[0].tokens))) == 1
