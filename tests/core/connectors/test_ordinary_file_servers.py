"""SFTP servers and S3 stores as they are ordinarily set up."""

import os
import subprocess
from datetime import date

import pytest

from querylane_tui.core.connectors.filesystems.sftp import SftpFolder
from tests.file_servers import running
from tests.servers import free_port, program

CSV = "id\n1\n"
LISTING = """<ListBucketResult><IsTruncated>false</IsTruncated><Contents><Key>a.csv</Key><Size>5</Size>
<LastModified>2026-01-01T00:00:00.000Z</LastModified></Contents></ListBucketResult>"""


def read(place, path="a.csv", **settings):
    place.read_node(path, **settings)
    return place.box.run().nodes["rows"]


def key_text(file):
    return " ".join(file.read_text().split()[:2])


@pytest.mark.parametrize(
    "lines, complaint",
    [
        (["{name} {other}", "{name} {host}"], None),
        (["@cert-authority *.example.com {other}", "# a note", "nonsense", "{name} {host}"], None),
        (["[local*]:* {host}"], None),
        (["[LOCALHOST]:{port},elsewhere {host}"], None),
        (["[*]:*,!{name} {host}"], "isn't known"),
        (["{name} {other}"], "has changed"),
        (["{name} {host}", "@revoked * {host}"], "revoked"),
    ],
)
def test_known_hosts_is_read_as_openssh_reads_it(box, sftp, lines, complaint):
    port = sftp.relay.port
    keys = {name: key_text(sftp.keys / f"{name}.pub") for name in ("host", "other")}
    box.file("known_hosts", "\n".join(lines).format(name=f"[localhost]:{port}", port=port, **keys))
    sftp.configure(host="localHost")
    sftp.put("a.csv", CSV)
    error = read(sftp).error
    assert complaint in error if complaint else error is None


def test_a_hashed_name_is_known(box, sftp):
    subprocess.run(["ssh-keygen", "-H", "-f", box.root / "known_hosts"], check=True, capture_output=True)
    sftp.put("a.csv", CSV)
    assert read(sftp).error is None


@pytest.mark.parametrize(
    "signing, is_trusted",
    [
        (["-h", "-n", "127.0.0.1"], True),
        (["-h", "-n", "elsewhere"], False),
        (["-h", "-V", "-2d:-1d"], False),
        ([], False),
    ],
)
def test_a_hosts_certificate_counts_if_its_authority_is_known(box, sftp, tmp_path, signing, is_trusted):
    keys = sftp.keys
    (tmp_path / "host.pub").write_text((keys / "host.pub").read_text())
    subprocess.run(["ssh-keygen", "-q", "-s", keys / "other", "-I", "id", *signing, tmp_path / "host.pub"], check=True)
    port = free_port()
    options = {"ListenAddress": "127.0.0.1", "Port": port, "HostKey": keys / "host", "PidFile": "none"}
    options |= {"HostCertificate": tmp_path / "host-cert.pub", "AuthorizedKeysFile": keys / "user.pub"}
    options |= {"StrictModes": "no", "UsePAM": "yes" if os.geteuid() == 0 else "no", "Subsystem": "sftp internal-sftp"}
    box.file("known_hosts", f"@cert-authority * {key_text(keys / 'other.pub')}")
    sftp.configure(port=port)
    sftp.put("a.csv", CSV)
    with running(
        [program("sshd"), "-D", "-f", "/dev/null", *(f"-o{name}={value}" for name, value in options.items())], port
    ):
        assert (read(sftp).error is None) == is_trusted


def test_files_without_a_type_are_found(appliance):
    appliance.put("in/a.csv", CSV), appliance.put("in/more/b.csv", CSV)
    assert read(appliance, "in/**/*.csv").outputs["result"].rows == 2
    assert read(appliance, "in/a.csv").outputs["result"].rows == 1


def test_the_password_is_not_given_for_a_second_factor(appliance):
    appliance.server.prompts["Verification code: "] = "123456"
    assert "asks 'Verification code:'" in read(appliance).error
    assert appliance.server.answers == ["s3cret-word", ""]


