"""A trace finds just the rows that a row was made from, through every kind of query."""

import random

import duckdb
import pytest

from tests.core.trace.tracing import ids, trace

A = "SELECT * FROM (VALUES (1, 7, 10, [1, 2]), (2, 7, 20, [3]), (3, 8, 30, []), (4, NULL, 40, NULL), (5, 9, 10, [2])) t(id, k, v, l)"
B = "SELECT * FROM (VALUES (11, 7, 'x'), (12, 8, 'y'), (13, 8, 'y'), (14, 6, 'z'), (15, NULL, 'n')) t(id, k, name)"

CASES = {
    "projection": ("SELECT v * 2 AS w FROM {a}", "w = 20", [1, 5], None),
    "filter": ("SELECT v FROM {a} WHERE id > 1", "v = 10", [5], None),
    "star": ("SELECT * EXCLUDE (id) FROM {a}", "k IS NULL", [4], None),
    "limit": ("SELECT k FROM {a} WHERE k > 7 ORDER BY v DESC LIMIT 1", "true", [3], None),
    "limit by a hidden key": ("SELECT k FROM {a} ORDER BY id DESC LIMIT 4", "k = 7", [2], None),
    "count of a limit": ("SELECT count(*) AS n FROM (SELECT v FROM {a} ORDER BY -id LIMIT 1)", "true", [5], None),
    "limit of groups": (
        "SELECT min(v) AS m FROM {a} GROUP BY k ORDER BY count(*) DESC, 1 LIMIT 1",
        "true",
        [1, 2],
        None,
    ),
    "distinct on a hidden key": ("SELECT DISTINCT ON (k) k FROM {a} ORDER BY k, v DESC", "k = 7", [2], None),
    "distinct": ("SELECT DISTINCT k FROM {a}", "k = 7", [1, 2], None),
    "one name twice": ("SELECT x.id, y.id FROM {a} x JOIN {b} y USING (k)", "id_1 = 12", [3], [12]),
    "inner": ("SELECT v, name FROM {a} JOIN {b} USING (k)", "v = 30", [3], [12, 13]),
    "left": ("SELECT v, name FROM {a} x LEFT JOIN {b} y ON x.k = y.k", "v = 40", [4], []),
    "right": ("SELECT v, name FROM {a} x RIGHT JOIN {b} y ON x.k = y.k", "name = 'z'", [], [14]),
    "full": ("SELECT k, v FROM {a} FULL JOIN {b} USING (k)", "k IN (6, 9)", [5], [14]),
    "cross": ("SELECT v, name FROM {a}, {b}", "v = 20 AND name = 'x'", [2], [11]),
    "semi": ("SELECT * FROM {a} SEMI JOIN {b} USING (k)", "id = 3", [3], [12, 13]),
    "anti": ("SELECT * FROM {a} ANTI JOIN {b} USING (k)", "id = 5", [5], []),
    "asof": ("SELECT x.id, name FROM {a} x ASOF JOIN (FROM {b} WHERE id <> 13) y ON x.k >= y.k", "id = 5", [5], [12]),
    "self": ("SELECT x.id FROM {a} x JOIN {a} y ON x.id = y.id + 1", "id = 3", [2, 3], None),
    "group": ("SELECT k, sum(v) AS s FROM {a} GROUP BY k", "s = 30", [1, 2, 3], None),
    "null group": ("SELECT k, count(*) AS n FROM {a} GROUP BY 1", "k IS NULL", [4], None),
    "hidden key": ("SELECT max(id) AS m FROM {a} GROUP BY k HAVING count(*) > 1", "true", [1, 2], None),
    "alias key": (
        "SELECT id % 2 AS odd, odd + 1 AS next, sum(v) AS s FROM {a} WHERE next > 0 GROUP BY odd",
        "odd = 0",
        [2, 4],
        None,
    ),
    "group by all": ("SELECT k + 1 AS j, sum(v) AS s, s * 2 AS t FROM {a} GROUP BY ALL", "j = 8", [1, 2], None),
    "whole": ("SELECT avg(v) AS m FROM {a} WHERE id < 3", "true", [1, 2], None),
    "of nothing": ("SELECT count(*) AS n FROM {a} WHERE id < 0", "true", [], None),
    "rollup detail": ("SELECT k, v, count(*) AS n FROM {a} GROUP BY ROLLUP (k, v)", "k = 7 AND v = 20", [2], None),
    "rollup subtotal": (
        "SELECT k, v, count(*) AS n FROM {a} GROUP BY ROLLUP (k, v)",
        "k = 7 AND v IS NULL",
        [1, 2],
        None,
    ),
    "rollup total": ("SELECT k, count(*) AS n FROM {a} GROUP BY ROLLUP (k)", "n = 5", [1, 2, 3, 4, 5], None),
    "union": ("SELECT k FROM {a} UNION SELECT k * 1.0 FROM {b}", "k = 7", [1, 2], [11]),
    "by name": ("SELECT k, v FROM {a} UNION ALL BY NAME SELECT name, k FROM {b}", "name = 'x'", [], [11]),
    "all": ("SELECT id FROM {a} WHERE k >= ALL (SELECT k FROM {b} WHERE id < 13)", "id = 5", [5], [11, 12]),
    "intersect": ("SELECT k FROM {a} INTERSECT SELECT k FROM {b}", "k = 8", [3], [12, 13]),
    "except": ("SELECT k FROM {a} EXCEPT SELECT k FROM {b}", "true", [5], []),
    "window": ("SELECT id, sum(v) OVER (PARTITION BY k) AS s FROM {a}", "id = 1", [1, 2], None),
    "two windows": (
        "SELECT id, count(*) OVER (PARTITION BY k) AS m, count(*) OVER w AS n FROM {a} WINDOW w AS (PARTITION BY v)",
        "id = 1",
        [1, 2, 5],
        None,
    ),
    "qualify": ("FROM {a} QUALIFY row_number() OVER (PARTITION BY k ORDER BY v DESC) = 1", "k = 7", [1, 2], None),
    "window of groups": (
        "SELECT k, v, sum(count(*)) OVER (PARTITION BY v) AS n FROM {a} GROUP BY k, v",
        "k = 9",
        [1, 5],
        None,
    ),
    "ctes": (
        "WITH c AS (SELECT k, sum(v) AS s FROM {a} GROUP BY k), d(j) AS (SELECT k FROM c WHERE s > 10) SELECT name FROM d JOIN {b} ON j = k",
        "name = 'x'",
        [1, 2],
        [11],
    ),
    "hidden cte": ("WITH c AS (FROM {a}) FROM (WITH c AS (SELECT id + 1 AS id FROM c) FROM c)", "id = 2", [1], None),
    "subqueries": (
        "SELECT s FROM (SELECT k, sum(v) AS s FROM {a} GROUP BY k) JOIN (FROM {b}) USING (k) WHERE name = 'x'",
        "true",
        [1, 2],
        [11],
    ),
    "unnest": ("SELECT unnest(l) AS n FROM {a}", "n = 2", [1, 5], None),
    "unnest in from": ("SELECT n, count(*) AS c FROM {a}, unnest(l) u(n) GROUP BY n", "n = 3", [2], None),
    "in": ("SELECT id FROM {a} WHERE k IN (SELECT k FROM {b}) AND v > 0", "id = 1", [1], [11]),
    "not exists": ("SELECT id FROM {a} x WHERE NOT EXISTS (FROM {b} y WHERE x.k = y.k)", "id = 5", [5], []),
    "scalar": ("SELECT id, (SELECT max(id) FROM {b} WHERE k = 8) AS m FROM {a}", "id = 1", [1], [12, 13]),
    "macros": ("SELECT twice(k) AS j, total(v) AS s FROM {a} GROUP BY ALL", "j = 14", [1, 2], None),
    "aggregating macro": ("SELECT total(v) AS s FROM {a} WHERE k = 7", "true", [1, 2], None),
    "time of the load": ("SELECT id, now() AS at FROM {a}", "id = 2", [2], None),
}


