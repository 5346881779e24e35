"""Neither the command line's values nor the build machine's folders reach a release."""

import json
import subprocess
import sys
from hashlib import sha256
from io import BytesIO

import pytest
from elftools.elf.elffile import ELFFile

from tests.support.audit_inputs import (
    dll,
    linux_importer,
    shared_object,
    write_folder,
    write_wheel,
    write_zip,
)
from tests.support.project import EVERYTHING, HEAD, members, run_here, snapshot
from tests.support.server import serving

MARK = "planted"
LINUX = "manylinux_2_28_x86_64"
BUILD_FOLDER = f"/home/{MARK}/build"


def every_byte(folder):
    """Those inside the zips and wheels too. A zip's wheels also lie beside it."""
    archives = [path for path in folder.rglob("*") if path.suffix in (".zip", ".whl")]
    return b"".join((*snapshot(folder).values(), *(d for path in archives for d in members(path).values())))


@pytest.fixture
def address(tmp_path):
    sdk = write_zip(tmp_path / "sdk.zip", {"a.dll": dll(exports=["f"]), "LICENSE": b"MIT"}).read_bytes()
    with serving(lambda request: request.reply(200, sdk)) as url:
        yield url.removeprefix("http://")


def download_from(project, url):
    values = '[values]\ntoken = "none"\nchannel = "stable"\n'
    project.recipe(EVERYTHING + values, HEAD.replace('path = "payload"', f'url = "{url}"'))


@pytest.mark.parametrize(
    ("url", "recorded"),
    [
        ("http://HOST/{token}/sdk.zip", []),
        ("http://HOST/{channel}/sdk.zip", []),
        (f"http://HOST/t/{MARK}4f9a01c7e2b8/sdk.zip", []),
        (f"http://me:{MARK}@HOST/v1/sdk.zip?sig={MARK}", ["http://HOST/v1/sdk.zip"]),
        (f"http://HOST/v1/sdk.zip#{MARK}", ["http://HOST/v1/sdk.zip"]),
    ],
)
def test_no_value_and_no_secret_part_of_a_url_is_recorded(project, address, own_cache, url, recorded):
    download_from(project, url.replace("HOST", address))
    project.build("--set", f"token={MARK}1", "--set", f"channel={MARK}2", "--set", "version=2.0")
    assert MARK.encode() not in every_byte(project.out)
    built_from = project.manifest()["built_from"]
    assert built_from["options"]["set"]["version"] == "2.0"
    assert [s["uri"].replace(address, "HOST") for s in built_from["sources"] if "uri" in s] == recorded


def test_a_secret_value_cannot_go_into_shipped_text(project):
    project.file("a.txt")
    head = HEAD.replace("[release]", '[release]\nindexes = ["https://example.org/{NAME}/simple/"]')
    for name, status in (("index_token", 2), ("tokenizers", 0)):
        project.recipe(EVERYTHING + f'[values]\n{name} = "none"', head.replace("NAME", name))
        assert project.try_build("--set", f"{name}={MARK}").returncode == status


def as_version_0_1_wrote_it(out, **fields):
    """Puts `fields` into the manifest's record of the build."""
    old = (out / "manifest.json").read_text()
    head, start, files = old.partition(',\n  "files": [\n')
    document = json.loads(head + "}")
    document["built_from"] |= fields
    new = json.dumps(document, indent=2).removesuffix("\n}") + start + files
    (out / "manifest.json").write_bytes(new.encode())
    sums = (out / "SHA256SUMS").read_text()
    (out / "SHA256SUMS").write_text(sums.replace(*(sha256(text.encode()).hexdigest() for text in (old, new))))


def test_the_values_in_an_old_manifest_are_not_published(project):
    project.file("a.txt")
    project.build()
    sources = [{"name": "payload", "uri": f"https://example.org/{MARK}/sdk.zip"}]
    as_version_0_1_wrote_it(project.out, options={"set": {"channel": MARK}}, sources=sources)
    result = project.run("publish", "out", "--to", "dir:site")
    assert result.returncode == 0, result
    assert MARK.encode() not in every_byte(project.root / "site")
    assert "channel" in (project.root / "site/demo_1.0.intoto.json").read_text()


def test_an_old_zip_with_a_token_in_its_sbom_is_not_published(project, own_cache):
    write_wheel(project.payload, {"demo/a.py": b""})
    wheel = next(project.payload.iterdir())
    with serving(lambda request: request.reply(200, wheel.read_bytes())) as url:
        head = HEAD.replace('path = "payload"', f'url = "{url}/{MARK}/{wheel.name}"')
        project.recipe('[[wheels]]\nname = "demo"\nadopt = "payload"', head)
        project.build()
    as_version_0_1_wrote_it(project.out, options={"set": {"token": MARK}})
    result = project.run("publish", "out", "--to", "dir:site")
    assert result.returncode == 1 and "--set token" in result.stdout + result.stderr
    assert MARK.encode() not in every_byte(project.root / "site")


