from querylane_tui.core.analysis.trends import RUNS_SHOWN, trends


def test_a_failure_is_followed_back_past_the_runs_shown(box):
    checks = [{"kind": "max_rows", "rows": 2, "on_fail": "warn"}, {"kind": "min_rows", "rows": 1}]
    box.add("it", "-- @param n: number\nFROM range({{ n }})", params={"n": {"var": "n"}}, checks=checks)
    runs = [box.succeed(variables={"n": str(rows)}).id for rows in [3, 1, *range(3, 25)]]
    box.succeed(variables={"n": "1"}, debug=True)
    found = trends(box.store.history.reports("dev", "main", "it"))
    assert {title: trend.failing_since for title, trend in found.items()} == {
        "Rows in result": None,
        "Maximum rows (2)": runs[2],
        "Minimum rows (1)": None,
    }
    bars = {title: "".join(bar for bar, _ in trend.bars()) for title, trend in found.items()}
    assert list(bars.values()) == ["▁▂▂▃▄▄▅▅▆▇▇█", "█" * RUNS_SHOWN, "▁" * RUNS_SHOWN]
