import duckdb
import pytest

from querylane_tui.core.problems import InvalidProject


def night(box, *rows):
    box.add("rows", f"FROM (VALUES {', '.join(rows)}) AS t(day, shop, n)")
    return box.run().nodes["out"]


def test_only_the_partitions_that_have_rows_are_replaced(box, place):
    place.export("rows", "sales", partition_by=["day", "shop"], only_new=True)
    night(
        box,
        "(DATE '2026-01-01', 'a/b ..', 1)",
        "('2026-01-01', NULL, 2)",
        "('2026-01-02', 'c', 3)",
        "('2026-01-02', 'c', 4)",
    )
    assert night(box, "(DATE '2026-01-02', 'c', 5)").notes == ["Wrote 1 row to 1 partition of sales."]
    assert place.names() == [
        "sales/day=2026-01-01/shop=__HIVE_DEFAULT_PARTITION__/data.parquet",
        "sales/day=2026-01-01/shop=a%2Fb%20../data.parquet",
        "sales/day=2026-01-02/shop=c/data.parquet",
    ]
    reader = box.other("reader")
    reader.add("back", template="read_file", params={"path": {"connection": "drop", "path": "sales/**/*.parquet"}})
    reader.succeed()
    found = {(row["day"], row["shop"], row["n"]) for row in reader.rows("back")}
    assert found == {("2026-01-01", "a/b ..", 1), ("2026-01-01", None, 2), ("2026-01-02", "c", 5)}


def test_other_formats_keep_the_order_of_the_rows(box, folder):
    box.add("rows", "SELECT i % 2 AS odd, -i AS n FROM range(5) AS t(i)")
    folder.export("rows", "out", partition_by="odd", format="csv")
    box.succeed()
    assert folder.get("out/odd=0/data.csv") == b"n\n0\n-2\n-4\n"
    assert duckdb.sql(f"SELECT sum(odd) FROM '{folder.folder}/out/*/*.csv'").fetchall() == [(2,)]


def test_files_of_another_layout_stop_the_export(box, place):
    place.put("sales/_SUCCESS", "")
    place.export("rows", "sales", partition_by=["day"])
    assert night(box, "(1, 'a', 1)").status == "success"
    place.export("rows", "sales", partition_by=["shop"])
    assert "day=1/data.parquet isn't a file of these partitions" in night(box, "(1, 'a', 1)").error
    assert not any("shop=" in name for name in place.names())


@pytest.mark.parametrize(
    "keys, complaint",
    [(["shops"], "Did you mean 'shop'"), (["day", "shop", "n"], "leave at least one"), (["day"], "with a zone")],
)
def test_keys_that_cannot_serve(box, folder, keys, complaint):
    folder.export("rows", "sales", partition_by=keys)
    day = "now()" if keys == ["day"] else "1"
    assert complaint in night(box, f"({day}, 'a', 1)").error and folder.names() == []


def test_new_rows_alone_do_not_replace_a_partition_unasked(box, folder):
    box.add("rows", template="read_file", params={"path": {"path": "in/*.csv", "only": "new"}})
    box.file("in/1.csv", "day,n\n1,1\n")
    folder.export("rows", "sales", partition_by=["day"])
    with pytest.raises(InvalidProject, match="would drop its earlier ones"):
        box.run()
    folder.export("rows", "sales", partition_by=["day"], only_new=True)
    folder.put("sales", "a file in the way")
    assert box.run().status == "failed"
    (folder.folder / "sales").unlink()
    box.file("in/2.csv", "day,n\n2,2\n")
    box.succeed()
    assert folder.names() == ["sales/day=1/data.parquet", "sales/day=2/data.parquet"]


@pytest.mark.parametrize("format", ["csv", "jsonl"])
def test_folders_give_their_columns_back_in_every_format(box, place, format):
    box.add("rows", "FROM (VALUES (1, 'a/b+c', 7, 10), (2, NULL, 8, 11)) AS t(id, shop, day, zip)")
    place.export("rows", "out", partition_by=["shop", "day", "zip"], format=format)
    box.succeed()
    box.add(
        "back",
        template="read_file",
        params={"path": {"connection": "drop", "path": "out/**/data.*", "types": {"zip": "VARCHAR"}}},
    )
    place.read_node(f"out/*/day=7/*/*.{format}", "one_day", filename=True)
    box.succeed("back", "one_day")
    assert sorted(box.rows("back"), key=lambda row: row["id"]) == [
        {"id": 1, "shop": "a/b+c", "day": 7, "zip": "10"},
        {"id": 2, "shop": None, "day": 8, "zip": "11"},
    ]
    assert list(box.rows("one_day")[0]) == ["id", "shop", "zip", "filename"]
