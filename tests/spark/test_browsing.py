"""The Data grid, charts, suggestions and comparisons give on a cluster what they give here."""

import duckdb
import pytest

from querylane_tui.core.analysis.plotting import plot
from querylane_tui.core.analysis.trials import Trial
from querylane_tui.core.engines.arrangement import Arrangement
from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.models import Chart
from tests.clusters import on_cluster

ROWS = """SELECT n AS id, if(n % 7 = 0, NULL, n * 37 % 1009) AS size, ['paid', 'open', 'Ünïcode'][n % 3 + 1] AS status,
    CAST(n / 4 AS DECIMAL(9, 2)) AS amount, DATE '2026-01-01' + n::INT AS day, [n] AS list FROM range(1000) AS t(n)"""


@pytest.fixture
def boxes(box, far):
    for each in (box, far):
        duckdb.execute(f"COPY ({ROWS}) TO '{each.root}/a.parquet'")
        each.add(
            "it",
            '-- @kind source\n-- @param rows: file = "a.parquet"\nSELECT * FROM {{ rows }} ORDER BY id DESC',
            checks=[{"kind": "unique", "fields": ["id"]}],
        )
        each.succeed()
    return box, far


def on_both(boxes, work):
    found = []
    for box in boxes:
        with box.browse("it") as browser:
            found.append(work(browser))
    assert found[0] == found[1]
    return found[1]


@pytest.mark.parametrize(
    "arrangement",
    [
        Arrangement(),
        Arrangement(text="üNÏ"),
        Arrangement(condition="size > 500 -- big", sort=1),
        Arrangement(sort=3, descending=True),
        Arrangement(text="nowhere"),
    ],
    ids=str,
)
def test_pages_searches_statistics_and_exports(boxes, arrangement, tmp_path):
    def work(browser):
        browser.arrange(arrangement)
        starts = (0, 200, max(browser.rows - 30, 0), 5000)
        pages = [browser.page(range(start, start + 50), range(1, 9), 4) for start in starts]
        found = [
            browser.find(text, after)
            for text in ("2026-03-0", "[5", "nowhere")
            for after in (-1, max(browser.rows - 1, 0))
        ]
        browser.export(tmp_path / "out.csv")
        return browser.rows, pages, found, browser.statistics()[:5], (tmp_path / "out.csv").read_text()

    rows, pages, *_ = on_both(boxes, work)
    assert len(pages[0]) == min(rows, 50)


def test_rows_without_an_order_still_page_steadily(far):
    far.result_of("SELECT id FROM range(0, 20000, 1, 7) WHERE id % 3 > 0")
    with far.browse("it") as browser:
        pages = [browser.page(range(start, start + 3000), range(1)) for start in range(0, 15000, 3000)]
        assert [row for page in pages for row in page] == [row for batch in browser.texts() for row in batch]
        assert sorted(int(cell) for page in pages for (cell,) in page) == [n for n in range(20000) if n % 3]


def test_a_filter_is_held_to_the_access_contract(far):
    far.result_of("SELECT 1 AS id")
    with far.browse("it") as browser, pytest.raises(NodeError, match="isn't declared"):
        browser.arrange(Arrangement(condition="id IN (SELECT id FROM shop.secrets)"))


def test_charts(boxes):
    charts = [
        Chart(kind="histogram", x="amount"),
        *(Chart(kind=kind, x=x, y=["amount"]) for kind in ("line", "bar", "scatter") for x in ("day", "status", "id")),
    ]

    def work(browser):
        plots = [plot(browser.shown(), browser.rows, chart) for chart in charts]
        return [(each.bars, [sorted(points) for points in each.points], each.x_label(0)) for each in plots]

    assert all(bars or points[0] for bars, points, _ in on_both(boxes, work))


def test_suggestions_and_comparisons(boxes):
    said = []
    for box in boxes:
        changed = f"SELECT * REPLACE (if(id = 5, 'new', status) AS status) FROM ({ROWS}) WHERE id > 0 UNION ALL FROM ({ROWS}) WHERE id = 9"
        duckdb.execute(f"COPY ({changed}) TO '{box.root}/a.parquet'")
        box.run()
        said.append([box.command(command, "main", "it").stdout for command in ("suggest", "compare")])
    assert said[0] == said[1]
    assert "allowed_values" in said[1][0]
    assert "1 row changed" in said[1][1]


def test_a_connection_lists_its_tables(far, cluster, warehouse):
    on_cluster(far, cluster.url_with_tables, warehouse)
    cluster.sql("CREATE TABLE IF NOT EXISTS listed (id INT) USING parquet")
    assert "default.listed" in Trial(far.results).tables(far.project.environment().connections["lake"])


async def test_the_app_runs_browses_and_tries_a_check(opened, far):
    far.add("it", "SELECT id, concat('item ', CAST(id AS STRING)) AS name FROM range(250000) ORDER BY id")
    async with opened(far.root) as user:
        await user.run()
        await user.sees("item 0", "main on lake")
        await user.press("3", "end")
        await user.sees("item 249999", "row 250,000 of 250,000")
        await user.press("f", "=ITEM 77", "enter")
        await user.sees("row 78 of")
        await user.press("left", "s")
        await user.sees("id ▲")
        await user.press("s", "W", "=`id` < 2000", "enter")
        await user.sees("2,000 of 250,000 rows", "item 1999")
        await user.press("1", "c", "tab", "=name")
        await user.sees("Would pass now")


async def test_the_editor_completes_a_name_in_backticks_since_double_quotes_would_make_it_text(opened, far):
    far.add("orders", "SELECT 1 AS `order id`")
    far.succeed()
    far.add("it", "-- @input orders\nSELECT 'it\\'s' FROM {{ orders }}")
    async with opened(far.root) as user:
        await user.press("down", "2", "ctrl+end", "=WHERE orde")
        await user.sees("order id")
        await user.press("tab")
        assert user.editor.text.endswith("WHERE `order id`")
