"""A Spark Connect session whose calls can be given up on, and that reports errors in the user's terms."""

import os
import re
import secrets
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar

# Read as gRPC loads. It would write over the app, and stall the child processes that a run starts.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
warnings.filterwarnings("ignore", module="pyspark")
warnings.filterwarnings("ignore", message="PySpark")

import grpc
import pyarrow
import tzlocal
from pyspark.errors import PySparkException
from pyspark.logger import PySparkLogger
from pyspark.sql import DataFrame
from pyspark.sql.connect.client import DefaultChannelBuilder
from pyspark.sql.connect.client.retries import DefaultPolicy
from pyspark.sql.connect.session import SparkSession

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.engines.spark.dialect import identifier
from querylane_tui.core.problems import Cancelled, EngineLost, NodeError
from querylane_tui.core.sql.compiler import Query

T = TypeVar("T")
SILENT_SECONDS = 60.0
"""A query may take any time, but meanwhile the server must answer a trivial call within this many seconds."""
_LAST_WORDS_SECONDS = 1.0
_SETTINGS = {
    "spark.sql.ansi.enabled": "true",
    "spark.sql.ansi.doubleQuotedIdentifiers": "false",
    "spark.sql.caseSensitive": "false",
    "spark.sql.parser.escapedStringLiterals": "false",
    "spark.sql.variable.substitute": "false",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.sources.partitionColumnTypeInference.enabled": "false",
    "spark.sql.sources.partitionOverwriteMode": "static",
}
"""Whatever the cluster's defaults, SQL must mean what was inspected, and no bad value or file may pass as null."""
_UNREACHABLE = ("UNAVAILABLE", "UNAUTHENTICATED", "PERMISSION_DENIED", "CANCELLED")


class _Channels(DefaultChannelBuilder):
    authority: bytes | None = None

    def toChannel(self) -> grpc.Channel:
        if self.authority is None:
            return super().toChannel()
        credentials = grpc.ssl_channel_credentials(self.authority)
        if self.token:
            credentials = grpc.composite_channel_credentials(
                credentials, grpc.access_token_call_credentials(self.token)
            )
        return self._secure_channel(self.endpoint, credentials)


