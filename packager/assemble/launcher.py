"""Makes `run_onnx.py`, the launcher and doctor in a release's archive."""

from packager.assemble.standalone import join_modules
from packager.bundled import bundled_folder
from packager.recipe.info import ReleaseInfo


def render_launcher(info: ReleaseInfo) -> bytes:
    """Return the standalone script, with the facts of a release that has a provider."""
    policy = {"targets", "driver", "binaries", "provider"}
    facts = info.model_dump(
        mode="json",
        include={
            **dict.fromkeys(("version", "python", "platform", "sample", "wheels", "helpers"), True),
            "policy": policy,
        },
    )
    return join_modules(bundled_folder("verify") / "launcher" / "main.py", {"RELEASE_FACTS": facts})
