"""Keys, tokens and passwords, which everyone who gets the release could use."""

from collections.abc import Iterator

from packager.audit.image import InstallImage
from packager.audit.rule import Rule
from packager.findings import Finding
from packager.formats.credentials import is_sample_key
from packager.plugins import hookimpl
from packager.recipe.info import Policy


@hookimpl
def packager_audit_rules() -> list[Rule]:
    return [Rule("credentials", _check)]


def _check(image: InstallImage, policy: Policy) -> Iterator[Finding]:
    hint = (
        "take it out, and revoke it if it has left this machine; "
        "if it is meant to be public, waive credential-shipped for this path"
    )
    for file in image.files:
        credential = file.member.credential
        if credential and not is_sample_key(file.member.name, credential):
            yield file.finding("credential-shipped", "error", f"the file {credential}", hint)
