"""Whether a file's last value looks like the start of one, beside the others of its column."""

import re
from collections.abc import Sequence

_SIGNS = r"[-+−]?[$€£]?-?"
_GROUPERS = ".,'’ \u00a0\u202f"
WITH_CENTS = re.compile(rf"{_SIGNS}\d+(?:(?:,\d\d)*[{_GROUPERS}]\d{{3}})*[.,]\d\d")
_START_OF_AN_AMOUNT = re.compile(rf"{_SIGNS}(?:\d[\d{_GROUPERS}]*)?")
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[./-]\d\d?[./-]\d{4}")


def is_cut(last: str, others: Sequence[str], *, had_cents: bool) -> bool:
    """`had_cents` speaks for earlier deliveries. One other row is too few to say that a value may not be empty."""
    is_a_habit = len(others) >= 2
    if (is_a_habit or (had_cents and last)) and all(map(WITH_CENTS.fullmatch, others)):
        # Among decimal commas, `1.20` is the start of `1.200,50`.
        marks = {each[-3] for each in others} or ".,"
        is_whole = WITH_CENTS.fullmatch(last) and last[-3] in marks
        return bool(_START_OF_AN_AMOUNT.fullmatch(last)) and not is_whole
    if not (others and all(map(_DATE.match, others))):
        return False
    if not last:
        return is_a_habit
    # The fraction of a second is often written without its last zeros, or not at all.
    forms = [_form_of(re.sub(r"(?<=:\d\d)\.\d+", "", each)) for each in (last, *others)]
    return all(form != forms[0] and form.startswith(forms[0]) for form in forms[1:])


def _form_of(value: str) -> str:
    """A day, a month or an hour may have one digit or two. A year, minutes and seconds have all theirs."""
    form = re.sub(r"\d", "9", re.sub(r"(?i)[AP](?=M?$)", "A", value))
    return form if form.startswith("9999-") else re.sub(r"(?<![9:])99?(?=[./:-])", "9", form)
