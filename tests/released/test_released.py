"""What users stored with a released version, and what they imported from it, goes on working.

0.1.0/ was written by commit d235f2b and is never edited. Its lab file and suite are that manual's examples,
and the paths in its evidence were made neutral.
"""

import importlib
import json
import shutil
import tomllib
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from packager import api
from packager.assemble.choose.payloads import payload_kinds
from packager.audit.release import read_release_info
from packager.evidence.files import load_evidence
from packager.lab.hosts import read_lab
from packager.lock.file import read_lock
from packager.recipe.load import load_release
from packager.recipe.locate import recipes_in
from packager.recipe.suite import read_suite
from packager.sources.content import DiskFile
from packager.sources.kinds import source_kinds
from packager.sources.listing import list_folder
from tests.support.project import members, snapshot

RELEASED = Path(__file__).with_name("0.1.0")
# Private helpers in all but name, whose work is now done another way.
RETIRED = {
    "name_and_version",
    "version_text",
    "print_build_json",
    "PYTHON_FOLDER",
    "check_hook_names",
    "as_list",
}


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "old")


def lost(written, read):
    """What `written` has that `read` lacks."""
    if isinstance(written, dict):
        return [x for key, value in written.items() for x in lost(value, read.get(key, ...))]
    if isinstance(written, list):
        return [x for pair in zip(written, read, strict=True) for x in lost(*pair)]
    return [] if written == read else [written]


@pytest.mark.parametrize("name", recipes_in(RELEASED / "recipes"))
def test_a_recipe(name):
    path = RELEASED / "recipes" / f"{name}.toml"
    assert load_release(path, source_kinds=source_kinds(), payload_kinds=payload_kinds()).wheels


def test_a_locked_build_into_its_output_folder(old):
    assert api.why("a.txt", out=old / "demo-out").chains[0][0]["origin"] == "payload:a.txt"
    built = api.build(old / "demo.toml", locked=True, out=old / "demo-out")
    assert built.findings == () and members(built.wheels[0])["demo/a.txt"] == b"data\n"


def test_a_lock_keeps_every_value_and_tolerates_more(old):
    path = old / "0.5.1-linux.lock"
    written = tomllib.loads(text := path.read_text(encoding="utf-8"))
    path.write_text(f"later = 1\n{text}later = 1\n", encoding="utf-8")
    assert lost(written, read_lock(path).model_dump(mode="json")) == []


def test_a_release_json_a_lab_and_a_suite():
    info = read_release_info(RELEASED)
    assert lost(json.loads((RELEASED / "release.json").read_bytes()), info.model_dump(mode="json")) == []
    assert [host.target for host in read_lab(RELEASED / "lab.toml", info)] == ["strix-halo", "strix-point"]
    written = tomllib.loads((RELEASED / "suite.toml").read_text(encoding="utf-8"))
    assert lost(written, read_suite(RELEASED / "suite.toml").model_dump(mode="json")) == []


def test_evidence_keeps_every_value_and_its_verdict(old):
    for file in (old / "evidence").iterdir():
        assert lost(json.loads(file.read_bytes()), load_evidence(file)[0].to_json()) == []
    outcome = api.report(old / "evidence", html=old / "report.html")
    assert [finding.code for finding in outcome.findings] == ["provider-idle"] * len(outcome.findings) != []


def test_a_zip_is_still_published_as_it_was(old):
    archive, before = old / "demo-out/demo_0.1.0.zip", snapshot(old / "site")
    assert api.audit(archive).findings == () and api.diff(archive, old / "site/demo_0.1.0.zip").is_identical
    assert {upload.state for upload in api.publish(archive, f"dir:{old / 'site'}").uploads} == {"present"}
    assert snapshot(old / "site") == before


def test_a_listed_file_is_still_a_path_and_a_size(old):
    file, path = list_folder(old)["demo.toml"], old.resolve() / "demo.toml"
    assert {file} == {DiskFile(str(path), path.stat().st_size)}
    assert asdict(replace(file, size=1)) == {"path": str(path), "size": 1}


def test_every_name_can_still_be_imported():
    rows = map(str.split, (RELEASED / "names.txt").read_text(encoding="utf-8").splitlines())
    gone = {n for module, *names in rows for n in names if not hasattr(importlib.import_module(module), n)}
    assert gone == RETIRED
