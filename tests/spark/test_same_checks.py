"""Each kind of check, on the same rows on DuckDB and on Spark. The two must record the very same."""

import os
import random
from datetime import UTC, date, datetime, timedelta

import duckdb
import pytest

from querylane_tui.core.gates.checks import CHECK_KINDS
from querylane_tui.core.sql.quoting import literal
from querylane_tui.store.records import to_json
from tests.sandbox import LONG_RUN, column

TEXTS = [
    "a",
    "A",
    "a",
    "ab",
    " a",
    "a\n",
    "1",
    "1.0",
    "007",
    "true",
    "é",
    "~x",
    "",
    " ",
    "\t\n",
    "\u00a0",
    "\ufeff",
    "\u0085",
    "\u200b",
    "it's",
    "a\\b",
    "${env:HOME}",
    "😀",
    "a😀",
    "\uffff",
    "٣",
    "K",
    "a\rb",
    "a\u2028b",
    None,
]
COLUMNS = {
    "t": ("VARCHAR", TEXTS),
    "i": ("BIGINT", [0, 1, 1, -1, 10, 2**53 + 1, 2**53, 2**63 - 1, -(2**63), None]),
    "small": ("SMALLINT", [1, 2, 3, 300, None]),
    "d": ("DECIMAL(10, 2)", ["1.00", "1.50", "0.10", "-0.50", "100.00", "0", None]),
    "wide": ("DECIMAL(38, 20)", ["1.00000000000000000001", "1", "0.00000001", "-123456789012345678.5", None]),
    "f": (
        "DOUBLE",
        ["1", "1.5", "0.1", "0", "-0.0", "1e7", "1e16", "2e22", "1e-5", "0.0001", "nan", "nan", "inf", "-inf", None],
    ),
    "r": ("FLOAT", ["0.1", "1", "1e-5", "123456", "0.3", "nan", None]),
    "b": ("BOOLEAN", ["true", "false", None]),
    "day": ("DATE", ["2026-01-02", "2026-01-03", "1500-03-01", "9999-12-31", None]),
    "at": (
        "TIMESTAMP",
        ["2026-01-02 00:00:00", "2026-01-02 23:59:59.999999", "2026-01-02 03:04:05.12", "1969-12-31 23:59:59.5", None],
    ),
    "instant": ("TIMESTAMPTZ", ["2026-01-02 00:00:00Z", "2026-07-01 23:30:00.5+02", None]),
    "nest": (
        "STRUCT(t VARCHAR, n DECIMAL(5, 2))",
        ["{t: a, n: 1.5}", "{t: ' ', n: NULL}", "{t: 'q\"\\\\', n: 0}", None],
    ),
    "list": ("INTEGER[]", ["[1, 2]", "[]", "[NULL]", None]),
    "m": ("MAP(VARCHAR, VARCHAR)", ["{k=a}", "{k=' '}", "{other=b}", None]),
    "A.b `c`": ("INTEGER", [1, 2]),
}
FIELDS = [*COLUMNS, "T", "nest.t", "nest.n", "list[0]", "list[5]", "m.k", "m.none", "absent"]
ALLOWED = [
    ["a", "it's", "a\\b", "${env:HOME}", "😀"],
    [1, 1.5, 0.1, 10**16, 0.00001, 0],
    ["1.0", "1.50", "NaN", "-Infinity", "10000000.0", "2e+22"],
    [True, "[1,2]", '{"t":"a","n":1.50}', "2026-01-02", "2026-01-02T03:04:05.12", "2026-01-02T00:00:00+00:00"],
]
PATTERNS = [
    "^a$",
    "a",
    "^.$",
    "^..$",
    "^[^a]$",
    r"^\d+$",
    r"^\w+$",
    r"^\S+$",
    r"\s",
    r"^a.b$",
    "^(a|é|😀)+$",
    "[😀]",
    r"^\ud83d",
    "^[a-z]{2}$",
    r"^\$\{",
    r"\\",
    "[]",
    "[^]",
    "",
    "a|^$",
    r"[\^$]",
    r"\cJ",
    "[a&&b]",
    "^[[:alpha:]]",
]
BOUNDS = [
    (0, 1),
    (0.1, 1.5),
    (None, 0.3),
    (1.005, None),
    (-(10**30), 10**30),
    (10**30, None),
    (None, 2**53),
    ("1", "10"),
    ("a", "b"),
    (None, "\uffff"),
    (date(2026, 1, 2), date(2026, 1, 2)),
    (datetime(2026, 1, 2, 3, 4, 5), None),
    (None, datetime(2026, 1, 2, tzinfo=UTC)),
    ("2026-01-03", None),
]


