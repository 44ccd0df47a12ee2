def test_from_an_empty_folder_to_a_guarded_job_by_keyboard_at_80x24(tmux, tmp_path):
    folder = tmp_path / "shop"
    folder.mkdir()
    (folder / "sales.csv").write_text("id,city,amount\n1,Oslo,10.50\n2,Lyon,\n3,Oslo,7\n")
    tmux.start(folder)
    tmux.sees("New project here")
    tmux.press("Enter", "a", "Enter", "=sal", "Tab")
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