def run_path(data):
    tags = ELFFile(BytesIO(data)).get_section_by_name(".dynamic").iter_tags()
    return "".join(getattr(tag, "rpath", "") or getattr(tag, "runpath", "") for tag in tags)


def libraries():
    """The linker stores the name of the function `build` as the end of the run path."""
    return {
        "demo/liba.so": linux_importer({"libb.so": ["build"]}, run_path=f"$ORIGIN:{BUILD_FOLDER}"),
        "demo/libb.so": shared_object(
            "libb.so", exports=["build"], run_path=BUILD_FOLDER, link_options=["-O2"]
        ),
        "demo/libc1.so": shared_object("libc1.so"),
    }


def assert_cleaned(wheel, site):
    shipped = members(wheel)
    assert MARK.encode() not in b"".join(shipped.values())
    assert (run_path(shipped["demo/liba.so"]), run_path(shipped["demo/libb.so"])) == ("$ORIGIN", "")
    assert shipped["demo/libc1.so"] == libraries()["demo/libc1.so"]
    if sys.platform == "linux":
        load = "import ctypes; ctypes.CDLL('./demo/liba.so').call_build()"
        subprocess.run([sys.executable, "-c", load], cwd=write_folder(site, shipped), check=True)


def test_repair_removes_the_build_folder_from_a_file_that_needs_nothing_else(tmp_path):
    wheel = write_wheel(tmp_path, libraries(), tag="py3-none-linux_x86_64")
    assert run_here("repair", wheel, "-w", "out", cwd=tmp_path).returncode == 0
    assert_cleaned(next(tmp_path.glob("out/*.whl")), tmp_path / "site")


def test_repair_leaves_no_trace_of_the_folders_that_it_replaces(tmp_path):
    write_folder(tmp_path / MARK, {"libb.so": shared_object("libb.so", exports=["f"])})
    by_path = shared_object("libp.so", link_options=["-soname", f"{tmp_path / MARK}/libb.so"], exports=["f"])
    write_folder(tmp_path, {"libp.so": by_path})
    files = {
        "demo/liba.so": linux_importer({"libb.so": ["f"]}, run_path=str(tmp_path / MARK)),
        "demo/libd.so": shared_object("libd.so", link_options=[str(tmp_path / "libp.so")]),
    }
    assert all(MARK.encode() in data for data in files.values())
    wheel = write_wheel(tmp_path, files, tag="py3-none-linux_x86_64")
    assert run_here("repair", wheel, "-w", "out", cwd=tmp_path).returncode == 0
    assert MARK.encode() not in every_byte(tmp_path / "out")


def test_build_removes_it_too_but_keeps_the_way_to_the_machines_software(project, tmp_path):
    write_folder(project.payload, {name.removeprefix("demo/"): data for name, data in libraries().items()})
    project.file("libm1.so", linux_importer({"libmpi.so": ["f"]}, run_path=f"{BUILD_FOLDER}:/opt/mpi/lib"))
    more = '[external]\ndriver = ["libmpi.so"]\n[[files]]\nfrom = "payload"\ninclude = ["libb.so"]\n'
    project.recipe(EVERYTHING + more, HEAD.replace("win_amd64", LINUX))
    project.build()
    assert_cleaned(project.wheel(), tmp_path / "site")
    assert MARK.encode() not in every_byte(project.out)
    assert run_path(project.shipped()["demo/libm1.so"]) == "/opt/mpi/lib"


@pytest.mark.parametrize("imports", [{}, {"libb.so": ["f"]}], ids=["alone", "with another edit"])
def test_a_file_that_opens_libraries_keeps_the_way_to_the_machines_software(project, imports):
    folders = f"{BUILD_FOLDER}:/usr/local/cuda/lib64"
    project.file("liba.so", linux_importer({"libdl.so.2": ["dlopen"], **imports}, run_path=folders))
    project.file("libb.so", shared_object("libb.so", exports=["f"]))
    files = {f"demo/{name}": data for name, data in snapshot(project.payload).items()}
    wheel = write_wheel(project.root, files, tag="py3-none-linux_x86_64")
    assert project.run("repair", wheel, "-w", "out").returncode == 0
    kept = run_path(members(next(project.out.glob("*.whl")))["demo/liba.so"])
    assert kept == "$ORIGIN:" * bool(imports) + "/usr/local/cuda/lib64"
