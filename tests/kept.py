"""A job whose node `t` keeps the rows of new files, and helpers to give it nights."""

import pytest

from querylane_tui.core.run.state.corrections import opened_log
from querylane_tui.core.run.state.rollback import rollback


class Keeper:
    def __init__(self, box):
        self.box = box
        self.nights = 0

    def from_files(self, sql="FROM {{ source }}", *, suffix="csv", checks=(), **keep):
        self.box.add("source", template="read_file", params={"path": {"path": f"in/*.{suffix}", "only": "new"}})
        self.box.add("t", f"-- @input source\n{sql}", keep=keep, checks=list(checks))
        self.suffix = suffix

    def deliver(self, content, name=None):
        self.nights += 1
        return self.box.file(f"in/{name or f'{self.nights:03}'}.{self.suffix}", content)

    def night(self, content, name=None, **request):
        self.deliver(content, name)
        return self.box.succeed(**request)

    def bad_night(self, content, name=None, node="t"):
        """Returns the node's error, and takes the file away again."""
        file = self.deliver(content, name)
        error = self.box.run().nodes[node].error
        file.unlink()
        return error

    def table(self, node="t", output=None, **which):
        return [tuple(row.values()) for row in self.box.rows(node, output, **which)]

    def types(self, node="t"):
        [table, *_] = self.box.states()[node].published.report.outputs.values()
        return {column.name: column.type for column in table.columns}

    def roll_back(self, run, **options):
        with opened_log(self.box.job, self.box.project.environment(), self.box.store) as log:
            return "\n".join(rollback(log, run.id, **options))

    def state(self, *words, job="main"):
        done = self.box.command("state", job, *words)
        assert done.returncode == 0, done.stderr
        return done.stdout


@pytest.fixture
def kept(box):
    return Keeper(box)
