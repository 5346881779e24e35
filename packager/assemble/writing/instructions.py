"""How a user installs a release."""

import shlex
from dataclasses import dataclass

from packager.assemble.writing.requirements import pinned_install_command
from packager.recipe.info import ReleaseInfo

INSTALL_NAME = "INSTALL.txt"
_UV_SETTINGS = (
    "# uv ignores the settings of pip: put the password of an index in ~/.netrc, "
    "and name a mirror of PyPI with --default-index URL"
)


@dataclass(frozen=True, slots=True)
class Instruction:
    text: str
    """Plain words, with none of the recipe's own text."""
    commands: tuple[str, ...]


def first_steps(info: ReleaseInfo) -> list[Instruction]:
    """From the zip to a model's first token; or to an installation, for a release without a launcher."""
    by_hand = tuple(install_commands(info))
    if not info.launcher:
        return [Instruction(f"{_opening(info)}:", by_hand)]
    return [*launcher_steps(info), Instruction("To install all the wheels by hand instead:", by_hand)]


def _opening(info: ReleaseInfo) -> str:
    shell = "PowerShell" if info.platform.startswith("win") else "a shell"
    return f"Unpack the zip. Then, in {shell} in its folder"


def launcher_steps(info: ReleaseInfo) -> list[Instruction]:
    network = "pip fetches what the wheels require" + (", as pinned by hash." if info.pins else ".")
    if info.with_dependencies:
        network = "It needs no network."
    return [
        Instruction(
            f"{_opening(info)}, start the installation with any Python from 3.8 on. It finds Python "
            f"{info.python} or says how to get it, makes an environment with the wheels for this GPU, and "
            f"checks the result. {network}",
            (launcher_command(info, "--install"),),
        ),
        Instruction(
            "Ask a model, with no need to activate anything. MODEL_DIR is the folder of a model that was "
            "made for ONNX Runtime GenAI. The answer ends with the device that did the work, and its speed.",
            (launcher_command(info, '--prompt "Why is the sky blue?" MODEL_DIR'),),
        ),
    ]


def launcher_command(info: ReleaseInfo, arguments: str) -> str:
    return f"python {shlex.quote(info.launcher or '')} {arguments}"


def install_commands(info: ReleaseInfo) -> list[str]:
    """For PowerShell or a POSIX shell, in the unpacked archive's folder."""
    if info.platform.startswith("win"):
        environment = [f"py -{info.python} -m venv .venv", ".venv\\Scripts\\activate"]
        wheels = "(Get-ChildItem .\\wheels\\*.whl).FullName"
    else:
        environment = [f"python{info.python} -m venv .venv", ". .venv/bin/activate"]
        wheels = "wheels/*.whl"
    if info.pins or info.with_dependencies:
        return [*environment, pinned_install_command(info)]
    if info.indexes:
        # pip takes the highest version on any index, whoever put it there. uv stops at the first that has it.
        indexes = " ".join(f"--index {url}" for url in info.indexes)
        return [*environment, "pip install uv", _UV_SETTINGS, f"uv pip install {indexes} {wheels}"]
    return [*environment, f"pip install {wheels}"]


def install_text(info: ReleaseInfo) -> str:
    lines = ("Install the wheels from this folder with:", "", *install_commands(info))
    return "".join(f"{line}\n" for line in lines)
