import hashlib
import os
import re

import pytest

from tests.support.indexes import ONLINE, static_site
from tests.support.installers import install_for_windows
from tests.support.project import WHEEL, members, snapshot


@pytest.fixture
def site(shipment):
    assert shipment.record().publish().returncode == 0
    return shipment.project.root / "site"


def test_the_same_bytes_go_out_with_hashes_and_metadata(shipment, site):
    wheel = (shipment.project.out / WHEEL).read_bytes()
    page = (site / "simple/demo/index.html").read_text()
    metadata = members(shipment.project.out / WHEEL)["demo-1.0.dist-info/METADATA"]
    assert (site / "demo_1.0.zip").read_bytes() == shipment.archive.read_bytes()
    assert f'.whl#sha256={hashlib.sha256(wheel).hexdigest()}" data-requires-python="&gt;=3.9"' in page
    assert f'data-core-metadata="sha256={hashlib.sha256(metadata).hexdigest()}"' in page
    for sha256, name in re.findall(r"(\w+)  (.+)", (site / "demo_1.0.SHA256SUMS").read_text()):
        assert hashlib.sha256((site / name).read_bytes()).hexdigest() == sha256


@pytest.mark.parametrize(("installer", "as_json"), [("pip", True), ("uv", False)])
def test_installers_find_this_release_and_the_earlier_one(shipment, site, installer, as_json, tmp_path):
    assert shipment.build("2.0+gpu", b"second").record().publish().returncode == 0
    asked = []
    with static_site(site, as_json=as_json, asked=asked) as url:
        for wanted, data in (("demo", b"second"), ("demo==1.0", b"first")):
            folder = install_for_windows(
                ONLINE[installer], ["--index-url", f"{url}/simple/", wanted], tmp_path / wanted
            )
            assert (folder / "demo/a.txt").read_bytes() == data
    assert "demo-1.0-py3-none-win_amd64.whl.metadata" in asked


def test_twice_is_harmless_even_with_newer_evidence(shipment, site):
    before = snapshot(site)
    result = shipment.record(minute=5).publish("--json")
    assert {upload["state"] for upload in result.json()["uploads"]} == {"present"}
    assert snapshot(site) == before


def test_other_bytes_under_a_published_name_are_refused(shipment, site):
    before = snapshot(site)
    result = shipment.build(data=b"second").record().publish()
    assert (result.returncode, snapshot(site)) == (1, before)
    assert "other bytes under demo_1.0.zip" in result.stderr


@pytest.mark.parametrize("renames", [0, 7, 13])
def test_an_interrupted_publish_resumes(shipment, site, monkeypatch, renames):
    rename, done = os.replace, []

    def interrupt(source, destination):
        if len(done) == renames:
            raise KeyboardInterrupt
        done.append(rename(source, destination))

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", interrupt)
        assert shipment.publish(to="dir:again").returncode == 130
    again = site.with_name("again")
    assert snapshot(again).items() <= snapshot(site).items()
    (again / f".{'0' * 16}.partial").write_text("as after a kill")
    assert shipment.publish(to="dir:again").returncode == 0
    assert snapshot(again) == snapshot(site)


def test_a_withdrawn_release_leaves_no_stale_hash_or_notes(shipment, site):
    for name in ("demo_1.0.zip", "demo_1.0.SHA256SUMS", "demo_1.0.cdx.json", f"simple/demo/{WHEEL[7:]}"):
        (site / name).unlink()
    shipment.build(data=b"second").record()
    assert (shipment.publish().returncode, shipment.publish(to="dir:fresh").returncode) == (0, 0)
    assert snapshot(site) == snapshot(site.with_name("fresh"))


def test_a_dry_run_notices_a_file_in_the_way(shipment):
    result = shipment.record().publish("--dry-run", to="dir:demo.toml")
    assert (result.returncode, "a file is in the way" in result.stderr) == (2, True)
