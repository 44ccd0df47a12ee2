"""The check `usual`."""

from datetime import date, timedelta

import pytest

from benchmarks.usual import SHAPES, mistakes
from querylane_tui.core.analysis.trends import trends
from querylane_tui.core.gates.usual_range import usual_range

MONDAY = date(2026, 1, 5)


@pytest.fixture
def night(box):
    def run(day, rows, on_fail="stop", **request):
        box.add("it", f"FROM range({rows})", checks=[{"kind": "usual", "on_fail": on_fail}])
        return box.run(date=MONDAY + timedelta(day), **request).nodes["it"].checks[0]

    return run


def test_it_learns_for_a_week_and_then_by_weekday(night):
    found = [night(day, (400 if day % 7 > 4 else 1000) + day * 7 % 20) for day in range(26)]
    assert all(check.passed for check in found)
    assert ["still learning" in check.detail for check in found[5:9]] == [True, True, False, False]
    saturday = night(26, 1000)
    assert saturday.stops and saturday.can_be_accepted
    assert saturday.detail.startswith("1,000, above the usual ") and saturday.detail.endswith(" of a Saturday")


@pytest.mark.parametrize("on_fail", ["stop", "warn"])
def test_failures_and_debug_runs_teach_it_nothing(night, on_fail):
    for day in range(7):
        night(day, 1000)
    assert not any(night(day, 500, on_fail).passed for day in range(7, 16))
    assert night(16, 500, debug=True, accept=True).passed
    assert (night(17, 500).passed, night(18, 1000).passed) == (False, True)


def test_an_accepted_level_holds_and_the_old_one_expires(box, night):
    for day in range(7):
        night(day, 1000)
    assert "accepted as the new level" in night(7, 3000, accept=True).detail
    assert all(night(day, 3000).passed for day in range(8, 12))
    assert not night(12, 1000).passed
    trend = trends(box.store.history.reports("dev", "main", "it"))["Usual (count(*))"]
    assert trend.usual_range == pytest.approx((2700, 3300))


def test_one_accepted_day_need_not_be_a_level(night):
    for day in range(7):
        night(day, 1000)
    night(7, 3000, accept=True)
    assert "back at the level before" in night(8, 1000).detail
    assert "within the usual" in night(9, 1000).detail


@pytest.mark.parametrize(
    "metric, detail",
    [
        ("x", "must be an aggregate"),
        ("max(nope)", "nope"),
        ("max('a')", "gives a number"),
        ("avg(NULL::INT)", "no value"),
    ],
)
def test_a_metric_that_cannot_be_measured_never_passes(box, metric, detail):
    box.add("it", "SELECT 1 AS x", checks=[{"kind": "usual", "metric": metric}])
    [check] = box.run().nodes["it"].checks
    assert check.stops and detail in check.detail


def test_a_metric_is_under_the_access_contract(box):
    box.add("it", "SELECT 1", checks=[{"kind": "usual", "metric": "(SELECT count(*) FROM 'a.csv')"}])
    assert "metric: " in box.problems()[0]


@pytest.mark.parametrize("value", [0.0, -5.0, 1e308, 1e-300])
def test_any_steady_value_is_usual(value):
    points = [(MONDAY + timedelta(day), value) for day in range(30)]
    assert value in usual_range(points, MONDAY + timedelta(30))


@pytest.mark.parametrize("shape", SHAPES[:3], ids=lambda shape: shape.name)
def test_false_alarms_are_rare_and_a_halving_is_caught(shape):
    _, settled = mistakes(shape, seeds=range(5))
    assert settled.false_alarms < settled.days / 100
    assert settled.misses == 0


def test_an_old_day_is_judged_by_the_level_of_its_time(night):
    for day in range(9):
        night(day, 1000)
    night(9, 3000, accept=True)
    for day in range(10, 14):
        night(day, 3000)
    assert all(night(day, 1000, again=True).passed for day in range(9))
    assert not night(8, 3000, again=True).passed
    assert night(14, 3000).passed
