"""The decision to write, skip or stop, as a table of cases."""

from datetime import date

import pytest
from msgspec.structs import replace

from querylane_tui.core.connectors.journal import Difference, Offer, TableFacts
from querylane_tui.core.delivery.choices import Commands
from querylane_tui.core.delivery.decide import (
    Answers,
    Case,
    about_the_batches,
    about_the_rows,
    decide,
    doubted_batches,
    short_digest,
)
from querylane_tui.core.delivery.keys import WriteKey
from querylane_tui.core.delivery.model import RunFlags, Write, Writer
from querylane_tui.store.deliveries import ANY_ROWS, NO_ROWS, Asked, Batch, Calendar, Destination, Written

DAY, LATER = date(2026, 1, 1), date(2026, 1, 2)
SAME = short_digest(Offer(2, lambda: "rows"))
APPEND = {"kind": "append", "table": "t"}
REQUEST = {"kind": "request"}
UPSERT = {"kind": "upsert", "table": "t"}
REPLACE = {"kind": "whole", "table": "t"}
DATED_FILE = {"kind": "whole", "is_dated": True}
DEFAULT = APPEND | {"lacks_a_mode": True}
AGAIN = Answers(is_again=True)


def batch(**fields):
    plain = {"id": "b", "source": "s", "kind": "read", "run": 2, "turn": 2, "date": DAY, "variables": {}}
    return Batch(**{**plain, "result": "", "outputs": [], "tables": {}, "rows": 2, **fields})


def write(*filed, corrected=(), had=None, **fields):
    new = batch(**fields)
    return Write(batches=(*filed, new), settles=(new,), corrected=corrected, had=had, file="f")


def had(attempt, digest, day=DAY):
    return {"calendar": Calendar(days=[(day, day)], written={day: Written(attempt, digest)})}


def verdict(
    writer,
    *,
    digest="rows",
    has=None,
    attempt="now",
    rows=2,
    present=5,
    exists=True,
    shares=True,
    others=0,
    missing=1,
    changed=0,
    **case,
):
    """Returns the action, or the answers that the question takes."""
    writer = Writer(name="n:", node="n", **writer)
    destination = Destination(id="d", name="n:", node="n", kind=writer.kind, address="", **(has or {}))
    case = Case(writer=writer, destination=destination, commands=Commands("j", "e"), key=WriteKey(DAY, attempt), **case)
    table = TableFacts(
        name="t",
        exists=exists,
        is_empty=lambda: not present,
        count=lambda: present,
        has_some_of_the_rows=lambda: shares,
        difference=lambda: Difference(missing, others),
        count_overwritten=lambda: changed,
    )
    decision = decide(about_the_batches(case), case.answers)
    if decision.action == "write":
        decision = decide(
            about_the_rows(case, Offer(rows, lambda: digest, table if writer.table else None)), case.answers
        )
    if decision.question:
        return {option.answer for option in decision.question.options} - {None}
    return decision.action