def add(box, name, query):
    inputs = "".join(f"-- @input {each}\n" for each in "ab" if f"{{{each}}}" in query)
    box.add(name, inputs + query.format(a="{{ a }}", b="{{ b }}"))


@pytest.fixture
def tables(box):
    box.add("a", A), box.add("b", B)
    box.file("macros/twice.sql", "CREATE MACRO twice(x) AS 2 * x;")
    box.file("macros/total.sql", "CREATE MACRO total(x) AS sum(x);")


@pytest.mark.parametrize("query, where, of_a, of_b", CASES.values(), ids=CASES)
def test_upward_and_back(box, tables, query, where, of_a, of_b):
    add(box, "it", query)
    box.succeed()
    found = trace(box, "it", where)
    assert all(not each.why for each in found.values()), [each.why for each in found.values()]
    assert (ids(found["main/a"]), ids(found["main/b"]) if of_b is not None else None) == (of_a, of_b)
    for id in of_a[:1]:
        below = trace(box, "a", f"id = {id}", is_upward=False)["main/it"]
        assert not below.why and any(row in below.every_row for row in found["main/it"].every_row)


@pytest.mark.parametrize(
    "query, why",
    [
        ("SELECT id FROM {a} WHERE random() < 2", "random()"),
        ("SELECT id FROM {a} WHERE current_date > '2020-01-01'", "current_date"),
        ("SELECT 1 AS id WHERE EXISTS (FROM {a} WHERE v > 0) OR false", "subquery"),
        ("SELECT n AS id FROM range(3) r(n), LATERAL (FROM {a} WHERE id = n)", "lateral"),
        ("WITH RECURSIVE r AS (SELECT id FROM {a} UNION SELECT id - 1 FROM r WHERE id > 0) FROM r", "recursive"),
        ("SELECT k AS id FROM (UNPIVOT (SELECT k, v FROM {a}) ON v)", "PIVOT"),
    ],
)
def test_what_cannot_be_followed_says_so_for_all_above(box, tables, query, why):
    box.add("top", A)
    box.add("a", "-- @input top\nFROM {{ top }}")
    add(box, "it", query)
    box.succeed()
    found = trace(box, "it", "true")
    assert why in found["main/a"].why and found["main/top"].why and found["main/a"].rows == 0