def mixed_rows(count=30):
    def cell(type, values, n):
        value = values[n % len(values)]
        return f"CAST({literal(None if value is None else str(value))} AS {type})"

    rows = (f"({n}, {', '.join(cell(*each, n) for each in COLUMNS.values())})" for n in range(count))
    return f"""FROM (VALUES {", ".join(rows)}) AS t(id, {", ".join(f'"{name}"' for name in COLUMNS)})"""


class Both:
    def __init__(self, *boxes):
        self.boxes = boxes

    def give(self, node, query, **settings):
        for box in self.boxes:
            duckdb.execute(f"COPY ({query}) TO {literal(str(box.root / f'{node}.parquet'))}")
            box.add(node, template="read_file", params={"path": f"{node}.parquet"}, **settings)

    def agree(self, query, *checks, accept=False, **settings):
        """The results of the checks, which were the same on both, as were the rows that they kept."""
        self.give("it", query, checks=[{"on_fail": "warn"} | check for check in checks], **settings)
        runs = [box.run(accept=accept) for box in self.boxes]
        here, there = (run.nodes["it"] for run in runs)
        assert len(here.checks) == len(checks), here.error
        assert len(there.checks) == len(checks), there.error
        differing = [
            (check, a, b)
            for check, a, b in zip(checks, map(self._told, here.checks), map(self._told, there.checks), strict=True)
            if a != b
        ]
        differing.sort(key=lambda each: len(str(each)))
        assert not differing, "\n".join(map(str, differing))
        assert (runs[0].status, runs[0].warnings) == (runs[1].status, runs[1].warnings)
        assert [(name, each.rows, each.columns) for name, each in here.outputs.items()] == [
            (name, each.rows, each.columns) for name, each in there.outputs.items()
        ]
        for table in [*here.outputs, *[check.evidence for check in here.checks if check.failing_rows > 5][:2]]:
            kept = [
                sorted(map(to_json, box.rows("it", table, run=run.id)))
                for box, run in zip(self.boxes, runs, strict=True)
            ]
            assert kept[0] == kept[1]
        return there.checks

    @staticmethod
    def _told(check):
        """Which five of more failing rows are the samples is each engine's choice."""
        samples = sorted(map(to_json, check.samples)) if check.failing_rows <= 5 else len(check.samples)
        return check.passed, check.stops, check.failing_rows, check.detail, samples


@pytest.fixture
def both(box, far):
    return Both(box, far)


def some_pass_and_some_fail(results):
    return {result.passed for result in results} == {True, False}


GOOD = "SELECT n, 'a' AS t, current_date - 3 AS moment FROM range(3) AS r(n)"
BAD = "SELECT 7 AS n, 'b' AS t, current_date - 9 AS moment FROM range(9)"
# For each kind, settings that pass on GOOD, and rows that then fail them.
EXAMPLES = {
    "min_rows": ({"rows": 3}, f"{GOOD} LIMIT 2"),
    "max_rows": ({"rows": 3}, BAD),
    "fields_present": ({"fields": ["t"]}, "SELECT 1 AS n"),
    "not_empty": ({"fields": ["t"]}, "SELECT ' ' AS t"),
    "unique": ({"fields": ["n"]}, BAD),
    "allowed_values": ({"field": "t", "values": ["a"]}, BAD),
    "matches_pattern": ({"field": "t", "pattern": "^a$"}, BAD),
    "between": ({"field": "n", "max": 2}, BAD),
    "condition": ({"sql": "n < 3"}, BAD),
    "references": ({"fields": ["n"], "to": "known"}, BAD),
    "fresh": ({"field": "moment", "within": "5d"}, BAD),
    "row_change": ({"max": 1}, BAD),
    "same_columns": ({}, "SELECT 1 AS n"),
    "usual": ({"metric": "max(if(n < 3, n, NULL)) / 2"}, "SELECT 5 AS n"),
}


@pytest.mark.parametrize("kind", CHECK_KINDS)
def test_every_kind_passes_and_fails_alike(both, kind):
    """A new kind fails here until it has an example."""
    settings, bad = EXAMPLES[kind]
    check = {"kind": kind, **settings}
    both.give("known", GOOD)
    assert both.agree(GOOD, check)[0].passed
    assert not both.agree(bad, check)[0].passed


