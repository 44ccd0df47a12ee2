import tomllib
from datetime import date

import pytest

from querylane_tui.core.gates.checks import CHECK_KINDS


def table(box, node):
    return tomllib.loads((box.root / "jobs/main/job.toml").read_text()).get("nodes", {}).get(node)


@pytest.fixture
def people(box):
    box.add("people", "FROM (VALUES (1, {'city': 'Oslo'}), (2, {'city': 'Oslo'}), (3, NULL)) AS t(id, home)")
    box.succeed()


async def test_a_data_file_opens_as_a_new_project_that_reads_it(opened, tmp_path):
    data = tmp_path / "loose" / "Q3 Sales.csv"
    data.parent.mkdir()
    data.write_text("day;n\n01/02/2026;1\n")
    async with opened(data) as user:
        await user.press("enter")
        await user.sees("q3_sales", "Set `date_format`")
        await user.sees("This can settle it")
        while user.app.focused is not user.app.screen.rows["params.path.date_format"].control:
            await user.press("tab")
        await user.press("=%d/%m/%Y")
        await user.sees("2026-02-01", "semicolons")
        await user.press("enter")
        await user.run("r")
        await user.sees("#1 success", "2026-02-01")


async def test_the_demo_is_offered_outside_a_project(opened, tmp_path):
    async with opened(tmp_path) as user:
        await user.press("down", "enter")
        await user.run("R")
        await user.sees("Warnings: 5", "TAMP-58")


async def test_the_check_form_suggests_nested_fields_and_tries_the_check(opened, box, people):
    async with opened() as user:
        await user.press("c", "u", "tab")
        await user.sees("home.city")
        await user.press("=home.c", "tab")
        await user.sees("Would fail now: 2 rows sharing a value")
        await user.press("=, home.zip")
        await user.sees("Not in the last run of the step: home.zip")
        await user.press("ctrl+u", "=id", "tab", "w")
        await user.sees("Would pass now")
        await user.press("enter")
        assert table(box, "people") == {"checks": [{"kind": "unique", "fields": ["id"], "on_fail": "warn"}]}


async def test_the_form_shows_only_the_fields_of_each_kind(opened, people):
    async with opened() as user:
        await user.press("c", "ctrl+o", "up", "up", "up")
        for model in CHECK_KINDS.values():
            form = user.app.screen
            shown = {name for name, row in form.rows.items() if row.display} - {"kind", "on_fail", "rows_from"}
            assert shown == {name for name, field in model.model_fields.items() if field.title}
            await user.press("down")


@pytest.mark.parametrize(
    "keys, complaint",
    [
        (["up", "up", "tab", "=many"], "Expected a whole number."),
        (["up", "up", "tab", "=-1"], "greater than or equal to 0"),
        (["m", "tab", "=id", "tab", "=(a"], "a ( is never closed"),
        (["tab"], "This needs a value."),
        (["tab", "=id", "tab", "tab", "=id >"], "Syntax error"),
        (["tab", "=id", "tab", "tab", "tab", "=some"], "nor a share"),
        (["tab", "=id", *["tab"] * 5, "=a..b"], "isn't a path"),
    ],
)
async def test_a_bad_value_is_refused_at_its_field(opened, box, people, keys, complaint):
    async with opened() as user:
        await user.press("c", "ctrl+o", *keys, "enter")
        await user.sees(complaint)
        assert user.app.focused.parent.parent._complaint and not table(box, "people")


async def test_a_check_is_edited_and_deleted_in_place_with_comments_kept(opened, box, people):
    path = box.file(
        "jobs/main/job.toml",
        '# why\n[[nodes.people.checks]]\nkind = "allowed_values"  # because\nfield = "id"\nvalues = [1, 2.0]\n',
    )
    before = path.read_text()
    async with opened() as user:
        await user.press("C", "enter", *["shift+tab"] * 2, "w", "enter")
        assert path.read_text() == before + 'on_fail = "warn"\n'
        await user.run()
        await user.sees("⚠ Allowed values (id)  1 row with a value")
        await user.press("f")
        await user.sees("All failing rows", "∅ null")
        await user.press("C", "d")
        assert not table(box, "people")
        await user.press("u", "u")
        assert path.read_text() == before


async def test_parameters_are_typed_suggested_and_can_be_variables(opened, box, people):
    box.configure(variables={"limit": 5})
    box.add(
        "it",
        '-- @input source\n-- @param n: number\n-- @param on: date\n-- @param by: list<column>\n-- @param mode: choice(a|b) = "a"\nFROM {{ source }}',
    )
    async with opened() as user:
        await user.press("down", "p", "=peo", "tab", "tab", "=x")
        await user.sees('Expected a number, not "x"')
        await user.press("ctrl+u", "={{", "tab", "tab", "=2026-12-31", "tab", "=i", "tab", "=, ho", "tab", "ctrl+s")
        assert table(box, "it") == {
            "inputs": {"source": "people"},
            "params": {"n": {"var": "limit"}, "on": date(2026, 12, 31), "by": ["id", "home"]},
        }


async def test_nodes_are_added_renamed_duplicated_and_deleted_with_undo(opened, box, people):
    async with opened() as user:
        await user.press("a", "enter", "=people", "enter")
        await user.sees("already there")
        await user.press("ctrl+u", "=below", "enter", "escape", "up", "n", "=folk", "enter", "+", "enter")
        assert {name: node.parents for name, node in box.job.nodes.items()} == {
            "folk": [],
            "below": ["folk"],
            "folk_2": [],
        }
        await user.press("d", "enter")
        assert "folk_2" not in box.job.nodes
        await user.press("u", "u", "u")
        assert {name: node.parents for name, node in box.job.nodes.items()} == {"people": [], "below": ["people"]}


async def test_code_becomes_a_template_is_linked_again_and_detached(opened, box, people):
    async with opened() as user:
        await user.press("t", "enter", "=crowd", "enter", "a", "=crowd", "enter", "enter")
        assert [node.settings.template for node in box.job.nodes.values()] == ["crowd", "crowd"]
        await user.press("U")
        assert (box.root / "jobs/main/crowd.sql").read_text() == (box.root / "templates/crowd.sql").read_text()
        assert box.problems() == []


async def test_jobs_are_added_renamed_and_deleted(opened, box):
    async with opened() as user:
        await user.press("A", "=../up", "enter")
        await user.sees("can't be called")
        await user.press("ctrl+u", "=first", "enter", "n", "=second", "enter")
        assert box.project.job_names() == ["second"]
        await user.press("d", "enter")
        assert box.project.job_names() == []


async def test_esc_asks_before_it_drops_a_filled_form(opened, box):
    box.add("it", "SELECT 1")
    async with opened() as user:
        await user.press("L", "escape")
        assert user.app.screen is user.workspace
        await user.press("L", "ctrl+u", "=5 4 * * *", "escape")
        await user.sees("Discard what you entered?", "5 4 * * *")
        await user.press("backspace", "escape")
        assert user.app.screen is not user.workspace
        await user.press("escape")
        assert (user.app.screen, box.job.schedule) == (user.workspace, None)


async def test_a_node_is_linked_to_a_template_that_has_a_parameter(opened, box):
    box.file("templates/constant.sql", "-- @param n: number\nSELECT {{ n }} AS x")
    box.add("it", "SELECT 1 AS x")
    async with opened() as user:
        await user.press("t", "=constant", "enter")
        await user.sees("Link it to constant")
        await user.press("=7", "enter")
        await user.run()
    assert box.rows("it") == [{"x": 7}]
    assert not (box.root / "jobs/main/it.sql").exists()
