"""A file's rows are all read as they are, or the node names what is in doubt."""

import bz2
import gzip
import io
import lzma
import zipfile

import duckdb
import pytest
import xlsxwriter

from querylane_tui.core.connectors.formats import archives, tables
from querylane_tui.core.connectors.formats.records import records_in

CSV = b"id,name\n1,a\n2,b\n"
ROWS = [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]
PACKERS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": archives.zstd.compress}


def zipped(files):
    saved = io.BytesIO()
    with zipfile.ZipFile(saved, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return saved.getvalue()


def sheet(box, rows, formats=()):
    with xlsxwriter.Workbook(box.root / "a.xlsx") as book:
        page = book.add_worksheet()
        styles = [book.add_format({"num_format": each}) for each in formats]
        for number, row in enumerate(rows):
            for column, cell in enumerate(row):
                page.write(number, column, cell, styles[column] if styles and number else None)
    return box.load("a.xlsx")


@pytest.mark.parametrize(
    "content, setting",
    [
        ("1.5e+00,2.0e+00\n3.5e+00,4.0e+00\n5.5e+00,6.0e+00\n", "`header`"),
        (".5,.25\n.75,.5\n", "`header`"),
        ("A-4711\n", "`header`"),
        ("Scan of sample 4,Second shift, May 4 2026\nnm,level\n400.0,0.5\n401.0,0.6\n", "`skip`"),
        ("Readings, May\nnm,level\n400.0,0.5\n401.0,0.6\n", "`skip`"),
        ("Assets,,\n,Current,\n,Cash,Bank,Note\n,,10,20\n,,30,40\n", "`skip`"),
        ("id,note,amount\n1,ok,10\n2,call\nback,20\n3,ok,30\n", "short_rows"),
        ("item,price\na,$15.990\nb,$990\n", "`decimal`"),
        ("a,b,c\n1,2,3\n4,5", "ends in the middle"),
    ],
)
def test_a_file_in_doubt_names_its_setting(box, content, setting):
    assert setting in box.load("a.csv", content).error


@pytest.mark.parametrize(
    "name, content, settings, rows",
    [
        ("a.csv", "a;b;c; \n1;2;3; \n7;8;9", {}, 2),
        ("a.csv", "Owner,B. Holder,Main\n\n======\nid,text,v\n1,fee,4.50\n2,pay,8.00\n", {}, 2),
        ("a.csv", "id,note,amount\n1,ok,10\n2,call\n3,back\n4,ok,30\n", {}, 4),
        ("a.csv", "id,note,amount\n1,ok,10\n2,call\nback,20\n", {"short_rows": "fill"}, 3),
        ("a.csv", "id,amount\n1,unknown\n2,5\n3,6\n", {}, 3),
        ("a.csv", "id,q1\n", {}, 0),
        ("a.csv", "", {}, 0),
        ("a.parquet", "", {}, 0),
        ("a.jsonl", '[\n{"id": 1},\n{"id": 2}\n]\n', {}, 2),
        ("a.jsonl", '[{"id": 1}, {"id": 2}]\n', {}, 2),
        ("a.jsonl", "[1, 2, 3]\n[4]\n", {}, 2),
        ("a.jsonl", '{"id": 1}\r{"id": 2}\r', {}, 2),
    ],
)
def test_an_ordinary_file_is_read(box, name, content, settings, rows):
    assert len(box.read(name, content, **settings)) == rows


def test_notes_beside_a_sheets_first_rows_hide_none_of_them(box):
    notes = [["Prices"], ["are"], ["net", "of", "tax"], [], []]
    table = [["id", "amount"], [1, 10], [2, 20], [3, 30], [4, 40]]
    report = sheet(box, [[*row, None, *note] for row, note in zip(table, notes, strict=True)])
    assert "`skip`" in report.error if report.error else [row["id"] for row in box.rows("it")] == [1, 2, 3, 4]


def test_a_code_is_the_text_that_excel_shows(box):
    sheet(box, [["a", "b", "c", "d"], [42, 42, 123456, 42]], ['"INV-"0000', r"00\-00", "0000", '0 "kg"'])
    assert box.rows("it") == [{"a": "INV-0042", "b": "00-42", "c": "123456", "d": 42}]


@pytest.mark.parametrize("encoding", ["cp850", "mac-roman"])
def test_another_western_encoding_is_named(box, encoding):
    names = ["Müller", "Jürgen", "Köln", "Françoise", "Düsseldorf", "Größe", "Besançon", "Hélène", "Zürich"]
    content = "\n".join(["name", *names, ""]).encode(encoding)
    assert f'"{encoding}"' in box.load("a.csv", content).error
    assert [row["name"] for row in box.read("a.csv", encoding=encoding)] == names


@pytest.mark.parametrize(
    "content, records",
    [(b"a\nb", 2), (b"a\r\n\r\nb\r\n", 2), (b'a,"x\n\ny"\n"""",b\n', 2), (b"a\rb\r", 2), (b'""\n', 1), (b"", 0)],
)
@pytest.mark.parametrize("chunk", [1, 2, 100])
def test_records_are_counted_wherever_a_chunk_ends(tmp_path, monkeypatch, content, records, chunk):
    monkeypatch.setattr("querylane_tui.core.connectors.formats.records._CHUNK", chunk)
    (tmp_path / "a").write_bytes(content)
    assert records_in(tmp_path / "a", lambda: None) == records


def test_rows_that_duckdb_misses_are_read_another_way(box, monkeypatch):
    texts = tables.SheetTable._texts

    def lossy(self, run):
        return texts(self, run) if run[0].tidied else f"(FROM {texts(self, run)} LIMIT 1)"

    monkeypatch.setattr(tables.SheetTable, "_texts", lossy)
    assert box.read("a.csv", CSV) == ROWS


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_compressed_file_is_whole_or_fails(box, suffix):
    packed = PACKERS[suffix](CSV[:12]) + PACKERS[suffix](CSV[12:])
    assert box.read(f"a.csv.{suffix}", packed) == ROWS
    assert "cut short" in box.load(f"a.csv.{suffix}", packed[:-6]).error


def test_a_zip_gives_its_one_data_file_or_those_that_are_named(box, tmp_path):
    assert (
        box.read("a.zip", zipped({"d/a.csv": CSV, "README.txt": "x", "__MACOSX/d/._a.csv": "x", "a.pdf": ""})) == ROWS
    )
    several = zipped({"a.csv": CSV, "b.csv": b"id,name\n3,c\n", "c.json": "[]"})
    assert "Set `member`" in box.load("a.zip", several).error
    rows = box.read("a.zip", several, member="*.csv", filename=True)
    assert [(row["id"], row["filename"]) for row in rows] == [
        (1, "a.zip/a.csv"),
        (2, "a.zip/a.csv"),
        (3, "a.zip/b.csv"),
    ]
    duckdb.execute(f"COPY (SELECT 1 AS id) TO '{tmp_path}/a.parquet'")
    assert box.read("a.zip", zipped({"a.parquet": (tmp_path / "a.parquet").read_bytes()})) == [{"id": 1}]


@pytest.mark.parametrize(
    "content, complaint",
    [
        (zipped({"../a.csv": CSV}), "leads out of it"),
        (zipped({"inner.zip": zipped({"a.csv": CSV})}), "another archive"),
        (zipped({"a.csv": CSV})[:-30], "cut short"),
        (zipped({}), "has no file"),
    ],
    ids=["dots", "nested", "cut", "empty"],
)
def test_a_bad_zip_is_refused(box, content, complaint):
    assert complaint in box.load("a.zip", content).error and not (box.root.parent / "a.csv").exists()


@pytest.mark.parametrize("name", ["a.zip", "a.csv.xz"])
def test_an_archive_that_would_fill_the_disk_is_refused(box, monkeypatch, name):
    monkeypatch.setattr(archives, "ALWAYS_UNPACKED_BYTES", 1000)
    content = b"0\n" * 2_000_000
    packed = zipped({"a.csv": content}) if name == "a.zip" else lzma.compress(content)
    assert "unpacks to more than" in box.load(name, packed).error


def test_a_zip_of_a_loaded_file_is_not_loaded_again(box, kept):
    kept.from_files(suffix="*", mode="append")
    box.file("in/a.csv", CSV), box.succeed()
    box.file("in/b.zip", zipped({"b.csv": CSV})), box.file("in/c.csv.xz", lzma.compress(CSV)), box.succeed()
    assert len(kept.table()) == 2


def test_a_download_may_be_a_zip(box, site):
    site.in_turn((200, zipped({"a.csv": CSV}), {"Content-Type": "application/zip"}))
    box.add("it", template="read_http", params={"request": {"url": site.url}})
    assert box.succeed() and box.rows("it") == ROWS


def test_an_opendocument_sheet_is_read(box):
    names = ("office", "table", "text")
    spaces = " ".join(f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in names)
    text = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'.format
    number = '<table:table-cell office:value-type="float" office:value="{}"/>'.format
    rows = [text("id") + text("name"), number(1) + text("a"), number(2) + text("b")]
    table = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    body = f'<office:body><office:spreadsheet><table:table table:name="S">{table}</table:table></office:spreadsheet></office:body>'
    parts = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest/>",
        "content.xml": f"<office:document-content {spaces}>{body}</office:document-content>",
    }
    assert box.read("a.ods", zipped(parts)) == ROWS


