"""A real OpenSSH server on loopback, and a relay in front of it that can cut connections."""

import os
import shlex
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

SFTP_SERVERS = (
    "/usr/lib/openssh/sftp-server",
    "/usr/libexec/openssh/sftp-server",
    "/usr/libexec/sftp-server",
)


@dataclass
class Server:
    port: int
    home: Path
    key: Path
    host_key: str
    folder: Path

    def settings(self, port=None):
        """The keys of a lab host that reaches this server, and reads none of the user's ssh files."""
        port = port or self.port
        known_hosts = self.folder / f"known_hosts-{port}"
        known_hosts.write_text(f"[127.0.0.1]:{port} {self.host_key}")
        (self.folder / "empty").touch()
        files = {"identity_file": self.key, "known_hosts": known_hosts, "ssh_config": self.folder / "empty"}
        return {"address": "127.0.0.1", "port": port, **files}

    def commands(self):
        return (self.folder / "commands").read_text().splitlines()


def make_key(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return Path(f"{path}.pub").read_text()


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)


@contextmanager
def sshd(folder, shell=("sh", "-c"), profile=""):
    """Sessions start in `folder`/home, and `shell` runs their commands. `profile` runs before SFTP too."""
    program = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    sftp = next(filter(os.path.exists, SFTP_SERVERS), None)
    if not (program and sftp):
        pytest.skip("OpenSSH's server is not installed (apt-get install openssh-server)")
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    home = folder / "home"
    home.mkdir(parents=True)
    (folder / "authorized").write_text(make_key(folder / "key"))
    host_key = make_key(folder / "host")
    (folder / "session").write_text(
        f'cd "{home}"\n{profile}\n'
        f'[ "${{SSH_ORIGINAL_COMMAND% }}" = {sftp} ] && exec {sftp}\n'
        f'printf "%s\\n" "$SSH_ORIGINAL_COMMAND" >> "{folder}/commands"\n'
        'echo "Welcome to the lab"\n'
        f'exec {shlex.join(shell)} "$SSH_ORIGINAL_COMMAND"\n'
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (folder / "config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/authorized\n"
        f"PidFile {folder}/pid\nStrictModes no\nUsePAM no\nAuthenticationMethods publickey\n"
        f"Subsystem sftp {sftp}\nForceCommand exec sh {folder}/session\n"
    )
    with subprocess.Popen([program, "-D", "-f", folder / "config", "-E", folder / "log"]) as process:
        try:
            wait_until(lambda: (folder / "pid").exists() or process.poll() is not None)
            assert process.poll() is None, (folder / "log").read_text()
            yield Server(port, home, folder / "key", host_key, folder)
        finally:
            process.terminate()


@contextmanager
def closed_port():
    """A port that is ours, and refuses connections."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


class Relay:
    """Forwards to a local port. It cuts each of its first `cuts` connections once `when()` holds."""

    def __init__(self, port, when, cuts):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._destination, self._when, self._cuts = ("127.0.0.1", port), when, cuts
        self.port, self.connections = self._listener.getsockname()[1], 0

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._shut(self._listener)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection(self._destination)
                self.connections += 1
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self._copy, args=pair, daemon=True).start()
                if self.connections <= self._cuts:
                    wait_until(self._when)
                    self._shut(*ends)

    def _copy(self, source, destination):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                destination.sendall(data)
        self._shut(source, destination)
        source.close()

    @staticmethod
    def _shut(*ends):
        for end in ends:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
