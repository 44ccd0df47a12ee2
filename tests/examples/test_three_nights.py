"""Each example through the real command, for three nights or more, of which one fails."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from python_calamine import CalamineWorkbook

from tests.sandbox import outcomes

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example(box, monkeypatch):
    def install(name, job, postgres=None, **variables):
        shutil.copytree(
            EXAMPLES / name, box.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".querylane", "out")
        )
        if postgres:
            postgres((box.root / "schema.sql").read_text())
            variables |= {
                f"PG{key.upper()}": postgres.settings[key] for key in ("host", "port", "database", "user", "password")
            }
        for key, value in variables.items():
            monkeypatch.setenv(key, str(value))
        assert box.command("validate", "--code-only").stdout == "No problems.\n"
        return lambda *options: box.store.history.run(
            json.loads(box.command("run", job, "--json", *options).stdout)["id"]
        )

    return install


def test_nightly_report(box, example, postgres, site):
    night = example("nightly-report", "report", postgres, CHAT_WEBHOOK=site.url)
    postgres(
        "INSERT INTO orders VALUES (1, '2027-01-01', 'beans', 20.50), (2, '2027-01-01', 'cups', 5), (3, '2027-01-02', 'beans', 1), (4, '2027-01-03', 'cups', 2)"
    )
    assert night("--date", "2027-01-02").status == "success"
    book = CalamineWorkbook.from_path(box.root / "out/report_20270102.xlsx")
    assert [book.get_sheet_by_name(name, load_merged_cells=False).to_python()[1] for name in book.sheet_names] == [
        ["beans", 1, 20.5],
        [1, date(2027, 1, 1), "beans", 20.5],
    ]

    (box.root / "out/report_20270103.xlsx").mkdir()
    assert (
        outcomes(night("--date", "2027-01-03")).items()
        >= {"summary_sheet": "failed", "orders_sheet": "skipped", "announce": "skipped"}.items()
    )

    assert night("--date", "2027-01-04").status == "success"
    assert [body["text"] for body in site.bodies] == [
        "The report of 2027-01-02 is ready: 2 orders",
        "The report of 2027-01-04 is ready: 1 orders",
    ]


def test_vendor_drop(box, example, postgres):
    night = example("vendor-drop", "load", postgres)
    lines = "SELECT delivery, shipped, sku, price FROM delivery_lines JOIN deliveries USING (delivery) ORDER BY 1, line"
    assert night().status == "success"
    loaded = postgres(lines)
    assert loaded[1:] == [
        ("0041", date(2027, 1, 3), "CUP-8", Decimal("38.50")),
        ("0042", date(2027, 1, 4), "CAFÉ-2", Decimal("1310.40")),
    ]
    quiet = night()
    assert (quiet.status, set(outcomes(quiet).values())) == ("success", {"skipped"})

    late = "delivery;shipped;line;sku;price\r\n0043;05.01.2027;1;TEA-3;{}\r\n0042;04.01.2027;1;CAFÉ-2;1.300,00\r\n"
    box.file("drop/vendor_20270106.csv", late.format("").encode("cp1252"))
    assert (night().status, postgres(lines)) == ("stopped", loaded)

    box.file("drop/vendor_20270106.csv", late.format("7,25").encode("cp1252"))
    assert night().nodes["files"].outputs["result"].rows == 2
    assert [row[3] for row in postgres(lines)] == [Decimal(price) for price in ("1250", "38.5", "1300", "7.25")]
    assert night().nodes["files"].status == "skipped"


def test_api_watch(example, sites):
    api, chat, payments = sites(), sites(), []

    def page(request):
        assert request.headers["authorization"] == "Bearer t0ken"
        since, start = datetime.fromisoformat(request.query["updated_after"]), int(request.query.get("cursor", 0))
        changed = [each for each in payments if datetime.fromisoformat(each["updated_at"]) > since]
        return {"data": changed[start : start + 2], "next": start + 2 if changed[start + 2 :] else None}

    def pay(*amounts):
        for amount in amounts:
            payments.append(
                {"id": len(payments), "amount": amount, "updated_at": f"2026-01-01T00:00:{len(payments):02}.5Z"}
            )

    api.answer = page
    night = example("api-watch", "watch", PAYMENTS_URL=api.url, PAYMENTS_TOKEN="t0ken", CHAT_WEBHOOK=chat.url)
    assert (night().status, chat.received) == ("success", [])
    pay(5, 2000.5, 7, 8, 1001)
    assert night().status == "success"

    pay(3000)
    chat.in_turn((500, b""), {})
    assert night().status == "failed"

    pay(1)
    assert night().nodes["payments"].outputs["result"].rows == 1
    assert night().nodes["payments"].outputs["result"].rows == 0
    assert [body["text"].split()[1] for body in chat.bodies] == ["1", "4", "5", "5"]
    assert chat.received[-1].headers["idempotency-key"] == chat.received[-2].headers["idempotency-key"]


def test_warehouse(box, example):
    night = example("warehouse", "shop")

    def deliver(day, amount, customers="1,NO\n2,DK\n"):
        box.file(f"drop/orders_2026-11-0{day}.csv", f"id,placed,customer_id,amount\n{day},2026-11-0{day},2,{amount}\n")
        box.file(f"drop/customers_2026-11-0{day}.csv", f"id,country\n{customers}")

    def backfill(last):
        done = box.command("run", "shop", "--date", f"2026-11-02..2026-11-0{last}", "--json")
        return [run["run_date"][-1] for run in json.loads(done.stdout) if run["status"] == "success"]

    def table(name):
        return json.loads(box.command("show", "shop", name, "--json").stdout)

    def revenue():
        return sorted((row["day"][-1], row["country"], row["revenue"]) for row in table("daily"))

    assert backfill(4) == ["2", "3", "4"]
    samples = [("2", "NO", 20.5), ("2", "SE", 8), ("3", "SE", 14.25), ("4", "DK", 31), ("4", "FI", 5.75)]
    assert revenue() == samples

    deliver(5, -50)
    assert night("--date", "2026-11-05").status == "stopped" and len(table("orders")) == 5
    deliver(6, 60)
    assert night("--date", "2026-11-06").status == "success"
    assert "Missing days of shop in dev: 2026-11-05" in box.command("history").stdout
    deliver(5, 50)
    deliver(7, 70)
    assert backfill(7) == ["5", "7"]
    week = [*samples, ("5", "DK", 50), ("6", "DK", 60), ("7", "DK", 70)]
    assert revenue() == week

    # These rows pass every check, and are wrong all the same.
    deliver(8, 8000, customers="2,US\n")
    customers = table("customers")
    wrong = night("--date", "2026-11-08")
    assert box.command("rollback", "shop", "--to", wrong.id - 1).returncode == 0
    assert (table("customers"), len(table("orders"))) == (customers, 8)
    deliver(8, 80)
    assert backfill(8) == ["8"]
    assert revenue() == [*week, ("8", "DK", 80)]
    assert [(row["id"], row["country"]) for row in table("customers") if row["valid_to"]] == [(2, "SE"), (3, "FI")]

    # The order of the 5th is sent again, with another amount.
    deliver(9, 0)
    box.file("drop/orders_2026-11-09.csv", "id,placed,customer_id,amount\n5,2026-11-05,2,1000\n")
    assert backfill(9) == ["9"]
    with closing(sqlite3.connect(box.root / "out/warehouse.sqlite")) as db:
        [(synced,)] = db.execute("SELECT sum(revenue) FROM daily")
    assert synced == sum(row["amount"] for row in table("orders")) == 1289.5
