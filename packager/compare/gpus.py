"""The GPUs that each of two releases runs on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from packager.audit.coverage import Component, Service
from packager.audit.gpu_files import target_archs
from packager.audit.image import InstalledFile
from packager.audit.wording import listed
from packager.compare.files import lasting_name
from packager.compare.pairing import Pairing, pair_up
from packager.compare.side import Installation
from packager.findings import Finding, Severity
from packager.gpus import briefly, is_arch, is_specialised, runs_on, serves, settings_of, without_arch

_CODE = "target-dropped"


@dataclass(frozen=True, slots=True)
class CoverageChange:
    component: str
    wheel: str | None
    old: tuple[str, ...] | None
    """What it had code for, as built. None where the release has no such component."""
    new: tuple[str, ...] | None
    gained: tuple[str, ...]
    """GPUs, with generic families expanded."""
    lost: tuple[str, ...]
    now_compiled: tuple[str, ...] = ()
    """GPUs that had machine code, and now have only code that the driver compiles, such as PTX."""


def coverage_changes(old: Installation, new: Installation) -> list[CoverageChange]:
    """One for each component, changed or not."""
    gpus, changes = _candidates(old, new), []
    for was, now in _paired(old, new).rows():
        before, after = (_gpus(component, gpus) if component else set() for component in (was, now))
        latest = now or was
        assert latest
        services = _services(was, now, before & after) if was and now else ()
        changes.append(
            CoverageChange(
                *(latest.name, latest.wheel, was.archs if was else None, now.archs if now else None),
                *(briefly(after - before), briefly(before - after)),
                tuple(gpu for gpu, had, has in services if has.only_through and not had.only_through),
            )
        )
    return changes


def losses(
    old: Installation, new: Installation, binaries: Pairing[InstalledFile]
) -> Iterator[tuple[Finding, set[str]]]:
    """Each finding, with the GPUs that make it an error.

    A GPU counts as served when every component has code for it, as in the audit.
    """
    gpus = _candidates(old, new)
    before, after = _served_by(old.components, gpus), _served_by(new.components, gpus)
    if cause := _emptied(old, new, binaries):
        after = set()
    elif not before:
        # No GPU had everything, so the components are alternatives to each other.
        before, after = ({g for c in side.components for g in _gpus(c, gpus)} for side in (old, new))
    declared = set(target_archs(old.policy))
    lost = before - after
    promised = lost & declared if declared else lost
    if promised:
        yield _dropped("error", promised, cause, old, new), promised
    if unpromised := set(briefly(lost)) - promised:
        yield _dropped("warning", unpromised, cause, old, new), set()
    yield from ((finding, set()) for finding in _thinned(old, new, after, declared))
    # Without a GPU's data a release still runs whatever does not need it, and now that goes too.
    was, now = ([part for part in side.components if not part.is_data] for side in (old, new))
    rest = _served_by(was, gpus) - _served_by(now, gpus) - lost
    if lacking := _lacking(now, rest):
        finding = Finding(
            _CODE,
            "error" if rest & declared else "warning",
            f"{listed(component.name for component in lacking)} lost the code for {_named(rest, old)}\n"
            "the old release had code for it, though no data",
            _hint(rest),
            lacking[0].wheel,
        )
        yield finding, rest & declared


def unlisted_targets(old: Installation, new: Installation) -> Iterator[Finding]:
    """Those that only the recipe dropped."""
    declared, kept = (set(target_archs(side.policy)) for side in (old, new))
    lost = _served_by(old.components, declared) - _served_by(new.components, declared)
    if new.policy.targets and (unlisted := declared - kept - lost):
        message = f"the new release no longer lists {_named(unlisted, old)} as a target"
        yield Finding(
            _CODE, "warning", message, "nothing checks or verifies it now: list it again if it matters"
        )


def _thinned(old: Installation, new: Installation, served: set[str], declared: set[str]) -> Iterator[Finding]:
    """The audit passes a library that serves a GPU in part, but here it once did better."""
    for was, now in _paired(old, new).pairs:
        services = _services(was, now, served & declared if declared else served)
        if thinned := {gpu for gpu, had, has in services if has.in_part and not had.in_part}:
            yield Finding(
                _CODE,
                "warning",
                f"all the kernels of {was.name} had code for {_named(thinned, old)}, and now only some do",
                "check that the new ones are meant for other GPUs alone",
                now.wheel,
            )


def _dropped(
    severity: Severity, archs: set[str], cause: str | None, old: Installation, new: Installation
) -> Finding:
    lacking = _lacking(new.components, archs)
    aside = ", which the old one served without listing it as a target" if severity == "warning" else ""
    where = listed(component.name for component in lacking) or "any library"
    cause = cause or f"no code for it in {where}"
    return Finding(
        _CODE,
        severity,
        f"the new release does not run on {_named(archs, old)}{aside}\n{cause}",
        _hint(archs),
        lacking[0].wheel if lacking else None,
    )


def _hint(archs: set[str]) -> str:
    return f"build it for {briefly(archs)[0]} again, or say in the release notes that support has ended"


def _emptied(old: Installation, new: Installation, binaries: Pairing[InstalledFile]) -> str | None:
    """A library without GPU code is no component, so the others would go on answering for it."""
    if old.components and not new.components:
        return "it has no GPU code at all"
    if any(_has_gpu_code(file) for file in binaries.added):
        return None
    if any(_has_gpu_code(now) and not _has_gpu_code(was) for was, now in binaries.pairs):
        return None
    if hollow := [now.name for was, now in binaries.pairs if _has_gpu_code(was) and not _has_gpu_code(now)]:
        return f"no GPU code is left in {listed(hollow)}"
    gone = [file.name for file in binaries.removed if _has_gpu_code(file)]
    if gone and not any(_has_gpu_code(now) for _, now in binaries.pairs):
        return f"no library with GPU code is left: it lacks {listed(gone)}"
    return None


def _has_gpu_code(file: InstalledFile) -> bool:
    gpu = file.member.facts.gpu if file.member.facts else None
    return bool(gpu and (gpu.bundles or gpu.pack))


def _paired(old: Installation, new: Installation) -> Pairing[Component]:
    return pair_up(
        old.components,
        new.components,
        lambda component: (component.wheel, component.name),
        lambda component: without_arch(lasting_name(component.name)),
    )


def _candidates(old: Installation, new: Installation) -> set[str]:
    """The GPUs that either may run on."""
    codes = {code for side in (old, new) for component in side.components for code in component.archs}
    gpus = {gpu for code in codes for gpu in (*runs_on(code.partition(":")[0]), *settings_of(code))}
    return {*filter(is_arch, gpus), *target_archs(old.policy)}


def _served_by(components: Sequence[Component], gpus: set[str]) -> set[str]:
    """A library of code for a few GPUs alone is only a faster way, where there are others."""
    needed = [part for part in components if not (part.archs and all(map(is_specialised, part.archs)))]
    somewhere = {gpu for part in components for gpu in _gpus(part, gpus)}
    return {gpu for gpu in somewhere if not _lacking(needed, {gpu})}


def _lacking(components: Sequence[Component], gpus: set[str]) -> list[Component]:
    return [part for part in components if any(map(part.is_for, gpus - _gpus(part, gpus)))]


def _gpus(component: Component, gpus: set[str]) -> set[str]:
    return {gpu for gpu in gpus if serves(component.archs, gpu)}


def _services(was: Component, now: Component, gpus: set[str]) -> Iterator[tuple[str, Service, Service]]:
    for gpu in briefly(gpus):
        if (had := was.service(gpu)) and (has := now.service(gpu)):
            yield gpu, had, has


def _named(archs: set[str], side: Installation) -> str:
    labels = {arch: t.label for t in side.policy.targets for arch in t.archs if t.label != arch}
    return listed((f"{arch} ({labels[arch]})" if arch in labels else arch for arch in briefly(archs)), 30)
