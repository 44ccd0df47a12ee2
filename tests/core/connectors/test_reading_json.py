import json
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st


def types(report):
    return {column.name: column.type for column in report.outputs["result"].columns}


def test_nested_values_get_proven_types(box):
    content = '[{"n": 1, "at": "2026-01-02", "code": "12", "a": {"price": 1.25, "tags": [{"k": true}]}, "mixed": 1}, {"mixed": "1"}]'
    assert types(box.load("a.json", content)) == {
        "n": "BIGINT",
        "at": "DATE",
        "code": "VARCHAR",
        "a": "STRUCT(price DECIMAL(18,2), tags STRUCT(k BOOLEAN)[])",
        "mixed": "JSON",
    }
    assert [row["mixed"] for row in box.rows("it")] == [1, "1"]


@pytest.mark.parametrize(
    "number",
    ["123456789012345678901", "99999999999999.99", "-0.1234567890123456789012", "0.30000000000000004", "1e+300"],
)
def test_every_digit_is_kept(box, number):
    [row] = box.read(
        "a.json",
        f'{{"page": [{{"text": "[{number}] \\" {number}", "n": {number}, "deep": [[{number}]]}}]}}',
        select="page",
    )
    assert row == {"text": f'[{number}] " {number}', "n": Decimal(number), "deep": [[Decimal(number)]]}


def test_a_long_number_in_a_mixed_column_is_kept(box):
    assert box.read("a.json", '[99999999999999.99, "x"]') == [{"value": Decimal("99999999999999.99")}, {"value": "x"}]


@pytest.mark.parametrize(
    "name, content, rows",
    [
        ("a.json", "[]", []),
        ("a.json", '[{"a": "31/12/2026", "b": "01/02/2026"}]', [{"a": "2026-12-31", "b": "01/02/2026"}]),
        ("a.json", "[{}]", [{"value": None}]),
        (
            "a.json",
            '[{"a": 1}, 2, null]',
            [{"a": 1, "value": None}, {"a": None, "value": 2}, {"a": None, "value": None}],
        ),
        ("a.json", '{"a": 1}\n{"a": 2}\n', [{"a": 1}, {"a": 2}]),
        ("a.jsonl", "[1]\r\n\r\n[2]", [{"value": [1]}, {"value": [2]}]),
        ("a.json", '[{"a": "é"}]'.encode("utf-16"), [{"a": "é"}]),
        (
            "a.json",
            '[{"id": 1, "ID": 2, "": 3, "n": {"x": 1, "X": 2}}]',
            [{"id": 1, "ID_2": 2, "column3": 3, "n": {"x": 1, "X": 2}}],
        ),
    ],
)
def test_shapes(box, name, content, rows):
    assert box.read(name, content) == rows


@pytest.mark.parametrize(
    "name, content, cause",
    [
        ("a.json", '[\n{"a": 1},\n{"a": 2},', "a.json:3: Not valid JSON: The file is cut short."),
        ("a.json", '[{"a": [1]', "cut short"),
        ("a.json", " ", "The file is empty"),
        ("a.json", "<html>", "It is HTML or XML"),
        ("a.json", "{\n'a': 1}", "a.json:2: Not valid JSON"),
        ("a.jsonl", '{"a": 1}\n{"a": }\n', "a.jsonl:2: Not valid JSON"),
        ("a.json", "[" * 100_000 + "]" * 100_000, "nested more than"),
    ],
    ids=range(7),
)
def test_broken_json_fails_with_its_cause(box, name, content, cause):
    assert cause in box.load(name, content).error


@pytest.mark.parametrize("items, rows", [("[]", 0), ("null", 0), ("[null]", 1), ('{"a": 1}', 1), ("[1, 2]", 2)])
@pytest.mark.parametrize("beside", ["1", "12345678901234567890"])
def test_select_gives_no_row_that_isnt_there(box, items, rows, beside):
    assert box.load("a.json", f'{{"n": {beside}, "items": {items}}}', select="items").outputs["result"].rows == rows


def test_select_must_lead_somewhere(box):
    assert (
        "Path data.itmes is not in the JSON" in box.load("a.json", '{"data": {"items": []}}', select="data.itmes").error
    )


LEAVES = (
    st.none()
    | st.booleans()
    | st.integers(-(10**25), 10**25)
    | st.decimals(-1000, 1000, places=2).map(float)
    | st.text('a"\\1é\n', max_size=4)
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "b", "c d", "it's"]), inner, max_size=3)
    ),
    max_leaves=8,
)


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


@settings(max_examples=60)
@given(st.lists(VALUES, min_size=1, max_size=4))
def test_any_document_keeps_its_values(box, values):
    content = json.dumps([{"v": value} for value in values])
    assert without_nulls(box.read("a.json", content)) == without_nulls(json.loads(content, parse_float=Decimal))


def test_an_object_that_is_declared_json_gains_no_keys(box):
    rows = box.read("a.json", '[{"a": {"x": 1}}, {"a": {"y": 12345678901234567890.5}}]', types={"a": "JSON"})
    assert [list(row["a"]) for row in rows] == [["x"], ["y"]]
    assert str(rows[1]["a"]["y"]) == "12345678901234567890.5"
