import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from packager import api
from packager.recipe.catalogue import bundled_recipes
from tests.support.audit_inputs import write_wheel
from tests.support.project import codes, snapshot


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["biuld"], "did you mean `build`?"),
        (["build"], "--release --recipe is required"),
        (["audit", "a.whl", "--nope"], "unrecognized arguments: --nope"),
        (["build", "--release", "x", "--jobs", "0"], "not a number from 1 to 256"),
    ],
)
def test_a_usage_error(project, words, said):
    plain, as_json = project.run(*words), project.run(*words, "--json")
    assert (plain.returncode, plain.stdout, said in plain.stderr) == (2, "", True)
    assert (as_json.returncode, codes(as_json)) == (2, ["input-invalid"])
    assert said in as_json.json()["findings"][0]["message"]


def test_quiet_prints_only_what_is_wrong(project):
    project.file("LICENSE")
    built, audited = project.build("--quiet"), project.run("-q", "audit", "out")
    assert built.stdout + built.stderr + audited.stdout + audited.stderr == ""
    project.dll("a.dll", imports={"absent.dll": ["f"]})
    result = project.try_build("-q")
    assert (result.returncode, result.stderr, result.stdout[:18]) == (1, "", "error[dll-missing]")


@pytest.mark.skipif(not shutil.which("bash") or os.name == "nt", reason="needs bash")
@pytest.mark.parametrize(
    ("line", "word"), [("packager ver", "verify"), ("packager build --dry", "--dry-run")]
)
def test_completion_in_bash(line, word):
    script = f"""eval "$(packager completion bash)"; COMP_LINE="{line}"; COMP_POINT={len(line)}
        $(complete -p packager | awk '{{print $(NF-1)}}') packager; echo "${{COMPREPLY[@]}}" """
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    assert subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True).stdout.split() == [
        word
    ]


def test_the_recipes_are_listed(project):
    listed = {row["name"]: row["summary"] for row in project.run("recipes", "--json").json()["recipes"]}
    assert all(listed.values()) and "four wheels" in listed["0.5.1"] and "targets" not in listed
    assert "examples/openvino" in project.run("recipes").stdout


@pytest.mark.parametrize("name", bundled_recipes())
def test_a_copied_recipe_is_whole(project, name):
    recipe = project.run("recipes", "--copy", name, "mine", "--json").json()["recipe"]
    # This is checked only after the recipe has loaded.
    result = project.run("build", "--recipe", recipe, "--source", "nothing=x")
    assert "has no source `nothing`" in result.stderr


def test_a_copy_builds_and_overwrites_nothing(project):
    assert project.run("recipes", "--copy", "0.5.1", "mine").returncode == 0
    assert api.build(project.root / "mine/0.5.1.toml", sample=True, dry_run=True).plan.wheels
    assert project.run("recipes", "--copy", "0.5.1-binary", "mine").returncode == 0
    (project.root / "mine/targets.toml").write_text("# Edited")
    before = snapshot(project.root)
    result = project.run("recipes", "--copy", "0.5.1-rocm", "mine")
    assert (result.returncode, "differs" in result.stderr, snapshot(project.root)) == (2, True, before)
    assert "did you mean `0.5.1`" in project.run("recipes", "--copy", "0.5.l", "other").stderr


def test_a_dry_run_fits_the_terminal(project, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    result = project.run("build", "--release", "0.5.1", "--sample", "--dry-run", "--target", "gpt2=gfx1153")
    assert "hipgpu.dll" in result.stdout and max(map(len, result.stdout.splitlines())) <= 80


@pytest.mark.parametrize(
    "name", ["a\n::error::x", "a\r::stop-commands::x", "a\u2028::error::x", "##[error]x"]
)
def test_a_files_name_gives_github_no_command(project, name):
    wheel = write_wheel(project.root, {f"demo/{name}.dll": b"no library"})
    result = project.run("audit", wheel, "--github", "--unsigned")
    commands = [
        line for line in (result.stdout + result.stderr).splitlines() if line.lstrip().startswith("::")
    ]
    assert commands and all(line.startswith("::error title=") for line in commands)
    assert "##[" not in result.stdout


@pytest.mark.parametrize(
    "number", ["9" * 5000, "0x" + "f" * 5000, "1e" + "9" * 30], ids=["long", "hex", "exponent"]
)
def test_an_endless_number_in_toml(project, number):
    (project.root / "demo.toml").write_text(f"schema = {number}")
    result = project.try_build()
    assert result.returncode == 2 and "too large" in result.stderr
