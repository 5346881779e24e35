"""The example workflow's bash steps, in a repository that has only a recipe, its lock and the signers."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from ruamel.yaml import YAML

from tests.support.keys import checked_as_the_notes_say

JOBS = YAML(typ="safe").load(Path(__file__).parents[2] / "examples" / "release-workflow.yml")["jobs"]


def test_it_builds_from_the_lock_and_publishes_with_a_signature(shipment, github, keys, tmp_path):
    root, outputs = shipment.project.root, tmp_path / "outputs"
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "RECIPE": "demo.toml",
        "RELEASE_KEY": (keys / "release").read_text().strip(),
        "GITHUB_REPOSITORY": "o/r",
        **dict.fromkeys(("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"), str(outputs)),
        "RUNNER_TEMP": str(tmp_path),
    }

    def status_of(job):
        (script,) = [step["run"] for step in JOBS[job]["steps"] if "packager " in step.get("run", "")]
        return subprocess.run(["bash", "-ec", script], cwd=root, env=env).returncode

    assert status_of("build") == 2
    assert shipment.project.run("lock", "--recipe", "demo.toml").returncode == 0
    assert status_of("build") == 0 and "lock=demo.lock" in outputs.read_text()

    (root / ".github").mkdir()
    shutil.copy(keys / "allowed", root / ".github/allowed_signers")
    shipment.archive = root / "release/demo_1.0.zip"
    for key, status in (("stranger", 1), ("lab", 0)):
        shutil.copytree(shipment.record(key=keys / key).file.parent, root / "evidence", dirs_exist_ok=True)
        assert (status_of("merge"), status_of("publish")) == (0, status)
    for name, data in github.files().items():
        (tmp_path / name).write_bytes(data)
    assert "demo_1.0.intoto.json" in checked_as_the_notes_say(github.tagged("v1.0")["body"], tmp_path)
