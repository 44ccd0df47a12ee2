"""Nights of every kind, against a plain model: each row reaches each export once."""

import random
import tempfile
from collections import Counter
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from querylane_tui.store.renaming import rename_node
from tests.choices import take
from tests.databases import Database, on_server
from tests.sandbox import LONG_RUN, Sandbox
from tests.shop import Shop

START = datetime(2026, 1, 1, 10)
BAD = 500


def quarantine(most):
    return [{"kind": "between", "field": "amount", "max": most, "on_fail": "quarantine", "tolerance": "100%"}]


class Night:
    """The shop with four exports, and the model: each order's amount."""

    def __init__(self, box, warehouse, site, gate="orders"):
        """`gate` is the node that quarantines: the source, or `clean` below it."""
        self.box = box
        self.shop = shop = Shop(box, warehouse)
        warehouse("CREATE TABLE fact (id INT, amount INT, updated_at VARCHAR(30))")
        shop.sql("CREATE TABLE latest (id INT, amount INT, updated_at TEXT)", file="mirror.db")
        box.add("clean", "-- @input source\nFROM {{ source }}", inputs={"source": "orders"})
        box.add(gate, checks=quarantine(100))
        shop.load(source="clean")
        shop.mirror("clean")
        self.hook = shop.hook(site, "clean", batch=2)
        box.export("report", "clean", "out/{{ run_date }}.csv")
        self.source = "orders"
        self.is_gated_below = gate == "clean"
        self.amounts = {}
        self.seconds = {}
        self.clock = self.floor = 0
        self.is_broken = False

    def order(self, lateness=-1, amount=10):
        """A lateness of 0 is a tie. No row is behind a watermark that was taken from a ledger."""
        id, second = len(self.amounts), max(self.clock - lateness, self.floor + 1)
        self.clock = max(self.clock, second)
        self.shop.add(id, at=str(START + timedelta(seconds=second)), amount=amount)
        self.amounts[id], self.seconds[id] = amount, second

    def break_the_table(self, is_broken):
        if is_broken != self.is_broken:
            names = "amount TO gone" if is_broken else "gone TO amount"
            self.shop.db(f"ALTER TABLE fact RENAME COLUMN {names}")
        self.is_broken = is_broken

    def copies(self):
        """By export, how often it has each id."""
        lines = (line for file in self.box.root.glob("out/*.csv") for line in file.read_text().splitlines()[1:])
        return {
            "load": Counter(self.shop.ids()),
            "mirror": Counter(id for (id,) in self.shop.sql("SELECT id FROM latest", file="mirror.db")),
            "hook": Counter(self.hook.ids),
            "report": Counter(int(line.partition(",")[0]) for line in lines),
        }

    def catch_up(self, day):
        self.break_the_table(False)
        self.hook.status, self.hook.accepts = 200, None
        # After a clone, the hook is asked about the days on which no ledger was written. It has had nothing then.
        while (run := self.box.run(date=day)).status != "success":
            assert "may have had these rows before" in (run.nodes["hook"].error or ""), run.nodes
            take(self.box, run, "hook", "again")
        gate = "clean" if self.is_gated_below else self.source
        self.box.add(gate, checks=quarantine(BAD))
        self.box.succeed(date=day, requeue=True)
        self.box.add(gate, checks=quarantine(100))

    def lost_and_doubled(self):
        copies = self.copies().values()
        lost = sum(id not in each for each in copies for id in self.amounts)
        return lost, sum(count - 1 for each in copies for count in each.values())


