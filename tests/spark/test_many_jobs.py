"""Jobs on one cluster read each other, and `usual` measures there."""

import pytest

from tests.core.jobs.test_new_rows import Pair


@pytest.mark.parametrize("mode, expected", [("append", [(1, 1), (2, 5)]), ("upsert", [(2, 5)]), ("replace", [(2, 5)])])
def test_new_rows_cross_jobs(far, mode, expected):
    up = far.other("up")
    up.job_settings["engine"] = "lake"
    pair = Pair(far, mode, up)
    pair.night((1, 1), (2, 1))
    pair.read()
    pair.night((1, 1), (2, 5), *([(2, 1)] if mode == "replace" else []))
    assert pair.read() == expected