@pytest.mark.parametrize("name", ["out.xls", "out.ods", "out.csv.bz2", "out.zip"])
def test_a_format_that_is_only_read_is_not_written(box, name):
    box.add("rows", "SELECT 1 AS id")
    box.export("out", "rows", name)
    assert "isn't clear" in box.problems()[0]


def test_wildcards_pass_over_a_writers_own_folders(place):
    for name in ("day=1/a", "_temporary/0/day=1/a", ".staging/a", "_day=2/a"):
        place.put(f"lake/{name}.csv", "id\n1\n")
    place.put("lake/quiet.csv", "")
    for path, rows in [("lake/**/*.csv", 2), ("lake/_temporary/**/*.csv", 1)]:
        place.read_node(path)
        assert place.box.succeed().nodes["rows"].outputs["result"].rows == rows


def test_a_delta_table_is_not_read_as_files(place, tmp_path):
    duckdb.execute(f"COPY (SELECT 1 AS id) TO '{tmp_path}/a.parquet'")
    place.put("lake/t/day=1/a.parquet", (tmp_path / "a.parquet").read_bytes())
    place.put("lake/t/_delta_log/0.json", "{}")
    for path in ("lake/**/*.parquet", "lake/t/day=1/*.parquet"):
        place.read_node(path)
        assert "lake/t/ is a Delta table" in place.box.run().nodes["rows"].error


