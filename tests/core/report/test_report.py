"""The HTML report, as text and in a browser."""

import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

from querylane_tui.core.report.gathering import gather
from querylane_tui.core.report.rendering import MOST_BYTES, render
from querylane_tui.core.sql.quoting import identifier, literal
from tests.sandbox import column, require

NASTY = '"><img src=x onerror=alert(1)>{{ 7*7 }}</style>\x1b'
MEASURING = """<iframe src="report.html" width="375" height="600" onload="
const page = this.contentDocument.documentElement;
document.title = `overflow ${page.scrollWidth - page.clientWidth} first ${page.querySelector('h1').innerText}`"></iframe>"""


class Page(HTMLParser):
    def __init__(self, box, job=None, run=None, with_rows=True):
        super().__init__()
        self.html = render(gather(box.project, box.store, job, run, None), box.project, with_rows=with_rows).decode()
        self.tags = set()
        self.links = []
        self.text = ""
        self.feed(self.html.partition("</style>")[2])
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def stopped(box):
    box.add(
        "a",
        f"{column(1, 2)};\n-- @message\nSELECT 'info' AS level, 'for alice' AS message",
        checks=[{"kind": "unique", "fields": ["x"], "hint": "Ask the vendor."}, {"kind": "usual", "metric": "max(x)"}],
        columns={"X": "The order's number"},
    )
    box.add("b", "-- @input a\nFROM {{ a }}")
    box.succeed()
    box.add("a", f"{column(4711, 4711)};\n-- @message\nSELECT 'info' AS level, 'for alice' AS message")
    return box.run()


def test_the_verdict_comes_first_and_then_the_evidence(box, stopped):
    page = Page(box, "main")
    assert page.text.startswith("main was stopped by a check a: Unique (x): 2 rows sharing a value")
    assert all(words in page.text for words in ("Hint: Ask the vendor.", "4711", "The order's number", "for alice"))
    assert {"svg", "table"} <= page.tags and all(link.startswith("#") for link in page.links)
    assert Page(box).text.startswith("test: 1 of 1 job needs attention")


def test_a_past_run_is_shown_as_it_was(box, stopped):
    page = Page(box, run=1)
    assert page.text.startswith("Run 1 of main succeeded") and "4711" not in page.text
    assert box.command("report", "--run", 9, "-o", "r.html").returncode == 2


def test_no_rows_leaves_out_every_value(box, stopped):
    other = box.other("other")
    other.add("a", "SELECT CAST('bob' || '@example.com' AS INT)")
    other.run()
    assert "bob@" in Page(box).text
    page = Page(box, with_rows=False)
    assert "2 rows sharing a value" in page.text
    assert not re.search("4,?711|alice|bob", page.html)


def test_text_stays_text_and_secrets_stay_out(box):
    box.add(
        "a",
        f"-- @description s3cret-pass\nSELECT {literal(NASTY)} AS {identifier(NASTY)}, 's3cret-pass' AS p FROM range(2)",
        checks=[{"kind": "unique", "fields": ["p"], "hint": NASTY[:-1]}],
        columns={"p": NASTY[:-1]},
    )
    box.run()
    box.configure(
        name=NASTY[:-1], environments={"prod": {"connections": {"db": {"type": "postgres", "password": "s3cret-pass"}}}}
    )
    page = Page(box)
    assert "img" not in page.tags and NASTY[:-1] in page.text
    assert "s3cret" not in page.html and "\x1b" not in page.html


def test_a_huge_project_gives_a_page_under_the_limit(box):
    wide = ", ".join(f"repeat('<', 5000) AS c{number}" for number in range(40))
    checks = [{"kind": "unique", "fields": [f"c{number}"], "on_fail": "warn"} for number in range(3)]
    box.add("a", f"SELECT {wide} FROM range(9)", checks=checks)
    box.succeed()
    page = gather(box.project, box.store, None, None, None)
    page.jobs[0].nodes *= 2000
    html = render(page, box.project, with_rows=True)
    assert 100_000 < len(html) <= MOST_BYTES and b"are left out" in html


def test_it_fits_a_phone_and_prints(box, stopped, tmp_path):
    browser = [require(shutil.which("chromium"), "Chromium"), "--headless", "--disable-gpu", "--no-first-run"]
    browser += ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    browser += ["--allow-file-access-from-files", f"--user-data-dir={tmp_path}/browser"]
    if os.geteuid() == 0:
        browser.append("--no-sandbox")
    box.add(
        "wide",
        f"SELECT {', '.join(f'repeat(chr(88), 300) AS c{n}' for n in range(12))} FROM range(2)",
        checks=[{"kind": "unique", "fields": [f"c{n}" for n in range(12)], "on_fail": "warn", "hint": "x" * 300}],
    )
    box.run("wide")
    (tmp_path / "report.html").write_text(Page(box).html)
    (tmp_path / "phone.html").write_text(MEASURING)

    def browse(*arguments):
        return subprocess.run([*browser, *arguments], capture_output=True, text=True, timeout=120, cwd=tmp_path).stdout

    assert "<title>overflow 0 first test: 1 of 1 job" in browse("--dump-dom", (tmp_path / "phone.html").as_uri())
    browse("--print-to-pdf=report.pdf", (tmp_path / "report.html").as_uri())
    assert len(re.findall(rb"/Type /Page\b", (tmp_path / "report.pdf").read_bytes())) in range(1, 7)
