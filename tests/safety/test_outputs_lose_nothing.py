"""No command deletes or overwrites what it was not asked to replace."""

import hashlib
import json
import os
import shutil

import pytest

from tests.support.audit_inputs import dll, importer, write_folder, write_wheel
from tests.support.project import snapshot


def current(out):
    return {name: data for name, data in snapshot(out).items() if not name.startswith("previous/")}


def test_a_build_leaves_another_recipes_release_alone(project):
    project.file("a.txt")
    project.build()
    before = snapshot(project.out)
    text = (project.root / "demo.toml").read_text()
    (project.root / "other.toml").write_text(text.replace("demo", "other"))
    words = ("build", "--recipe", "other.toml", "--out", "out")
    result = project.run(*words)
    assert (result.returncode, snapshot(project.out)) == (2, before)
    assert "the recipe demo" in result.stderr and "--out" in result.stderr
    (project.out / "demo_1.0.zip").unlink()
    assert project.run(*words).returncode == 0


def test_an_earlier_version_is_set_aside_whole(project):
    project.file("a.txt")
    project.build()
    before = snapshot(project.out)
    result = project.build("--set", "version=2.0")
    assert [snapshot(folder) for folder in project.out.glob("previous/*")] == [before]
    assert "Kept the previous release in out" in result.stderr
    assert project.run("audit", "out", "--json").json()["wheels"] == ["demo-2.0-py3-none-win_amd64.whl"]


def test_a_rebuild_replaces_its_own_zip_but_keeps_one_that_was_run(project):
    for data in (b"first", b"second"):
        project.file("a.txt", data)
        project.build()
    before = current(project.out)
    run = {"archive": {"sha256": hashlib.sha256(before["demo_1.0.zip"]).hexdigest()}}
    write_folder(project.out, {"evidence/run.json": json.dumps(run).encode()})
    project.build()
    assert [folder.name for folder in project.out.glob("previous/*")] == ["last"]
    project.file("a.txt", b"third")
    project.build()
    assert [snapshot(folder) for folder in project.out.glob("previous/demo*")] == [before]
    assert project.shipped() == {"demo/a.txt": b"third"}


def test_the_release_that_a_build_replaces_is_kept_until_the_next_change(project):
    releases = []
    for data in (b"first", b"second", b"third", b"third"):
        project.file("a.txt", data)
        project.build()
        releases.append(current(project.out))
    assert [snapshot(folder) for folder in project.out.glob("previous/*")] == [releases[1]]

    last = project.out / "previous/last"
    run = hashlib.sha256(releases[1]["demo_1.0.zip"]).hexdigest().encode()
    write_folder(last, {"evidence/run.json": run})
    project.file("a.txt", b"fourth")
    project.build()
    assert snapshot(last) == releases[2] | {"evidence/run.json": run}
    assert [snapshot(folder) for folder in project.out.glob("previous/demo*")] == [releases[1]]


def test_repair_does_not_write_over_its_input(project):
    write_folder(project.payload, {"dep.dll": dll(exports=["f"])})
    wheel = write_wheel(project.root / "dist", {"demo/__init__.py": b"", "demo/a.dll": importer("dep.dll")})
    before = wheel.read_bytes()
    result = project.run("repair", wheel, "-w", "dist", "--search", "payload")
    assert (result.returncode, wheel.read_bytes()) == (2, before) and "--wheel-dir" in result.stderr
    assert project.run("repair", wheel, "-w", "out", "--search", "payload").returncode == 0
    assert project.run("repair", project.out / wheel.name, "-w", "out").returncode == 0


def test_sample_keeps_a_file_that_the_user_has_replaced(project, sample_payload):
    shutil.copytree(sample_payload, project.out, copy_function=shutil.copyfile)
    assert project.run("sample", "out").returncode == 0
    (project.out / "bin/hipgpu.dll").write_bytes(b"my own build")
    result = project.run("sample", "out")
    assert (result.returncode, (project.out / "bin/hipgpu.dll").read_bytes()) == (2, b"my own build")


@pytest.mark.skipif(os.name == "nt", reason="Windows needs a privilege for symbolic links")
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("0.5.1.toml", ["recipes", "--copy", "0.5.1", "out"]),
        ("demo_1.0.zip", ["build", "--recipe", "demo.toml", "--out", "out"]),
    ],
)
def test_a_link_to_a_disk_that_is_away_is_not_replaced(project, name, words):
    project.file("a.txt")
    project.out.mkdir()
    (project.out / name).symlink_to(project.root / "away" / name)
    assert project.run(*words).returncode == 2 and (project.out / name).is_symlink()
