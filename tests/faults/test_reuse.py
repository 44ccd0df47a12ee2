"""After any edits, runs and kills, every result is what a project that has never run computes."""

import random
import shutil
import signal
import time
from contextlib import closing
from datetime import date

import pytest

from tests.sandbox import LONG_RUN, Sandbox

QUERIES = {
    "b": [
        "SELECT id, v FROM {{ a }}",
        "SELECT id, v + 0 AS v FROM {{ a }}",
        "SELECT id, v FROM {{ a }} ORDER BY id DESC",
        "SELECT id, scaled(v) AS v FROM {{ a }}",
        "SELECT id, v * {{ var.rate }} AS v FROM {{ a }}",
        "SELECT id, v + day({{ run_date }}) % 2 AS v FROM {{ a }}",
        "SELECT id, v + hour(TIMESTAMPTZ '2026-01-01 00:00:00+00') AS v FROM {{ a }}",
        "SELECT id, v + length({{ environment }}) AS v FROM {{ a }}",
    ],
    "c": ["SELECT list(v) AS v FROM {{ b }}", "SELECT sum(v)::HUGEINT - 31 AS v FROM {{ b }}", "FROM {{ b }} LIMIT 1"],
    "d": ["SELECT v::TEXT AS v FROM {{ c }}", "SELECT typeof(v) AS v FROM {{ c }}"],
}
CHECKS = [
    [],
    [{"kind": "between", "field": "v", "max": 15, "on_fail": "warn"}],
    [{"kind": "between", "field": "v", "max": 25, "on_fail": "quarantine", "tolerance": "100%"}],
    [{"kind": "condition", "sql": "scaled(v) < 40", "on_fail": "warn"}],
    [{"kind": "references", "fields": ["v"], "to": "a", "on_fail": "warn"}],
]


class Editor:
    def __init__(self, box, seed):
        self.box = box
        self.dice = random.Random(seed)
        self.edits = [self.file, self.macro, self.variables, self.query, self.query, self.checks, self.zone]
        box.add("a", template="read_file", params={"path": "a.csv"})
        for name in QUERIES:
            self.query(name)
        for edit in self.edits:
            edit()

    def file(self):
        self.box.file("a.csv", self.dice.choice(["id,v\n1,10\n2,20\n", "id,v\n1,10\n2,21\n", "id,v\n2,20\n1,10\n"]))

    def macro(self):
        self.box.file("macros/m.sql", f"CREATE MACRO scaled(v) AS v * {self.dice.choice('12')};")

    def variables(self):
        prod = {"variables": {"rate": self.dice.choice([1, 2])}}
        self.box.configure(variables={"rate": self.dice.choice([1, 2])}, environments={"prod": prod}, keep_runs=2)

    def query(self, name=None):
        name = name or self.dice.choice("bbcd")
        self.box.add(name, f"-- @input {chr(ord(name) - 1)}\n-- @output rows\n{self.dice.choice(QUERIES[name])}")
        if name == "c":
            self.box.add("c", inputs={"b": "b.rows"})

    def checks(self):
        self.box.add("b", checks=self.dice.choice(CHECKS))

    def zone(self):
        self.box.job_settings = {"schedule": {"cron": "0 3 * * *", "timezone": self.dice.choice(["UTC", "Asia/Tokyo"])}}
        self.box.add("a")

    def kill(self, environment):
        child = self.box.spawn("run", "main", "--env", environment)
        time.sleep(self.dice.uniform(0.3, 1))
        child.send_signal(signal.SIGKILL)
        child.wait()


def published(box, environment):
    found = {}
    for name, state in box.states(environment).items():
        report = state.published.report
        rows = {output: box.rows(name, output, environment=environment) for output in report.outputs}
        found[name] = rows, [each.columns for each in report.outputs.values()], report.checks, report.warnings
    return found


def computed_anew(box, folder, **request):
    with closing(Sandbox(folder)) as clone:
        shutil.copytree(box.root, folder, ignore=shutil.ignore_patterns(".querylane"), dirs_exist_ok=True)
        clone.succeed(fresh=True, **request)
        return published(clone, request["environment"])


@pytest.mark.parametrize("seed", range(60 if LONG_RUN else 3))
def test_a_reused_result_is_the_one_that_would_be_computed(box, tmp_path, seed):
    editor = Editor(box, seed)
    dice = editor.dice
    reused = 0
    for step in range(20):
        for edit in dice.sample(editor.edits, dice.choice([0, 1, 1, 2])):
            edit()
        request = {"environment": dice.choice(["dev", "prod"]), "date": date(2026, 1, dice.choice([1, 1, 2, 3]))}
        other = "dev" if request["environment"] == "prod" else "prod"
        match dice.randrange(12):
            case 0:
                editor.kill(request["environment"])
            case 1 | 2:
                box.succeed(dice.choice("abc"), fresh=dice.random() < 0.5, **request)
            case 3:
                box.succeed(debug=True, **request)
            case 4 if box.store.history.runs(None, other):
                box.succeed(lender=other, **request)
        run = box.succeed(stale_only=dice.random() < 0.4, **request)
        reused += sum(report.reused for report in run.nodes.values())
        assert published(box, request["environment"]) == computed_anew(box, tmp_path / str(step), **request)
    assert reused > 10
