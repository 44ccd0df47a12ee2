"""Data on servers, against the plainest way to fetch the same."""

import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count

from benchmarks import workloads
from benchmarks.connectors import project, psql_on
from benchmarks.measuring import COMMAND, alternate, process, report, size
from tests import servers
from tests.file_servers import BucketPlace, Relay, s3_server

_DOWNLOAD = "import shutil, sys, urllib.request as r; shutil.copyfileobj(r.urlopen(sys.argv[1]), open(sys.argv[2], 'wb'), 2**20)"


def reading(path, **settings):
    return {"rows": {"template": "read_file", "params": {"path": {"path": path, **settings}}}}


def big_file(folder, bucket, port):
    local = project(folder / "local", reading("orders.csv"))
    workloads.write_orders(local / "orders.csv", size(3_000_000, 1000))
    bucket.put("orders.csv", (local / "orders.csv").read_bytes())
    url = bucket.client.generate_presigned_url("get_object", {"Bucket": bucket.bucket, "Key": "my root/orders.csv"})
    settings = bucket.settings | {"endpoint": f"http://127.0.0.1:{port}"}
    remote = project(folder / "remote", reading("orders.csv", connection="drop"), {"drop": settings})
    times = alternate(
        {
            "ours": process(COMMAND, "run", "bench", "--fresh", cwd=remote),
            "download": process(sys.executable, "-c", _DOWNLOAD, url, "orders.csv", cwd=local),
            "local": process(COMMAND, "run", "bench", "--fresh", cwd=local),
        }
    )
    megabytes = (local / "orders.csv").stat().st_size / 1e6
    plain = times["download"] + times["local"]
    report(f"{megabytes:.0f} MB of CSV from S3", times["ours"], plain, "a download and our local read", 1.2)


def one_new_file(folder, bucket, relay):
    numbers = count()

    def arrive(_=None):
        bucket.put(f"in/{next(numbers):06}.csv", "id,amount\n" + "1,2.50\n" * 100)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(arrive, range(size(10_000, 10))))
    home = project(folder / "drop", reading("in/*.csv", connection="drop", only="new"), {"drop": bucket.settings})
    run = process(COMMAND, "run", "bench", cwd=home)
    print(f"  loading 10,000 objects at once: {run():.1f} s")
    arrive()
    relay.request_lines.clear()
    seconds = run()
    pages = sum("list-type" in line for line in relay.request_lines)
    others = len(relay.request_lines) - pages
    print(f"  one new object after them: {seconds:.1f} s, {pages} pages of listing, {others} other request(s)")


def narrow_read(folder, settings):
    psql = psql_on(settings, folder)
    others = ", ".join(f"md5((i + {number})::text) AS c{number}" for number in range(37))
    psql(
        f"CREATE TABLE wide AS SELECT i AS id, i % 100 AS shop, i * 0.25 AS amount, {others}"
        f" FROM generate_series(1, {size(500_000, 100)}) AS i"
    )()
    psql("VACUUM ANALYZE wide")()
    start = '-- @kind source\n-- @param db: connection = "db"\n'
    home = project(folder / "postgres", {}, {"db": settings})
    nodes = {
        "jobs/bench/ours.sql": start + "SELECT id, amount FROM {{ db }}.wide WHERE shop = 7",
        "jobs/bench/native.sql": start + "-- @output result on db\nSELECT id, amount FROM wide WHERE shop = 7",
    }
    workloads.write_files(home, nodes)
    times = alternate({name: process(COMMAND, "run", "bench", "-s", name, cwd=home) for name in ("ours", "native")})
    report("2 of 40 columns and 1% of 500,000 rows", times["ours"], times["native"], "a native query", 1.5)


def main(folder):
    with s3_server() as port:
        relay = Relay(port)
        bucket = BucketPlace(None, port, relay)
        big_file(folder, bucket, port)
        one_new_file(folder, bucket, relay)
        relay.close()
    with servers.postgres() as (settings, _):
        narrow_read(folder, settings)
