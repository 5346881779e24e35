import sys

import pytest
from filelock import FileLock

from packager.audit.release import read_release_info
from tests.support.cli import run_packager
from tests.support.lab import QUICK_SUITE, repack


@pytest.fixture(scope="session")
def native_release(shared_folder):
    """The Linux sample for this Python, without the large helper that its own scripts do not import."""
    if sys.platform != "linux":
        pytest.skip("the stand-in runs natively on Linux only")
    built, trimmed = shared_folder / "lab-built", shared_folder / "lab release é"
    with FileLock(shared_folder / "lab-release.lock"):
        if not trimmed.exists():
            python = "{}.{}".format(*sys.version_info)
            result = run_packager(
                "build", "--release", "0.5.1-linux", "--sample", "--python", python, "--out", built
            )
            assert result.returncode == 0, result
            (archive,) = built.glob("*.zip")
            repack(archive, trimmed, helpers=[h for h in read_release_info(archive).helpers if h != "pandas"])
    return next(trimmed.glob("*.zip"))


@pytest.fixture(scope="session")
def models():
    from packager.sample.models import cached_models

    return cached_models()


@pytest.fixture(scope="session")
def driver_folder(native_release, tmp_path_factory):
    """Holds the stand-in HIP runtime, as a host's ROCm holds the real one."""
    from packager.sample.payload import cached_payload

    info, folder = read_release_info(native_release), tmp_path_factory.mktemp("driver")
    for library in cached_payload(info.python, info.platform).glob("bin/libamdhip64*"):
        (folder / library.name).write_bytes(library.read_bytes())
    return folder


@pytest.fixture
def scratch(tmp_path):
    """A machine's temporary folder. It holds the GPU's lock, so tests do not wait for each other."""
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


@pytest.fixture
def verify(native_release, tmp_path, scratch):
    """Runs `packager verify --json`, by default with a short text-only suite."""

    def run(*args, archive=native_release, suite=QUICK_SUITE, **env):
        if suite:
            (tmp_path / "quick.toml").write_text(suite)
            args = (*args, "--suite", tmp_path / "quick.toml")
        env = {"TMPDIR": scratch, "SSH_AUTH_SOCK": "", **env}
        return run_packager("verify", archive, "--evidence", tmp_path / "evidence", "--json", *args, env=env)

    return run
