"""A credential that is written in a recipe, or in its required suite, stops the build and is not shown."""

import random
import string

import pytest

from tests.support.project import EVERYTHING, HEAD

MARK = "Wq7planted"
TOKEN = "ghp_" + "".join(random.Random(1).choices(string.ascii_letters, k=36))
WAIVER = '[[waive]]\ncode = "file-withheld"\nreason = "See TEXT"'
PLACES = {
    "helpers": ('helpers = ["foo @ TEXT"]', "", ""),
    "requires": ("", 'requires = ["foo @ TEXT"]', ""),
    "extras": ("", 'extras.more = ["foo @ TEXT"]', ""),
    "urls": ("", 'urls.Source = "TEXT"', ""),
    "waiver": ("", "", WAIVER),
}


def build_with(project, place, text):
    in_release, in_wheel, at_end = (part.replace("TEXT", text) for part in PLACES[place])
    body = EVERYTHING.replace("package =", f"{in_wheel}\npackage =") + at_end
    project.recipe(body, HEAD.replace("[release]", f"[release]\n{in_release}"))
    return project.try_build()


def assert_refused(project, result):
    said = result.stdout + result.stderr
    assert result.returncode == 2 and not project.out.exists()
    assert MARK not in said and TOKEN not in said


@pytest.mark.parametrize("place", PLACES)
def test_no_shipped_url_has_a_login(project, place):
    project.file("a.txt")
    for rest in (f"me:{MARK}@host/a", f"{MARK}@host/a", f"host/a?token={MARK}", f"host/{TOKEN}/a"):
        assert_refused(project, build_with(project, place, f"https://{rest}"))
    assert build_with(project, place, "git+ssh://git@host/foo.git@v1").returncode == 0


@pytest.mark.parametrize(
    ("secret", "harmless"),
    [
        (f'command = ["a", "--token", "{TOKEN}"]', 'command = ["a", "--token", "none"]'),
        (f'imports = "a"\nenv.GITHUB_PAT = "{MARK}"', 'imports = "a"\nenv.TOKEN_FILE = "token.txt"'),
        ('imports = "a"\nenv.DB = "postgres://me:pw@db/x"', 'imports = "a"\nenv.DB = "postgres://me@db/x"'),
    ],
    ids=["token", "name", "url"],
)
def test_the_required_suite_holds_no_secret(project, secret, harmless):
    project.file("a.txt")
    project.recipe(EVERYTHING, HEAD.replace("[release]", '[release]\nsuite = "s.toml"'))
    (project.root / "s.toml").write_text(f"schema = 1\n[[steps]]\n{secret}")
    result = project.try_build()
    assert_refused(project, result)
    assert "pass_env" in result.stderr
    (project.root / "s.toml").write_text(f"schema = 1\n[[steps]]\n{harmless}")
    project.build()
