"""Turns the one document that format 2 kept for each job into the records of the delivery log."""

import hashlib
import json
import secrets
import sqlite3
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

from querylane_tui.store.deliveries import UPGRADED
from querylane_tui.store.records import to_json

Document = dict[str, Any]


def convert_books(db: sqlite3.Connection) -> None:
    for environment, job, text in db.execute("SELECT environment, job, document FROM books").fetchall():
        query = "SELECT node, name, digest, batch FROM loaded_files WHERE environment = ? AND job = ? ORDER BY rowid"
        files = [tuple(row) for row in db.execute(query, (environment, job))]
        records = _Conversion(json.loads(text, parse_float=Decimal), files).records()
        db.executemany(
            "INSERT INTO delivery_log VALUES (?, ?, ?, ?, ?)",
            [(environment, job, kind, key, to_json(each)) for kind in records for key, each in records[kind].items()],
        )


class _Conversion:
    def __init__(self, books: Document, files: list[tuple[str, str, str, str]]) -> None:
        self._books = books
        self._accounts: Document = books.get("accounts", {})
        self._batches: Document = books.get("batches", {})
        self._tables: Document = books.get("tables", {})
        self._days: Document = books.get("days", {})
        self._forms: dict[str, list[list[str]]] = {}
        for _, name, digest, batch in files:
            self._forms.setdefault(name, []).append([name, digest, batch])
        for reading in books.get("readings", {}).values():
            for loaded in reading["advance"]["files"].values():
                for each in loaded:
                    self._forms.setdefault(each["name"], []).append([each["name"], each["digest"], UPGRADED])

    def records(self) -> dict[str, Document]:
        books = self._books
        batches = {id: self._batch(batch) for id, batch in self._batches.items()}
        deliveries = self._address(batches)
        unfinished = {day: UPGRADED for account in self._accounts.values() for day in account.get("completed", {})}
        job = {"days": self._days.get("", []), "unfinished": unfinished, "is_upgraded": books.get("is_upgraded", False)}
        return {
            "sources": books.get("feeds", {}),
            "reads": {node: self._read(node, each) for node, each in books.get("readings", {}).items()},
            "batches": batches,
            "destinations": {each["id"]: self._destination(name, each) for name, each in self._accounts.items()},
            "deliveries": deliveries,
            "quarantined": {each["id"]: each for each in map(_quarantined, books.get("held", []))},
            "tables": {node: self._table(node, table) for node, table in self._tables.items()},
            "job": {"": job},
        }

    def _batch(self, old: Document) -> Document:
        batch: Document = old | {"source": old["node"], "turn": old["run"], "destinations": [], "start": {}}
        batch["files"] = [self._forms[name][-1] for name in old.get("files", []) if name in self._forms]
        batch["origins"] = old.get("origin", [])
        batch["is_known"] = bool(batch["origins"])
        corrected = old.get("corrected", [])
        if "." in old["node"]:
            batch["lost_rows"] = old["rows"] if corrected or old.get("is_amendment") else 0
        else:
            earlier = (self._forms.get(name, [[name, ""]])[-2:][0] for name in (*corrected, *old.get("old_names", [])))
            batch["corrects"] = list(earlier)
        return batch

    def _address(self, batches: Document) -> Document:
        """Gives each batch its destinations, and returns the deliveries."""
        deliveries = {}

        def enter(destination: str, id: str, *, has_landed: bool) -> None:
            if id not in batches:
                return
            if destination not in batches[id]["destinations"]:
                batches[id]["destinations"].append(destination)
            if has_landed:
                deliveries[f"{destination} {id}"] = {"has_landed": True}

        owed = {(account["id"], id) for account in self._accounts.values() for id in account.get("owed", [])}
        for node, table in self._tables.items():
            in_force = _line(table)
            own = self._accounts.get(f"{node}:", {}).get("id", "")
            had = {(reader, id) for each in table["delivered"].values() for reader, ids in each.items() for id in ids}
            for version in table["versions"]:
                is_in_force = version["run"] in in_force
                for id in version["taken"]:
                    if (own, id) not in owed:
                        enter(own, id, has_landed=is_in_force)
                        deliveries.setdefault(f"{own} {id}", {"has_landed": False})
                for passed_on in version["passed_on"]:
                    id = passed_on["batch"]
                    batches[id] |= {"origins": passed_on["origins"], "rollback": "" if is_in_force else "redone"}
                    for reader in passed_on["takers"]:
                        enter(reader, id, has_landed=is_in_force and (reader, id) not in owed)
                    for reader, ids in passed_on["had"].items():
                        for earlier in ids:
                            batches[earlier] |= {"origins": passed_on["origins"], "rollback": "redone"}
                            enter(reader, earlier, has_landed=True)
            for origin, each in table["delivered"].items():
                for id in {id for ids in each.values() for id in ids}:
                    batches[id] |= {"origins": batches[id]["origins"] or [origin], "rollback": "undone"}
            for reader, id in had:
                enter(reader, id, has_landed=True)
        for destination, id in sorted(owed):
            enter(destination, id, has_landed=False)
        return deliveries

    def _read(self, node: str, old: Document) -> Document:
        files = {
            param: [{"file": [each["name"], each["digest"]], "stamp": each["stamp"]} for each in loaded]
            for param, loaded in old["advance"]["files"].items()
        }
        moved = {"source": old["feed"], "watermarks": old["advance"]["watermarks"], "files": files}
        return moved | {"node": node, "run": old["run"], "resets": old["resets"]}

    def _destination(self, name: str, old: Document) -> Document:
        calendar = self._calendar(old)
        table = self._tables.get(old["export"], {}) if old["is_kept_table"] else {}
        destination = {
            "id": old["id"],
            "name": name,
            "node": old["export"],
            "kind": old["kind"],
            "address": old["destination"],
            "is_kept_table": old["is_kept_table"],
            "sources": old["sources"],
            "has_rows": old["has_delivered"],
            "calendar": calendar,
            "files": old["filed"],
            "skipped_files": dict.fromkeys(table.get("absent_files", []), False),
            "account": old["id"],
            "token": old["token"],
            "writes": old["writes"],
            "unrecorded_run": old["may_have_next_rows"],
        }
        if old["lacks_earlier_rows"]:
            destination["gaps"] = {source.partition(".")[0]: {} for source in old["sources"]}
        if old["attempt"]:
            destination["begun"] = _begun(old["attempt"], calendar)
        return destination

    def _calendar(self, account: Document) -> Document:
        written = {}
        if account["last_success"]:
            day, digest = account["last_success"]
            written[day] = ["", _digest(digest)]
        written |= {day: [UPGRADED, _digest(digest)] for day, digest in account["completed"].items()}
        days = _merged(
            [*self._days.get(account["export"], []), *account["succeeded"], *([day, day] for day in written)]
        )
        calendar = {"days": days, "written": written, "valid_from": account["valid_from"]}
        if days and not account["sources"]:
            calendar["latest"] = days[-1][1]
        return calendar | {"day_offsets": account["day_offsets"]}

    def _table(self, node: str, old: Document) -> Document:
        account = self._accounts.get(f"{node}:")
        now = self._calendar(account) if account else {"days": []}
        by_run = {version["run"]: version for version in old["versions"]}
        dates = {version["date"] for version in old["versions"]}
        # The days from before the oldest version are those that no version brought.
        before = [day for day in _each_day(now["days"]) if day not in dates]
        versions = []
        for version in old["versions"]:
            line = [by_run[run] for run in _line(old | {"current": version["run"]})]
            days = _merged([[day, day] for day in (*before, *(each["date"] for each in line))])
            written = {each["date"]: ["", _digest(each["digest"])] for each in line if each["digest"]}
            calendar = now | {"days": days, "written": written, "valid_from": version["valid_from"], "latest": None}
            passed_on = [each["batch"] for each in version["passed_on"]]
            versions.append(version | {"passed_on": passed_on, "calendar": calendar})
        return old | {"versions": versions}