def test_a_members_suffix_matches_in_capitals_too(box):
    rows = box.read("a.zip", zipped({"jan.csv": b"id\n1\n", "FEB.CSV": b"id\n2\n"}), member="*.csv")
    assert sorted(row["id"] for row in rows) == [1, 2]


def test_a_member_without_a_suffix_may_be_the_data(box):
    assert "Set `member`" in box.load("a.zip", zipped({"000000_0": CSV, "schema.csv": b"name\nid\n"})).error
    assert box.read("a.zip", zipped({"a.csv": CSV, "_SUCCESS": "", "LICENSE": "x"})) == ROWS


@pytest.mark.parametrize("name", ["WBS", "Outline Number", "icd9_code"])
def test_dotted_codes_stay_apart(box, name):
    assert box.read("a.csv", f"{name},n\n1.9,1\n1.10,2\n") == [{name: "1.9", "n": 1}, {name: "1.10", "n": 2}]


@pytest.mark.parametrize("name, read", [("tag_ids", "101,205"), ("tagIds", "101,205"), ("bids", 101205)])
def test_a_list_of_ids_is_not_one_number(box, name, read):
    assert box.read("a.csv", f'n,{name}\n1,"101,205"\n2,"101,205,310"\n')[0][name] == read


def test_the_margins_of_pandas_and_of_rollup_are_no_records(box):
    assert len(box.read("a.csv", "rep,amount\na,10\nb,20.5\nAll,30.5\n")) == 2
    assert len(box.read("a.csv", "rep,amount\na,10\nb,20.5\nAll,7\n")) == 3
    rollup = "region,rep,amount\nE,a,10\nE,b,20\nE,,30\nW,c,5\nW,d,7\nW,,12\n,,42\n"
    assert "add up to a multiple of its last row" in box.load("a.csv", rollup).error


def test_a_narrow_space_before_pm_and_an_accounting_zero_are_read(box):
    rows = box.read("a.csv", 'at,amount\n12/31/2026 1:05:00\u202fPM," $1,200.00 "\n1/2/2027 1:05:00 AM, $-   \n')
    assert [(row["at"], row["amount"]) for row in rows] == [("2026-12-31T13:05:00", 1200), ("2027-01-02T01:05:00", 0)]
