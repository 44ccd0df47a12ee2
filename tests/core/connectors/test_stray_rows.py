"""Rows below the header that are no records are never read as data, and records are never taken for them."""

import pytest

from tests.core.connectors.test_workbooks import workbook

HEADER = "id,name,amount\n"
BODY = "1,Ann,5\n2,Bo,7\n3,Cy,9\n"
ROWS = [
    {"id": 1, "name": "Ann", "amount": 5},
    {"id": 2, "name": "Bo", "amount": 7},
    {"id": 3, "name": "Cy", "amount": 9},
]


@pytest.mark.parametrize(
    "content",
    [
        HEADER + "--,----,------\n" + BODY,
        HEADER + BODY + "==========\n",
        HEADER + BODY + "\x1a",
        HEADER + "1,Ann,5\n" + HEADER + "2,Bo,7\n3,Cy,9\n",
        "\ufeff" + HEADER + "1,Ann,5\n\ufeff" + HEADER + "2,Bo,7\n3,Cy,9\n",
        HEADER + BODY + HEADER,
    ],
    ids=["a rule above", "a rule below", "ctrl-z", "joined", "joined with marks", "joined to an empty one"],
)
def test_a_rule_or_the_header_is_left_out_and_counted(box, content):
    report = box.load("a.csv", content)
    assert box.rows("it") == ROWS
    assert any("Left out 1 row of a.csv" in note for note in report.notes)


@pytest.mark.parametrize(
    "content, line",
    [
        (HEADER + BODY + "(3 rows)\n", 5),
        (HEADER + BODY + "(3 rows)", 5),
        (HEADER + BODY + "\nSource: the tills\nPrinted on Monday\n", 6),
        (HEADER + BODY + "Connection was lost,,\n", 5),
        (HEADER + BODY + "TRAILER,,3\n", 5),
        (HEADER + ",,EUR\n" + BODY, 2),
    ],
)
def test_a_note_asks_and_both_answers_work(box, content, line):
    error = box.load("a.csv", content).error
    assert f"a.csv:{line}:" in error and "`notes`" in error
    assert box.read("a.csv", notes="leave_out") == ROWS
    assert len(box.read("a.csv", content.rstrip() + "\n", notes="keep")) > 3


@pytest.mark.parametrize(
    "content, settings, rows",
    [
        (HEADER + BODY + "4\n", {}, 4),
        (HEADER + BODY + "-,-,-\n", {}, 4),
        (HEADER + BODY + "\n4,Di,1\n", {}, 4),
        (HEADER + "1,Ann,5\nsee below\n2,Bo,7\n3,Cy,9\n", {}, 4),
        ("name,city\nAnn,Oslo\nBo,Bergen\nCy\n", {}, 3),
        ("a,b\nNA,NA\n1,2\n3,4\n5,6\n", {"null": ["NA"]}, 4),
        ("tag\nred\ntag\n---\n", {}, 3),
        (HEADER + BODY + "4,name,amount\n", {}, 4),
    ],
)
def test_records_that_look_odd_stay(box, content, settings, rows):
    assert len(box.read("a.csv", content, **settings)) == rows


def test_the_end_of_a_report_is_no_name(box):
    assert "`notes`" in box.load("a.csv", "name,amount\nAnn,5\nBo,6\nEnd of report\n").error


def test_a_sheet_has_notes_too(box):
    workbook(box, Data=[list(ROWS[0]), *(list(row.values()) for row in ROWS), [], ["Source: the tills"]])
    assert "a.xlsx:6:" in box.load("a.xlsx").error
    assert box.read("a.xlsx", notes="leave_out") == ROWS


@pytest.mark.parametrize("rows", ["a,5\nb,7\nTotal,13\n", "a,5\nb,0\nTotal,6\n"])
def test_a_total_that_is_not_the_sum_asks(box, rows):
    assert "rows may be missing" in box.load("a.csv", "name,n\n" + rows).error
    assert len(box.read("a.csv", totals="leave_out")) == 2


