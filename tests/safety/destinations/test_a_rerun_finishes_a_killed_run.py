"""Each command is killed before a file operation or a request, and is then run again, or another is.

A seeded sample of those points is tried. KILL_POINTS=all tries every one, and prints their number.
"""

import copy
import json
import os
import random
import re
import shutil

import pytest

from tests.support.indexes import ONLINE, static_site
from tests.support.installers import install_for_windows
from tests.support.kills import KILLED, run_until
from tests.support.project import snapshot
from tests.support.warehouse import FAMILY

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

IS_FULL = os.environ.get("KILL_POINTS") == "all"
CORE = '[[wheels]]\nname = "core"\npackage = "core"\nversion = "7"\n'
YANK = ("yank", "2.0", "--reason", "Wrong numbers")


class Folder:
    to = "dir:site"

    def __init__(self, request, root):
        self.site = root / "site"

    def save(self):
        return snapshot(self.site)

    seen = save

    def restore(self, saved):
        shutil.rmtree(self.site, ignore_errors=True)
        for name, data in saved.items():
            (self.site / name).parent.mkdir(parents=True, exist_ok=True)
            (self.site / name).write_bytes(data)

    def installed(self, folder, wanted="demo"):
        with static_site(self.site) as url:
            return pip_takes(url, folder, wanted)


class Index(Folder):
    """With the folder in which a signed upload leaves its record."""

    to = "pypi:"

    def __init__(self, request, root):
        self.server, self.site = request.getfixturevalue("warehouse"), root / "out/signed"

    def save(self):
        return dict(self.server.files), super().save()

    seen = save

    def restore(self, saved):
        self.server.files = dict(saved[0])
        super().restore(saved[1])

    def installed(self, folder):
        return pip_takes(self.server.url, folder)


class GitHub:
    to = "github:o/r"

    def __init__(self, request, root):
        self.server = request.getfixturevalue("github")
        self.server.page_size = 100

    def save(self):
        return copy.deepcopy((self.server.releases, self.server.assets, self.server.latest))

    def restore(self, saved):
        self.server.releases, self.server.assets, self.server.latest = copy.deepcopy(saved)

    def seen(self):
        """All but the numbers that GitHub gives out."""
        releases, assets, latest = self.save()
        files = [
            (releases[a["release"]]["tag_name"], a["name"], a["state"], a["data"]) for a in assets.values()
        ]
        return [{**release, "id": None} for release in releases.values()], sorted(files), latest


def pip_takes(url, folder, wanted="demo"):
    install_for_windows(ONLINE["pip"], ["--index-url", f"{url}/simple/", wanted], folder)
    return next(folder.glob("demo-*.dist-info")).name.removeprefix("demo-").removesuffix(".dist-info")


class Story:
    """What happened before. Each public method returns the command to kill, and what pip is then to take."""

    def __init__(self, request, to):
        self._request, self._to = request, to
        self._project = request.getfixturevalue("project")

    def command(self, *words):
        return lambda: self._project.run(*words, "--to", self._to)

    def _do(self, *words):
        result = self.command(*words)()
        assert result.returncode == 0, result

    def _built(self, version, key=None, more=CORE, **options):
        shipment = self._request.getfixturevalue("shipment").build(version, more=more, **options)
        return "publish", shipment.record(*options.get("targets", ()), key=key).archive

    def _key(self):
        return self._request.getfixturevalue("keys") / "lab"

    def _two_versions(self):
        self._do(*self._built("1.0"))
        self._do(*self._built("2.0"))

    def _set(self):
        return self._request.getfixturevalue("releases").build().record("3.13").record("3.14")

    def first(self):
        return self._built("1.0", more=FAMILY), "1.0"

    def dropping_a_gpu(self):
        releases = self._set()
        self._do("publish", releases.zip("3.14"))
        releases.kernels(archs=["gfx1151"])
        releases.recipe(('"1.0"', '"2.0"'), (', "strix-point"', "")).build()
        archive = releases.zip("3.14", "2.0")
        releases.record(archive)
        return ("publish", archive, "--waive", "strix-point=Retired"), "2.0"

    def signed(self):
        return (*self._built("1.0", self._key()), "--sign", self._key()), "1.0"

    def signed_later(self):
        self._do(*self._built("1.0"))
        shutil.rmtree(self._project.out / "evidence")
        return self.signed()

    def a_set(self):
        self._set()
        return ("publish", "out"), "1.0"

    def growing_into_a_set(self):
        self._do("publish", self._set().zip("3.13"))
        return ("publish", "out"), "1.0"

    def yank(self):
        self._two_versions()
        return YANK, "1.0"

    def yank_of_the_last(self):
        """Which takes the shared wheel with it."""
        self._two_versions()
        self._do("yank", "1.0", "--reason", "Old")
        return YANK, None

    def undo(self):
        self._two_versions()
        self._do(*YANK)
        return ("yank", "2.0", "--undo"), "2.0"

    def undo_beside_another_yank(self):
        command = self.undo()
        self._do("yank", "core==7", "--reason", "Its own fault")
        return command

    def into_a_yanked_version(self):
        self.undo()
        return self._built("2.0", archive="more_{version}.zip", more=CORE.replace("core", "extra")), "1.0"

    def three_versions(self):
        """Unlike the others, it returns the commands that publish 2.0 and 3.0."""
        self._do(*self._built("1.0"))
        _, archive = self._built("2.0")
        kept = shutil.copytree(archive.parent, self._project.root / "second")
        return self.command("publish", kept / archive.name), self.command(*self._built("3.0"))


