"""PostgreSQL and MariaDB on loopback, each in a throwaway folder, with TLS."""

import glob
import os
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

PASSWORD = "pa55 w'ord/é"


def program(name):
    return shutil.which(
        name, path=os.pathsep.join([*sorted(glob.glob("/usr/lib/postgresql/*/bin")), os.environ["PATH"], "/usr/sbin"])
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def make_certificate(folder):
    """For `localhost`, and its own authority."""
    certificate, key = folder / "server.crt", folder / "server.key"
    request = (
        "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    )
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return certificate, key


@contextmanager
def _home():
    """A server won't run as root."""
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="querylane-db-") as name:
        folder = Path(name)
        make_certificate(folder)
        for path in (folder, *folder.iterdir()) if user else ():
            shutil.chown(path, user)
        yield folder, {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


@contextmanager
def _serving(command, options, answers):
    server = subprocess.Popen(command, **options)
    try:
        while subprocess.run(answers, capture_output=True).returncode:
            assert server.poll() is None, f"{command[0]} didn't start"
            time.sleep(0.05)
        yield
    finally:
        server.send_signal(2 if "postgres" in command[0] else 15)
        server.wait()


@contextmanager
def postgres(*settings):
    with _home() as (folder, options):
        (folder / "password").write_text(PASSWORD)
        setup = [
            "-D",
            "data",
            "-U",
            "tester",
            "--pwfile",
            "password",
            "-A",
            "scram-sha-256",
            "-E",
            "UTF8",
            "--locale",
            "C",
            "--no-sync",
        ]
        subprocess.run([program("initdb"), *setup], check=True, **options)
        port = free_port()
        tls = ["--ssl=on", f"--ssl_cert_file={folder}/server.crt", f"--ssl_key_file={folder}/server.key"]
        command = [program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", *tls, *settings]
        with _serving(command, options, [program("pg_isready"), "-h", "127.0.0.1", "-p", str(port)]):
            yield (
                {
                    "type": "postgres",
                    "host": "127.0.0.1",
                    "port": port,
                    "user": "tester",
                    "password": PASSWORD,
                    "database": "postgres",
                },
                folder,
            )


@contextmanager
def mysql(*settings):
    """MariaDB, or MySQL itself if MYSQLD has the command that starts it."""
    with _home() as (folder, options):
        own = shlex.split(os.environ.get("MYSQLD", ""))
        common = ["--no-defaults", f"--datadir={folder}/data"]
        common += settings
        if own:
            common += ["--innodb-use-native-aio=0", "--mysqlx=OFF"]
            subprocess.run([*own, *common, "--initialize-insecure"], check=True, **options)
        else:
            common += ["--innodb-log-file-size=8M"]
            subprocess.run([program("mariadb-install-db"), *common, "--skip-test-db"], check=True, **options)
        escaped = PASSWORD.replace("'", "''")
        (folder / "setup.sql").write_text(
            f"SET NAMES utf8mb4;\nCREATE USER tester IDENTIFIED BY '{escaped}';\nGRANT ALL ON *.* TO tester WITH GRANT OPTION;\n"
        )
        port = free_port()
        command = [
            *(own or [program("mariadbd")]),
            *common,
            "--bind-address=127.0.0.1",
            f"--port={port}",
            f"--socket={folder}/socket",
            f"--init-file={folder}/setup.sql",
            f"--ssl-cert={folder}/server.crt",
            f"--ssl-key={folder}/server.key",
            "--character-set-server=utf8mb4",
        ]
        with _serving(
            command, options, [program("mariadb-admin"), "--no-defaults", f"--socket={folder}/socket", "ping"]
        ):
            yield {"type": "mysql", "host": "127.0.0.1", "port": port, "user": "tester", "password": PASSWORD}, folder
