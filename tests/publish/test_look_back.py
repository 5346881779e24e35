import shutil

import pytest

from packager.plugin_api import Publisher, Upload
from packager.publish import run
from packager.sample.toolchain import fat_binary, offload_bundle
from tests.support.project import CORE, EVERYTHING, HEAD, codes

HALO = {"targets": ["strix-halo"]}


@pytest.fixture
def site(shipment):
    assert shipment.record().publish().returncode == 0
    return shipment.project.root / "site"


def errors(result):
    return [f["message"] for f in result.json()["findings"] if f["severity"] == "error"]


@pytest.mark.parametrize("word", ["strix-point", "Strix Point", "gfx1150", "target-dropped"])
def test_a_dropped_target_closes_the_gate_until_it_is_waived(shipment, site, word):
    result = shipment.build("2.0", **HALO).record("strix-halo").publish("--json")
    assert errors(result) == ["this release no longer lists Strix Point (gfx1150), which demo_1.0.zip served"]
    assert result.returncode == 1 and not (site / "demo_2.0.zip").exists()
    result = shipment.publish("--json", "--waive", f"{word}=End of *life*").json()
    assert result["published"] and r"1.0.zip served: End of \*life\*" in result["notes"]
    assert (result["previous"], result["accepted"][0]["reason"]) == ("demo_1.0.zip", "End of *life*")


def test_each_dropped_target_needs_its_own_waiver(shipment, site):
    shipment.build("2.0", targets=["krackan-point"]).record("krackan-point")
    (left,) = errors(shipment.publish("--json", "--waive", "strix-halo=Gone"))
    assert "Strix Point" in left
    assert "did you mean `strix-point`" in shipment.publish("--waive", "strix-pont=Gone").stderr


def test_code_that_is_lost_counts_though_no_target_was_listed(project):
    def publish(version, archs):
        project.dll("k.dll", sections={".hip_fat": fat_binary([offload_bundle(archs)])})
        project.recipe(EVERYTHING.replace("**/*", "k.dll"), HEAD.replace('"1.0"', f'"{version}"'))
        project.build()
        return project.run("publish", "out", "--to", "dir:site", "--json", "--waive=no-target=No machine")

    assert publish("1.0", ["gfx1150", "gfx1151"]).returncode == 0
    assert errors(publish("1.1", ["gfx1151"])) == [
        "this release does not run on gfx1150, which demo_1.0.zip served"
    ]
    assert publish("1.1", ["gfx11-generic"]).returncode == 0


def test_the_previous_version_is_the_one_that_its_users_have(shipment, site):
    def previous(version, **options):
        return shipment.build(version, **options).record().publish("--json").json()["previous"]

    assert [previous(v) for v in ("2.0", "1.1", "3.0rc1", "3.0rc2", "3.0")] == [
        f"demo_{version}.zip" for version in ("1.0", "1.0", "2.0", "3.0rc1", "2.0")
    ]
    assert shipment.yank("3.0", "--reason", "Bad").returncode == 0
    assert previous("3.1") == "demo_2.0.zip"
    assert previous("4.0", archive="renamed_{version}.zip") == "demo_3.1.zip"
    assert previous("5.0") == "renamed_4.0.zip"
    assert [previous(version) for version in ("6+a", "6+b", "7+a")] == ["demo_5.0.zip"] * 2 + ["demo_6+a.zip"]


def test_another_product_in_the_folder_is_no_predecessor(shipment, site):
    recipe = shipment.build("2.0", **HALO).project.root / "demo.toml"
    recipe.write_text(recipe.read_text().replace('"demo', '"other'))
    shipment.project.build()
    shipment.archive = shipment.project.out / "other_2.0.zip"
    result = shipment.record("strix-halo").publish("--json").json()
    assert (result["published"], result["previous"]) == (True, None)


def test_a_reused_version_closes_it_and_no_waiver_overwrites_a_file(shipment):
    assert shipment.build(more=CORE.format("")).record().publish().returncode == 0
    assert codes(shipment.build("2.0", b"new", more=CORE.format("")).record().publish("--json")) == [
        "version-reused"
    ]
    assert "other bytes under" in shipment.publish("--waive", "core=Harmless").stderr
    shipment.build("2.0", b"new", more=CORE.format('tag = "cp314-none-win_amd64"')).record()
    assert codes(shipment.publish("--json")) == ["version-reused"]
    assert (
        "a.txt: Harmless" in shipment.publish("--json", "--waive", "version-reused=Harmless").json()["notes"]
    )