EVERYWHERE = ("first", "dropping_a_gpu", "signed", "a_set")
WITH_ZIPS = (*EVERYWHERE, "signed_later", "growing_into_a_set", "yank", "undo", "into_a_yanked_version")
CASES = [
    *((Folder, name) for name in (*WITH_ZIPS, "yank_of_the_last", "undo_beside_another_yank")),
    *((Index, name) for name in EVERYWHERE),
    *((GitHub, name) for name in WITH_ZIPS),
]
MUCH_LIKE_OTHERS = {
    Folder: ("first", "dropping_a_gpu", "a_set", "signed_later", "yank_of_the_last"),
    Index: ("first", "a_set"),
    GitHub: ("first", "dropping_a_gpu", "a_set", "signed_later", "into_a_yanked_version"),
}
if not IS_FULL:
    CASES = [(kind, name) for kind, name in CASES if name not in MUCH_LIKE_OTHERS[kind]]
# Other tests show that pip reads what an unbroken run leaves, and a rerun must leave the same bytes.
ASK_PIP = {(Folder, "yank"), (Index, "dropping_a_gpu")}


def points_to_try(steps, seed):
    """A project's HTML page is what pip reads, so the sample always has the step that names one."""
    if IS_FULL:
        return range(len(steps))
    pages = [n for n, step in enumerate(steps) if step.startswith("rename") and step.endswith("/index.html")]
    return sorted({*pages[:1], random.Random(seed).randrange(len(steps))})


@pytest.mark.parametrize(("kind", "story"), CASES, ids=lambda value: getattr(value, "__name__", value))
def test_the_same_command_reaches_the_state_of_an_unbroken_run(request, project, tmp_path, kind, story):
    destination = kind(request, project.root)
    teller = Story(request, destination.to)
    words, version = getattr(teller, story)()
    command, before = teller.command(*words), destination.save()

    status, steps = run_until(command, project.root, lambda number, name: False)
    wanted = destination.seen()
    assert (result := command()).returncode == 0, result
    assert status == 0 and destination.seen() == wanted

    points = points_to_try(steps, f"{kind.__name__} {story}")
    for point in points:
        destination.restore(before)
        assert run_until(command, project.root, lambda number, _, last=point: number == last)[0] == KILLED
        assert (result := command()).returncode == 0, (steps[point], result)
        assert destination.seen() == wanted, f"killed before step {point}, {steps[point]}"
    assert not list(project.root.rglob("*.partial"))

    if version and kind is not GitHub and (IS_FULL or (kind, story) in ASK_PIP):
        assert destination.installed(tmp_path / "installed") == version
    print(f"{kind.__name__} {story}: {len(points)} of {len(steps)} points")


def offered(site):
    """The versions of demo that an installer may choose, from either form of the page."""
    html = (site / "simple/demo/index.html").read_text().splitlines()
    files = json.loads((site / "simple/demo/index.json").read_bytes())["files"]
    names = [line for line in html if "data-yanked" not in line]
    names += [file["filename"] for file in files if not file.get("yanked")]
    return set(re.findall(r"demo-([\d.]+)-", " ".join(names)))


@pytest.mark.parametrize("killed", ["publish", "yank"])
def test_a_yank_holds_when_another_command_follows_a_killed_one(request, project, tmp_path, killed):
    folder, teller = Folder(request, project.root), Story(request, Folder.to)
    second, third = teller.three_versions()
    if killed == "yank":
        assert second().returncode == 0
    yank, before = teller.command(*YANK), folder.save()
    command = yank if killed == "yank" else second
    _, steps = run_until(command, project.root, lambda number, name: False)

    points = points_to_try(steps, killed)
    for point in points:
        folder.restore(before)
        assert run_until(command, project.root, lambda number, _, last=point: number == last)[0] == KILLED
        if killed == "yank":
            is_yanked = any(b"Wrong numbers" in page.read_bytes() for page in folder.site.rglob("index.*"))
        else:
            # Until its SBOM is there the folder has no such release, and the hint is to name the project.
            is_yanked = (
                yank().returncode == 0 or teller.command("yank", "demo==2.0", *YANK[2:])().returncode == 0
            )
            assert offered(folder.site) == {"1.0"}, steps[point]
        assert (result := third()).returncode == 0, (steps[point], result)
        is_untouched = killed == "yank" and not is_yanked
        assert offered(folder.site) == {"1.0", "3.0", *["2.0"] * is_untouched}, steps[point]
        if IS_FULL and is_yanked:
            assert folder.installed(tmp_path / str(point), "demo<3") == "1.0", steps[point]
    print(f"Folder {killed}, then another command: {len(points)} of {len(steps)} points")
