#!/bin/sh
# Runs the S3 tests on Ceph's gateway, which checks signatures. It needs Debian's radosgw, ceph-mon and ceph-osd.
# Everything is in memory or in a temporary folder, and listens on loopback. Other arguments replace the command.
set -eu
work=$(mktemp -d)
pids=
trap 'kill $pids 2> /dev/null; wait; rm -rf "$work"' EXIT
free_port() { .venv/bin/python -c 'from tests.servers import free_port; print(free_port())'; }
monitor=$(free_port)
export CEPH_PORT="$(free_port)" CEPH_CONF="$work/ceph.conf"
cluster=$(cat /proc/sys/kernel/random/uuid)
cat > "$CEPH_CONF" <<END
[osd]
public addr = 127.0.0.1
cluster addr = 127.0.0.1
[global]
fsid = $cluster
mon host = [v2:127.0.0.1:$monitor]
auth cluster required = none
auth service required = none
auth client required = none
ms mon client mode = crc
run dir = $work
admin socket =
log file = $work/\$name.log
mon cluster log file = $work/cluster.log
mon data = $work/mon
mon data avail crit = 0
osd data = $work/osd
osd objectstore = memstore
memstore device bytes = 4000000000
osd pool default size = 1
osd pool default pg num = 4
osd crush chooseleaf type = 0
rgw data = $work
rgw frontends = beast endpoint=127.0.0.1:$CEPH_PORT
END
start() { "$@" -f > /dev/null 2>&1 & pids="$pids $!"; }
mkdir "$work/mon" "$work/osd"
monmaptool --create --fsid "$cluster" --addv a "[v2:127.0.0.1:$monitor]" "$work/monmap" > /dev/null
ceph-mon --mkfs -i a --monmap "$work/monmap"
start ceph-mon -i a
disk=$(cat /proc/sys/kernel/random/uuid)
ceph --connect-timeout 60 osd new "$disk" > /dev/null
ceph-osd -i 0 --mkfs --osd-uuid "$disk" > /dev/null 2>&1
start ceph-osd -i 0
radosgw-admin user create --uid test --display-name Test --access-key test-access --secret-key test-secret-0123456789 > /dev/null
start radosgw
.venv/bin/python -c "from tests.file_servers import is_listening, until; until(lambda: is_listening($CEPH_PORT), 120)"
[ $# -gt 0 ] || set -- .venv/bin/pytest tests/core/connectors/test_file_servers.py tests/core/connectors/test_partitions.py -k 'not sftp and not folder'
"$@"
