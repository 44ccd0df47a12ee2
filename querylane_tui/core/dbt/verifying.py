"""Runs an imported project, and compares each of its tables with the one that dbt has built."""

import asyncio
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import duckdb

from querylane_tui.core.analysis.comparing import difference
from querylane_tui.core.analysis.difference import Difference
from querylane_tui.core.analysis.versions import key_of
from querylane_tui.core.dbt.database import database_file, opened
from querylane_tui.core.dbt.plan import PlannedNode
from querylane_tui.core.engines.base import Engine, SessionScope, StoredTable
from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.job import Job
from querylane_tui.core.project.loader import JobLoader
from querylane_tui.core.project.project import load_project
from querylane_tui.core.project.results import Results
from querylane_tui.core.run.request import RunRequest
from querylane_tui.core.run.runner import run_job
from querylane_tui.core.sql.quoting import identifier, literal
from querylane_tui.core.sql.volatility import varying_word
from querylane_tui.store.records import Execution
from querylane_tui.store.state import Store


@dataclass
class Verified:
    same: list[str] = field(default_factory=list)
    differing: dict[str, Difference] = field(default_factory=dict)
    """dbt's rows are the old ones."""
    not_compared: dict[str, str] = field(default_factory=dict)
    """Why not."""
    varying: set[str] = field(default_factory=set)
    """The nodes whose rows may depend on the time or on chance."""

    @property
    def is_equal(self) -> bool:
        return not self.not_compared and not any(each.is_more_than_rounding for each in self.differing.values())


def verify(target: Path, job_name: str, nodes: list[PlannedNode], dbt_folder: Path) -> Verified:
    """Raises as `run_job` does."""
    project = load_project(target)
    job = JobLoader(target).load(job_name)
    verified = Verified(varying=_varying(job, nodes))
    with Store(target) as store:
        run = asyncio.run(run_job(project, store, RunRequest(job=job_name)))
        executions = {name: execution for name in run.nodes if (execution := store.history.execution(run.id, name))}
        with store.query_scratch() as scratch, closing(Results(store.results, project).engine(None, scratch)) as engine:
            for node in nodes:
                origin = node.origin
                if origin.resource_type == "source" or origin.config.get("materialized") == "ephemeral":
                    continue
                try:
                    found = _compare(node, job, executions, dbt_folder, engine, scratch)
                except (NodeError, duckdb.Error) as error:
                    verified.not_compared[node.name] = str(error).splitlines()[0]
                    continue
                if found:
                    verified.differing[node.name] = found
                else:
                    verified.same.append(node.name)
    return verified


def _varying(job: Job, nodes: list[PlannedNode]) -> set[str]:
    own = {node.name for node in nodes if not node.is_left and varying_word(node.code, "duckdb")}
    return own | job.descendants(own)


def _compare(
    node: PlannedNode, job: Job, executions: Mapping[str, Execution], dbt_folder: Path, engine: Engine, scratch: Path
) -> Difference:
    if node.is_left:
        raise NodeError("It was left out.")
    execution = executions[node.name]
    if execution.report.status != "success":
        raise NodeError(execution.report.error or f"It was {execution.report.status}.")
    file = database_file(dbt_folder, node.origin)
    if file is None:
        raise NodeError(f"dbt's database, {node.origin.database}.duckdb, isn't in {dbt_folder}.")
    # The engine reaches only results, and a view of dbt's may read any file.
    copy = scratch / f"{node.name}.duckdb"
    relation = ".".join(identifier(part or "main") for part in (node.origin.schema, node.origin.table_name))
    with opened(dbt_folder, file) as database:
        database.execute(f'ATTACH {literal(str(copy))} AS "#copy"; CREATE TABLE "#copy".rows AS FROM {relation}')
    tables = {"old": StoredTable(str(copy), "rows"), "new": StoredTable.of(execution, node.output)}
    try:
        with engine.session(SessionScope(tables)) as session:
            return difference(
                session.rows("old", None), session.rows("new", None), key_of(job.nodes[node.name], node.output)
            )
    finally:
        copy.unlink()
