import json
import random
import shutil
import subprocess

import duckdb
import pytest
from regress import Regex

from querylane_tui.core.sql import backtracking
from querylane_tui.core.sql.patterns import split_halves, translate
from querylane_tui.core.sql.quoting import literal
from tests.sandbox import LONG_RUN, column, require

# pattern, texts that match, texts that don't
CASES = [
    (r"^\w+$", ["a_1"], ["ñ", "a\n"]),
    (r"x\sy", ["x\u3000y", "x\ufeffy"], ["x\u0085y", "x\u200by"]),
    (r"^x.y$", ["x y", "xéy"], ["x\ry", "x\u2029y", "x🍩y"]),
    (r"^x.{2}y$", ["x🍩y", "xéñy"], ["x🍩🍩y"]),
    (r"^[\u0080-\uffff]+$", ["🍩é"], ["🍩e"]),
    (r"^(?=.{2}$)\S", ["🍩"], ["é"]),
    (r"^(\d)-\1$", ["7-7"], ["7-8"]),
    (r"(?<![a-z])id\b", ["an id"], ["paid"]),
    (r"^\p{Lu}$", ["p{Lu}"], ["A"]),
    (r"^-(?:)", ["-a"], ["a-"]),
    (r"^(ab){1200}$", ["ab" * 1200], ["ab" * 1199]),
    (r"x[]|y", ["y"], ["x"]),
]


@pytest.mark.parametrize("pattern, good, bad", CASES, ids=[case[0] for case in CASES])
def test_patterns_mean_what_they_mean_in_javascript(box, pattern, good, bad):
    [check] = box.judged(
        column(*(literal(text).replace("\r", "' || chr(13) || '") for text in good + bad)),
        {"kind": "matches_pattern", "field": "x", "pattern": pattern},
    )
    assert sorted(row["x"] for row in box.rows("it", check.evidence)) == sorted(bad)


@pytest.mark.parametrize(
    "pattern", ["[a", "a)", "*a", "a{2,1}", "[z-a]", "(?s).", "(?<=a)+", "a\\", r"(?<n>a)\k<m>", "(" * 200 + ")" * 200]
)
def test_an_invalid_pattern_is_refused_before_the_run(box, pattern):
    box.add("it", column(1), checks=[{"kind": "matches_pattern", "field": "x", "pattern": pattern}])
    [problem] = box.problems()
    assert problem.startswith("jobs/main/job.toml:") and "Not a valid JavaScript pattern" in problem


def test_a_runaway_pattern_ends_and_does_not_pass(box, monkeypatch):
    monkeypatch.setattr(backtracking, "SECONDS_PER_VALUE", 0.2)
    [check] = box.judged(
        column("repeat('a', 80) || '!'"), {"kind": "matches_pattern", "field": "x", "pattern": "^(?=(a|aa)+$)"}
    )
    assert (check.passed, check.detail) == (False, "The pattern took more than 0.2 s on one value")


def test_random_patterns_agree_with_node():
    require(shutil.which("node"), "Node.js")
    pieces = [
        *"aabb1-. ^$|*+?(())[]]{},\\é🍩\n",
        *[
            r"(?:",
            r"(?=",
            r"(?!",
            r"(?<=",
            r"(?<!",
            r"(?<n>",
            r"\k<n>",
            r"\k",
            r"\1",
            r"\b",
            r"\B",
            r"\d",
            r"\W",
            r"\s",
            r"{2}",
            r"{1,}",
            r"[^",
            r"\c",
            r"\cA",
            r"\x41",
            r"\ud83c",
            r"\0",
            r"\8",
        ],
    ]
    chance = random.Random(2026)
    patterns = ["".join(chance.choices(pieces, k=chance.randint(1, 6))) for _ in range(60_000 if LONG_RUN else 3000)]
    texts = ["".join(chance.choices("aab1- \n\\{cAé🍩\x01", k=chance.randint(0, 4))) for _ in range(12)]
    program = "const [ps, ts] = JSON.parse(fs.readFileSync(0)); console.log(JSON.stringify(ps.map(p => { try { const r = new RegExp(p); return ts.map(t => r.test(t)) } catch { return null } })))"
    answers = subprocess.run(
        ["node", "-e", program], input=json.dumps([patterns, texts]), text=True, capture_output=True, check=True
    )
    halves = [split_halves(text) for text in texts]
    for source, expected in zip(patterns, json.loads(answers.stdout), strict=True):
        if expected is None:
            with pytest.raises(ValueError):
                translate(source)
            continue
        pattern = translate(source)
        assert [Regex(pattern.backtracking, "u").find(text) is not None for text in halves] == expected, source
        if pattern.re2:
            found = duckdb.execute(
                f"SELECT regexp_matches(unnest(?), {literal(pattern.re2)})", [halves if pattern.sees_halves else texts]
            )
            assert [match for (match,) in found.fetchall()] == expected, source