@pytest.mark.zones
@pytest.mark.parametrize("rows", [30, 0])
def test_row_counts_and_fields_present(both, rows):
    counts = [{"kind": kind, "rows": n} for kind in ("min_rows", "max_rows") for n in (0, 29, 30, 31)]
    present = [{"kind": "fields_present", "fields": [name]} for name in FIELDS]
    others = [
        {"kind": "unique", "fields": ["absent"]},
        {"kind": "not_empty", "fields": ["t"]},
        {"kind": "fresh", "field": "day", "within": "1h"},
    ]
    assert some_pass_and_some_fail(both.agree(f"{mixed_rows()} LIMIT {rows}", *counts, *present, *others))


@pytest.mark.parametrize("kind", ["not_empty", "unique"])
def test_not_empty_and_unique(both, kind):
    combinations = [["id"], ["i", "b"], ["t", "nest.t"], *([name] for name in FIELDS)]
    assert some_pass_and_some_fail(
        both.agree(
            mixed_rows(16 if kind == "unique" else 30), *({"kind": kind, "fields": each} for each in combinations)
        )
    )


@pytest.mark.parametrize("values", ALLOWED, ids=["text", "numbers", "spelled", "others"])
def test_allowed_values(both, values):
    results = both.agree(
        mixed_rows(), *({"kind": "allowed_values", "field": name, "values": values} for name in FIELDS)
    )
    assert any(0 < result.failing_rows < 20 for result in results)


def test_allowed_values_of_floats_that_engines_print_differently(both):
    query = "SELECT x::DOUBLE AS x, x::FLOAT AS y FROM unnest(['2e23', '8.275243618999999e18', '2524899.25', '3e10']) AS t(x)"
    values = [2e23, 8.275243618999999e18, 2524899.25, 30_000_000_000]
    assert some_pass_and_some_fail(
        both.agree(query, *({"kind": "allowed_values", "field": name, "values": values} for name in "xy"))
    )


def test_patterns_on_text(both):
    query = f"SELECT id, t FROM ({mixed_rows()})"
    assert some_pass_and_some_fail(
        both.agree(query, *({"kind": "matches_pattern", "field": "t", "pattern": each} for each in PATTERNS))
    )


def test_patterns_see_other_types_as_show_prints_them(both):
    pattern = r"^-?\d+\.\d{1,2}$|e[-+]\d\d$|T.*\d$|^[\[{].*\d[\]}]$|^Inf"
    assert some_pass_and_some_fail(
        both.agree(
            mixed_rows(),
            *({"kind": "matches_pattern", "field": name, "pattern": pattern} for name in FIELDS),
            {"kind": "matches_pattern", "field": "id", "pattern": r"^\d"},
        )
    )


def test_seeded_patterns(both):
    chance = random.Random(9)

    def pattern(depth=0):
        atoms = [
            "a",
            "b",
            ".",
            r"\d",
            r"\W",
            r"\s",
            "[^a]",
            "😀",
            "é",
            *([f"({pattern(1)}|{pattern(1)})"] if depth == 0 else []),
        ]
        parts = (
            chance.choice(atoms) + chance.choice(["", "", "*", "+?", "?", "{2}", "{0,2}"])
            for _ in range(chance.randint(0, 3))
        )
        return chance.choice(["", "^"]) + "".join(parts) + chance.choice(["", "$"])

    texts = ["".join(chance.choices("aab1 \n😀é", k=chance.randint(1, 4))) for _ in range(200)]
    checks = [{"kind": "matches_pattern", "field": "x", "pattern": pattern()} for _ in range(200 if LONG_RUN else 20)]
    assert some_pass_and_some_fail(both.agree(column(*map(literal, texts)), *checks))


