import json
from urllib.parse import quote, quote_plus

from hypothesis import given
from hypothesis import strategies as st

from querylane_tui.core.redaction import Redactor
from querylane_tui.core.sql.quoting import literal

SPELLINGS = [
    str,
    quote,
    quote_plus,
    lambda text: quote(text, safe=""),
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1].replace("/", "\\/"),
    lambda text: literal(text)[1:-1],
]


@given(st.text("ab1 /+&%'\"\\\né🍩", min_size=1, max_size=8), st.sampled_from(SPELLINGS))
def test_a_secret_is_masked_however_it_is_escaped(middle, spell):
    secret = f"x{middle}y"
    assert Redactor([secret])(f"<{spell(secret)}>") == "<***>"


def test_a_secret_inside_another_leaves_nothing_of_either():
    assert Redactor(["abc", "abcdef", "", " "])("abcdef abc d") == "*** *** d"


def test_no_stored_or_printed_text_holds_a_secret(box, monkeypatch):
    monkeypatch.setenv("HOST", "db.example")
    connections = {
        "db": {"type": "postgres", "host": {"env": "HOST"}, "password": "90417263"},
        "api": {"type": "http", "url": "http://me:p%40ss-77@x"},
    }
    box.configure(connections=connections)
    code = """
        SELECT 90417263 AS "k90417263", {'deep': ['p@ss-77']} AS nest, 'db.example' AS host;
        -- @test t: warning
        FROM {{ result }};
        -- @message
        SELECT 'info' AS level, repeat('p@ss-77 ', 2) AS message;
        -- @message
        SELECT 'a long line that DuckDB would cut short in its excerpt of it 90417263', 'p@ss-77'::INT AS level, '' AS message;
    """
    box.add("it", code, checks=[{"kind": "allowed_values", "field": "k90417263", "values": [1]}])
    done = box.command("run", "main", "--json")
    assert json.loads(done.stdout)["nodes"]["it"]["checks"][0]["samples"] == [
        {"k***": "***", "nest": {"deep": ["***"]}, "host": "db.example"}
    ]
    stored = [path.read_bytes() for path in (*box.store.folder.glob("history*"), box.store.log.path)]
    for text in [done.stdout.encode(), done.stderr.encode(), *stored]:
        assert b"417263" not in text and b"ss-77" not in text


def test_a_secret_that_an_error_shortens_or_tidies_is_masked(box, monkeypatch):
    secret = "sk_live_" + "A1b2C3d4" * 8
    monkeypatch.setenv("ROOT", "./hidden-folder/")
    box.configure(
        connections={
            "api": {"type": "http", "url": "http://x", "token": secret},
            "drop": {"type": "folder", "root": {"env": "ROOT"}},
        }
    )
    assert "A1b2" not in box.error_of(f"SELECT x::JSON FROM (SELECT unnest(['{secret}']) AS x)")
    (box.root / "jobs/main/it.sql").unlink()
    assert "hidden" not in box.load("absent.csv", connection="drop").error
