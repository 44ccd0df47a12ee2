"""What each mode means, for rows of `id`, `part` and `v`, written as plainly as it can be."""

from collections import Counter

MODES = {
    "append": {"mode": "append"},
    "upsert": {"mode": "upsert", "key": ["id"]},
    "replace": {"mode": "replace", "by": ["part"]},
    "history": {"mode": "history", "key": ["id"]},
    "history with deletes": {"mode": "history", "key": ["id"], "deletes": True},
}


class Model:
    def __init__(self, mode, nights):
        self.rows = []
        for _, rows in nights:
            self.take(MODES[mode], rows)

    def take(self, settings, new):
        mode = settings["mode"]
        if mode == "history":
            self.take_changes(new, settings.get("deletes"))
            return
        if mode == "upsert":
            self.rows = [row for row in self.rows if row[0] not in {id for id, _, _ in new}]
        if mode == "replace":
            self.rows = [row for row in self.rows if row[1] not in {part for _, part, _ in new}]
        self.rows += new

    def take_changes(self, new, deletes):
        """Each row ends with whether it is current."""
        ids = {id for id, _, _ in new}
        for position, (*values, is_current) in enumerate(self.rows):
            if is_current and tuple(values) not in new and (deletes or values[0] in ids):
                self.rows[position] = (*values, False)
        self.rows += [(*row, True) for row in new if (*row, True) not in self.rows]

    def counted(self):
        return Counter(self.rows)


def random_rows(chance):
    ids = chance.sample(range(1, 12), chance.randint(1, 7))
    return [
        (id, chance.choice([1, 2, 3, None] if n else [1, 2]), chance.choice(["a", "A", None]))
        for n, id in enumerate(ids)
    ]


def as_csv(rows):
    return "id,part,v\n" + "".join(f"{id},{part or ''},{v or ''}\n" for id, part, v in rows)


def as_values(rows):
    """This is SQL that DuckDB and Spark both run."""
    listed = ", ".join(f"({id}, {part or 'NULL'}, {repr(v) if v else 'NULL'})" for id, part, v in rows)
    return f"SELECT id, part, CAST(v AS STRING) AS v FROM (VALUES {listed}) AS listed(id, part, v)"
