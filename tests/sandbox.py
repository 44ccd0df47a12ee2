"""A throwaway project with a job called `main`, run in this process or through the real command."""

import asyncio
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from copy import copy
from inspect import cleandoc

import pytest
import tomlkit

from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.problems import InvalidProject
from querylane_tui.core.project.loader import JobLoader
from querylane_tui.core.project.project import load_project
from querylane_tui.core.project.results import Results
from querylane_tui.core.run.planning.preparation import find_problems
from querylane_tui.core.run.planning.staleness import node_states
from querylane_tui.core.run.request import RunRequest
from querylane_tui.core.run.runner import run_job
from querylane_tui.store.records import Row, from_json
from querylane_tui.store.state import Store

COMMAND = [sys.executable, "-m", "querylane_tui"]
LONG_RUN = bool(os.environ.get("LONG_RUN"))
"""`make faults`: the same seeded tests, with many more cases."""
NEVER_ENDS = "SELECT max(hash(n)) AS top FROM range(10_000_000_000_000) AS numbers(n)"


def until(condition, seconds=30):
    """Waits for another process. The limit only ends a test that would otherwise hang."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def require(found, what):
    """A missing program skips its tests, except in CI, which installs them all."""
    if not found:
        (pytest.fail if os.environ.get("REQUIRE_ALL_TESTS") else pytest.skip)(f"{what} isn't installed")
    return found


def column(*literals):
    return "SELECT * FROM (VALUES " + ", ".join(f"({each})" for each in literals) + ") AS listed(x)"


def outcomes(run):
    return {name: report.status for name, report in run.nodes.items()}


class Sandbox:
    def __init__(self, root):
        self.root = root
        self.name = "main"
        self.tables = {}
        self.job_settings = {}
        self.children = []
        self.configure()
        self.store = Store(root)

    def other(self, name):
        """The same project, seen from another of its jobs."""
        other = copy(self)
        other.name, other.tables, other.job_settings = name, {}, {}
        return other

    def close(self):
        for child in self.children:
            child.terminate()  # a daemon that is killed would leave its runs going
            with suppress(subprocess.TimeoutExpired):
                child.wait(15)
            child.kill()
            child.wait()
            for pipe in filter(None, (child.stdin, child.stdout, child.stderr)):
                pipe.close()
        self.store.close()

    def replace_state(self, backup=None):
        """With a backup, or with nothing, as in a fresh clone."""
        self.store.close()
        shutil.rmtree(self.store.folder)
        if backup:
            shutil.copytree(backup, self.store.folder)
        self.store = Store(self.root)

    def file(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def configure(self, **settings):
        self.file("querylane.toml", tomlkit.dumps({"name": "test", **settings}))

    def add(self, name, sql=None, **settings):
        if sql is not None:
            self.file(f"jobs/{self.name}/{name}.sql", cleandoc(sql) + "\n")
        self.tables[name] = self.tables.get(name, {}) | settings
        self.file(f"jobs/{self.name}/job.toml", tomlkit.dumps({**self.job_settings, "nodes": self.tables}))

    def export(self, name, source, destination, **settings):
        self.add(
            name, template="write_file", inputs={"source": source}, params={"destination": destination}, **settings
        )

    @property
    def project(self):
        return load_project(self.root)

    @property
    def job(self):
        return JobLoader(self.root).load(self.name)

    def start(self, *select, listener=lambda event: None, control=None, **request):
        return run_job(self.project, self.store, RunRequest(job=self.name, select=select, **request), listener, control)

    def run(self, *select, **request):
        with ThreadPoolExecutor(1) as thread:  # an app's test has an event loop already
            return thread.submit(asyncio.run, self.start(*select, **request)).result()

    def succeed(self, *select, **request):
        run = self.run(*select, **request)
        assert run.status == "success", {name: report.error for name, report in run.nodes.items()}
        return run

    def problems(self):
        try:
            return [str(problem) for problem in find_problems(self.job, self.project.environment())]
        except InvalidProject as invalid:
            return [str(problem) for problem in invalid.problems]

    def states(self, environment=None):
        return node_states(self.job, self.project.environment(environment), self.store)

    def standings(self):
        return {name: state.state for name, state in self.states().items()}

    def reasons(self):
        return {name: state.reason or state.state for name, state in self.states().items()}

    @property
    def results(self):
        return Results(self.store.results, self.project)

    def browse(self, node, table=None, *, run=None, environment="dev"):
        history = self.store.history
        execution = (
            history.execution(run, node) if run else history.publications(environment, self.name)[node].published
        )
        return closing(self.results.browse(StoredTable.of(execution, table or next(iter(execution.report.outputs)))))

    def rows(self, node, table=None, **which):
        with self.browse(node, table, **which) as stored:
            return [from_json(text, Row) for batch in stored.json_rows() for text in batch]

    def result_of(self, sql, **settings):
        self.add("it", sql, **settings)
        self.succeed()
        return self.rows("it")

    def error_of(self, sql=None, **settings):
        self.add("it", sql, **settings)
        run = self.run()
        assert run.status == "failed"
        return run.nodes["it"].error

    def judged(self, sql, *checks, **settings):
        self.add("it", sql, checks=[{"on_fail": "warn"} | check for check in checks], **settings)
        return self.succeed().nodes["it"].checks

    def load(self, name, content=None, **settings):
        """Reads a file with the built-in reader, and returns the report."""
        if content is not None:
            self.file(name, content)
        self.add("it", template="read_file", params={"path": {"path": name, **settings}})
        return self.run("it").nodes["it"]

    def read(self, name, content=None, **settings):
        error = self.load(name, content, **settings).error
        assert error is None, error
        return self.rows("it")

    def logged(self):
        return [from_json(line, Row) for line in self.store.log.path.read_bytes().splitlines()]

    def command(self, *arguments, **options):
        options = {"cwd": self.root, "stdin": subprocess.DEVNULL, "timeout": 120} | options
        done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def spawn(self, *arguments, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL} | options
        self.children.append(subprocess.Popen([*COMMAND, *arguments], cwd=self.root, **options))
        return self.children[-1]
