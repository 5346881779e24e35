"""`make lowest`: the main job, done by the Python that is given. Each step uses some of its dependencies."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from packager.sample.toolchain import build_dll
from tests.support.add_ons import linux_wheel, module
from tests.support.audit_inputs import shared_object
from tests.support.indexes import PASSWORD, USER, pypiserver
from tests.support.project import compressible, members

RECIPE = """schema = 1
sources.payload.path = "payload"

[release]
version = "1.0"
python = "{python}"
platform = "{platform}"
archive = "demo_{{version}}_{platform}.zip"

[[wheels]]
name = "demo"
package = "demo"
requires = ["six"]
vendor = "delvewheel"
search = ["payload:libs"]
classifiers = ["Programming Language :: Python :: 3.14"]
import_names = ["demo"]
files = [{{ from = "payload", root = "{platform}", include = ["*"] }}]
"""
WINDOWS, LINUX = "win_amd64", f"manylinux_2_28_{os.uname().machine}"


def write_inputs(root):
    for platform in (WINDOWS, LINUX):
        (root / "payload" / platform).mkdir(parents=True)
        (root / "payload" / platform / "large.bin").write_bytes(compressible(9 << 20))
        python = "{}.{}".format(*sys.version_info)
        (root / f"{platform}.toml").write_text(RECIPE.format(python=python, platform=platform))
    (root / "payload/LICENSE").write_text("Free for all")
    build_dll(root / "payload" / WINDOWS / "demo.dll", imports={"core.dll": ["f"]})
    (root / "payload" / LINUX / "_ext.abi3.so").write_bytes(module("f"))
    (root / "payload/libs").mkdir()
    build_dll(root / "payload/libs/core.dll", exports=["f"])
    (root / "payload/libs/libcore.so").write_bytes(shared_object("libcore.so", exports=["f"]))
    return linux_wheel(root, {"demo/__init__.py": b"", "demo/_ext.abi3.so": module("f")})


def main(python, root):
    def packager(*words):
        settings = {"TWINE_USERNAME": USER, "TWINE_PASSWORD": PASSWORD, "PACKAGER_CACHE_DIR": root / "cache"}
        print("packager", *words, flush=True)
        command = [python, "-m", "packager", *words, "--quiet"]
        subprocess.run(command, cwd=root, env={**os.environ, **settings}, check=True)

    wheel = write_inputs(root)
    packager("repair", wheel, "--search", "payload/libs", "--wheel-dir", "repaired")
    (repaired,) = root.glob("repaired/*.whl")
    assert any("libcore" in name for name in members(repaired))
    packager("audit", repaired)
    for platform in (WINDOWS, LINUX):
        packager("lock", "--recipe", f"{platform}.toml")
        packager("build", "--recipe", f"{platform}.toml", "--out", platform)
    packager("verify", LINUX, "--suite", "imports")
    (root / "index").mkdir()
    with pypiserver(root / "index") as (url, _):
        packager("publish", WINDOWS, LINUX, "--to", f"index:{url}", "--waive", "no-target@*win*=No Windows")
    assert len(list(root.glob("index/packages/*.whl"))) == 2


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(os.path.abspath(sys.argv[1]), Path(folder))
