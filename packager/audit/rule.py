"""What an audit rule is. Plugins return these from the `packager_audit_rules` hook."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from packager.audit.coverage import Component
from packager.audit.image import InstallImage
from packager.findings import Finding
from packager.recipe.info import Policy


@dataclass(frozen=True, slots=True)
class Rule:
    name: str
    check: Callable[[InstallImage, Policy], Iterable[Finding | Component]]
    """Yields its findings, and a Component for each row that it adds to the table of targets.

    It is called for the wheels, and again for a release's other files, where `image.is_loose`.
    """