def test_a_sum_of_floats_is_found_whatever_its_last_digits(box):
    box.add("a", "SELECT range AS id, range % 3 AS k, sqrt(range)::DOUBLE AS v FROM range(400_000)")
    add(box, "it", "WITH c AS (SELECT k, sum(v) AS s FROM {a} GROUP BY k) SELECT k, s / 7 AS s FROM c")
    box.succeed()
    found = trace(box, "it", "k = 1")["main/a"]
    assert (found.rows, found.why) == (133_333, "")


def random_query(rng):
    """Each step keeps the columns id, k and v. None of them gives a row for the lack of others."""
    steps = [
        "SELECT id, k % 3 AS k, v + 1 AS v FROM {}",
        "FROM {} WHERE v % 4 > 0",
        "SELECT DISTINCT id % 5 AS id, k, v % 2 AS v FROM {}",
        "SELECT x.id, y.k, x.v + y.v AS v FROM {} x JOIN {{b}} y ON x.k = y.id",
        "SELECT * FROM {} x SEMI JOIN {{b}} y ON x.k = y.k",
        "FROM {} UNION FROM {{b}}",
        "FROM {} INTERSECT FROM {{a}}",
        "SELECT id, unnest([k, k + 1]) AS k, v FROM {}",
    ]
    last_steps = [
        "SELECT min(id) AS id, k, sum(v) AS v FROM {} GROUP BY k",
        "SELECT id, k, rank() OVER (PARTITION BY k ORDER BY v) AS v FROM {}",
        "SELECT x.id, y.k, x.v FROM {} x LEFT JOIN {{b}} y ON x.k = y.id",
        *steps,
    ]
    ctes = []
    source = "{a}"
    for number, step in enumerate(rng.choices(steps, k=rng.randint(0, 3))):
        source = f"({step.format(source)})"
        if rng.random() < 0.5:
            ctes.append(f"c{number} AS {source}")
            source = f"c{number}"
    return (f"WITH {', '.join(ctes)} " if ctes else "") + rng.choice(last_steps).format(source)


@pytest.mark.parametrize("seed", range(8))
def test_the_node_gives_the_row_from_the_traced_rows_alone(box, seed):
    rng = random.Random(seed)
    for name in "ab":
        rows = ", ".join(f"({id}, {rng.choice([0, 1, 2, 3, 'NULL'])}, {rng.randint(0, 9)})" for id in range(1, 13))
        box.add(name, f"FROM (VALUES (0, 0, 1), {rows}) t(id, k, v)")
    queries = {f"q{number}": random_query(rng) for number in range(6)}
    for name, query in queries.items():
        add(box, name, query)
    box.succeed()
    for name, query in queries.items():
        for row in rng.sample(box.rows(name), min(2, len(box.rows(name)))):
            found = trace(
                box,
                name,
                " AND ".join(
                    f"{key} IS NOT DISTINCT FROM {'NULL' if each is None else each}" for key, each in row.items()
                ),
            )
            assert not any(each.why for each in found.values()), query
            with duckdb.connect() as db:
                for table in "ab":
                    db.execute(f"CREATE TABLE {table} (id INTEGER, k INTEGER, v INTEGER)")
                    for each in found[f"main/{table}"].every_row if f"main/{table}" in found else ():
                        db.execute(f"INSERT INTO {table} VALUES (?, ?, ?)", list(each.values()))
                assert tuple(row.values()) in db.execute(query.format(a="a", b="b")).fetchall(), query