def test_a_quote_after_a_backslash_asks(box):
    content = 'id,text\n1,"a 5\\" disk"\n2,"C:\\temp\\\\"\n'
    assert 'escape = "backslash"' in box.load("a.csv", content).error
    assert [row["text"] for row in box.read("a.csv", escape="backslash")] == ['a 5" disk', "C:\\temp\\"]


def test_a_line_of_powershell_is_no_header(box):
    assert box.read("a.csv", "#TYPE System.Object\n" + HEADER + BODY) == ROWS


@pytest.mark.parametrize("body", ["Ann,Oslo\nBo,Rome\n", ""])
@pytest.mark.parametrize("line", ["Warning: connection lost", "No transactions found for this period", "(0 rows)"])
def test_a_sentence_is_no_record_of_text_or_of_an_empty_night(box, body, line):
    assert "`notes`" in box.load("a.csv", f"name,city\n{body}{line}\n").error
    assert len(box.read("a.csv", notes="leave_out")) == body.count("\n")


@pytest.mark.parametrize(
    "content", ["1\tAnn\t\\N\n2\tBo\t5\n3\tCy\t6\n", "Ann\tOslo\tNULL\nBo\tRome\t5\nCy\tBonn\t6\n"]
)
def test_a_first_row_with_a_null_is_no_header(box, content):
    assert "`header`" in box.load("a.tsv", content).error


def test_the_rule_of_sqlcmd_is_no_header(box):
    content = "id,name,n\n--,----,--\n1,Ann,NULL\n2,NULL,5\n3,Cy,6\n\n(3 rows affected)\n"
    assert [row["id"] for row in box.read("a.csv", content, notes="leave_out", null=["NULL"])] == [1, 2, 3]


def test_the_total_of_one_row_asks_and_that_of_none_is_left_out(box):
    assert "`totals`" in box.load("a.csv", "name,n\nAnn,5\nTotal sales,5\n").error
    assert box.read("a.csv", "name,n\nGrand Total,0.00\n") == []


def test_a_file_that_is_cut_inside_its_last_amount_fails(box):
    assert "may be cut" in box.load("a.csv", "id,amount\n1,4.50\n2,10.00\n3,13").error
    assert len(box.read("a.csv", "id,amount\n1,4.50\n2,10.00\n3,13.00")) == 3
    assert len(box.read("a.csv", "id,amount\n1,4.5\n2,10.25\n3,13")) == 3


def test_two_quotes_of_a_tsv_do_not_join_its_rows_unasked(box):
    content = 'id\tname\tamount\n1\t"Ann\t5\n2\t12"\t7\n'
    assert "a.tsv:2: A quote here is closed on a later line" in box.load("a.tsv", content).error
    box.load("a.tsv", content, quotes=False)
    assert [row["name"] for row in box.rows("it")] == ['"Ann', '12"']
    box.load("a.tsv", 'id\tname\tamount\n1\t"Ann\nLee"\t5\n')
    assert box.rows("it") == [{"id": 1, "name": "Ann\nLee", "amount": 5}]


def test_subtotals_go_with_the_total_that_proves_them(box):
    lines = ["region,item,amount", "N,a,10", "N,b,20", "N Total,,30", "New York,a,5", "New York Total,,5"]
    report = box.load("a.csv", "\n".join([*lines, "Grand Total,,35\n"]))
    assert [row["amount"] for row in box.rows("it")] == [10, 20, 5]
    assert any("2 subtotals" in note for note in report.notes)


def test_a_last_row_of_bare_sums_is_asked_about(box):
    assert "nothing but the sums" in box.load("a.csv", HEADER + BODY + ",,21\n").error
    assert box.read("a.csv", totals="leave_out") == ROWS
    assert len(box.read("a.csv", totals="keep")) == len(box.read("a.csv", HEADER + BODY + ",,22\n")) == 4


