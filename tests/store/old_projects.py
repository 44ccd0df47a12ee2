"""The projects that scripts/make_old_state.py made with released versions."""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path


def unpack(box, format):
    box.store.close()
    for file in box.store.folder.glob("history.*"):
        file.unlink()
    with tarfile.open(Path(__file__).with_name(f"format-{format}.tar.xz")) as archive:
        archive.extractall(box.root, filter="data")


def sql(box, file, statement):
    with closing(sqlite3.connect(box.root / file)) as db, db:
        return [value for value, *_ in db.execute(statement)]


def answer(box, *arguments):
    return json.loads(box.command(*arguments, "--json").stdout)
