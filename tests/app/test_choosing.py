"""A node that stops for a decision asks in a dialog."""

import pytest


@pytest.fixture
def corrected(kept):
    """A kept table that has had a file, in which one row has been corrected since."""
    kept.from_files(mode="append")
    kept.night("id,n\n1,5\n2,6\n", name="a")
    kept.deliver("id,n\n1,5\n2,7\n", name="a")
    return kept


async def test_a_choice_is_taken_and_the_run_repeated(opened, corrected):
    async with opened() as user:
        await user.press("R")
        await user.sees("t needs a decision", "Takes the 1 old row out", "1. Replace", "safe")
        await user.press("down", "enter")
        await user.until(lambda: corrected.table() == [(1, 5), (2, 7)])


async def test_a_decision_can_be_put_off_and_opened_again(opened, corrected):
    async with opened() as user:
        await user.press("R")
        await user.sees("Decide later")
        await user.press("enter")
        await user.until(lambda: "Decide later" not in user.screen)
        assert corrected.table() == [(1, 5), (2, 6)]
        await user.press("exclamation_mark")
        await user.sees("t needs a decision")


async def test_the_key_finds_the_node_that_has_stopped(opened, box, corrected):
    box.run()
    async with opened() as user:
        await user.press("exclamation_mark")
        await user.sees("t needs a decision")
