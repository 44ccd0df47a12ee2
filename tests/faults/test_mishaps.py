"""Nights of deliveries and mishaps against a plain model, in which the user takes any choice that is offered.

A safe choice must lose and repeat no row anywhere. Any other may lose or repeat only as many as it says, at its own node.
"""

import gzip
import random
import re
import shutil
from collections import Counter
from datetime import date, timedelta

import pytest

from querylane_tui.core.problems import BadRequest, InvalidProject
from querylane_tui.core.run.state import corrections
from querylane_tui.core.run.state.rollback import rollback
from querylane_tui.store.state import Store
from tests.sandbox import LONG_RUN
from tests.shop import Shop

BAD = 500
CRM = """# @kind export
# @input source
import os

def run(source):
    for row in source.fetchall():
        with open("crm.txt", "a") as sent:
            sent.write(f"{row[0]},{row[1]}\\n")
        if os.path.exists("crm is down"):
            raise ValueError("midway")
"""
BELOW = {
    "files": ["load", "crm", "t", "below", "hook", "copy", "mirror", "report"],
    "t": ["t", "below", "hook", "copy"],
    "new": ["copy"],
}
"""The destinations that a node's rows reach."""


class Depot:
    """`files` feeds exports and the kept table `t`, whose new rows go to two more and to a second job."""

    def __init__(self, box, site, chance, has_python, checks_below):
        self.box = box
        self.chance = chance
        self.shop = shop = Shop(box)
        box.add("files", template="read_file", params={"path": {"path": "in/*.csv*", "only": "new"}})
        shop.remove("orders")
        self.checked = checked = "checked" if checks_below else "files"
        if checks_below:
            box.add(checked, "-- @input source\nFROM {{ source }}", inputs={"source": "files"})
        self.limit(100)
        box.add("t", "-- @input source\nFROM {{ source }}", inputs={"source": checked}, keep={"mode": "append"})
        shop.load(source=checked)
        shop.mirror(checked)
        shop.load("below", "below", "t.result_new", "shop")
        self.hook = shop.hook(site, "t.result_new", batch=2)
        box.export("report", checked, "out/{{ run_date }}.csv")
        if has_python:
            box.file("jobs/main/crm.py", CRM)
            box.add("crm", inputs={"source": checked})
        self.board = box.other("board")
        self.board.add("new", "-- @input t\nFROM {{ t }}", inputs={"t": "main/t.result_new"})
        self.board.add(
            "copy",
            template="write_table",
            inputs={"source": "new"},
            params={"table": {"connection": "db", "name": "copy"}},
        )
        self.stock = box.other("stock")
        self.stock.job_settings["schedule"] = {"cron": "0 6 * * *"}
        self.stock.add("level", "SELECT datediff('day', DATE '2026-01-01', {{ run_date }}) AS id, 1 AS amount")
        self.stock.add(
            "days",
            template="write_table",
            inputs={"source": "level"},
            params={"table": {"connection": "db", "name": "days"}},
        )
        (box.root / "in").mkdir()
        self.day = date(2026, 1, 1)
        self.files = {}
        self.days = set()
        self.optional = set()
        """The quarantined rows, once a history that had them is lost."""
        self.may_lose = Counter()
        self.may_double = Counter()
        self.has_python = has_python
        self.backup = None
        self.saved_databases = None
        self.is_behind = False
        self.trace = []

    def limit(self, most):
        self.box.add(
            self.checked, checks=[{"kind": "between", "field": "amount", "max": most, "on_fail": "quarantine"}]
        )

    def write(self, name):
        self.box.file(
            f"in/{name}.csv", "id,amount\n" + "".join(f"{id},{amount}\n" for id, amount in self.files[name].items())
        )

    def present(self):
        return [name for name in self.files if (self.box.root / f"in/{name}.csv").exists()]

    # What each destination has

    def table(self, name, file="warehouse.db"):
        exists = (
            self.shop.sql("SELECT 1 FROM sqlite_master WHERE name = ?", name, file=file)
            if (self.box.root / file).exists()
            else []
        )
        return self.shop.sql(f"SELECT id, amount FROM {name}", file=file) if exists else []

    def delivered(self):
        def pairs(lines):
            return [tuple(map(int, line.split(","))) for line in lines]

        root = self.box.root
        has_a_table = self.box.states()["t"].published
        found = {
            "load": self.table("fact"),
            "below": self.table("below", "shop.db"),
            "copy": self.table("copy"),
            "mirror": self.table("latest", "mirror.db"),
            "t": [tuple(row.values()) for row in self.box.rows("t")] if has_a_table else [],
            "hook": [(row["id"], row["amount"]) for row in self.hook.rows],
            "report": pairs(line for file in root.glob("out/*.csv") for line in file.read_text().splitlines()[1:]),
            "days": self.table("days"),
        }
        if self.has_python:
            found["crm"] = pairs((root / "crm.txt").read_text().split()) if (root / "crm.txt").exists() else []
        return {name: Counter(rows) for name, rows in found.items()}

    def check_nothing_is_doubled(self):
        for name, rows in self.delivered().items():
            doubled = {row: count - 1 for row, count in rows.items() if count > 1}
            assert sum(doubled.values()) <= self.may_double[name], (name, doubled)

    def check_nothing_is_lost(self):
        rows = {row for file in self.files.values() for row in file.items()} - self.optional
        for name, delivered in self.delivered().items():
            lost = ({(day, 1) for day in self.days} if name == "days" else rows) - delivered.keys()
            assert len(lost) <= self.may_lose[name], (name, lost)

    # Runs

    def run(self, box, *select, **request):
        """Runs a job, and takes one of each node's choices. Returns whether there is nothing left to do."""
        box.store = self.box.store
        try:
            run = box.run(*select, **{"date": self.day, **request})
        except InvalidProject as refusal:
            assert box is self.board and "main" in str(refusal)
            return False
        self.trace.append(f"run {run.id} {box.name} {select} {request}: {run.status}")
        for node, report in run.nodes.items():
            if report.error:
                self.trace.append(f"  {node}: {report.error}")
            self.choose(box, node, report.choices)
        self.check_nothing_is_doubled()
        return run.status == "success"

    def choose(self, box, node, choices):
        assert [choice.safe for choice in choices] == sorted((choice.safe for choice in choices), reverse=True)
        commands = [choice for choice in choices if choice.command]
        # Most of the time, the user mends what a safe step by hand says to.
        if not commands or (choices[0].effect.startswith("Mend") and self.chance.random() < 0.9):
            return
        choice = self.chance.choice(commands)
        self.trace.append(f"  chose {choice.command[-2:]}: {choice.effect}")
        with corrections.opened_log(box.job, box.project.environment(), box.store) as log:
            corrections.choose(log, *choice.command[-2:])
        if choice.safe:
            return
        answer = choice.command[-1].partition(":")[0]
        rows = max(map(int, re.findall(r"(\d+) (?:old |new )?rows?", choice.effect)), default=1000)
        for name in BELOW.get(choice.command[-2], [choice.command[-2]]):
            self.may_lose[name] += rows if answer in ("skip", "accept") else 0
            self.may_double[name] += rows if answer in ("again", "catch-up", "accept") else 0
        if answer == "accept" and "over it" in choice.effect:
            self.may_lose["report"] += 1000

    def settle(self, box, **request):
        assert any(self.run(box, **request) for _ in range(30)), "the choices lead nowhere"

    # What can happen

    def a_file_arrives(self):
        first = 10 * len(self.files)
        name = f"f{len(self.files):02}"
        self.files[name] = {
            first + n: self.chance.choice([10, 10, 10, BAD]) if n else 10 for n in range(self.chance.randint(2, 4))
        }
        self.write(name)

    def a_file_is_corrected(self):
        for name in self.chance.sample(self.present(), min(1, len(self.present()))):
            rows = self.files[name]
            id = self.chance.choice(list(rows)[1:])
            rows[id] = 11 + len(self.trace) % 80 if rows[id] != 11 + len(self.trace) % 80 else 99
            self.write(name)

    def a_loaded_file_is_copied_or_moved(self):
        self.settle_everything()
        for name in self.chance.sample(self.present(), min(1, len(self.present()))):
            file = self.box.root / f"in/{name}.csv"
            what = self.chance.choice(["copied", "zipped", "renamed", "archived"])
            self.trace.append(f"  {name} is {what}")
            if what == "zipped":
                file.with_name(f"{name} again.csv.gz").write_bytes(gzip.compress(file.read_bytes()))
            elif what == "copied":
                shutil.copy(file, file.with_stem(f"{name} (1)"))
            if what == "renamed":
                file.rename(file.with_stem(f"{name}_old"))
            else:  # a later correction would be undone by the copy, for an upsert
                file.unlink()

    def destinations_come_and_go(self):
        self.hook.status, self.hook.accepts = self.chance.choice([(200, None), (400, None), (200, 1)])
        flag = self.box.root / "crm is down"
        flag.touch() if self.chance.random() < 0.3 else flag.unlink(missing_ok=True)

    def the_job_runs(self):
        self.day += timedelta(self.chance.randint(0, 1))
        self.a_file_arrives()
        self.run(self.box, trigger=self.chance.choice(["manual", "schedule"]), requeue=self.chance.random() < 0.2)

    def a_part_runs(self):
        self.run(self.box, self.chance.choice(["+load", "load", "+hook", "t", "below", "mirror", "files"]))

    def the_other_jobs_run(self):
        self.run(self.board)
        day = self.day - timedelta(self.chance.randint(0, 2))
        first_attempt = self.chance.choice([None, 1])
        self.run(self.stock, date=day, trigger="schedule" if first_attempt else "manual", first_attempt=first_attempt)
        self.days.add((day - date(2026, 1, 1)).days)

    def a_run_is_killed(self):
        self.a_file_arrives()
        self.shop.die(self.chance.choice(["before", "after"]), self.chance.randint(1, 14), "--date", str(self.day))

    def the_table_is_rolled_back(self):
        table = self.box.store.progress("dev", "main").deliveries().tables.get("t")
        if table:
            with corrections.opened_log(self.box.job, self.box.project.environment(), self.box.store) as log:
                self.trace += rollback(log, self.chance.choice(table.versions).run)

    def a_backup_is_made(self):
        self.backup = self.box.root.parent / "state.zip"
        assert self.box.command("backup", self.backup).returncode == 0

    def rows_are_requeued(self):
        self.limit(BAD)
        self.run(self.box, requeue=True)
        self.limit(100)

    def the_databases_are_saved_or_restored(self):
        if self.saved_databases is None:
            self.saved_databases = {file: file.read_bytes() for file in self.box.root.glob("*.db")}, set(self.days)
            return
        contents, days = self.saved_databases
        for file, content in contents.items():
            file.write_bytes(content)
        self.days &= days
        self.saved_databases = None
        self.is_behind = True

    def state_is_lost(self):
        # Nobody could know what was delivered if both the history and the ledgers forgot it.
        if self.is_behind:
            self.settle_everything()
        self.saved_databases, self.is_behind = None, False
        # A file can't be asked, so the rows that were pending for it go with the history.
        had = self.delivered()
        self.may_lose["report"] += len(sum(had.values(), Counter()).keys() - had["report"].keys() - had["days"].keys())
        self.optional |= {row for file in self.files.values() for row in file.items() if row[1] == BAD}
        how = self.chance.choice(["cloned", "only the history", *(["restored"] if self.backup else [])])
        self.trace.append(f"  {how}")
        if how == "only the history":
            self.box.store.close()
            for file in self.box.store.folder.glob("history.*"):
                file.unlink()
        else:
            self.box.replace_state()
        if how == "restored":
            self.box.store.close()
            assert self.box.command("restore", self.backup).returncode == 0
        self.box.store = Store(self.box.root)

    def settle_everything(self):
        self.hook.status, self.hook.accepts = 200, None
        (self.box.root / "crm is down").unlink(missing_ok=True)
        self.settle(self.box)

    def catch_up(self):
        self.a_file_arrives()
        self.settle_everything()
        self.limit(BAD)
        self.settle(self.box, requeue=True)
        self.settle(self.board)


