"""Tiny wheels on package indexes on loopback, and a project that requires them."""

import hashlib
import os
import sys
import sysconfig
import tomllib
from contextlib import contextmanager

from packaging.utils import canonicalize_name

from tests.support.audit_inputs import wheel_members, write_zip
from tests.support.project import EVERYTHING, HEAD
from tests.support.server import serving

THIS_PYTHON = "{}.{}".format(*sys.version_info)
THIS_PLATFORM = sysconfig.get_platform().replace("-", "_").replace("linux", "manylinux_2_17")


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


class Index:
    def __init__(self, folder):
        self.folder, self.url, self.asked = folder, "", []
        self.absent = 404
        """The status for a project that it lacks."""
        self.refusal = lambda request: None
        """May give a status to answer a request with."""
        folder.mkdir(parents=True)

    def offer(self, name, version="1.0", requires=(), tag="py3-none-any", text=None):
        """The wheel's one module says where it is from."""
        module = {f"{name}.py": text or f"{self.folder.name} {version}"}
        members = wheel_members(module, name, version, tag, requires)
        return write_zip(self.folder / f"{name}-{version}-{tag}.whl", members)

    def __call__(self, request):
        self.asked.append(request.path)
        if status := self.refusal(request):
            return request.reply(status)
        last = request.path.rstrip("/").rpartition("/")[2]
        if last.endswith(".whl"):
            body = (self.folder / last).read_bytes()
            return request.reply(200, body, send=0 if request.command == "HEAD" else None)
        links = [
            f'<a href="/{wheel.name}#sha256={sha256(wheel)}">{wheel.name}</a>'
            for wheel in self.folder.iterdir()
            if canonicalize_name(wheel.name.partition("-")[0]) == last
        ]
        status = 200 if links or last == "simple" else self.absent
        return request.reply(status, "".join(links).encode(), {"Content-Type": "text/html"})


@contextmanager
def package_index(folder):
    index = Index(folder)
    with serving(index) as url:
        index.url = f"{url}/simple/"
        yield index


def use_only(index, monkeypatch):
    """It takes PyPI's place, and this machine's pip configuration does not count."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    settings = {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": index.url, "UV_DEFAULT_INDEX": index.url}
    settings |= {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_RETRIES": "0", "UV_HTTP_RETRIES": "0"}
    for name, value in {**settings, "PIP_NO_CACHE_DIR": "1", "UV_NO_CACHE": "1"}.items():
        monkeypatch.setenv(name, value)


def require(project, *requirements, release="", more="", python="3.14", platform="win_amd64"):
    """Writes a recipe whose wheel has those requirements. `release` has further keys of [release]."""
    head = HEAD.replace("3.14", python).replace("win_amd64", platform)
    body = EVERYTHING.replace("package", f"requires = {list(requirements)}\npackage")
    project.file("a.txt")
    project.recipe(body + more, head.replace("[release]", f"[release]\n{release}"))


def lock(project, *args):
    """Returns the first Python's versions."""
    result = project.run("lock", "--recipe", "demo.toml", *args)
    assert result.returncode == 0, result
    packages = tomllib.loads((project.root / "demo.lock").read_text())["packages"]
    return {package["name"]: package["version"] for package in packages}


def installed(site):
    return {module.stem: module.read_text() for module in site.glob("*.py")}
