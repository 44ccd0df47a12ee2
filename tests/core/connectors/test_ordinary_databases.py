"""Databases as they are ordinarily set up."""

import psycopg
import pytest

from tests import servers
from tests.databases import on_server
from tests.file_servers import running
from tests.sandbox import require

LONG = "How satisfied were you with the delivery of your last order, all in all"


def test_a_name_that_is_too_long_is_shortened_the_same_way_each_night(server):
    query = f'SELECT {{}} AS "{LONG}? (id)", 2 AS "{LONG}? (score)", 3 AS "Ü {LONG}"'.format
    for id in (1, 1, 2):
        assert server.write(query(id), mode="upsert", key=[f"{LONG}? (id)"]).error is None
    assert sorted(server("SELECT * FROM t")) == [(1, 2, 3), (2, 2, 3)]


def test_a_url_may_name_several_hosts_and_allow_tls(postgres):
    settings = postgres.settings
    hosts = f"127.0.0.1:{servers.free_port()},127.0.0.1:{settings['port']}"
    url = f"postgresql://tester@{hosts}/{settings['database']}?sslmode=allow&target_session_attrs=read-write"
    postgres.box.configure(connections={"db": {"type": "postgres", "url": url, "password": settings["password"]}})
    assert postgres.write("SELECT 1 AS id").error is None


def test_the_systems_authorities_can_be_trusted(server, monkeypatch):
    server.configure(host="localhost", sslrootcert="system")
    assert "certificate" in server.write("SELECT 1 AS id").error.lower()
    monkeypatch.setenv("SSL_CERT_FILE", str(server.folder / "server.crt"))
    assert server.write("SELECT 1 AS id").error is None


def test_nothing_stays_in_a_pooled_session(postgres):
    pgbouncer = require(servers.program("pgbouncer"), "PgBouncer")
    settings = postgres.settings
    port = servers.free_port()
    password = settings["password"].replace("'", "''")
    target = f"host=127.0.0.1 port={settings['port']} dbname={settings['database']} user=tester password='{password}'"
    options = (
        f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction"
    )
    file = postgres.folder / f"{port}.ini"
    file.write_text(f"[databases]\npooled = {target}\n[pgbouncer]\n{options}\ndefault_pool_size = 1\n")
    as_a_user = ["-u", "nobody"] if file.owner() == "root" else []
    with running([pgbouncer, *as_a_user, file], port):
        postgres.configure(port=port, database="pooled")
        for mode in ({"mode": "upsert", "key": ["id"]}, {"mode": "upsert", "key": ["id"]}, {"mode": "sync"}):
            assert postgres.write("SELECT 1 AS id", **mode).error is None
        with psycopg.connect(host="127.0.0.1", port=port, dbname="pooled", user="tester") as other:
            assert other.execute("SELECT count(*) FROM pg_class WHERE relpersistence = 't'").fetchone() == (0,)
            assert other.execute("SHOW extra_float_digits").fetchone() == ("1",)


@pytest.fixture
def other_mysql(box):
    require(servers.program("mariadbd"), "MariaDB")
    with servers.mysql("--lower-case-table-names=1", "--transaction-isolation=READ-COMMITTED") as server:
        yield on_server(box, *server)


def test_mysql_with_other_defaults_takes_capitals_and_has_a_snapshot(box, other_mysql, tmp_path):
    from querylane_tui.core.connectors.databases.database_type import connect

    for _ in range(2):
        assert other_mysql.write("SELECT 1 AS id", "Orders", mode="upsert", key=["id"]).error is None
    reader = connect(box.project.environment().connections["db"], tmp_path, writable=False)
    other_mysql("INSERT INTO orders VALUES (2)")
    assert int(reader.ask("SELECT count(*) FROM orders")[0][0]) == 1
    reader.close()


def test_a_new_duckdb_file_has_the_storage_that_older_versions_read(box, duckdb):
    assert duckdb.write("SELECT 1 AS id, {'a': [1]} AS nested").error is None
    assert duckdb("SELECT tags['storage_version'] FROM duckdb_databases() WHERE path IS NOT NULL") == [("v1.0.0+",)]
