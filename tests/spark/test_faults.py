"""Clusters that are away, die, freeze or want a token, and runs that are cancelled or killed."""

import asyncio
import os
import signal
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import pytest

from querylane_tui.core.engines.spark.receipts import Receipt
from querylane_tui.core.project.schedule import Schedule
from querylane_tui.daemon.scheduler import Daemon
from tests.clusters import KINDS, on_cluster, require_client, serving
from tests.sandbox import outcomes, until
from tests.servers import free_port, make_certificate

NEVER_ENDS = "SELECT xxhash64(id) AS id FROM range(0, 10000000000000, 1, 2) WHERE id < 10000000 OR xxhash64(id) = 0"
"""It starts with more rows than a server holds back, so that some reach the warehouse."""
TOKEN = "s3cr3t-t0ken-of-the-lake"


def being_written(box, server):
    """Returns a function that waits for the write, and gives its folder."""
    box.result_of("SELECT 1 AS id")
    box.add("it", NEVER_ENDS)
    box.add("below", "-- @input it\nSELECT * FROM {{ it }}")

    def folder():
        [receipt] = until(lambda: [path for path in box.store.results.glob("*/*/2-it-*") if path.stat().st_size])
        half = Path(Receipt.read(receipt).folder)
        # Sail's workers write no file until the stage before has ended.
        until(lambda: not is_idle(server) if server.kind == "sail-workers" else half.exists())
        return half

    return folder


def cpu_seconds(server):
    with open(f"/proc/{server.process.pid}/stat") as status:
        return sum(map(int, status.read().rpartition(")")[2].split()[11:13])) / os.sysconf("SC_CLK_TCK")


def is_idle(server):
    before = cpu_seconds(server)
    time.sleep(0.5)
    return cpu_seconds(server) - before < 0.1


def test_an_unreachable_cluster_fails_the_node_and_leaves_what_is_published(far, cluster, warehouse):
    far.result_of("SELECT 1 AS id")
    on_cluster(far, f"sc://127.0.0.1:{free_port()}/;use_ssl=false", warehouse)
    done = far.command("run", "main")
    assert done.returncode == 1
    assert all(words in done.stdout for words in ("Can't connect to lake", "Connection refused"))
    assert "Can't connect to lake" in far.command("show", "main", "it").stderr
    assert on_cluster(far, cluster.url, warehouse).rows("it") == [{"id": 1}]


@pytest.mark.parametrize(
    "harm, cause",
    [(signal.SIGKILL, "Lost lake: "), (signal.SIGSTOP, "Lost lake: It hasn't answered for 3 s")],
    ids=["dies", "freezes"],
)
def test_a_cluster_lost_in_a_write_publishes_nothing(box, own_cluster, warehouse, monkeypatch, harm, cause):
    begun = being_written(on_cluster(box, own_cluster.url, warehouse), own_cluster)
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(box.run)
        try:
            half = begun()
        finally:
            own_cluster.signal(harm)
            monkeypatch.setattr("querylane_tui.core.engines.spark.cluster.SILENT_SECONDS", 3.0)
        run = running.result()
    assert (run.status, outcomes(run)) == ("failed", {"it": "failed", "below": "blocked"})
    assert cause in run.nodes["it"].error
    own_cluster.signal(signal.SIGKILL)
    with serving(KINDS[0], own_cluster.folder) as again:
        assert on_cluster(box, again.url, warehouse).rows("it") == [{"id": 1}]
        box.result_of("SELECT 2 AS id")
    assert not half.exists()


def test_a_cluster_lost_in_a_check_that_only_warns_still_fails_the_node(box, own_cluster, warehouse, monkeypatch):
    from querylane_tui.core.engines.spark.rows import SparkRows

    count = SparkRows.count

    def dying(*arguments):
        own_cluster.signal(signal.SIGKILL)
        own_cluster.process.wait()
        return count(*arguments)

    monkeypatch.setattr(SparkRows, "count", dying)
    on_cluster(box, own_cluster.url, warehouse)
    assert box.error_of(
        "SELECT 1 AS id", checks=[{"kind": "not_empty", "fields": ["id"], "on_fail": "warn"}]
    ).startswith("Lost lake")
    assert box.states()["it"].state == "none"


