"""An SFTP server with the habits of appliances and banks, which OpenSSH's doesn't have."""

import os
import socket
import threading
from contextlib import suppress

import paramiko
import pytest

from tests.file_servers import FolderPlace


class Appliance(paramiko.ServerInterface):
    """It asks `prompts` in turn, and gives modes without their type."""

    def __init__(self, folder):
        self.folder = folder
        self.prompts = {"Password: ": "s3cret-word"}
        self.wants_a_key = False
        self.is_a_drop_box = False
        self.answers = []
        self._has_a_key = False

    def get_allowed_auths(self, user):
        return "publickey" if self.wants_a_key and not self._has_a_key else "keyboard-interactive"

    def check_auth_publickey(self, user, key):
        self._has_a_key = True
        return paramiko.AUTH_PARTIALLY_SUCCESSFUL

    def check_auth_interactive(self, user, submethods):
        if self.wants_a_key and not self._has_a_key:
            return paramiko.AUTH_FAILED
        self.answers = []
        return self.check_auth_interactive_response([])

    def check_auth_interactive_response(self, responses):
        self.answers += responses
        for prompt in list(self.prompts)[len(self.answers) :]:
            return paramiko.InteractiveQuery("", "", (prompt, False))
        return paramiko.AUTH_SUCCESSFUL if self.answers == list(self.prompts.values()) else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, channel):
        return paramiko.OPEN_SUCCEEDED


class _Files(paramiko.SFTPServerInterface):
    def __init__(self, server):
        self.server = server

    def _facts(self, path):
        facts = paramiko.SFTPAttributes.from_stat(path.stat(), path.name)
        facts.st_mode &= 0o777
        return facts

    def stat(self, name):
        path = self.server.folder / name
        if self.server.is_a_drop_box and not path.is_dir():
            return paramiko.SFTP_PERMISSION_DENIED
        return self._facts(path) if path.exists() else paramiko.SFTP_NO_SUCH_FILE

    def list_folder(self, name):
        path = self.server.folder / name
        return [self._facts(each) for each in path.iterdir()] if path.is_dir() else paramiko.SFTP_NO_SUCH_FILE

    def open(self, name, flags, attributes):
        handle = paramiko.SFTPHandle(flags)
        handle.readfile = handle.writefile = (self.server.folder / name).open("wb" if flags & os.O_WRONLY else "rb")
        return handle


@pytest.fixture
def appliance(box, tmp_path):
    server = Appliance(tmp_path / "files")
    key = paramiko.ECDSAKey.generate()
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    transports = []

    def serve():
        with suppress(OSError):
            while True:
                transports.append(paramiko.Transport(listener.accept()[0]))
                transports[-1].add_server_key(key)
                transports[-1].set_subsystem_handler("sftp", paramiko.SFTPServer, _Files)
                transports[-1].start_server(threading.Event(), server)

    threading.Thread(target=serve, daemon=True).start()
    box.file("known_hosts", f"[127.0.0.1]:{port} {key.get_name()} {key.get_base64()}")
    settings = {
        "type": "sftp",
        "host": "127.0.0.1",
        "port": port,
        "known_hosts": "known_hosts",
        "password": "s3cret-word",
    }
    place = FolderPlace(box, server.folder, settings)
    place.server = server
    place.configure()
    yield place
    listener.shutdown(socket.SHUT_RDWR)
    listener.close()
    for each in transports:
        each.close()