@pytest.mark.parametrize(
    "type, digits, powers",
    [
        ("DOUBLE", 15, (-300, -20)),
        ("DOUBLE", 9, (-22, 9)),
        ("DOUBLE", 17, (-7, 11)),
        ("FLOAT", 6, (-30, 6)),
        ("FLOAT", 7, (0, 4)),
    ],
)
def test_seeded_floats_have_the_same_text(both, type, digits, powers):
    chance = random.Random(3)
    numbers = [
        f"{chance.choice('-+')}{round(chance.uniform(1, 9.4), chance.randrange(digits))}e{chance.randint(*powers)}"
        for _ in range(50_000 if LONG_RUN else 1000)
    ]
    query = f"SELECT CAST(unnest({literal([*numbers, '0', '-0.0', 'nan', 'inf', '-inf'])}) AS {type}) AS x"
    both.give(
        "texts",
        f"SELECT replace(replace(regexp_replace(x::VARCHAR, '\\.0$', ''), 'inf', 'Infinity'), 'nan', 'NaN') AS x FROM ({query})",
    )
    [result] = both.agree(query, {"kind": "references", "fields": ["x"], "to": "texts"})
    assert result.passed


@pytest.mark.parametrize(
    "value",
    ["CAST('8.275243618999999e18' AS DOUBLE)", "CAST(2524899.25 AS FLOAT)", "X'00'", "array(0.1D)", "INTERVAL 1 DAY"],
)
def test_a_value_whose_text_might_differ_is_not_judged(far, value):
    far.add(
        "it",
        f"SELECT {value} AS x",
        checks=[{"kind": "matches_pattern", "field": "x", "pattern": "", "on_fail": "warn"}],
    )
    run = far.run()
    assert run.status == "stopped"
    assert "Spark can't give the exact text" in run.nodes["it"].error


@pytest.mark.parametrize(
    "fields", [["i", "small", "d"], ["wide", "f", "r"], ["t", "b", "absent"], ["day", "at", "instant"]], ids="-".join
)
def test_between(both, fields):
    ranges = [
        {key: bound for key, bound in zip(("min", "max"), pair, strict=True) if bound is not None} for pair in BOUNDS
    ]
    results = both.agree(
        f"SELECT id, COLUMNS('^({'|'.join(fields)})$') FROM ({mixed_rows()})",
        *({"kind": "between", "field": name, **each} for name in fields for each in ranges),
    )
    assert any(result.failing_rows for result in results)


def test_conditions_where_and_tolerance(both):
    results = both.agree(
        mixed_rows(),
        {"kind": "condition", "sql": "small < 3 -- a comment"},
        {"kind": "condition", "sql": "id >= 0"},
        {"kind": "condition", "sql": "id + 1"},
        {"kind": "condition", "sql": "nest.n > 0", "where": "b"},
        {"kind": "unique", "fields": ["small"], "where": "id < 7"},
        {"kind": "unique", "fields": ["small"], "where": "id < 5"},
        *({"kind": "not_empty", "fields": ["b"], "tolerance": each} for each in (9, 10, "33%", "34%")),
    )
    assert [result.passed for result in results] == [False, True, False, False, False, True, False, True, False, True]


def test_references(both):
    both.give("known", mixed_rows(4))
    pairs = [
        ("t", "t"),
        ("i", "small"),
        ("i", "d"),
        ("d", "f"),
        ("i", "t"),
        ("wide", "d"),
        ("f", "f"),
        ("f", "r"),
        ("day", "at"),
        ("at", "instant"),
        ("b", "t"),
        ("b", "b"),
        ("nest.t", "t"),
        ("list", "list"),
        ("t", "absent"),
        ("absent", "t"),
    ]
    checks = [{"kind": "references", "fields": [ours], "to": "known", "to_fields": [theirs]} for ours, theirs in pairs]
    assert some_pass_and_some_fail(
        both.agree(mixed_rows(), *checks, {"kind": "references", "fields": ["small", "b"], "to": "known"})
    )


@pytest.mark.zones
def test_fresh(both):
    moment = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=2)
    query = f"SELECT {literal(moment)} AS instant, instant::TIMESTAMP AS plain, instant::DATE - 2 AS day, 'x' AS t, NULL::DATE AS never"
    checks = [
        {"kind": "fresh", "field": name, "within": within}
        for name in ("instant", "plain", "day", "t", "never", "absent")
        for within in ("1h", "3h", "7d")
    ]
    assert [result.passed for result in both.agree(query, *checks)][:9] == [False, True, True] * 2 + [
        False,
        False,
        True,
    ]


def test_drift(both):
    checks = [{"kind": "row_change", "max": "20%", "on_fail": "stop"}, {"kind": "same_columns", "on_fail": "stop"}]
    changed = f"SELECT * EXCLUDE (b) REPLACE (i::DOUBLE AS i), 1 AS more FROM ({mixed_rows(10)})"
    nights = [(mixed_rows(), False), (mixed_rows(25), False), (changed, False), (changed, True), (changed, False)]
    verdicts = [[result.passed for result in both.agree(query, *checks, accept=accept)] for query, accept in nights]
    assert verdicts == [[True, True], [True, True], [False, False], [True, True], [True, True]]


