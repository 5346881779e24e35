"""Each command is killed before a file operation or a request, and is then run again.

A seeded sample of those points is tried. KILL_POINTS=all tries every one, and prints their number.
"""

import copy
import os
import random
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

    def installed(self, folder):
        with static_site(self.site) as url:
            return pip_takes(url, folder)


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


def pip_takes(url, folder):
    install_for_windows(ONLINE["pip"], ["--index-url", f"{url}/simple/", "demo"], folder)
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
