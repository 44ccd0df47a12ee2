from hypothesis import given
from hypothesis import strategies as st

from querylane_tui.core.sql.paths import parse_path

KEYS = st.text(st.characters(exclude_characters=".[]"), min_size=1, max_size=4)


def spelled(path):
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")


@given(st.lists(KEYS | st.integers(0, 10**8), min_size=1, max_size=8))
def test_a_path_reads_back_as_its_steps(steps):
    assert parse_path(spelled(steps)) == tuple(steps)


@given(st.text("a.[]12- \n٣", max_size=10))
def test_other_text_is_refused_and_never_read_in_part(text):
    try:
        assert spelled(parse_path(text)) == text
    except ValueError as refusal:
        assert "isn't a path" in str(refusal)
