"""OpenSSH keys, and the commands that a user types with them."""

import re
import shutil
import subprocess

import pytest


def ssh_keygen(*words):
    subprocess.run(["ssh-keygen", "-q", *map(str, words)], check=True, capture_output=True)


def sign_file(path, key, namespace="packager"):
    path.with_name(f"{path.name}.sig").unlink(missing_ok=True)
    ssh_keygen("-Y", "sign", "-f", key, "-n", namespace, path)


def run_the_notes_check(notes, folder):
    section = notes.partition("## Checking a download")[2]
    script = "\n".join(re.findall(r"^    (.*)$", section, re.MULTILINE))
    return subprocess.run(["sh", "-c", script], cwd=folder, capture_output=True, text=True)


def checked_as_the_notes_say(notes, folder):
    """The files that came out as OK."""
    done = run_the_notes_check(notes, folder)
    (folder / "allowed_signers").unlink()
    assert done.returncode == 0 and done.stdout.startswith("Good"), done
    return set(re.findall(r"^(.*): OK$", done.stdout, re.MULTILINE))


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    """A folder with the keys `lab`, `release` and `stranger`, and `allowed`, which has only the first."""
    if not shutil.which("ssh-keygen"):
        pytest.skip("needs OpenSSH's ssh-keygen")
    folder = tmp_path_factory.mktemp("my keys")
    for name, kind in (("lab", "ed25519"), ("release", "ecdsa"), ("stranger", "ed25519")):
        ssh_keygen("-t", kind, "-N", "", "-C", "keyowner@desk", "-f", folder / name)
    (folder / "allowed").write_text(f"lab@example.org {(folder / 'lab.pub').read_text()}")
    return folder