EITHER = {"skip", "again"}
OLD = (batch(id="old"),)
CASES = {
    "a first write": (APPEND, {}, "write"),
    "a second try with the same rows": (APPEND, {"has": had("now", SAME)}, "skip"),
    "the same for a request": (REQUEST, {"has": had("now", SAME)}, "skip"),
    "a second try with other rows": (APPEND, {"has": had("now", "other")}, EITHER),
    "other rows for a request": (REQUEST, {"has": had("now", "other")}, EITHER),
    "other rows for an upsert": (UPSERT, {"has": had("now", "other")}, "write"),
    "a second try after none": (APPEND, {"has": had("now", NO_ROWS)}, "write"),
    "a second try without rows": (APPEND, {"has": had("now", "other"), "rows": 0}, "write"),
    "a try that the user has settled": (APPEND, {"has": had("now", ANY_ROWS)}, "skip"),
    "a second try with --again": (APPEND, {"has": had("now", SAME), "answers": AGAIN}, "write"),
    "a new attempt": (APPEND, {"has": had("before", SAME)}, "write"),
    "a partial run with the same rows": (APPEND, {"has": had("before", SAME), "flags": RunFlags(is_partial=True)}, "skip"),
    "a partial run with other rows": (APPEND, {"has": had("before", "other"), "flags": RunFlags(is_partial=True)}, "write"),
    "a day that it has had": (APPEND, {"has": had("before", SAME), "attempt": ""}, "skip"),
    "a day whose rows are forgotten": (APPEND, {"has": {"calendar": Calendar(days=[(DAY, DAY)])}, "attempt": ""}, EITHER),
    "another day": (APPEND, {"has": had("before", SAME, LATER), "attempt": ""}, "write"),
    "a table that was dropped": (APPEND, {"has": had("now", SAME), "exists": False}, "write"),
    "a loaded day of a backfill": (UPSERT | {"loads_by_date": True}, {"has": had("", SAME), "flags": RunFlags(backfill_until=DAY)}, "skip"),
    "that day for a whole table": (REPLACE, {"has": had("", SAME), "flags": RunFlags(backfill_until=DAY)}, "write"),
    "its unfinished day": (UPSERT | {"loads_by_date": True}, {"has": had("", SAME), "flags": RunFlags(backfill_until=DAY), "is_unfinished": True}, "write"),
    "a backfill with --again": (UPSERT | {"loads_by_date": True}, {"has": had("", SAME), "flags": RunFlags(backfill_until=DAY), "answers": AGAIN}, "write"),
    "a day that a history has passed": (UPSERT, {"is_too_late": True}, "skip"),
    "a request after lost state": (REQUEST, {"has": {"doubted_since": 1}}, EITHER),
    "no mode, and the same rows": (DEFAULT, {"has": had("before", SAME)}, "skip"),
    "no mode, and some of them": (DEFAULT, {"has": had("before", "other")}, {"again"}),
    "no mode, and none of them": (DEFAULT, {"has": had("before", "other"), "shares": False}, "write"),
    "no mode, and none of the last": (DEFAULT, {"has": had("before", "other"), "shares_last_input": lambda: False}, "write"),
    "no mode, and an emptied table": (DEFAULT, {"has": had("before", SAME), "present": 0}, "write"),
    "no mode, by date": (DEFAULT | {"loads_by_date": True}, {"has": had("before", SAME, LATER)}, "write"),
    "a batch": (APPEND, {"write": write(), "has": had("now", SAME)}, "write"),
    "from the start, with some rows there": (APPEND, {"write": write(from_start=True)}, "write_missing"),
    "from the start, with others there": (APPEND, {"write": write(from_start=True), "others": 1}, {"add", *EITHER}),
    "from the start, with none there": (APPEND, {"write": write(from_start=True), "shares": False, "others": 1}, "write"),
    "from the start, once more": (APPEND, {"write": write(from_start=True), "shares": False, "others": 1, "has": {"has_rows": True}}, {"add", *EITHER}),
    "from the start, to an empty table": (APPEND, {"write": write(from_start=True), "present": 0}, "write"),
    "from the start, to a new request": (REQUEST, {"write": write(from_start=True)}, "write"),
    "from the start, to an old request": (REQUEST, {"write": write(from_start=True), "has": {"has_rows": True}}, EITHER),
    "from the start, after another job": (REQUEST, {"write": write(from_start=True), "former_job": "old"}, EITHER),
    "no rows from the start": (REQUEST, {"write": write(from_start=True, rows=0), "has": {"has_rows": True}}, "write"),
    "an unrecorded run": (APPEND, {"write": write(), "has": {"unrecorded_run": 0}, "others": 1}, {"add", *EITHER}),
    "the same for a request, which can't be looked at": (REQUEST, {"write": write(), "has": {"unrecorded_run": 0}}, EITHER),
    "a file that has grown": (APPEND, {"write": write(corrected=("a",), had=OLD), "difference": Difference(1, 0)}, "write_missing"),
    "a corrected file": (APPEND, {"write": write(corrected=("a",), had=OLD), "difference": Difference(1, 1)}, {"add", *EITHER}),
    "one whose rows can be found": (APPEND, {"write": write(corrected=("a",), had=OLD), "difference": Difference(1, 1), "can_replace_rows": True}, {"replace", "add", *EITHER}),
    "one whose old form is lost": (APPEND, {"write": write(corrected=("a",))}, EITHER),
    "one for an upsert": (UPSERT, {"write": write(corrected=("a",))}, "write"),
    "one of a lost history": (APPEND, {"write": write(doubted_by=("d",)), "others": 1}, {"add", *EITHER}),
    "the same for a request too": (REQUEST, {"write": write(doubted_by=("d",))}, EITHER),
    "rows that a table has replaced": (REQUEST, {"write": write(lost_rows=1)}, {"add", "skip"}),
    "a table's day that it has had": (APPEND, {"write": write(opens_its_day=True), "has": had("", SAME), "missing": 0}, "skip"),
    "that day with a row more": (APPEND, {"write": write(opens_its_day=True), "has": had("", SAME)}, {"add", *EITHER}),
    "requeued rows that it has had": (APPEND, {"write": write(requeued="r"), "has": {"calendar": Calendar(requeued=["r"])}}, "skip"),
    "other requeued rows": (APPEND, {"write": write(requeued="q"), "has": {"calendar": Calendar(requeued=["r"])}}, "write"),
    "requeued rows for groups": ({"kind": "groups", "table": "t"}, {"write": write(kind="requeued")}, {"skip"}),
    "a file that it doesn't know": (DATED_FILE, {"write": write(), "existing_file": "f.csv"}, {"accept", "skip"}),
    "no rows for that file": (DATED_FILE, {"write": write(rows=0), "existing_file": "f.csv"}, "skip"),
    "a reset of that file": (DATED_FILE, {"write": write(), "existing_file": "f.csv", "flags": RunFlags(reset=frozenset("n"))}, "write"),
    "a file that it knows": (DATED_FILE, {"write": write(), "existing_file": "f.csv", "has": {"files": {"f": ()}}}, "write"),
    "rows twice in a file": (DATED_FILE, {"write": write(*OLD, from_start=True)}, EITHER),
    "an empty source": (REPLACE, {"rows": 0, "empty_source": "s"}, {"accept"}),
    "one that would close every key": (UPSERT | {"closes_keys": True}, {"rows": 0, "empty_source": "s"}, {"accept"}),
    "one that harms nothing": (UPSERT, {"rows": 0, "empty_source": "s"}, "write"),
    "one beside another with rows": (REPLACE, {"empty_source": "s"}, "write"),
    "a table that would shrink after a loss": (REPLACE, {"has": {"doubted_since": 1}}, {"accept"}),
    "one that wouldn't": (REPLACE, {"has": {"doubted_since": 1}, "present": 2}, "write"),
    "one that had other days": (UPSERT, {"missing_days": [(DAY, DAY)]}, {"accept"}),
    "an earlier day": (UPSERT | {"loads_by_date": True}, {"has": {"calendar": Calendar(latest=LATER)}, "changed": 1}, EITHER),
    "the latest day again": (UPSERT | {"loads_by_date": True}, {"has": {"calendar": Calendar(latest=DAY)}, "changed": 1}, "write"),
    "an earlier day that changes nothing": (UPSERT | {"loads_by_date": True}, {"has": {"calendar": Calendar(latest=LATER)}}, "write"),
    "an earlier file, with newest": (UPSERT | {"newest": "at"}, {"write": write(dates=(DAY, DAY)), "has": {"calendar": Calendar(latest=LATER)}, "changed": 1}, "write"),
}  # fmt: skip


