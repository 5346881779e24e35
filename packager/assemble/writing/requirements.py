"""The requirements files of a zip that pins or holds its dependencies: one for all GPUs, and one for each."""

from collections.abc import Iterable

from packager.assemble.offline import requirement_files
from packager.recipe.info import ReleaseInfo, WheelInfo

REQUIREMENTS_NAME = "requirements.txt"


def pinned_install_command(info: ReleaseInfo, file: str = REQUIREMENTS_NAME) -> str:
    """The file is complete. Without --no-deps, an older pip takes `name[extra]` for an unpinned package."""
    no_index = " --no-index" if info.with_dependencies else ""
    return f"python -m pip install{no_index} --no-deps --require-hashes -r {file}"


def requirements_texts(info: ReleaseInfo) -> dict[str, str]:
    """By their file names."""
    texts = {REQUIREMENTS_NAME: _text(info, info.wheels, REQUIREMENTS_NAME)}
    for arch, file in requirement_files(info.wheels).items():
        wheels = [wheel for wheel in info.wheels if not wheel.archs or arch in wheel.archs]
        texts[file] = _text(info, wheels, file)
    return texts


def _text(info: ReleaseInfo, wheels: Iterable[WheelInfo], file: str) -> str:
    lines = [f"# {pinned_install_command(info, file)}"]
    if info.with_dependencies:
        lines.append("--find-links wheels")
        lines += [f"{wheel.name}=={wheel.version} --hash=sha256:{wheel.sha256}" for wheel in wheels]
        return "".join(f"{line}\n" for line in lines)
    lines.append("--only-binary :all:")
    if info.indexes:
        lines.append(
            "# Whichever index offers a file, pip takes it only if it has the hash that is given here."
        )
        lines += [f"--extra-index-url {url}" for url in info.indexes]
    # By path, so that no index is asked for the release's own names.
    names = set()
    for wheel in wheels:
        names.add(wheel.name)
        lines.append(f"./{wheel.file} --hash=sha256:{wheel.sha256}")
    # `==1.0` also admits another index's 1.0+1, whose hash would then stop the installation.
    equals = "===" if info.indexes else "=="
    for pin in info.pins:
        if not pin.needed_by or names.intersection(pin.needed_by):
            lines.append(f"{pin.name}{equals}{pin.version} --hash=sha256:{pin.sha256}")
    return "".join(f"{line}\n" for line in lines)
