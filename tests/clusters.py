"""Spark Connect servers on loopback: Sail, alone and with workers, or Spark itself when SPARK_SUBMIT names its launcher."""

import importlib.util
import os
import signal
import socket
import subprocess
import sys
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from querylane_tui.core.project.connection_types import connection_types
from tests.sandbox import Sandbox, require, until
from tests.servers import free_port

SPARK_SUBMIT = os.environ.get("SPARK_SUBMIT")
KINDS = ["spark"] if SPARK_SUBMIT else ["sail", "sail-workers"]


@dataclass
class Server:
    kind: str
    port: int
    folder: Path
    process: subprocess.Popen
    session: uuid.UUID = field(default_factory=uuid.uuid4)

    @property
    def url(self):
        return f"sc://127.0.0.1:{self.port}"

    @property
    def url_with_tables(self):
        """Sail's own catalog lasts only as long as a session, so those who share tables must share one."""
        return self.url if self.kind == "spark" else f"{self.url}/;session_id={self.session}"

    def signal(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def sql(self, *statements):
        """The rows of the last one, asked as someone else would."""
        from querylane_tui.core.connectors.connections import Connection
        from querylane_tui.core.engines.spark.cluster import Cluster

        client = Cluster(
            Connection(
                "own", connection_types()["spark"], self.folder, {("url",): self.url_with_tables}, frozenset(), {}
            ),
            lambda: False,
        )
        try:
            return [client.rows(statement) for statement in statements][-1]
        finally:
            client.close()


def _command(kind, port, folder, token):
    if kind != "spark":
        workers = {
            "SAIL_MODE": "local-cluster",
            "SAIL_CLUSTER__WORKER_INITIAL_COUNT": "3",
            "SAIL_CLUSTER__TASK_MAX_ATTEMPTS": "1",  # a retry hides why the first attempt failed
            "SAIL_CLUSTER__SHUFFLE_BACKEND__TYPE": "storage",  # with the default one, a sort now and then never ends
            "SAIL_CLUSTER__SHUFFLE_BACKEND__STORAGE__PATH": (folder / "shuffle").as_uri(),
        }
        command = [Path(sys.executable).with_name("sail"), "spark", "server", "--port", str(port)]
        return command, workers if kind == "sail-workers" else {}
    settings = {"connect.grpc.binding.address": "127.0.0.1", "connect.grpc.binding.port": port, "ui.enabled": "false"}
    settings |= {"sql.shuffle.partitions": 4} | ({"connect.authenticate.token": token} if token else {})
    command = [
        SPARK_SUBMIT,
        "--class",
        "org.apache.spark.sql.connect.service.SparkConnectServer",
        "--driver-memory",
        "3g",
    ]
    command += [part for key, value in settings.items() for part in ("--conf", f"spark.{key}={value}")]
    return command, {"SPARK_LOCAL_IP": "127.0.0.1", "PATH": f"{Path(SPARK_SUBMIT).parent}:{os.environ['PATH']}"}


@contextmanager
def serving(kind, folder, token=None):
    port = free_port()
    command, variables = _command(kind, port, folder, token)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "server.log").open("wb") as log:
        options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "start_new_session": True}
        server = Server(
            kind, port, folder, subprocess.Popen(command, cwd=folder, env=os.environ | variables, **options)
        )

    def answers():
        assert server.process.poll() is None, (folder / "server.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        until(answers, 120)
        yield server
    finally:
        server.signal(signal.SIGKILL)
        server.process.wait()


def require_client():
    require(importlib.util.find_spec("pyspark") and importlib.util.find_spec("pysail"), "The extra dev-spark")
    vars(sys.modules["__main__"]).setdefault("__file__", "pytest")  # or pyspark takes an xdist worker for its doctests


def on_cluster(box, url, warehouse, **settings):
    """Moves the box's job there."""
    box.configure(connections={"lake": {"type": "spark", "url": url, "warehouse": str(warehouse), **settings}})
    box.job_settings["engine"] = "lake"
    return box


@pytest.fixture(scope="session", params=KINDS)
def cluster(request, tmp_path_factory):
    require_client()
    with serving(request.param, tmp_path_factory.mktemp(request.param)) as server:
        yield server


@pytest.fixture
def own_cluster(tmp_path):
    """For a test that harms it."""
    require_client()
    with serving(KINDS[0], tmp_path / "server") as server:
        yield server


@pytest.fixture
def warehouse(tmp_path_factory):
    return tmp_path_factory.mktemp("warehouse")


@pytest.fixture
def far(cluster, warehouse, tmp_path_factory):
    """A box whose job runs on the cluster."""
    sandbox = Sandbox(tmp_path_factory.mktemp("far shop"))
    yield on_cluster(sandbox, cluster.url, warehouse)
    sandbox.close()
