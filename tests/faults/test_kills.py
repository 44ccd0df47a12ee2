"""kill -9 at seeded moments of a run."""

import csv
import json
import random
import sqlite3
import time
from contextlib import closing

import pytest

from tests.sandbox import LONG_RUN, until

ROWS = 20_000
KILLS_A_SEED = 50 if LONG_RUN else 6


def generations(values):
    values = [int(value) for value in values]
    assert len(values) == ROWS and len(set(values)) == 1
    return values[0]


def published(box, node):
    counted = [box.rows(node, output) for output in ("left", "right")]
    assert len(counted[0]) == len(counted[1]) == 100
    return {row["generation"] for rows in counted for row in rows}


def exported(box):
    out = box.root / "out"
    with (out / "a.csv").open() as lines, closing(sqlite3.connect(box.root / "mart.db")) as db:
        tables = {generations(value for (value,) in db.execute(f"SELECT generation FROM {table}")) for table in "ab"}
        assert len(tables) == 1
        from_json = generations(row["generation"] for row in json.loads((out / "b.json").read_text()))
        return {generations(row["generation"] for row in csv.DictReader(lines)), from_json, *tables}


@pytest.mark.parametrize("seed", range(10 if LONG_RUN else 2))
def test_a_kill_leaves_old_or_new_and_the_next_run_tidies_up(box, seed):
    box.configure(connections={"mart": {"type": "sqlite", "path": "mart.db"}})
    box.add(
        "rows",
        f"-- @param n: number\nSELECT id, {{{{ n }}}} AS generation FROM range({ROWS}) AS t(id)",
        params={"n": {"var": "n"}},
    )
    for name in ("one", "two"):
        both = "-- @input rows\n-- @output left\nFROM {{ rows }} LIMIT 100;\n-- @output right\nFROM {{ left }};\n-- @message\nSELECT 'info' AS level, 'hi' AS message"
        box.add(name, both, checks=[{"kind": "unique", "fields": ["id"], "output": "left"}])
    box.export("csv", "rows", "out/a.csv")
    box.export("json", "rows", "out/b.json")
    for table in "ab":
        box.add(
            table,
            template="write_table",
            inputs={"source": "rows"},
            params={"table": {"connection": "mart", "name": table, "mode": "replace"}},
        )

    def start(generation):
        before = [run.id for run in box.store.history.runs(limit=1)]
        child = box.spawn("run", "main", "--var", f"n={generation}")
        until(lambda: [run.id for run in box.store.history.runs(limit=1)] != before)
        return child, time.monotonic()

    child, started = start(0)
    until(lambda: box.store.history.runs(limit=1)[0].status == "success")
    span, chance, statuses = time.monotonic() - started, random.Random(seed), []
    child.wait()
    for old in range(0, 2 * KILLS_A_SEED, 2):
        child, _ = start(old + 1)
        time.sleep(chance.uniform(0, span) if old else 0)
        child.kill()
        child.wait()
        run = box.store.history.run(box.store.history.runs(limit=1)[0].id)
        statuses.append(run.status)
        for node in ("one", "two"):
            assert published(box, node) == {old + 1 if run.nodes[node].status == "success" else old}
        assert exported(box) <= ({old + 1} if run.status == "success" else {old, old + 1})

        box.succeed(variables={"n": str(old + 2)})
        assert exported(box) == published(box, "one") == {old + 2}
        assert sorted(path.name for path in (box.root / "out").iterdir()) == ["a.csv", "b.json"]
        assert len(list(box.store.results.rglob("*.duckdb*"))) == 3
        assert not [*box.store.folder.glob("scratch/*/*/*"), *box.store.folder.glob("locks/run-*")]
    print(f"interrupted: {statuses.count('interrupted')} of {len(statuses)}")
    assert "interrupted" in statuses and set(statuses) <= {"interrupted", "success"}