@pytest.mark.parametrize("passphrase", [None, "open sesame"])
def test_a_pkcs8_key_logs_in_together_with_a_password(box, appliance, passphrase):
    locking = ["-aes256", "-pass", f"pass:{passphrase}"] if passphrase else []
    subprocess.run(["openssl", "genpkey", "-algorithm", "ed25519", *locking, "-out", box.root / "key.pem"], check=True)
    appliance.server.wants_a_key = True
    appliance.configure(key="key.pem", passphrase=passphrase)
    appliance.put("a.csv", CSV)
    appliance.read_node("a.csv")
    done = box.command("run", "main", "--json")
    assert (done.returncode, done.stdout[0]) == (0, "{")


def test_a_drop_box_takes_a_direct_upload(box, appliance):
    box.file("in/a.csv", CSV)
    box.add("files", template="read_file", params={"path": {"path": "in/*.csv", "only": "new"}})
    appliance.export("files", "{{ run_date }}.csv")
    assert 'upload = "direct"' in box.run(date=date(2026, 1, 1)).nodes["out"].error
    appliance.server.is_a_drop_box = True
    appliance.configure(upload="direct")
    box.succeed(date=date(2026, 1, 1))
    assert appliance.get("2026-01-01.csv") == CSV.encode()


@pytest.mark.parametrize("only", [None, "new"])
def test_a_file_that_is_still_being_uploaded_is_not_read(box, sftp, monkeypatch, only):
    sftp.put("a.csv", CSV)
    (sftp.folder / "b.csv").write_text("id\n2\n")
    status = SftpFolder.status

    def after_more_has_come(self, name):
        (sftp.folder / "b.csv").write_text("id\n2\n3\n")
        return status(self, name)

    monkeypatch.setattr(SftpFolder, "status", after_more_has_come)
    settings = {"settle": "1s"} | ({"only": only} if only else {})
    report = read(sftp, "*.csv", **settings)
    assert "being uploaded" in (" ".join(report.notes) if only else report.error)
    monkeypatch.setattr(SftpFolder, "status", status)
    assert [row["id"] for row in box.succeed() and box.rows("rows")] == ([2, 3] if only else [1, 2, 3])


def test_an_emptied_inbox_has_nothing_new(box, s3):
    s3.put("in/a.csv", CSV)
    read(s3, "in/*.csv", only="new")
    s3.client.delete_object(Bucket=s3.bucket, Key="my root/in/a.csv")
    assert box.succeed().nodes["rows"].status == "skipped"


@pytest.fixture
def store(box, site):
    keys = {"access_key": "a", "secret_key": "a-long-secret"}
    box.configure(connections={"drop": {"type": "s3", "bucket": "b", "endpoint": site.url, **keys}})
    return site


@pytest.mark.parametrize("path", ["a.csv", "*.csv"])
def test_an_object_needs_no_length_or_etag(box, store, path):
    headers = {"Expires": "0", "Content-Length": None}
    store.answer = lambda request: (200, LISTING.encode()) if request.query else (200, CSV.encode(), headers)
    box.add("rows", template="read_file", params={"path": {"connection": "drop", "path": path}})
    assert box.succeed() and box.rows("rows") == [{"id": 1}]


def test_a_locked_bucket_that_only_takes_puts_gets_its_files(box, store):
    def answer(request):
        is_taken = request.method == "PUT" and "content-md5" in request.headers
        return (200, b"") if is_taken else (403, b"<Error><Code>AccessDenied</Code></Error>")

    store.answer = answer
    box.add("files", template="read_file", params={"path": {"path": "in/*.csv", "only": "new"}})
    box.export("out", "files", {"connection": "drop", "path": "{{ run_date }}.csv"})
    for id in (1, 2):
        box.file(f"in/{id}.csv", f"id\n{id}\n")
        box.succeed(date=date(2026, 1, 1))
    assert store.received[-1].body == b"id\n1\n2\n"


def test_a_store_may_want_the_bucket_in_its_host_name(box):
    from querylane_tui.core.connectors.filesystems.s3_client import client_of

    keys = {"access_key": "a", "secret_key": "a-long-secret", "addressing": "virtual"}
    box.configure(connections={"drop": {"type": "s3", "bucket": "lake", "endpoint": "https://store.example", **keys}})
    client = client_of(box.project.environment().connections["drop"])
    address = client.generate_presigned_url("get_object", {"Bucket": "lake", "Key": "a"})
    assert address.startswith("https://lake.store.example/a?")