@pytest.mark.parametrize(
    "ending, code, status",
    [(signal.SIGINT, 130, "cancelled"), (signal.SIGKILL, -9, "interrupted")],
    ids=["cancelled", "killed"],
)
def test_a_run_that_is_ended_stops_on_the_cluster_and_its_half_is_cleared_later(
    far, cluster, warehouse, ending, code, status
):
    begun = being_written(far, cluster)
    child = far.spawn("run", "main")
    half = begun()
    child.send_signal(ending)
    assert child.wait(30) == code
    assert (far.store.history.runs()[0].status, far.states()["it"].published.run) == (status, 1)
    if status == "cancelled":
        until(lambda: is_idle(cluster))
    far.result_of("SELECT 2 AS id")
    until(lambda: is_idle(cluster))
    assert not [*half.rglob("*.parquet")]
    (half / "0").mkdir(parents=True, exist_ok=True)  # as by a task that outlived its job
    for receipt in far.store.results.glob("*/*/*"):
        os.utime(receipt, (0, 0))
    far.succeed()
    assert len(list(warehouse.glob("*/*/*"))) == len(list(far.store.results.glob("*/*/*"))) == 2


def test_old_results_wait_for_a_cluster_that_is_away(far, cluster, warehouse):
    on_cluster(far, cluster.url, private := f"file:///proc/self/cwd/{warehouse.name}").result_of("SELECT 1 AS id")
    on_cluster(far, f"sc://127.0.0.1:{free_port()}", private).job_settings.clear()
    far.result_of("SELECT 2 AS id")
    assert "Old results stay until a later run. Can't connect" in far.logged()[-1]["message"]
    assert list((cluster.folder / warehouse.name).rglob("*.parquet"))
    on_cluster(far, cluster.url, private).succeed()
    assert not list((cluster.folder / warehouse.name).rglob("*.parquet"))


@pytest.mark.zones
async def test_a_scheduled_run_and_its_timeout(far):
    daemon = Daemon(far.root, far.store)
    for query, timeout in (("SELECT 1 AS id", "5m"), (NEVER_ENDS, "4s")):
        far.add("it", query)
        await daemon.fire("main", Schedule(every="1h", timeout=timeout), datetime.now(UTC))
    late, first = far.store.history.runs()
    assert (first.status, first.trigger, late.status, "timeout" in late.error) == (
        "success",
        "schedule",
        "failed",
        True,
    )
    assert far.rows("it") == [{"id": 1}]


@pytest.fixture
def gateway(tmp_path):
    """TLS in front of a server, which on real Spark also wants the token. It keeps what it passes on."""
    require_client()
    certificate, key = make_certificate(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    context.set_alpn_protocols(["h2"])
    loop, passed = asyncio.new_event_loop(), bytearray()

    async def pipe(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                passed.extend(data)
                writer.write(data)
        writer.close()

    async def relay(reader, writer):
        back, onward = await asyncio.open_connection("127.0.0.1", server.port)
        await asyncio.gather(pipe(reader, onward), pipe(back, writer))

    with serving(KINDS[0], tmp_path / "server", TOKEN) as server:
        listener = loop.run_until_complete(asyncio.start_server(relay, "127.0.0.1", 0, ssl=context))
        threading.Thread(target=loop.run_forever, daemon=True).start()
        yield server, f"sc://localhost:{listener.sockets[0].getsockname()[1]}/;use_ssl=true", str(certificate), passed
        loop.call_soon_threadsafe(listener.close)
        loop.call_soon_threadsafe(loop.stop)


def test_a_token_goes_only_over_verified_tls_and_is_never_recorded(box, gateway, warehouse, monkeypatch):
    server, url, certificate, passed = gateway
    monkeypatch.setenv("LAKE_TOKEN", TOKEN)
    for unsafe in (url, server.url):
        on_cluster(box, unsafe, warehouse, token={"env": "LAKE_TOKEN"})
        assert "Can't connect to lake" in box.error_of("SELECT 1 AS id")
    assert not passed
    if server.kind == "spark":
        on_cluster(box, url, warehouse, token="wrong", sslrootcert=certificate)
        assert "authentication token" in box.error_of()
    for place, settings in ((url, {"token": {"env": "LAKE_TOKEN"}}), (f"{url};token={TOKEN}", {})):
        on_cluster(box, place, warehouse, sslrootcert=certificate, **settings)
        assert box.result_of("SELECT 1 AS id") == [{"id": 1}]
        assert "***" in box.error_of(f"SELECT CAST(x AS INT) FROM VALUES ('{TOKEN}') AS t(x)")
    assert not [path for path in box.store.folder.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]
