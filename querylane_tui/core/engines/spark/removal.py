"""Retention in a warehouse. It deletes only the folders that this project's receipts name."""

import os
import secrets
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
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
"""A cluster may go on writing after its client has gone, so a half-written result is cleared again for this long."""


def remove_results(
    folder: Path, results: Sequence[str], holder: Callable[[str], Connection | None], is_cancelled: Callable[[], bool]
) -> None:
    """Raises NodeError, after it has removed what it can."""
    clusters: dict[str, Cluster] = {}
    failure = None
    with ExitStack() as cleanup, suppress(Cancelled):

        def cluster_of(result: str) -> "Cluster":
            connection = holder(result)
            assert connection
            if connection.name not in clusters:
                with needing_extra(connection.type):
                    from querylane_tui.core.engines.spark.cluster import Cluster
                clusters[connection.name] = cleanup.enter_context(closing(Cluster(connection, is_cancelled)))
            return clusters[connection.name]

        for result in results:
            file = folder / result
            if is_shared(file):
                continue
            try:
                receipt = Receipt.read(file)
            except NodeError:
                file.unlink(missing_ok=True)
                continue
            is_a_copy = os.path.exists(receipt.written_as) and not file.samefile(receipt.written_as)
            try:
                if not is_a_copy and not _removed_here(receipt.folder):
                    _remove_through(cluster_of(result), receipt.folder)
            except NodeError as error:
                failure = error
                continue
            if receipt.parts is not None or file.stat().st_mtime < time.time() - WATCHED_SECONDS:
                file.unlink()
    if failure:
        raise failure


def _removed_here(folder: str) -> bool:
    """If this machine shares the warehouse."""
    path = folder.removeprefix("file://")
    if not os.path.isabs(path) or not os.path.isdir(os.path.dirname(path)):
        return False
    shutil.rmtree(path, ignore_errors=True)
    return not os.path.lexists(path)


def _remove_through(cluster: "Cluster", folder: str) -> None:
    """Spark Connect has no delete. Writing no rows over a folder empties it, and dropping a schema takes its folder."""
    cluster.ask(lambda spark: spark.range(0, 0, 1, 1).write.mode("overwrite").parquet(folder))
    schema = f"querylane_removing_{secrets.token_hex(6)}"
    try:
        cluster.run(f"CREATE DATABASE {schema} LOCATION {literal(folder)}", firmly=True)
        cluster.run(f"DROP DATABASE {schema}", firmly=True)
    except EngineLost:
        raise
    except NodeError:
        pass  # the catalog doesn't allow it, and an empty folder stays