@pytest.mark.parametrize("writer, facts, expected", CASES.values(), ids=CASES)
def test_each_case(writer, facts, expected):
    assert verdict(writer, **facts) == expected


def question_about(a_write):
    writer = Writer(name="n:", node="n", **APPEND)
    destination = Destination(id="d", name="n:", node="n", kind="append", address="")
    return next(
        about_the_batches(
            Case(writer=writer, destination=destination, commands=Commands("j", "e"), key=WriteKey(DAY), write=a_write)
        )
    )


@pytest.mark.parametrize(
    "answer, rows, expected",
    [("skip", 2, "skip"), ("skip", 1, EITHER), ("again", 1, "write"), ("add", 2, EITHER), ("", 2, EITHER)],
)
def test_an_answer_holds_only_for_what_it_was_given_for(answer, rows, expected):
    corrected = write(corrected=("a",))
    asked = Asked(node="n", run=1, answers=["skip", "again", "add"], rows=rows, answer=answer)
    answers = Answers({question_about(corrected).key: asked}, accepted_run=1)
    assert verdict(APPEND, write=corrected, answers=answers) == expected
    assert verdict(APPEND, write=write(corrected=("a",), id="another"), answers=answers) == EITHER


def test_a_ledger_limits_the_doubt_to_what_it_has_had():
    destination = Destination(id="d", name="n:", node="n", kind="request", address="", doubted_since=2)
    known, pending, new = batch(id="k", is_known=True), batch(id="p", run=1), batch(id="n")
    assert doubted_batches(destination, [pending, known, new, replace(known, rows=0)]) == [pending, known]
    assert doubted_batches(destination, [pending, new]) == [pending, new]


@pytest.mark.parametrize("attempt", ["", "upgraded"])
def test_a_partial_run_asks_where_an_earlier_release_may_have_written_its_rows(attempt):
    partial = RunFlags(is_partial=True)
    assert verdict(APPEND, digest="rows +7", has=had(attempt, SAME), flags=partial) == EITHER
    assert verdict(APPEND, has=had(attempt, SAME), flags=partial) == "skip"
    assert verdict(APPEND, digest="others +7", has=had(attempt, SAME), flags=partial) == "write"
