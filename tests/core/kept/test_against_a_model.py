"""Seeded nights in every mode, with bad nights, quiet nights and rollbacks, against a plain list of rows."""

import random
from collections import Counter
from datetime import date, timedelta
from types import SimpleNamespace

import pytest

from querylane_tui.core.run.kept import merging
from tests.kept_model import MODES, Model, as_csv, as_values, random_rows
from tests.sandbox import LONG_RUN

SEEDS = range(20 if LONG_RUN else 1)
NO_VERSION = SimpleNamespace(id=None)
NO_POISON = {"kind": "condition", "sql": "v IS DISTINCT FROM 'poison'"}


@pytest.fixture(autouse=True)
def few_segments(monkeypatch):
    monkeypatch.setattr(merging, "MOST_SEGMENTS", 3)


def without_times(rows):
    """A row with history is known by its values, and by whether it is current."""
    return Counter((*row[:3], row[4] is None) if len(row) == 5 else row for row in rows)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mode", [mode for mode in MODES if mode != "history with deletes"])
def test_batches(box, kept, mode, seed):
    chance = random.Random(f"{mode} {seed}")
    only_new = {"only_new": True} if mode == "replace" else {}
    kept.from_files("SELECT id, part, v::TEXT AS v FROM {{ source }}", checks=[NO_POISON], **MODES[mode], **only_new)
    box.add("count", "-- @input t\nSELECT count(*) AS n FROM {{ t }}")
    nights = []
    for _ in range(24):
        step = chance.choice(["night"] * 5 + ["bad", "quiet", "rollback", "forget"]) if nights else "night"
        if step == "night":
            rows = random_rows(chance)
            nights.append((kept.night(as_csv(rows)), rows))
        elif step == "bad":
            assert "Condition" in kept.bad_night(as_csv([(99, 1, "poison")]))
        elif step == "quiet":
            box.succeed()
        else:
            versions = {version.run for version in box.store.progress("dev", "main").deliveries().tables["t"].versions}
            position = chance.choice([n for n, (run, _) in enumerate(nights) if run.id in versions] or [None])
            if position is None:
                continue
            kept.roll_back(nights[position][0], forgets=step == "forget")
            assert without_times(kept.table()) == Model(mode, nights[: position + 1]).counted()
            run = box.succeed()
            redone = [] if step == "forget" else nights[position + 1 :]
            # The run that takes them all again makes one version, so only the last can be returned to.
            nights[position + 1 :] = [(NO_VERSION, rows) for _, rows in redone[:-1]] + [
                (run, r) for _, r in redone[-1:]
            ]
        expected = Model(mode, nights).counted()
        assert without_times(kept.table()) == expected
        assert kept.table("count") == [(expected.total(),)]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mode", MODES)
def test_whole_reads(box, kept, mode, seed):
    chance = random.Random(f"{mode} {seed}")
    nights = []
    for number in range(14):
        rows = random_rows(chance)
        box.add("t", as_values(rows), keep=MODES[mode])
        before = without_times(kept.table()) if nights else Counter()
        nights.append((box.succeed(date=date(2026, 1, 1) + timedelta(days=number)), rows))
        expected = Model(mode, nights).counted()
        assert without_times(kept.table()) == expected
        new = without_times(kept.table(output="result_new"))
        assert expected - before <= new <= expected
        change = nights[-1][0].nodes["t"].kept
        if not mode.startswith("history"):
            assert before.total() + change.added - change.removed == expected.total()
    changing = [n for n, (run, _) in enumerate(nights) if run.nodes["t"].kept]
    for n in changing[-8:]:
        assert without_times(kept.table(run=nights[n][0].id)) == Model(mode, nights[: n + 1]).counted()
    with box.browse("t") as table:
        every = [row for batch in table.texts() for row in batch]
        for start in range(len(every)):
            assert table.page(range(start, start + 3), range(5)) == every[start : start + 3]
        last_id = every[-1][0]
        row, _ = table.find(last_id, len(every) - 2)
        assert row == len(every) - 1
