from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from querylane_tui.core.project.schedule import Schedule


@pytest.mark.zones
@pytest.mark.parametrize(
    "rule, after, expected",
    [
        ({"cron": "15 8 * * 7"}, "2027-06-01T00:00Z", ["06-06 08:15-0400", "06-13 08:15-0400"]),
        ({"cron": "0 0 13 * fri"}, "2027-07-09T05:00Z", ["07-13 00:00-0400", "07-16 00:00-0400"]),
        ({"cron": "30 1 * * *"}, "2027-11-06T12:00Z", ["11-07 01:30-0400", "11-08 01:30-0500"]),
        ({"cron": "30 1 * * *"}, "2027-11-07T06:10Z", ["11-08 01:30-0500", "11-09 01:30-0500"]),
        ({"cron": "30 * * * *"}, "2027-11-07T05:00Z", ["11-07 01:30-0400", "11-07 01:30-0500"]),
        ({"cron": "30 2 * * *"}, "2027-03-13T12:00Z", ["03-14 03:00-0400", "03-15 02:30-0400"]),
        ({"cron": "@monthly"}, "2027-01-15T00:00Z", ["02-01 00:00-0500", "03-01 00:00-0500"]),
        ({"every": "15m"}, "2027-01-01T05:07Z", ["01-01 00:15-0500", "01-01 00:30-0500"]),
    ],
)
def test_firings(rule, after, expected):
    firings = Schedule(timezone="America/New_York", **rule).firings(datetime.fromisoformat(after), 2)
    assert [f"{each:%m-%d %H:%M%z}" for each in firings] == expected


@pytest.mark.zones
@given(
    st.sampled_from([{"cron": "30 1 * * *"}, {"cron": "30 2 * * *"}, {"cron": "*/20 * * * *"}, {"every": "7h"}]),
    st.sampled_from([datetime(2027, 11, 7, tzinfo=UTC), datetime(2027, 3, 14, tzinfo=UTC)]),
    st.integers(0, 700),
)
def test_around_a_change_of_clocks_firings_only_move_on_and_the_latest_is_found(rule, start, minutes):
    schedule, moment = Schedule(timezone="America/New_York", **rule), start + timedelta(minutes=minutes)
    firings = [each.timestamp() for each in schedule.firings(start - timedelta(hours=30), 150)]
    assert all(earlier < later for earlier, later in pairwise(firings))
    assert schedule.next_after(moment).timestamp() == min(each for each in firings if each > moment.timestamp())
    assert schedule.latest_by(moment).timestamp() == max(each for each in firings if each <= moment.timestamp())


@pytest.mark.zones
@pytest.mark.parametrize(
    "line, cause",
    [
        ('cron = "61 * * * *"', "Bad minute"),
        ('cron = "0 0 30 2 *"', "in '0 0 30 2 *'"),
        ('cron = "* * * * * *"', "five fields"),
        ('every = "0s"', "isn't a duration"),
        ('timezone = "Europe/Pariss"\nevery = "1h"', "Did you mean 'Europe/Paris'?"),
        ('timezone = "../../etc/passwd"\nevery = "1h"', "Unknown time zone"),
        ('environment = "prod"\nevery = "1h"', "Unknown environment"),
    ],
)
def test_a_bad_schedule_is_refused_with_its_line(box, line, cause):
    box.file("jobs/main/job.toml", f"[schedule]\nenabled = true\n{line}")
    [problem] = box.problems()
    assert problem.startswith("jobs/main/job.toml:3: ") and cause in problem


@pytest.mark.parametrize("every, words", [("1h", "Every hour"), ("15m", "Every 15 minutes")])
def test_an_interval_in_words(every, words):
    assert Schedule(every=every).in_words() == words
