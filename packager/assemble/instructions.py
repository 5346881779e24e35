"""How a user installs a release."""

from packager.recipe.info import ReleaseInfo


def install_commands(info: ReleaseInfo) -> list[str]:
    """For PowerShell or a POSIX shell, in the unpacked archive's folder."""
    indexes = "".join(f" --extra-index-url {url}" for url in info.indexes)
    if info.platform.startswith("win"):
        environment = [f"py -{info.python} -m venv .venv", ".venv\\Scripts\\activate"]
        wheels = "(Get-ChildItem .\\wheels\\*.whl).FullName"
    else:
        environment = [f"python{info.python} -m venv .venv", ". .venv/bin/activate"]
        wheels = "wheels/*.whl"
    return [*environment, f"pip install{indexes} {wheels}"]
