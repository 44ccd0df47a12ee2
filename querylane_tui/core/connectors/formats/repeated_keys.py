"""A key that an object has twice. Parsers keep one of its values, so the others are given keys of their own."""

import json
from typing import Any

import msgspec

from querylane_tui.core.local.cursor import BATCH_ROWS, Cursor
from querylane_tui.core.problems import NodeError

_OBJECTS = "list_append(json_keys(plain, '$..*'), json_keys(plain))"
_HAS_A_REPEAT = f"len(list_filter({_OBJECTS}, lambda keys: len(keys) > 1 AND len(keys) > list_unique(keys))) > 0"
_KEYS_NAMED = 5


def rename_repeated_keys(cursor: Cursor, table: str) -> list[str]:
    """Renames the repeated keys of the documents in the table's column `plain`. Returns notes for the Log."""
    renamed: dict[str, str] = {}

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        taken = {key for key, _ in pairs}
        members: dict[str, Any] = {}
        repeats: dict[str, int] = {}
        for key, value in pairs:
            name = key
            if key in members and members[key] != value:
                while name in taken:
                    repeats[key] = repeats.get(key, 1) + 1
                    name = f"{key}_{repeats[key]}"
                taken.add(name)
                renamed.setdefault(key, name)
            members[name] = value
        return members

    parser = json.JSONDecoder(
        object_pairs_hook=without_repeats, parse_float=msgspec.Raw, parse_int=msgspec.Raw, parse_constant=msgspec.Raw
    )
    ids = [id for (id,) in cursor.run(f"SELECT rowid FROM {table} WHERE {_HAS_A_REPEAT}")]
    for start in range(0, len(ids), BATCH_ROWS):
        batch = json.dumps(ids[start : start + BATCH_ROWS])
        found = cursor.run(
            f"SELECT rowid, plain FROM {table} WHERE rowid IN (SELECT unnest(CAST(? AS BIGINT[])))", [batch]
        )
        try:
            mended = [{"id": id, "text": msgspec.json.encode(parser.decode(text)).decode()} for id, text in found]
        except ValueError as error:
            raise NodeError(f"An object has a key twice, in JSON that isn't valid: {error}") from None
        rows = """SELECT unnest(from_json(?, '[{"id": "BIGINT", "text": "VARCHAR"}]'), recursive := true)"""
        cursor.run(f"UPDATE {table} AS t SET plain = text FROM ({rows}) WHERE t.rowid = id", [json.dumps(mended)])
    return [
        f"An object has the key {key} twice, with different values. The second is in {name}."
        for key, name in list(renamed.items())[:_KEYS_NAMED]
    ]