def test_two_rows_of_totals_both_go(box):
    assert box.read("a.csv", HEADER + BODY + "Total: Campaigns,,21\nTotal: Account,,21\n") == ROWS


def test_a_last_date_that_is_cut_short_fails(box):
    assert "cut inside its last value" in box.load("a.csv", "id,day\n1,2026-12-01\n2,2026-12-30\n3,2026-12-3").error


@pytest.mark.parametrize("gap", ["", "\n"])
def test_a_closing_balance_is_no_transaction(box, gap):
    content = (
        f"day,text,amount\n2026-12-01,a,5.00\n2026-12-02,b,6.00\n2026-12-03,c,1.00\n{gap}Closing balance,,1013.90\n"
    )
    assert "`notes`" in box.load("a.csv", content).error
    assert len(box.read("a.csv", notes="leave_out")) == 3


@pytest.mark.parametrize("lines", ["Total,35\nOps,10\nSales,25\n", "Ops,10\nSales,25\nTotal,35\nIT,0\n"])
def test_a_total_that_is_not_the_last_row_is_asked_about(box, lines):
    assert "isn't the last" in box.load("a.csv", "team,cost\n" + lines).error
    assert sum(row["cost"] for row in box.read("a.csv", totals="leave_out")) == 35


@pytest.mark.parametrize(
    "content, settings, complaint",
    [
        ("payee,day,amount\nShell,2026-10-02,50.00\nTotal,2026-10-03,50.00\n", {}, "may be a name"),
        (HEADER + BODY + "(5 rows)\n", {"notes": "leave_out"}, "and has 3 rows"),
        (HEADER + BODY + "Record count,5\n", {"notes": "leave_out"}, "and has 3 rows"),
        (HEADER + BODY + "\nPending transactions\n" + HEADER + "4,Di,1\n", {}, "'Pending transactions'"),
        ("id,net,tax\n1,10,2\nid,tax,net\n2,3,15\n", {}, "in another order"),
    ],
)
def test_rows_that_cast_doubt_on_the_others_stop_the_read(box, content, settings, complaint):
    assert complaint in box.load("a.csv", content, **settings).error


@pytest.mark.parametrize("label", ["Subtotal", "{} Total", "Total for {}"])
def test_groups_may_end_in_their_sums_without_a_grand_total(box, label):
    groups = {"North": [10, 20], "East": [4], "South": [5, 7]}
    text = "region,rep,amount\n"
    for name, amounts in groups.items():
        text += "".join(f"{name},A,{amount}\n" for amount in amounts) + f"{label.format(name)},,{sum(amounts)}\n"
    assert box.load("a.csv", text).error is None
    assert [row["amount"] for row in box.rows("it")] == [10, 20, 4, 5, 7]


def test_a_company_called_total_ends_no_group(box):
    text = "payee,city,amount\nShell,Oslo,10\nBP,Oslo,20\nTotal Energies,Lyon,30\nBP,Rome,5\nTotal Energies,Lyon,5\n"
    assert box.load("a.csv", text).error is None and len(box.rows("it")) == 5


@pytest.mark.parametrize("trailer", ["TRAILER,{},21", "TRL,20270102,{:09}"])
def test_a_trailer_must_not_count_more_rows_than_there_are(box, trailer):
    assert box.read("a.csv", f"{HEADER}{BODY}{trailer.format(3)}\n", notes="leave_out") == ROWS
    assert "some may be missing" in box.load("a.csv", f"{HEADER}{BODY}{trailer.format(4)}\n", notes="leave_out").error
    assert box.read("a.csv", notes="leave_out", totals="leave_out") == ROWS