def _begun(old: Document, calendar: Document) -> Document:
    after = calendar | {"valid_from": old["valid_from"] or calendar["valid_from"]}
    if not old["batches"]:
        day = old["date"]
        after["days"] = _merged([*calendar["days"], [day, day]])
        after["written"] = calendar["written"] | {day: [UPGRADED, _digest(old["digest"])]}
    return old | {
        "address": old["destination"],
        "calendar": after,
        "file": [old["place"], old["batches"]] if old["place"] else None,
        "quarantined": [_quarantined(each) for each in old["held"]],
        "recorded_through": -1 if old["in_ledger"] else None,
    }


def _quarantined(old: Document) -> Document:
    origins = {"origins": old["origin"], "loaded_in": old["origin"]}
    return old | origins | {"id": secrets.token_hex(6), "destinations": old["accounts"]}


def _digest(old: str) -> str:
    if old.startswith("final "):
        return "any"
    if old == "unknown":
        return old
    return hashlib.blake2b(old.encode(), digest_size=8).hexdigest()


def _line(table: Document) -> list[int]:
    """Returns the run of the table's current version, and of those that it was built on."""
    parents = {version["run"]: version["parent"] for version in table["versions"]}
    line = []
    run = table["current"]
    while run in parents:
        line.append(run)
        run = parents[run]
    return line


def _each_day(days: list[list[str]]) -> list[str]:
    ordinals = [[date.fromisoformat(day).toordinal() for day in stretch] for stretch in days]
    return [str(date.fromordinal(number)) for first, last in ordinals for number in range(first, last + 1)]


def _merged(days: list[list[str]]) -> list[list[str]]:
    merged: list[list[str]] = []
    for first, last in sorted(days):
        if merged and date.fromisoformat(first) - date.fromisoformat(merged[-1][1]) <= timedelta(days=1):
            merged[-1][1] = max(last, merged[-1][1])
        else:
            merged.append([first, last])
    return merged
