"""A stand-in for Warehouse on loopback, and wheels to send to it."""

import base64
import hashlib
import json
import re
import zipfile

import pytest
from twine import auth, utils

from packager.publish.index_pages import JSON_TYPE
from tests.support.audit_inputs import wheel_members
from tests.support.indexes import PASSWORD, USER
from tests.support.server import serving

FAMILY = """
[[wheels]]
name = "app"
package = "app"
requires = ["demo=={version}", "plugin=={version}"]

[[wheels]]
name = "plugin"
package = "plugin"
requires = ["demo=={version}"]
extras = { all = ["app"] }
"""
ADOPTED = '[sources.theirs]\npath = "theirs"\n[[wheels]]\nname = "theirs"\nadopt = "theirs"\n'


def write_wheel(folder, name="theirs-1-py3-none-any.whl", metadata="", stream=False, size=0):
    files = wheel_members(
        {"theirs.py": bytes(size)}, *name.removesuffix(".whl").split("-", 2), metadata=metadata
    )
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive._seekable = not stream
        for path, data in files.items():
            archive.writestr(path, data.replace(b"Version: 2.1", b"Version: 2.4") if metadata else data)
    return folder / name


class Warehouse:
    """Its upload view and its JSON pages, as far as a client can tell."""

    def __init__(self):
        self.files, self.times, self.log, self.logins, self.faults = {}, {}, [], set(), {}

    def __call__(self, request):
        self.log.append(request.command)
        if request.command == "POST":
            return self._upload(request, request.rfile.read(int(request.headers["Content-Length"])))
        name = request.path.strip("/").rpartition("/")[2]
        if name in self.files:
            return request.reply(200, self.files[name])
        files = [self._entry(file) for file in self.files if file.startswith(f"{name.replace('-', '_')}-")]
        page = json.dumps({"files": files}).encode()
        return request.reply(200 if files or name == "simple" else 404, page, {"Content-Type": JSON_TYPE})

    def _entry(self, name):
        hashes = {"sha256": hashlib.sha256(self.files[name]).hexdigest()}
        return {
            "filename": name,
            "url": f"/files/{name}",
            "hashes": hashes,
            "upload-time": self.times.get(name),
        }

    def _upload(self, request, body):
        self.logins.add(base64.b64decode(request.headers["Authorization"].split()[1]).decode())
        name, data = re.search(rb'filename="(.*?)".*?\r\n\r\n(.*)\r\n--\w+--', body, re.DOTALL).groups()
        status, is_kept = self.faults.get(name.decode().partition("-")[0], (200, True))
        self.files |= {name.decode(): data} if is_kept else {}
        request.reply(status, b"<h1>Project size too large</h1>")


@pytest.fixture
def credentials(monkeypatch, tmp_path):
    monkeypatch.setattr(utils, "DEFAULT_CONFIG_FILE", str(tmp_path / ".pypirc"))
    monkeypatch.setattr(auth, "keyring", None)
    monkeypatch.setattr(auth, "detect_credential", lambda audience: None)
    monkeypatch.setenv("TWINE_USERNAME", USER)
    monkeypatch.setenv("TWINE_PASSWORD", PASSWORD)
    # Whatever goes wrong, `pypi:` leads nowhere but to this machine.
    monkeypatch.setenv("TWINE_REPOSITORY_URL", "http://127.0.0.1:9/legacy/")


@pytest.fixture
def warehouse(monkeypatch, credentials):
    with serving(fake := Warehouse()) as fake.url:
        monkeypatch.setenv("TWINE_REPOSITORY_URL", f"{fake.url}/legacy/")
        yield fake