def test_the_groups_of_a_pivot_table_are_not_read_as_records(box):
    text = "Row Labels,Sum\nNorth,30\na,10\nb,20\nSouth,12\nc,5\nd,7\nGrand Total,42\n"
    assert "pivot table" in box.load("a.csv", text, totals="leave_out").error
    assert len(box.read("a.csv", totals="keep")) == 7
    assert len(box.read("a.csv", "name,average\na,10\nb,20\nTotal,15\n", totals="leave_out")) == 2


@pytest.mark.parametrize(
    "content, complaint",
    [
        (HEADER + BODY + "\n4,record(s) downloaded,\n", "and has 3 rows"),
        (HEADER + BODY + "\n4 rows selected.\n", "and has 3 rows"),
        (HEADER + BODY + "ERROR:\nORA-01555: snapshot too old\n", "has the error"),
        (
            "day,users\n" + "0001,12\n" * 300 + "\n# By channel\nChannel,Sessions\n" + "Direct,100\n" * 50,
            "Another table",
        ),
        (HEADER + "1,Ann,5\n2,Bo,7\\\nmore\n3,Cy,9\n", "line break"),
    ],
)
def test_leaving_notes_out_lets_no_loss_through(box, content, complaint):
    assert complaint in box.load("a.csv", content, notes="leave_out").error


def test_a_report_may_say_in_a_row_that_it_has_none(box):
    assert "`notes`" in box.load("a.csv", "name,amount\nNo records found,\n").error
    assert box.read("a.csv", notes="leave_out") == []


def test_totals_of_several_scopes_all_go(box):
    totals = "Total: Campaigns,--,150\nTotal: Account,--,900\nTotal: Search,--,120\n"
    assert [row["clicks"] for row in box.read("a.csv", f"state,name,clicks\non,A,120\noff,B,30\n{totals}")] == [120, 30]


@pytest.mark.parametrize(
    "content",
    [
        "id,who,n\n1,a,10\n2,b,20\n3,c,40\n,Total,70\n,Average,23.33\n",
        "id,who,n\n1,a,10\n2,b,20\n3,c,40\n*,,70\n",
        "who,n\n,70\na,10\nb,20\nc,40\n",
    ],
)
def test_sums_in_other_places_ask(box, content):
    assert "`totals`" in box.load("a.csv", content).error
    assert [row["n"] for row in box.read("a.csv", totals="leave_out")] == [10, 20, 40]


def test_an_overall_result_is_a_total(box):
    assert len(box.read("a.csv", "who,n\na,10\nb,20\nOverall Result,30\n")) == 2


def test_skip_does_not_merge_two_tables(box):
    content = "Invoice,Customer,Amount\nI1,a,10.00\nI2,b,20.00\n\nCredit note,Reason,Refund\nC1,x,5.00\nC2,y,6.00\n"
    assert "Another table" in box.load("a.csv", content, skip=0).error


@pytest.mark.parametrize("rows_before", [2, 500])
def test_a_delimiter_in_a_value_is_noticed_beside_an_empty_last_column(box, rows_before):
    content = "id,amount,note\n" + "1,10.00,\n" * rows_before + "2,1,200.00,\n3,5.00,\n"
    assert "This row has 4 values" in box.load("a.csv", content).error
    assert len(box.read("a.csv", "id,amount,note\n1,10,a\n2,20,b,\n3,5,,\n4,5,c\n")) == 4


@pytest.mark.parametrize("content", ["who,n\na,10\n,10\n", "who,n\n,10\na,10\n", "who,n\nTotal,12\na,10\n"])
def test_leaving_totals_out_holds_on_a_night_of_one_row(box, content):
    assert box.read("a.csv", content, totals="leave_out") == [{"who": "a", "n": 10}]


@pytest.mark.parametrize(
    "content",
    [
        HEADER + BODY * 100 + "id,name,total\n4,Di,1\n",
        "Trades,Header,Qty,Price\nTrades,Data,1,2.5\nTrades,Data,2,3.5\nFees,Header,Day,Amount\nFees,Data,3,5.0\n",
    ],
    ids=["joined", "sections"],
)
def test_a_header_that_comes_again_with_other_names_stops_the_read(box, content):
    assert "Another table seems to start" in box.load("a.csv", content).error


