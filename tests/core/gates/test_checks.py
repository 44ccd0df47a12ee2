from decimal import Decimal

import pytest

from tests.sandbox import column


def verdicts(results):
    return [(result.passed, result.failing_rows) for result in results]


def test_skipped_rows_are_counted_in_the_detail(box):
    [check] = box.judged(column("'a'", "'a'", "NULL", "chr(160)"), {"kind": "unique", "fields": ["x"]})
    assert check.detail == "2 rows sharing a value; 2 rows with an empty field skipped"


def test_not_empty_on_an_absent_field_still_stops(box):
    box.add("it", column(1, 2), checks=[{"kind": "not_empty", "fields": ["y"]}])
    run = box.run()
    assert (run.status, run.nodes["it"].checks[0].failing_rows) == ("stopped", 2)


@pytest.mark.parametrize(
    "literal, allowed, passes",
    [
        ("1.50", 1.5, True),
        ("1.50", "1.50", True),
        ("100.00", 100, True),
        ("100", 1, False),
        ("1", 1.0, True),
        ("1e16", 10**16, True),
        ("0.1::FLOAT", 0.1, True),
        ("0.5::DECIMAL(1, 1)", "0.5", True),
        ("'1.0'", 1, False),
        ("'1.0'::JSON", 1, True),
        ("'true'", True, True),
        ("'A' COLLATE NOCASE", "a", False),
        ("'b'::ENUM('a', 'b')", "b", True),
        ("TIMESTAMP '2026-01-02 03:04:05'", "2026-01-02T03:04:05", True),
        ("[1, 2]", "[1,2]", True),
    ],
)
def test_allowed_values_compares_text(box, literal, allowed, passes):
    [check] = box.judged(f"SELECT {literal} AS x", {"kind": "allowed_values", "field": "x", "values": [allowed]})
    assert check.passed is passes


def test_samples_are_whole_rows_with_exact_values(box):
    query = "SELECT NULL AS x, 12.50 AS price, 'nan'::DOUBLE AS odd, {'at': [DATE '2026-01-02']} AS nest, (2 ** 100)::HUGEINT AS big"
    [check] = box.judged(query, {"kind": "not_empty", "fields": ["x"]})
    assert check.samples == [
        {"x": None, "price": Decimal("12.50"), "odd": "NaN", "nest": {"at": ["2026-01-02"]}, "big": 2**100}
    ]
    assert str(check.samples[0]["price"]) == "12.50"


def test_every_failing_row_is_kept_with_the_result(box):
    [check] = box.judged("SELECT n % 10 AS x FROM range(15) AS t(n)", {"kind": "unique", "fields": ["x"]})
    assert sorted(row["x"] for row in box.rows("it", check.evidence)) == sorted([0, 1, 2, 3, 4] * 2)


def test_fields_reach_into_maps_lists_and_variants(box):
    query = "SELECT MAP {'k': ''} AS m, [{'id': 1}] AS items, {'a': 1}::VARIANT AS v, {'b': 2} AS \"dotted.name\""
    names = ["m.k", "m.other", "items[0].id", "items[1].id", "v.a", "v.b", "dotted.name.b", "ITEMS", "a[b"]
    results = box.judged(query, *({"kind": "fields_present", "fields": [name]} for name in names))
    assert [result.passed for result in results] == [True, False, True, False, True, False, True, True, False]


def test_output_names_the_table_that_is_checked(box):
    code = "-- @output few\nFROM range(1);\n-- @output many\nFROM range(5)"
    assert verdicts(
        box.judged(code, *({"kind": "min_rows", "rows": 2, "output": name} for name in ("many", "few")))
    ) == [(True, 0), (False, 0)]
    box.add("it", checks=[{"kind": "min_rows", "rows": 2}])
    assert "Say which output this check reads" in box.problems()[0]


PAGES = [
    """'{"items": [{"id": 1}, {"id": 2}], "n": [3, 3], "one": {"id": 1}}'""",
    """'{"items": [{"id": 2}], "n": [4], "one": {"id": 5}, "late": []}'""",
]


@pytest.mark.parametrize("type", ["JSON", "STRUCT"])
@pytest.mark.parametrize(
    "path, field, rows, shared",
    [
        ("x.items", "id", 3, 2),
        ("[1].x.items", "id", 1, 0),
        ("x.n", "value", 3, 2),
        ("x.one", "id", 2, 0),
        ("x.items[0]", "id", 2, 0),
        ("x.late", "", None, 0),
        ("[2]", "", None, 0),
    ],
)
def test_rows_from_is_followed_in_every_row(box, type, path, field, rows, shared):
    cast = "x::JSON" if type == "JSON" else f"from_json(x, json_structure({PAGES[1]}))"
    size, unique = box.judged(
        f"SELECT {cast} AS x FROM ({column(*PAGES)})",
        {"kind": "max_rows", "rows": 0},
        {"kind": "unique", "fields": [field or "id"]},
        rows_from=path,
    )
    if rows is None:
        assert {size.detail, unique.detail} == {f"Path {path} is not in the result"}
    else:
        assert (size.detail.split()[0], unique.failing_rows) == (str(rows), shared)
        assert all(list(sample) == [field] for sample in unique.samples)


def test_a_check_that_breaks_is_not_passed(box):
    [check] = box.judged(
        "SELECT 'a' AS x", {"kind": "matches_pattern", "field": "x", "pattern": "^" + "[^a]{1000}" * 200}
    )
    assert not check.passed


@pytest.mark.parametrize("key", ["n", "n - 150000", "(n * 3)::INT", "n + 9223372036854000000", "n * 1000000007"])
@pytest.mark.parametrize("repeats", [0, 1])
def test_unique_finds_one_repeat_among_many_integers(box, key, repeats):
    numbers = (
        f"FROM range(300_000) AS t(n) UNION ALL SELECT NULL FROM range(2) UNION ALL FROM range(77, 77 + {repeats})"
    )
    [found] = box.judged(f"SELECT {key} AS x FROM ({numbers})", {"kind": "unique", "fields": ["x"]})
    assert (found.failing_rows, found.passed) == (2 * repeats, not repeats)
