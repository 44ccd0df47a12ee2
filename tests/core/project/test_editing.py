import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from querylane_tui.core.editing import edits
from querylane_tui.core.editing.changes import Change, ChangedOutside
from querylane_tui.core.editing.toml_editor import TomlEditor

COMMENTED = """# About the job

# About a
[nodes.a]
params = { n = 1 }  # beside params

[[nodes.a.checks]]
kind = "unique"  # beside kind
fields = ["x"]

# About b
[nodes.b]
template = "t"
"""
STYLES = [
    "",
    COMMENTED,
    '[[nodes.a.checks]]\nkind = "x"\n[nodes.b.params]\nn = 2\n[[nodes.a.checks]]\nkind = "y"\n[nodes.a.params]\nn = 1',
    '[nodes]\na = { params = { n = 1 }, checks = [{ kind = "x" }] }\nb.template = "t"\n',
    'nodes.a.params.n = 1\nnodes.a.checks = [\n  { kind = "x" },  # why\n]\n',
]
NODES = st.sampled_from(["a", "b", "new-é"])
VALUES = st.sampled_from([2, "it's", r"^\d+$", '"\x1b\n\x7f', ["p", "q"], {"var": "v"}, True])
STEPS = st.one_of(
    st.tuples(st.just("set"), NODES, st.sampled_from(["n", "m"]), VALUES),
    st.tuples(
        st.sampled_from(["unset", "append", "edit check", "drop check", "delete", "rename"]),
        NODES,
        st.just("n"),
        VALUES,
    ),
)


def tidy(value):
    if isinstance(value, dict):
        return {key: tidied for key, item in value.items() if (tidied := tidy(item)) not in ({}, [])}
    return [tidy(item) for item in value] if isinstance(value, list) else value


@given(st.sampled_from(STYLES), st.lists(STEPS, max_size=5))
def test_edits_do_to_the_text_what_they_do_to_the_data(text, steps):
    editor, nodes = TomlEditor("job.toml", text), tomllib.loads(text).get("nodes", {})
    for action, name, key, value in steps:
        node, at = nodes.setdefault(name, {}), ("nodes", name)
        if action == "set":
            node.setdefault("params", {})[key] = value
            editor.set((*at, "params", key), value)
        elif action == "unset":
            node.get("params", {}).pop(key, None)
            editor.remove((*at, "params", key))
        elif action == "append":
            node.setdefault("checks", []).append({"kind": value})
            editor.append((*at, "checks"), {"kind": value})
        elif action == "edit check" and node.get("checks"):
            node["checks"][0] = {"kind": "z", "other": value}
            editor.set((*at, "checks", 0), {"kind": "z", "other": value})
        elif action == "drop check" and node.get("checks"):
            del node["checks"][0]
            editor.remove((*at, "checks", 0))
        elif action == "delete":
            del nodes[name]
            editor.remove(at)
        elif action == "rename" and "moved" not in nodes:
            nodes["moved"] = nodes.pop(name)
            editor.rename("nodes", name, "moved")
        assert tidy(tomllib.loads(editor.text).get("nodes", {})) == tidy(nodes), editor.text


def test_comments_stay_with_what_they_describe():
    editor = TomlEditor("job.toml", COMMENTED)
    editor.set(("nodes", "a", "params", "m"), "x")
    editor.set(("nodes", "a", "checks", 0), {"kind": "not_empty", "fields": ["x"], "on_fail": "warn"})
    editor.append(("nodes", "a", "checks"), {"kind": "min_rows", "rows": 1})
    editor.rename("nodes", "a", "first")
    assert editor.text == (
        COMMENTED.replace("nodes.a", "nodes.first")
        .replace("n = 1", 'n = 1, m = "x"')
        .replace("unique", "not_empty")
        .replace('["x"]\n', '["x"]\non_fail = "warn"\n\n[[nodes.first.checks]]\nkind = "min_rows"\nrows = 1\n')
    )
    editor.remove(("nodes", "first"))
    assert editor.text == '# About the job\n\n# About b\n[nodes.b]\ntemplate = "t"\n'


def files(box):
    return {
        path: path.read_bytes()
        for folder in ("jobs", "templates")
        for path in (box.root / folder).rglob("*")
        if path.is_file()
    }


@pytest.mark.parametrize(
    "edit",
    [
        lambda root, job: edits.rename_node(root, job, job.nodes["a"], "z"),
        lambda root, job: edits.duplicate_node(root, job, job.nodes["a"], "z"),
        lambda root, job: edits.delete_node(root, job, job.nodes["b"]),
        lambda root, job: edits.detach_template(root, job, job.nodes["out"]),
        lambda root, job: edits.link_template(root, job, job.nodes["b"], "shared", {}),
        lambda root, job: edits.set_check(root, job, job.nodes["a"], 0, None, "x"),
    ],
)
def test_an_edit_leaves_a_job_that_runs_and_can_be_undone(box, edit):
    box.add("a", "-- @output one\nSELECT 1 AS x", checks=[{"kind": "min_rows", "rows": 1}])
    box.add("b", "-- @input a\nFROM {{ a }}")
    box.export("out", "a.one", "x.csv")
    before = files(box)
    change = edit(box.root, box.job)
    change.apply()
    assert files(box) != before
    box.succeed()
    change.inverse().apply()
    assert files(box) == before


def test_a_file_changed_meanwhile_is_not_overwritten(box):
    box.add("a", "SELECT 1", checks=[{"kind": "min_rows", "rows": 1}])
    job = box.job
    pending = edits.delete_node(box.root, job, job.nodes["a"])
    box.add("a", checks=[{"kind": "max_rows", "rows": 1}])
    before = files(box)
    with pytest.raises(ChangedOutside):
        pending.apply()
    with pytest.raises(ChangedOutside):
        edits.set_check(box.root, job, job.nodes["a"], 0, None, None)
    assert files(box) == before


def test_a_save_keeps_a_windows_file_a_windows_file(box):
    path = box.file("jobs/main/a.sql", b"\xef\xbb\xbfSELECT 1\r\n")
    change = Change(box.root)
    change.write("jobs/main/a.sql", "SELECT\n2\n")
    change.apply()
    assert path.read_bytes() == b"\xef\xbb\xbfSELECT\r\n2\r\n"