def test_a_record_may_have_its_columns_name(box):
    assert len(box.read("a.csv", "name,length\ncity,4\nname,7\nzip,5\n")) == 3


@pytest.mark.parametrize(
    "value", ["ann{}@example.org", "https://example.org/{}", "123e4567-e89b-12d3-a456-42661417400{}"]
)
def test_a_list_of_addresses_does_not_lose_its_first_to_the_header(box, value):
    lines = "".join(f"{value.format(number)}\n" for number in range(3))
    assert "looks like data" in box.load("a.csv", lines).error
    assert len(box.read("a.csv", f"address\n{lines}")) == 3


def test_a_full_sheet_may_go_on_in_one_without_a_header(box):
    workbook(box, One=[["id", "v"], *([number, 1] for number in range(65_535))], Two=[[65_535, 1]])
    assert "is full, so the table may go on in Two" in box.load("a.xlsx").error


@pytest.mark.parametrize("content", ['{"message": "Unauthorized", "status": 401}', '{"error": {"code": "expired"}}'])
def test_an_error_that_was_saved_as_json_is_no_row(box, content):
    assert "holds an error" in box.load("a.json", content).error
    assert len(box.read("a.json", f"[{content}]")) == 1


@pytest.mark.parametrize(
    "content",
    [
        "day,campaign,views,spent\n2026-01-01,,1500,60.50\n2026-01-01,A,1000,40.25\n2026-01-01,B,500,20.25\n",
        "Service,EC2,S3\nService total,30.5,6.25\n2026-01-01,10.25,2\n2026-01-02,20.25,4.25\n",
        "id,title,views\nTotal,,1610\nabc,One,1000\ndef,Two,500\n",
        "supplier,invoices,amount\nBP,1,100.00\nShell,1,240.00\nTotal,2,75.50\n",
        "item,count,amount\nA,4,100.00\nB,6,250.00\nTotal,10,1850.00\n",
        "doc,amount,currency\n1,10.00,EUR\n2,5.00,EUR\n*,15.00,EUR\n",
    ],
)
def test_a_row_that_may_be_a_total_is_neither_kept_nor_left_out_unasked(box, content):
    assert "Set `totals`" in box.load("a.csv", content).error
    assert len(box.read("a.csv", totals="leave_out")) == 2


def test_a_total_may_have_an_average_and_a_count_of_distinct_things(box):
    assert len(box.read("a.csv", "ad,clicks,rate,users\nA,10,0.50,8\nB,30,1.50,25\nTotal,40,1.25,30\n")) == 2


def test_a_note_that_says_rows_were_cut_is_never_left_out(box):
    content = f"{HEADER}{BODY}\nExported data exceeded the allowed volume. Some data may have been omitted.\n"
    assert "so rows are missing" in box.load("a.csv", content, notes="leave_out").error


def test_a_surveys_second_header_is_no_respondent(box):
    content = "id,Colour,,Age\n,Red,Blue,Open-Ended Response\n1181,Red,,33\n1182,,Blue,41\n1183,Red,,29\n"
    assert "Set `notes`" in box.load("a.csv", content).error
    assert [row["Age"] for row in box.read("a.csv", notes="leave_out")] == [33, 41, 29]


def test_the_name_of_a_type_is_no_header(box):
    assert box.read("a.csv", '#TYPE Selected.User\n"Name"\n"Ann"\n') == [{"Name": "Ann"}]


def test_a_title_right_above_years_is_in_doubt(box):
    workbook(box, One=[["Budget", "EUR"], ["Account", 2024, 2025, 2026], ["Rent", 1200, 1300, 1400], ["Fees", 1, 2, 3]])
    assert "Set `skip` to 1" in box.load("a.xlsx").error
