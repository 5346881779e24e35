"""Makes the standalone scripts: the launcher in a release's archive, and the agent of `verify`."""

from collections.abc import Mapping
from typing import Any

from packager.assemble.scripts.standalone import join_modules
from packager.bundled import bundled_folder
from packager.errors import InputError
from packager.recipe.info import ReleaseInfo
from packager.recipe.provider import provider_settings, release_vendors

# An older Python cannot read the script, and shows the first line that it stumbles over.
_VERSION_GUARD = '(_ := "This Python is too old. Start this script with Python 3.8 or later.")'


def launcher_facts(info: ReleaseInfo, *, with_provider: bool = True) -> dict[str, Any]:
    policy = {"targets", "driver", "optional", "binaries"}
    facts = info.model_dump(
        mode="json",
        include={
            **dict.fromkeys(("version", "python", "platform", "sample", "wheels", "helpers"), True),
            **dict.fromkeys(("indexes", "pins", "with_dependencies"), True),
            "policy": policy,
        },
        exclude={"wheels": {"__all__": {"upload"}}},
    )
    facts["policy"]["provider"] = provider_settings(info.policy) | ({} if with_provider else {"name": ""})
    return facts


def render_launcher(info: ReleaseInfo, *, with_provider: bool = True) -> bytes:
    """Without its provider, the doctor checks only the machine and the installation."""
    return _join("launcher", info, {"RELEASE_FACTS": launcher_facts(info, with_provider=with_provider)})


def render_agent(info: ReleaseInfo) -> bytes:
    return _join("agent", info, {})


def _join(package: str, info: ReleaseInfo, constants: Mapping[str, object]) -> bytes:
    probes = [vendor.probe for vendor in release_vendors(info.policy) if vendor.probe]
    try:
        return join_modules(bundled_folder("verify") / package / "main.py", constants, probes, _VERSION_GUARD)
    except (OSError, SyntaxError, ValueError) as error:
        message = f"a vendor's probe cannot become part of the {package}: {error}"
        raise InputError(message, "update or uninstall its plugin") from error
