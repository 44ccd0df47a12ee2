"""Runs nodes on a cluster, in one Spark session."""

import secrets
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.delivery import Delivery
from querylane_tui.core.engines.base import SessionScope, Staging, StoredTable
from querylane_tui.core.engines.duck.engine import DuckEngine
from querylane_tui.core.engines.spark.catalog import NewTables
from querylane_tui.core.engines.spark.cluster import Cluster
from querylane_tui.core.engines.spark.external_io import SparkExternalIO
from querylane_tui.core.engines.spark.receipts import SUFFIX, Receipt
from querylane_tui.core.engines.spark.rows import ClusterAccess
from querylane_tui.core.engines.spark.session import ClusterSession
from querylane_tui.core.engines.spark.warehouse import ResultWriter, Stored, open_stored
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.problems import Cancelled, EngineLost, NodeError


class SparkEngine:
    def __init__(
        self, connection: Connection, results: Path, job_results: Path, local: DuckEngine, zone: str | None
    ) -> None:
        self._warehouse = connection.get("warehouse") or ""
        self._results = results
        self._job_results = job_results
        self._local = local
        self._cancelled = threading.Event()
        self._cluster = Cluster(connection, self._cancelled.is_set, zone=zone)
        self._known: dict[StoredTable, Stored] = {}
        self._new_tables: NewTables = {}
        self._orphans = dict(_unfinished(job_results, connection.name))
        self._starting = threading.Lock()
        self.nodes_at_once = local.nodes_at_once

    @contextmanager
    def session(self, work: SessionScope) -> Iterator[ClusterSession]:
        with self._starting:  # a killed run's queries may hold the whole cluster
            while self._orphans:
                file, receipt = self._orphans.popitem()
                self._cluster.end_session(receipt.session or "")
                receipt.forget_session(file)
        result = None
        if work.result:
            result = ResultWriter(self._cluster, self._warehouse, self._results / work.result)
        # History never points to this one, so retention takes it when the run ends.
        temporary = ResultWriter(
            self._cluster, self._warehouse, self._job_results / f"passing-{secrets.token_hex(3)}{SUFFIX}"
        )
        notes: list[str] = []
        writers = [each for each in (result, temporary) if each]
        try:
            with self._local.session(SessionScope({})) as local:
                external = SparkExternalIO(self._cluster, self._local, work, temporary, notes, self._new_tables)
                access = ClusterAccess(self._cluster, local.cursor, result, temporary)
                session = ClusterSession(access, work, external, notes, self._stored)
                yield session
                external.confirm_sources()
        except EngineLost:
            # The cluster may still be writing, so the receipts keep its session for the next run to end.
            raise
        except (NodeError, Cancelled):
            for each in writers:
                each.close(is_whole=False)
            raise
        for each in writers:
            each.close(is_whole=True)
        if work.result:
            self._known |= {StoredTable(work.result, name): stored for name, stored in session.outputs.items()}

    def divide_memory(self, shares: int) -> None:
        self._local.divide_memory(shares)

    def discard(self, result: str) -> None:
        """Leaves the result to retention, which has its receipt, since the cluster may be what failed."""

    def staging(self) -> AbstractContextManager[Staging]:
        return self._local.staging()

    def delivery(self) -> Delivery:
        return self._local.delivery()

    def local_cursor(self) -> AbstractContextManager[Cursor]:
        return self._local.local_cursor()

    def zone_and_calendar(self) -> tuple[str, str]:
        return self._local.zone_and_calendar()

    def progress(self) -> dict[int, float]:
        return self._local.progress()

    def interrupt(self) -> None:
        self._cancelled.set()
        self._local.interrupt()

    def close(self) -> None:
        self._cluster.close()
        self._local.close()

    def _stored(self, table: StoredTable) -> Stored:
        if table not in self._known:
            self._known[table] = open_stored(self._cluster, self._results / table.result, table.name)
        return self._known[table]


def _unfinished(job_results: Path, connection: str) -> Iterator[tuple[Path, Receipt]]:
    for file in job_results.glob(f"*{SUFFIX}"):
        with suppress(NodeError):
            receipt = Receipt.read(file)
            if receipt.session and receipt.connection == connection and not receipt.is_a_copy(file):
                yield file, receipt