class Cluster:
    """A session on the cluster, which connects when first used.

    It is safe from any thread. Methods raise NodeError or Cancelled.
    """

    def __init__(
        self,
        connection: Connection,
        is_cancelled: Callable[[], bool],
        session: str | None = None,
        zone: str | None = None,
    ) -> None:
        self.name = connection.name
        if "session_id=" in (connection.get("url") or ""):
            self.session = None
        else:
            self.session = session or str(uuid.uuid4())
        """The session's id. It is None if the URL names a session, which then isn't ours to end."""
        self._connection = connection
        self._is_cancelled = is_cancelled
        self._zone = zone
        self._spark: SparkSession | None = None
        self._connecting = threading.Lock()
        self._is_connected = False
        self._lost: str | None = None
        self._interrupts: list[Future[Any]] = []

    def ask(
        self,
        work: Callable[[SparkSession], T],
        query: Query | None = None,
        *,
        even_if_cancelled: bool = False,
        tag: str = "",
    ) -> T:
        """Runs `work` in the session. `query` gives an error its line."""
        tag = tag or secrets.token_hex(8)

        def tagged() -> T:
            spark = self._session()
            spark.addTag(tag)
            return work(spark)

        if self._is_cancelled() and not even_if_cancelled:
            raise Cancelled
        self._confirm_reachable()
        answer = _in_background(tagged)
        heard = time.monotonic()
        ping: Future[Any] | None = None
        while not wait([answer], 0.05).done:
            if self._is_cancelled() and not even_if_cancelled:
                self._interrupt(tag)
                raise Cancelled
            if ping and ping.done():
                ping = None
                heard = time.monotonic()
            silence = time.monotonic() - heard
            if silence > SILENT_SECONDS:
                self._lose(f"It hasn't answered for {SILENT_SECONDS:g} s")
            elif ping is None and silence > SILENT_SECONDS / 6:
                ping = _in_background(lambda: self._session().conf.get("spark.sql.session.timeZone"))
            self._confirm_reachable()
        try:
            return answer.result()
        except (PySparkException, grpc.RpcError, pyarrow.ArrowException, UnicodeError) as error:
            raise self._explained(error, query) from error

    def run(self, sql: str, *, even_if_cancelled: bool = False) -> None:
        self.ask(lambda spark: spark.sql(sql), even_if_cancelled=even_if_cancelled)

    def frame(self, sql: str, query: Query | None = None, values: list[Any] | None = None) -> DataFrame:
        """Returns a query's frame, with its schema already fetched."""
        return self.described(lambda spark: spark.sql(sql, values or None), query)

    def described(self, make: Callable[[SparkSession], DataFrame], query: Query | None = None) -> DataFrame:
        def work(spark: SparkSession) -> DataFrame:
            frame = make(spark)
            frame.schema  # noqa: B018  the client keeps it
            return frame

        return self.ask(work, query)

    def view(self, make: Callable[[SparkSession], DataFrame]) -> str:
        name = f"rows_{secrets.token_hex(4)}"
        self.ask(lambda spark: make(spark).createOrReplaceTempView(name))
        return identifier(name)

    def view_of(self, select: str) -> str:
        return self.view(lambda spark: spark.sql(select))

    def count(self, rows: str) -> int:
        """Counts the rows of a FROM source."""
        return int(self.rows(f"SELECT count(*) FROM {rows}")[0][0])

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        frame = self.ask(lambda spark: spark.sql(sql))
        return [row for batch in self.batches(frame) for row in tuples_of(batch)]

    def batches(self, frame: Any, query: Query | None = None) -> Iterator[pyarrow.Table]:
        """Yields a frame's rows as they arrive, so that memory stays flat."""
        tag = secrets.token_hex(8)
        answers = self.ask(lambda spark: spark.client.to_table_as_iterator(frame._plan.to_proto(spark.client), {}))
        try:
            for answer in iter(lambda: self.ask(lambda _: next(answers, None), query, tag=tag), None):
                if isinstance(answer, pyarrow.Table) and answer.num_rows:
                    yield answer
        except GeneratorExit:
            self._interrupt(tag)
            raise

    def end_session(self, session: str) -> None:
        """Stops the queries of a client that is gone."""
        self.ask(lambda spark: None)  # so that an error below isn't for a cluster that is away
        with closing(Cluster(self._connection, self._is_cancelled, session)) as orphan, suppress(NodeError):
            orphan.ask(lambda spark: spark.interruptAll())

    def close(self) -> None:
        spark = self._spark
        if spark:
            if not self._lost:
                wait(self._interrupts, _LAST_WORDS_SECONDS / 2)
            if not self._lost and self.session:
                wait([_in_background(spark.client.release_session)], _LAST_WORDS_SECONDS / 2)
            spark.client.close()
        self._lost = self._lost or f"The connection to {self.name} is closed."

    def _interrupt(self, tag: str) -> None:
        spark = self._spark
        if spark:
            self._interrupts = [
                *(each for each in self._interrupts if not each.done()),
                _in_background(lambda: spark.interruptTag(tag)),
            ]

    def _session(self) -> SparkSession:
        with self._connecting:
            self._confirm_reachable()
            if not self._is_connected:
                if self._spark is None:
                    self._spark = self._new_session()
                spark = self._spark
                spark.conf._set_all(
                    {**_SETTINGS, "spark.sql.session.timeZone": self._zone or tzlocal.get_localzone_name() or "UTC"},
                    silent=False,
                )
                catalog = self._connection.get("catalog")
                if catalog:
                    spark.catalog.setCurrentCatalog(catalog)
                self._is_connected = True
            assert self._spark
            return self._spark

    def _new_session(self) -> SparkSession:
        connection = self._connection.opened()
        for cause in connection.unreadable.values():
            raise EngineLost(f"Can't connect to {self.name}: {cause}")
        for name in ("pyspark.sql.connect.logging", "SQLQueryContextLogger", "DataFrameQueryContextLogger"):
            PySparkLogger.getLogger(name).disabled = True
        try:
            channels = _Channels((connection.get("url") or "").strip())
            if self.session:
                channels.set("session_id", self.session)
            token = connection.get("token")
            if token:
                channels.set("token", token.strip())
            authority = connection.authority
            if authority:
                channels.authority = Path(authority).read_bytes()
        except ValueError:
            raise EngineLost(f"The url of {self.name} must look like sc://host:15002.") from None
        except OSError as error:
            raise EngineLost(f"Can't read {connection.get('sslrootcert')}: {error.strerror}.") from None
        spark = SparkSession(channels)
        # A call that is sent again could insert its rows twice.
        spark.client.disable_reattachable_execute().set_retry_policies([DefaultPolicy(max_retries=0)])
        return spark

    def _confirm_reachable(self) -> None:
        if self._lost:
            raise EngineLost(self._lost)

    def _lose(self, cause: str) -> EngineLost:
        """Gives up the session for good, since a server that has restarted has none of its settings."""
        what = "Lost" if self._is_connected else "Can't connect to"
        self._lost = self._lost or f"{what} {self.name}: {self._connection.redact(cause).rstrip('.')}."
        return EngineLost(self._lost)

    def _explained(self, error: Exception, query: Query | None) -> NodeError:
        text = self._connection.redact(str(error))
        status = re.search(r'status = StatusCode\.(\w+)\s+details = "(.*)"', text)
        if status and (status[1] in _UNREACHABLE or not self._is_connected):
            return self._lose(status[2] or status[1].lower())
        if status:
            said = status[2]
        else:
            said = re.split(r"\n+JVM stacktrace|\n+== (?:SQL|DataFrame)|;\n| +SQLSTATE", text)[0].strip()
        if not self._is_connected or "INVALID_HANDLE.SESSION" in said or "SparkContext" in said:
            return self._lose(said)
        causes = re.findall(r"^Caused by: [\w.$]+: (.*?)(?: +SQLSTATE.*)?$", text, re.MULTILINE)
        if causes and causes[-1] not in said:
            said = f"{said} {causes[-1]}"
        place = re.search(r"(?:; line |== SQL \(line )(\d+)", text)
        line = None
        if query and place:
            line = query.lines[min(int(place[1]), len(query.lines)) - 1]
        return NodeError(said.partition("\n\tat ")[0], line)


def tuples_of(batch: pyarrow.Table) -> list[tuple[Any, ...]]:
    return list(zip(*(column.to_pylist() for column in batch.columns), strict=True))


def _in_background(work: Callable[[], T]) -> Future[T]:
    """Runs `work` in a thread that doesn't keep the process alive."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
