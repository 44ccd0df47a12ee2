import tomllib

from tests.servers import PASSWORD


def connections(box):
    return tomllib.loads((box.root / "querylane.toml").read_text()).get("connections")


async def test_a_connection_is_added_tested_and_browsed_into_a_source(opened, box, postgres):
    postgres("CREATE TABLE people (name text)", "INSERT INTO people VALUES ('from the server')")
    settings = postgres.settings
    box.configure()
    async with opened() as user:
        await user.press(
            "N",
            "tab",
            "=warehouse",
            "tab",
            "=127.0.0.1",
            "tab",
            f"={settings['port']}",
            "tab",
            f"={settings['database']}",
            "tab",
            "=tester",
            "tab",
            "=wrong",
            "ctrl+t",
        )
        await user.sees("password authentication failed")
        await user.press("ctrl+u", f"={PASSWORD}", "ctrl+t")
        await user.sees("Connected, and found 1 table")
        assert "pa55" not in user.screen
        await user.press("enter", "b")
        await user.sees("public.people")
        await user.press("enter", "enter")
        await user.run("r")
        await user.sees("from the server")
    assert "pa55" not in (box.root / "querylane.toml").read_text()
    assert connections(box)["warehouse"]["password"]["file"].startswith(".querylane/")


async def test_a_key_is_changed_where_the_environment_gets_it(opened, box, site, monkeypatch):
    monkeypatch.setenv("KEY", "k-1")
    box.configure(
        connections={"api": {"type": "http", "url": "http://127.0.0.1:1"}},
        environments={"dev": {"connections": {"api": {"url": "http://127.0.0.1:2"}}}},
    )
    async with opened() as user:
        await user.press("up", "up", "enter", "tab", f"={site.url}", "tab", "tab", "=X-Key = env:KEY", "ctrl+t")
        await user.sees("The server answered 200 OK")
        await user.press("enter")
        assert site.received[0].headers["x-key"] == "k-1"
        assert connections(box) == {
            "api": {"type": "http", "url": "http://127.0.0.1:1", "headers": {"X-Key": {"env": "KEY"}}}
        }
        assert box.project.environment().connections["api"].get("url") == site.url
        await user.press("d", "enter")
        assert box.project.environment().connections == {}


async def test_exports_to_a_table_and_an_api_are_added_by_form(opened, box, sqlite, site):
    box.result_of("SELECT 1 AS id")
    async with opened() as user:
        await user.press("a", "=export table", "enter", "tab", "tab", "tab", "tab", "=ups", "enter")
        await user.sees("Key")
        await user.press(
            "=i", "tab", "enter", "up", "a", "=export http", "enter", "tab", "tab", f"={site.url}", "enter"
        )
        await user.run()
        assert (sqlite("SELECT id FROM it"), site.bodies) == ([(1,)], [[{"id": 1}]])


async def test_a_buckets_files_are_browsed_and_read(opened, box, s3):
    for name in ("in/a.csv", "in/b.csv", "top.json"):
        s3.put(name, "id\n1\n")
    async with opened() as user:
        await user.press("1", "home", "down", "b")
        await user.sees("drop: /", "in/", "top.json")
        await user.press("enter")
        await user.sees("drop: /in/", "*.csv", "2 files")
        await user.press("down", "enter")
        await user.sees("Add node: read_file", "in/*.csv")
        await user.press("enter")
        await user.run()
    assert len(box.rows("files")) == 2
