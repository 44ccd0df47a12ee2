"""Retention in a warehouse. It deletes only the folders that this project's receipts name."""

import os
import secrets
import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.engines.spark.dialect import literal
from querylane_tui.core.engines.spark.receipts import Receipt
from querylane_tui.core.problems import Cancelled, EngineLost, NodeError, needing_extra
from querylane_tui.store.locks import is_shared

if TYPE_CHECKING:
    from querylane_tui.core.engines.spark.cluster import Cluster

WATCHED_SECONDS = 24 * 3600
"""A task may outlive its query, so the folder of a half-written result is cleared again by each run for this long."""


class Removal:
    def __init__(
        self, folder: Path, find_connection: Callable[[str], Connection | None], is_cancelled: Callable[[], bool]
    ) -> None:
        self._folder = folder
        self._find_connection = find_connection
        self._is_cancelled = is_cancelled
        self._clusters: dict[str, Cluster] = {}
        self._failure: NodeError | None = None

    def remove(self, results: Sequence[str]) -> None:
        """Removes the results that it can, and then raises NodeError if any were left."""
        try:
            for result in results:
                try:
                    self._remove(result)
                except NodeError as error:
                    self._failure = error
                except Cancelled:
                    continue
        finally:
            for cluster in self._clusters.values():
                cluster.close()
        if self._failure:
            raise self._failure

    def _remove(self, result: str) -> None:
        file = self._folder / result
        if is_shared(file):
            return
        try:
            receipt = Receipt.read(file)
        except NodeError:  # cut short before any row was written
            receipt = None
        if receipt is None or receipt.is_a_copy(file):
            file.unlink()
            return
        if receipt.session:
            self._cluster(result, receipt).end_session(receipt.session)
            receipt.forget_session(file)
        if not _removed_here(receipt.folder):
            _remove_through(self._cluster(result, receipt), receipt.folder)
        if receipt.parts is not None or file.stat().st_mtime < time.time() - WATCHED_SECONDS:
            file.unlink()

    def _cluster(self, result: str, receipt: Receipt) -> "Cluster":
        if receipt.connection not in self._clusters:
            connection = self._find_connection(result)
            assert connection
            with needing_extra(connection.type.name):
                from querylane_tui.core.engines.spark.cluster import Cluster
            self._clusters[receipt.connection] = Cluster(connection, self._is_cancelled)
        return self._clusters[receipt.connection]


def _removed_here(folder: str) -> bool:
    """Deletes the folder if this machine shares the warehouse. Returns whether it is gone."""
    path = folder.removeprefix("file://")
    if not os.path.isabs(path) or not os.path.isdir(os.path.dirname(path)):
        return False
    shutil.rmtree(path, ignore_errors=True)
    return not os.path.lexists(path)


def _remove_through(cluster: "Cluster", folder: str) -> None:
    """Deletes a folder through the cluster.

    Spark Connect has no delete. Writing no rows over a folder empties it, and dropping a schema removes its folder.
    """
    cluster.ask(lambda spark: spark.range(0, 0, 1, 1).write.mode("overwrite").parquet(folder))
    schema = f"querylane_removing_{secrets.token_hex(6)}"
    try:
        cluster.run(f"CREATE DATABASE {schema} LOCATION {literal(folder)}", even_if_cancelled=True)
        cluster.run(f"DROP DATABASE {schema}", even_if_cancelled=True)
    except EngineLost:
        raise
    except NodeError:
        pass  # the catalog doesn't allow it, and an empty folder stays
