"""Merges the evidence that many machines left for a release's zips."""

from collections.abc import Sequence
from pathlib import Path

from packager.audit.built import expanded, releases_among
from packager.errors import InputError
from packager.evidence.files import default_evidence_folder, evidence_beside, load_evidence
from packager.evidence.model import Evidence, Subject
from packager.evidence.outcome import Outcome
from packager.evidence.sharing import judge_set, subject_of
from packager.evidence.verdict import Verdict
from packager.files import display_path, sha256_of, write_atomically
from packager.lab.archives import Archives, as_paths, open_archives
from packager.recipe.pythons import python_order
from packager.report.files import check_replaceable
from packager.report.html import html_report
from packager.report.junit import junit_xml


def report(
    *paths: Path, archive: Archives | None = None, html: Path | None = None, junit: Path | None = None
) -> Outcome:
    """The arguments are those of `packager report`."""
    for path in filter(None, (html, junit)):
        check_replaceable(path, "give the name of a new file, or of an earlier report")
    if html and junit and html.resolve() == junit.resolve():
        raise InputError("--html and --junit name the same file", "give each its own")
    verdicts = _merge(paths, archive)
    if html:
        write_atomically(html, html_report(*verdicts).encode())
    if junit:
        write_atomically(junit, junit_xml(*verdicts))
    return Outcome.of(verdicts, [run for verdict in verdicts for run in verdict.runs])


def _merge(paths: Sequence[Path], given: Archives | None) -> tuple[Verdict, ...]:
    paths = expanded(paths)
    for path in paths:
        if not path.exists():
            raise InputError(f"{display_path(path)} is not there", "give an evidence folder or file")
    zips = [path for path in paths if path.is_file() and path.suffix.lower() == ".zip"]
    places = [path for path in paths if path not in zips] or list(
        dict.fromkeys(map(default_evidence_folder, zips))
    )
    runs, shown = load_evidence(*places), ", ".join(map(display_path, places))
    if not runs:
        raise InputError(f"there is no evidence in {shown}", "`packager verify` writes it")
    named = [*zips, *(as_paths(given) if given else ())] or _set_around(places)
    if not named:
        return judge_set(_subjects_in(runs), runs)
    archives = open_archives(named)
    subjects = [subject_of(path, sha256_of(path), info) for path, info in archives.items()]
    if {subject.sha256 for subject in subjects}.isdisjoint(run.archive.sha256 for run in runs):
        names = " or ".join(subject.name for subject in subjects)
        raise InputError(
            f"no evidence in {shown} is for {names}; it is for {_zips_of(runs)}", "verify this zip"
        )
    return judge_set(subjects, runs, evidence_beside(*archives))


def _set_around(places: Sequence[Path]) -> list[Path]:
    """If these are output folders of several zips, or their evidence/: so that a zip with none shows."""
    folders = [place.parent if place.name == "evidence" else place for place in places]
    found = [releases_among([folder]) for folder in folders]
    versions = {info.version for infos in found for info in infos.values()}
    return folders if all(found) and len(versions) == 1 and sum(map(len, found)) > 1 else []


def _subjects_in(runs: Sequence[Evidence]) -> list[Subject]:
    """Results of two builds of one zip, or of two versions, prove neither."""
    subjects = {run.archive.sha256: run.archive for run in runs}.values()
    if len({s.name for s in subjects}) < len(subjects) or len({s.version for s in subjects}) > 1:
        raise InputError(
            f"the evidence is for {len(subjects)} zips: {_zips_of(runs)}", "choose with --archive ZIP"
        )
    return sorted(subjects, key=lambda s: (s.platform or "", python_order(s.python or ""), s.name))


def _zips_of(runs: Sequence[Evidence]) -> str:
    versions = {run.archive.sha256: run.archive.version for run in runs}
    return ", ".join(f"{version} (SHA-256 {sha256[:12]}...)" for sha256, version in versions.items())
