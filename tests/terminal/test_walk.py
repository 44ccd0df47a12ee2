def test_from_an_empty_folder_to_a_guarded_job_by_keyboard_at_80x24(tmux, tmp_path):
    folder = tmp_path / "shop"
    folder.mkdir()
    (folder / "sales.csv").write_text("id,city,amount\n1,Oslo,10.50\n2,Lyon,\n3,Oslo,7\n")
    tmux.start(folder)
    tmux.sees("New project here")
    tmux.press("Down", "Enter", "a", "Enter", "Tab")
    tmux.sees("decimal(18,2)")
    tmux.press("Enter", "r")
    tmux.sees("#1 success", "Lyon")

    tmux.press("a", "Enter", "=priced", "Enter", "=WHERE am")
    tmux.sees("amount    decimal")
    tmux.press("Tab", "= > > 0")
    tmux.sees("5✗", "Line 5: Syntax error")
    tmux.press("BSpace", "BSpace", "BSpace", "=0;", "Enter", "=-- @mes", "Tab", "Enter")
    tmux.press("=SELECT 'warning' AS level, count(*) || ' priced' AS message FROM {{ res", "Tab", "C-r")
    tmux.sees("#2 success · Warnings: 1", "⚠ 1")
    tmux.press("Escape")
    tmux.sees("w Warnings")
    tmux.press("w")
    tmux.sees("warning 2 priced")

    tmux.press("c", "u", "Tab")
    tmux.sees("Unique", "city", "amount")
    tmux.press("=nope")
    tmux.sees("Not in the last run of the step")
    tmux.press("C-u", "Down", "Down", "Enter")
    tmux.sees("Would fail now: 2 rows")

    tmux.press("Enter", "F9")
    tmux.sees("#3 stopped", "Failed attempt · run 3", "Stale result · run 2")
    assert tmux.screen.count("warning 2 priced") == 2
    tmux.press("Enter")
    tmux.sees("All failing rows of Unique (city)", "10.50", "7.00")
    tmux.press("F8")
    tmux.sees("Failed checks")

    tmux.press("q", "C", "Enter", "Tab", "Tab", "w", "Enter")
    tmux.press(
        "a",
        "=export file",
        "Enter",
        "Enter",
        "k",
        "a",
        "=chart",
        "Enter",
        "b",
        "Tab",
        "=city",
        "Tab",
        "=am",
        "Tab",
        "Enter",
        "F9",
    )
    tmux.sees("#4 success · Warnings: 2")
    tmux.quit()
    assert (folder / "out/priced.csv").read_text() == "id,city,amount\n1,Oslo,10.50\n3,Oslo,7.00\n"
    tmux.start(folder)
    tmux.sees("Warnings: 2", "✓ sales", "✓ priced", "✓ export", "✓ chart", "Oslo █")


def test_from_two_files_through_the_console_to_the_failing_rows_of_a_check(tmux, tmp_path):
    (tmp_path / "customers.csv").write_text("id,name,city\n1,Ann,Oslo\n2,Bo,Lyon\n")
    (tmp_path / "orders.csv").write_text("id,customer_id,amount\n1,1,10.50\n2,2,-4\n3,1,7\n4,1,\n")
    tmux.start(tmp_path)
    tmux.sees("New project that reads customers.csv")
    tmux.press("Enter", "Enter", "a", "Up", "Enter", "=ord", "Tab", "Enter", "R")
    tmux.sees("#1 success")

    tmux.press("=;", "=WITH priced AS (FROM ord", "Tab", "= WHERE am", "Tab", "= IS NOT NULL)", "C-j")
    tmux.sees("CTE priced · 3 rows")
    tmux.press("Enter", "=SELECT city, amount FROM pri", "Tab", "= p", "Enter", "=JOIN cus", "Tab", "= c ON c.")
    tmux.sees("name", "varchar")
    tmux.press("=id = p.cu", "Tab", "C-r")
    tmux.sees("query · 3 rows", "Lyon")

    tmux.press("Escape")
    tmux.sees("e Preview")
    tmux.press("3", "#")
    tmux.sees("Values of city", "2 distinct values in all 3 rows", "66.7%")
    tmux.press("q", "C-n", "=sales", "Enter")
    tmux.sees("Added sales to main")
    tmux.press("e")
    tmux.sees("preview · 3 rows")
    tmux.press("3", "W", "=amount < 0", "Enter")
    tmux.sees("1 of 3 rows")
    tmux.press("c", "Enter")
    tmux.sees("Would fail now: 1 row")
    tmux.press("Enter", "1", "r")
    tmux.sees("#2 stopped", "Enter opens the failing rows")
    tmux.press("Enter")
    tmux.sees("All failing rows of Condition", "Lyon", "-4.00")
    assert (tmp_path / "jobs/main/sales.sql").read_text().startswith("-- @input orders\n-- @input customers\n")


def test_from_a_folder_with_a_file_to_the_failing_rows_of_a_unique_check_in_twelve_keys(tmux, tmp_path):
    (tmp_path / "sales.csv").write_text("id,city\n1,Oslo\n2,Lyon\n2,Rome\n")
    tmux.start(tmp_path)
    steps = [
        ("New project that reads sales.csv", ["Enter", "Enter", "r"]),
        ("#1 success", ["c", "u", "Tab", "Down", "Enter"]),
        ("Would fail now", ["Enter", "r"]),
        ("#2 stopped", ["Enter"]),
    ]
    for wanted, keys in steps:
        tmux.sees(wanted)
        tmux.press(*keys)
    tmux.sees("All failing rows of Unique (id)", "Rome")
    assert sum(len(keys) for _, keys in steps) <= 12


def test_from_a_stopped_run_to_the_source_files_rows_and_a_mended_run(tmux, box):
    box.file("flights.csv", "id,route,miles,minutes\n1,A,500,70\n2,A,500,\n3,B,900,130\n")
    box.file("routes.csv", "route,city\nA,Oslo\nB,Lyon\n")
    for name in ("flights", "routes"):
        box.add(name, template="read_file", params={"path": f"{name}.csv"})
    box.add("joined", "-- @input routes\n-- @input flights\nFROM {{ flights }} JOIN {{ routes }} USING (route)")
    speed = "-- @input joined\nSELECT city, sum(miles) * 60 / sum(minutes) AS mph FROM {{ joined }}\nGROUP BY city"
    box.add("speed", speed, checks=[{"kind": "between", "field": "mph", "max": 650}])
    tmux.start(box.root)
    tmux.sees("flights")
    tmux.press("R")
    tmux.sees("Enter opens the failing rows")

    tmux.press("Enter")
    tmux.sees("All failing rows", "857.142…")
    tmux.press("t")
    tmux.sees("← flights  2 rows")
    tmux.press("End")
    tmux.sees("came from flights.csv", "∅ null")

    tmux.press("Home", "Enter")
    tmux.sees("^s Save")
    tmux.press("Down", "Down", "Home", "=WHERE minutes > 0 ", "S-F9")
    tmux.sees("main/speed", "2 added")
    tmux.press("q", "F9")
    tmux.sees("#2 success")
    tmux.quit()
    assert sorted(round(row["mph"]) for row in box.rows("speed")) == [415, 429]