EVENTS = {
    Depot.the_job_runs: 6,
    Depot.a_file_arrives: 2,
    Depot.a_file_is_corrected: 3,
    Depot.a_loaded_file_is_copied_or_moved: 1,
    Depot.destinations_come_and_go: 2,
    Depot.a_part_runs: 2,
    Depot.the_other_jobs_run: 2,
    Depot.a_run_is_killed: 1,
    Depot.the_table_is_rolled_back: 2,
    Depot.a_backup_is_made: 1,
    Depot.state_is_lost: 1,
    Depot.rows_are_requeued: 1,
    Depot.the_databases_are_saved_or_restored: 3,
}


@pytest.mark.parametrize("seed", range(150 if LONG_RUN else 4))
def test_no_row_is_lost_or_doubled_but_by_a_choice_that_says_so(box, site, seed):
    chance = random.Random(seed)
    depot = Depot(box, site, chance, has_python=seed % 4 == 3, checks_below=seed % 3 == 2)
    try:
        depot.the_job_runs()
        for event in chance.choices(list(EVENTS), list(EVENTS.values()), k=14):
            depot.trace.append(event.__name__)
            event(depot)
        depot.catch_up()
        depot.check_nothing_is_lost()
    except (AssertionError, BadRequest):
        print(*depot.trace, depot.files, sep="\n")
        raise
