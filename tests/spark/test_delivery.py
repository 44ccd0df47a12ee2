"""Each row once, when the batches are on a cluster."""

import secrets
from datetime import date

import pytest

from querylane_tui.core.delivery.journal import WriteJournal
from tests.choices import take
from tests.shop import Shop

TEN = "2026-01-01 10:00:00"


@pytest.fixture
def shop(far):
    lake = far.project.settings.connections
    shop = Shop(far)
    far.configure(connections=far.project.settings.connections | lake)
    return shop


def limit(most):
    return [{"kind": "between", "field": "amount", "max": most, "on_fail": "quarantine", "tolerance": "100%"}]


def test_pending_batches_late_rows_edits_and_requeued_rows(far, shop, site):
    shop.source(checks=limit(100))
    shop.load(), shop.mirror()
    far.export("report", "orders", "{{ run_date }}.csv")
    hook, day = shop.hook(site), date(2027, 1, 4)
    hook.status = 400
    shop.add(1, at=TEN), shop.add(2, at=TEN, amount=500)
    far.run(date=day)
    shop.add(3, at=TEN)
    shop.sql("UPDATE orders SET amount = 11 WHERE id = 1")
    far.run(date=day)
    hook.status = 200
    shop.source(checks=limit(1000))
    far.succeed(date=day, requeue=True)
    assert (
        shop.ids()
        == sorted(hook.ids)
        == sorted(int(line[0]) for line in (far.root / f"{day}.csv").read_text().splitlines()[1:])
        == [1, 2, 3]
    )
    assert shop.mirrored() == {1: 11, 2: 500, 3: 10}


def test_a_corrected_file_is_recognised(far, shop):
    far.add("files", template="read_file", params={"path": {"path": "in/*.csv", "only": "new"}})
    shop.load(source="files")
    for content, status in (("1\n2", "success"), ("1\n2\n3", "success"), ("3\n4", "failed")):
        far.file("in/a.csv", f"id\n{content}\n")
        assert far.run("+load").status == status
    assert shop.ids() == [1, 2, 3]


@pytest.mark.parametrize("has_a_watermark", [True, False])
def test_a_clusters_table_cannot_say_what_happened_so_the_run_asks(far, shop, monkeypatch, has_a_watermark):
    table = f"t{secrets.token_hex(4)}"
    shop.load(table=table, connection="lake")
    shop.add(1)
    if not has_a_watermark:
        far.add("orders", "SELECT 1 AS id")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(WriteJournal, "landed", lambda journal: 1 / 0)
        far.run()
    take(far, far.run(), "load", "skip")
    assert "Added 1 row" not in " ".join(far.succeed().nodes["load"].notes)


def test_deletes_below_a_watermark_reach_a_sync_and_an_upsert(far, shop):
    deleting = {"mode": "upsert", "key": ["id"], "deletes": True}
    far.add("orders", keep=deleting)
    shop.load(mode="sync", key=["id"])
    shop.load("copy", "copy", "orders.rows_new", **deleting)
    shop.add(1, 2)
    far.succeed()
    shop.sql("DELETE FROM orders WHERE id = 1")
    shop.add(3, at="2020-01-01 00:00:00")
    synced = far.succeed().nodes["load"].synced
    assert (synced.added, synced.removed, shop.ids(), shop.ids("copy")) == (1, 1, [2, 3], [2, 3])