def test_a_previous_zip_that_cannot_be_read_closes_it(shipment, site, tmp_path):
    (site / "holiday.zip").write_bytes(b"not ours")
    kept = shutil.copy(site / "demo_1.0.zip", tmp_path)
    shipment.build("2.0", **HALO).record("strix-halo")
    assert codes(shipment.publish("--json")) == ["target-dropped"]
    (site / "demo_1.0.zip").write_bytes(b"PK")
    assert codes(shipment.publish("--json")) == ["previous-unchecked"]
    assert codes(shipment.publish("--json", "--previous", kept)) == ["target-dropped"]
    assert codes(shipment.publish("--json", "--previous", tmp_path)) == ["target-dropped"]
    notes = shipment.publish("--json", "--waive", "previous-unchecked=Lost", to=f"dir:{site}").json()["notes"]
    assert "- an earlier release cannot be read: Lost" in notes


def test_in_a_set_each_zip_looks_back_and_a_waiver_can_be_for_one(releases):
    assert releases.build().record("3.13").record("3.14").publish().returncode == 0
    recipe = releases.project.root / "demo.toml"
    recipe.write_text(recipe.read_text().replace(', "strix-point"', "").replace('"1.0"', '"2.0"'))
    releases.project.build()
    zips = [releases.zip(python, "2.0") for python in ("3.13", "3.14")]
    for archive in zips:
        releases.record(archive, "strix-halo")
    assert [path for path, _ in releases.objections()] == [archive.name for archive in zips]
    assert [path for path, _ in releases.objections("--waive", "strix-point@3.13=Gone")] == [zips[1].name]


def test_gpus_may_move_between_the_zips_of_a_set_but_not_leave_it(shipment, site):
    def zips(version, *targets):
        for target in targets:
            wheel = shipment.build(version, targets=[target], archive=f"{target}_{{version}}.zip").record(
                target
            )
            yield shutil.copytree(wheel.project.out, shipment.project.root / f"{version} {target}")

    def publish(*folders):
        return errors(shipment.project.run("publish", *folders, "--to", "dir:site", "--json"))

    assert publish(*zips("2.0", "strix-halo", "strix-point")) == []
    (message,) = publish(*zips("3.0", "strix-halo"))
    assert message.endswith("Strix Point (gfx1150), which strix-point_2.0.zip served")


def test_a_dropped_python_is_a_warning_and_another_system_is_no_predecessor(releases):
    assert releases.build().record("3.13").record("3.14").publish().returncode == 0
    releases.build_linux()
    archive = releases.build("--set", "version=2.0").zip("3.14", "2.0")
    words = ("publish", archive, "--to", "dir:site", "--json")
    assert releases.record(archive).run(*words, "--previous", "linux").returncode == 2
    assert codes(releases.run(*words), "warning") == ["python-dropped"]


def test_a_waiver_that_nobody_reviewed_closes_it_and_the_notes_list_the_others(project):
    project.dll("a.dll", imports={"absent.dll": ["f"]})
    assert project.run("init", "payload", "--recipe", "drafted.toml").returncode == 0
    recipe = project.root / "drafted.toml"

    def publish():
        assert project.run("build", "--recipe", recipe, "--out", "out").returncode == 0
        return project.run("publish", "out", "--to", "dir:site", "--json", "--waive=no-target=No machine")

    assert codes(publish()) == ["waiver-unreviewed"]
    recipe.write_text(recipe.read_text("utf-8").replace("TODO: not reviewed", "Games <bring> it"), "utf-8")
    notes = publish().json()["notes"]
    assert "- dll-missing in" in notes and r"Games \<bring\> it" in notes


@pytest.mark.parametrize(("name", "takes_samples"), [("dir", False), ("bucket", True)])
def test_a_publisher_takes_samples_by_saying_so(project, sample_release, monkeypatch, name, takes_samples):
    publisher = Publisher(
        name, lambda request: [Upload("x", 1, "uploaded")], takes_samples, earlier=lambda _: []
    )
    monkeypatch.setattr(run, "find_publisher", lambda _: (publisher, "there"))
    waivers = [f"--waive={name}=A sample" for name in ("strix-halo", "strix-point", "krackan-point", "gpt2")]
    result = project.run("publish", sample_release, "--to", "x:y", "--json", *waivers)
    assert codes(result) == ([] if takes_samples else ["sample-refused"])