@pytest.mark.parametrize("tolerance, stops", [("100%", False), (3, True)])
def test_quarantine(both, tolerance, stops):
    both.give("known", mixed_rows(3))
    kinds = [
        {"kind": "not_empty", "fields": ["t"]},
        {"kind": "unique", "fields": ["t"]},
        {"kind": "references", "fields": ["small"], "to": "known"},
    ]
    results = both.agree(
        mixed_rows(),
        *(each | {"on_fail": "quarantine", "tolerance": tolerance} for each in kinds),
        {"kind": "not_empty", "fields": ["t"]},
    )
    assert (results[0].stops, results[-1].passed) == (stops, True)


def test_quarantine_of_nothing(both):
    assert both.agree(mixed_rows(), {"kind": "unique", "fields": ["id"], "on_fail": "quarantine"})[0].passed


@pytest.mark.parametrize(
    "path",
    ["page.items", "[1].page.items", "page.n", "page.one", "page.items[0]", "page.items[1]", "page.late", "[2]", "[0]"],
)
def test_rows_from(both, path):
    pages = "SELECT unnest([{items: [{id: 1}, {id: 2}], n: [3, 3], one: {id: 1}}, {items: [{id: 2}], n: [4], one: {id: 5}}]) AS page"
    results = both.agree(
        pages,
        {"kind": "max_rows", "rows": 0},
        {"kind": "unique", "fields": ["id"]},
        {"kind": "unique", "fields": ["value"]},
        rows_from=path,
    )
    assert not results[0].passed


def test_nan_among_equal_numbers_is_still_there(both):
    query = "SELECT id, if(id % 100 = 0, 'NaN', '1')::DOUBLE AS x, if(id = 0, '-NaN', if(id = 1, 'NaN', id::TEXT))::DOUBLE AS y FROM range(1000) AS t(id)"
    checks = [
        {"kind": "between", "field": "x", "min": 0, "max": 2},
        {"kind": "condition", "sql": "x < 5"},
        {"kind": "unique", "fields": ["y"]},
    ]
    assert [result.failing_rows for result in both.agree(query, *checks)] == [10, 10, 2]


def test_map_values_a_microsecond_apart_differ(both):
    query = "SELECT MAP {'k': TIMESTAMP '2026-01-02' + to_microseconds(n)} AS x FROM range(2) AS t(n)"
    assert both.agree(query, {"kind": "unique", "fields": ["x"]})[0].passed


@pytest.mark.zones
def test_fresh_passes_over_an_infinite_date(both):
    both.give(
        "it",
        "SELECT unnest([current_date, DATE 'infinity']) AS x",
        checks=[{"kind": "fresh", "field": "x", "within": "2d"}],
    )
    assert len({box.succeed().nodes["it"].checks[0].detail for box in both.boxes}) == 1


@pytest.mark.zones
def test_the_hour_that_comes_twice(both):
    both.give("known", "SELECT TIMESTAMP '2026-11-01 01:30:00' AS x")
    checks = [
        {"kind": "between", "field": "x", "max": datetime(2026, 11, 1, 1, 45)},
        {"kind": "references", "fields": ["x"], "to": "known"},
    ]
    both.give("it", "SELECT TIMESTAMPTZ '2026-11-01 06:30:00Z' AS x", checks=checks)
    for box in both.boxes:
        assert box.command("run", "main", env=os.environ | {"TZ": "America/New_York"}).returncode == 0
        assert (
            "2026-11-01T01:30:00-05:00"
            in box.command("show", "main", "it", env=os.environ | {"TZ": "America/New_York"}).stdout
        )


def test_a_text_that_could_overflow_a_servers_stack_is_not_tried(far):
    checks = [
        {"kind": "matches_pattern", "field": name, "pattern": each}
        for name in ("short", "long")
        for each in ("^(a|b)*$", "^[ab]*$")
    ]
    results = far.judged("SELECT repeat('ab', 250) AS short, repeat('ab', 50000) AS long", *checks[:2], checks[3])
    assert all(result.passed for result in results)
    far.add("it", checks=checks)
    assert "takes values of up to 500 characters" in far.run().nodes["it"].error