def nights_of(new_warehouse, site, folder):
    class Nights(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.box = Sandbox(Path(tempfile.mkdtemp(dir=folder)))
            self.night = None
            self.day = START.date()

        @initialize(gate=st.sampled_from(["orders", "clean"]))
        def the_job_is_written(self, gate):
            self.night = Night(self.box, new_warehouse(self.box), site, gate)

        @rule(
            orders=st.lists(
                st.tuples(st.sampled_from([-5000, -1, 0, 3, 4000]), st.sampled_from([10, 10, BAD])),
                min_size=1,
                max_size=5,
            )
        )
        def orders_arrive(self, orders):
            for lateness, amount in orders:
                self.night.order(lateness, amount)

        @rule(choice=st.integers(0, 99), amount=st.integers(1, 3))
        def an_order_is_edited(self, choice, amount):
            night = self.night
            # An edit that leaves the watermark's value as it is shows only within the lookback.
            earliest = max(night.floor, night.clock - 3600)
            good = [id for id, each in night.amounts.items() if each != BAD and night.seconds[id] > earliest]
            if good:
                night.amounts[id := good[choice % len(good)]] = amount
                night.shop.sql("UPDATE orders SET amount = ? WHERE id = ?", amount, id)

        @rule(is_broken=st.booleans(), hook=st.sampled_from([(200, None), (400, None), (500, None), (200, 1)]))
        def destinations_come_and_go(self, is_broken, hook):
            self.night.break_the_table(is_broken)
            self.night.hook.status, self.night.hook.accepts = hook

        @rule(days=st.integers(0, 1), new=st.integers(0, 3), requeue=st.booleans())
        def the_job_runs(self, days, new, requeue):
            self.day += timedelta(days)
            for _ in range(new):
                self.night.order()
            self.box.run(date=self.day, requeue=requeue)

        @rule(select=st.sampled_from(["+load", "load", "+hook", "hook", "mirror", "+report", "source", None]))
        def a_part_runs(self, select):
            select = self.night.source if select == "source" else select
            self.box.run(*filter(None, [select]), stale_only=select is None, date=self.day)

        @rule(when=st.sampled_from(["before", "after"]), number=st.integers(1, 10))
        def a_run_is_killed(self, when, number):
            self.night.order()
            self.night.shop.die(when, number, "--date", str(self.day))

        @rule()
        def the_source_is_renamed(self):
            old, self.night.source = self.night.source, self.night.source + "x"
            self.night.shop.rename(old, self.night.source)
            rename_node(self.box.store, "main", old, self.night.source)

        @precondition(lambda self: self.night.amounts)
        @rule()
        def the_state_is_lost(self):
            night, box = self.night, self.box
            night.catch_up(self.day)
            box.replace_state()
            self.day += timedelta(1)
            take(box, box.run(date=self.day), "hook", "skip")
            night.floor = night.clock

        @invariant()
        def nothing_is_doubled(self):
            assert self.night.lost_and_doubled()[1] == 0, self.night.copies()

        def teardown(self):
            with closing(self.box):
                if self.night:
                    self.night.catch_up(self.day)
                    assert self.night.lost_and_doubled() == (0, 0), self.night.copies()
                    assert self.night.shop.mirrored() == self.night.amounts

    return Nights


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mysql"])
def test_each_row_reaches_each_export_once(kind, request, site, tmp_path):
    server = None if kind == "sqlite" else request.getfixturevalue(f"{kind}_server")

    def new_warehouse(box):
        return on_server(box, *server) if server else Database(box, {"type": "sqlite", "path": "warehouse.db"})

    brief = settings(
        max_examples=20 if LONG_RUN else 4, stateful_step_count=25 if LONG_RUN else 12, phases=[Phase.generate]
    )
    run_state_machine_as_test(nights_of(new_warehouse, site, tmp_path), settings=brief)


@pytest.mark.parametrize("seed", range(10 if LONG_RUN else 1))
def test_kills_lose_and_double_nothing(box, request, site, seed):
    night = Night(box, request.getfixturevalue(["sqlite", "postgres", "mysql"][seed % 3]), site)
    chance, kills, day = random.Random(seed), Counter(), START.date()
    while kills.total() < (100 if LONG_RUN else 6):
        for _ in range(chance.randint(1, 4)):
            night.order(chance.choice([-2, 0, 1]))
        when = chance.choice(["before", "before", "after", "seconds"])
        moment = chance.uniform(0, 0.6) if when == "seconds" else chance.randint(1, 14)
        kills[when] += night.shop.die(when, moment, "--date", str(day))
        if chance.random() < 0.3:
            box.succeed(date=day)
            day += timedelta(1)
    night.catch_up(day)
    lost, doubled = night.lost_and_doubled()
    print(
        f"{dict(kills)}: {len(night.amounts)} rows, {lost} lost, {doubled} doubled, {night.hook.repeats} requests repeated"
    )
    assert (lost, doubled) == (0, 0)


def test_disk_and_ledger_stay_flat(box, sqlite, site):
    night = Night(box, sqlite, site)
    night.shop.configure(keep_runs=3)
    nights, sizes = 1000 if LONG_RUN else 12, []
    for number in range(nights):
        night.order(-7200)
        box.succeed(date=START.date() + timedelta(number))
        with box.store.database.reading() as db:
            (log,) = db.execute("SELECT sum(length(document)) FROM delivery_log").fetchone()
            (pages,) = db.execute("PRAGMA page_count").fetchone()
        files = len(list(box.store.results.rglob("*.*")))
        sizes.append((files, len(sqlite("SELECT * FROM querylane_ledger")), log, pages))
    print(
        f"result files, ledger rows, bytes of the delivery log, pages of history: night 6 {sizes[5]}, night {nights} {sizes[-1]}"
    )
    assert sizes[-1][:2] == sizes[5][:2] and all(
        last < 1.2 * early for last, early in zip(sizes[-1], sizes[5], strict=True)
    )


def test_an_answer_outlasts_a_rename(box, sqlite, site):
    night = Night(box, sqlite, site)
    night.order()
    box.succeed(date=START.date())
    box.replace_state()
    day = START.date() + timedelta(1)
    take(box, box.run(date=day), "hook", "skip")
    night.shop.rename("orders", "sales")
    rename_node(box.store, "main", "orders", "sales")
    box.succeed(date=day)
    assert night.lost_and_doubled() == (0, 0)
