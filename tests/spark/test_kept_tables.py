"""Kept tables on a cluster, and the modes of `write_table` on its own tables."""

import random
from collections import Counter
from datetime import date, timedelta

import pytest

from querylane_tui.core.run.kept import merging
from tests.clusters import on_cluster
from tests.kept import Keeper
from tests.kept_model import MODES, Model, as_values, random_rows


def without_times(rows):
    return Counter((*row[:3], row[4] is None) if len(row) == 5 else tuple(row) for row in rows)


@pytest.mark.parametrize("mode", [mode for mode in MODES if mode != "history"])
def test_every_mode_agrees_with_the_model(far, monkeypatch, mode):
    monkeypatch.setattr(merging, "MOST_SEGMENTS", 2)
    chance = random.Random(mode)
    kept = Keeper(far)
    far.add("count", "-- @input t\nSELECT count(*) AS n FROM {{ t }}")
    nights = []
    for number in range(4):
        rows = random_rows(chance)
        far.add("t", as_values(rows), keep=MODES[mode], checks=[{"kind": "not_empty", "fields": ["id"]}])
        nights.append((far.succeed(date=date(2026, 1, 1) + timedelta(days=number)), rows))
    expected = Model(mode, nights).counted()
    assert without_times(kept.table()) == expected
    assert kept.table("count") == [(expected.total(),)]
    with far.browse("t") as table:
        every = [row for batch in table.texts() for row in batch]
        assert table.page(range(2, 5), range(5)) == every[2:5]
    kept.roll_back(nights[1][0])
    assert without_times(kept.table()) == Model(mode, nights[:2]).counted()


def test_batches_types_checks_and_an_export_of_the_new_rows(far):
    kept = Keeper(far)
    kept.from_files("SELECT * FROM {{ source }}", checks=[{"kind": "unique", "fields": ["id"]}], mode="append")
    far.export("out", "t.result_new", {"path": "out.csv", "only_new": True})
    first = kept.night("id,n\n1,5\n")
    kept.night("id,n,w\n2,2.5,x\n")
    assert "Unique (id): 2 rows" in kept.bad_night("id,n,w\n1,1,y\n")
    assert "has 'many'" in kept.bad_night("id,n,w\n3,many,y\n")
    kept.night("id,n,w\n3,1,y\n")
    kept.roll_back(first)
    far.succeed()
    assert kept.table() == [(1, 5, None), (2, 2.5, "x"), (3, 1, "y")]


@pytest.mark.zones
@pytest.mark.parametrize("mode", ["replace", "history with deletes"])
def test_write_table_merges_into_a_clusters_table(far, cluster, warehouse, tmp_path, mode):
    if cluster.kind == "spark":
        pytest.skip("Spark comes without Delta")
    chance = random.Random(mode)
    on_cluster(far, cluster.url_with_tables, warehouse)
    table = f"merged_{chance.randrange(10**6)}_{far.root.name[-1]}"
    validity = ", valid_from TIMESTAMP, valid_to TIMESTAMP" if mode != "replace" else ""
    cluster.sql(f"CREATE TABLE {table} (id INT, part INT, v STRING{validity}) USING delta LOCATION '{tmp_path}/t'")
    far.add("load", template="write_table", inputs={"source": "rows"}, params={"table": {"name": table, **MODES[mode]}})
    nights = []
    for _ in range(3):
        rows = random_rows(chance)
        far.add("rows", as_values(rows))
        nights.append((far.succeed(), rows))
    assert without_times(cluster.sql(f"SELECT * FROM {table}")) == Model(mode, nights).counted()
