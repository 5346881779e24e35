"""Runs every rule over an image, and applies the waivers."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import product

from packager.audit.coverage import Component, Coverage
from packager.audit.gpu_verdict import settle_coverage
from packager.audit.image import InstallImage
from packager.audit.rule import Rule
from packager.audit.rules import (
    binaries,
    credentials,
    dependencies,
    duplicates,
    elf_loading,
    gpu_code,
    import_libraries,
    imports,
    linux,
    manylinux,
    modules,
    ort,
    paths,
    programs,
    python_abi,
    reach,
    record,
    requirements,
    size,
    tags,
    thread_storage,
)
from packager.audit.waivers import apply_waivers
from packager.findings import Finding
from packager.gpus import vendor_modules
from packager.plugins import provided
from packager.recipe.info import Policy

BUILT_IN = (
    record,
    paths,
    credentials,
    tags,
    binaries,
    imports,
    reach,
    linux,
    manylinux,
    elf_loading,
    thread_storage,
    programs,
    modules,
    python_abi,
    duplicates,
    import_libraries,
    gpu_code,
    *vendor_modules(),
    dependencies,
    requirements,
    ort,
    size,
)


@dataclass(frozen=True, slots=True)
class Report:
    findings: tuple[Finding, ...]
    coverage: Coverage
    wheels: tuple[str, ...] = ()
    """The file names of the wheels that were audited."""
    unsigned: tuple[tuple[str | None, str], ...] = ()
    """The wheel and path of each DLL or program that carries no signature."""
    loose_files: int = 0
    dependencies: tuple[str, ...] = ()
    """The file names of the wheels that the release was checked against."""
    sets: tuple[tuple[str, ...], ...] = ()
    """Where the wheels are for several Pythons or systems: those of each set that was audited."""

    @property
    def architectures(self) -> dict[str, tuple[str, ...]]:
        """What each library or folder of kernels has code for."""
        return {component.name: component.archs for component in self.coverage.components}

    def to_json(self) -> dict[str, object]:
        """The fields that go beside `schema` and `findings`."""
        return {
            "targets": [{"name": target.name, "arch": target.arch} for target in self.coverage.targets],
            "coverage": self.coverage.to_json(),
        }


def audit_image(image: InstallImage, policy: Policy, extra: Iterable[Finding] = ()) -> Report:
    """`extra` holds the caller's own findings, to which the waivers apply as well."""
    report = run_rules(image, policy, extra)
    return replace(report, findings=apply_waivers(report.findings, policy.waivers))


def run_rules(image: InstallImage, policy: Policy, extra: Iterable[Finding] = ()) -> Report:
    """The report before any waiver."""
    wheels = (*image.wheels, *(image.dependencies.wheels if image.dependencies else ()))
    findings = [*extra, *(problem for wheel in wheels for problem in wheel.problems)]
    installations = [(image, policy)]
    if image.loose:
        # What pip installs is out of a loose program's reach.
        installations.append((image.loose, policy.model_copy(update={"dependency": ()})))
    components = []
    rules: dict[str, Rule] = provided("packager_audit_rules", *BUILT_IN)
    for installation, rule in product(installations, rules.values()):
        for result in rule.check(*installation):
            if isinstance(result, Component):
                components.append(result)
            else:
                findings.append(result)
    coverage, overall = settle_coverage(image, policy, components, findings)
    return Report(
        tuple(dict.fromkeys((*findings, *overall))),
        coverage,
        tuple(wheel.filename for wheel in image.wheels),
        tuple(
            (file.wheel.owner, file.member.name)
            for installation, _ in installations
            for file, facts in installation.inspected
            if facts.pe and not facts.pe.is_signed
        ),
        len(image.loose.files) if image.loose else 0,
        tuple(wheel.filename for wheel in wheels[len(image.wheels) :]),
    )
