"""What a package index would refuse. PyPI's rules are those of Warehouse's upload view."""

import configparser
import re
import zipfile
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from packaging.requirements import Requirement
from packaging.version import Version

from packager.audit.wording import listed
from packager.publish.publication import Asset
from packager.publish.zip_framing import framing_fault
from packager.recipe.project import RST, rst_fault
from packager.wheelfile.names import WheelName, wheel_name

PYPI_LIMIT = 100 << 20
PYPI_DAYS_OPEN = 14

_PLATFORMS = re.compile(
    r"any|win(32|_amd64|_arm64|_ia64)|linux_armv[67]l|manylinux(1|2010|2014)_\w+"
    r"|(many|musl)linux_\d+_\d+_(x86_64|i686|aarch64|armv7l|ppc64|ppc64le|s390x|riscv64)"
    r"|macosx_(10_\d+|\d+_0)_\w+|(ios|android|pyemscripten)_\w+"
)
_LONGEST_SUMMARY, _LONGEST_LABEL = 512, 32
_BOMB_BYTES, _BOMB_RATIO = 64 << 20, 50
_IN_RECIPE = "correct it in the recipe, and build again"
_REPACK = "pack it anew with `python -m wheel unpack WHEEL` and `python -m wheel pack FOLDER`; build again"
_RENAME = "unzip it, rename that folder, and pack it with `python -m wheel pack FOLDER`; build again"

Refusal = tuple[str, str]
"""What is wrong with the wheel, and what to do."""


def refusals_of(wheel: Asset, limit: int | None, *, is_warehouse: bool) -> Iterator[Refusal]:
    from twine.exceptions import InvalidDistribution
    from twine.package import PackageFile

    if limit and wheel.size > limit:
        hint = (
            "split it into a wheel for each GPU; if your project's limit is higher, add #limit=SIZE to --to"
        )
        yield f"it has {wheel.size:,} bytes, and the limit is {limit:,}", hint
    try:
        metadata: Any = PackageFile.from_filename(str(wheel.path), None).metadata
    except InvalidDistribution as error:
        yield str(error), _IN_RECIPE
        return
    if is_warehouse:
        yield from _name_faults(WheelName.of(wheel.name), metadata)
        yield from ((fault, _IN_RECIPE) for fault in _metadata_faults(metadata))
        yield from _archive_faults(wheel, metadata)


def _name_faults(name: WheelName, metadata: Any) -> Iterator[Refusal]:
    if local := Version(metadata["version"]).local:
        yield f"its version has the local part +{local}", "build it with --set version=VERSION, without one"
    if odd := [platform for platform in name.platforms if not _PLATFORMS.fullmatch(platform)]:
        hint = "on Linux, set `platform` to a manylinux tag, such as manylinux_2_28_x86_64"
        yield f"its platform tag is {listed(odd)}", hint
    if name.name != (normal := wheel_name(metadata["name"])):
        yield f"its file name does not start with the normal form `{normal}`", "assemble it with a recipe"


def _metadata_faults(metadata: Any) -> Iterator[str]:
    from trove_classifiers import classifiers

    if len(metadata.get("summary", "")) > _LONGEST_SUMMARY:
        yield f"its summary is longer than {_LONGEST_SUMMARY} characters"
    if unknown := [text for text in metadata.get("classifiers", ()) if text not in classifiers]:
        yield f"PyPI does not know, or no longer takes, the classifier `{unknown[0]}`"
    for requirement in map(Requirement, metadata.get("requires_dist", ())):
        if requirement.url:
            yield f"it requires {requirement.name} from a URL"
    if metadata.get("license") and metadata.get("license_expression"):
        yield "it has both License and License-Expression"
    links = metadata.get("project_urls", {})
    if long := [label for label in links if len(label) > _LONGEST_LABEL]:
        yield f"the label of its link `{long[0]}` is longer than {_LONGEST_LABEL} characters"
    for url in filter(None, (*links.values(), metadata.get("home_page"), metadata.get("download_url"))):
        if urlsplit(url).scheme not in ("http", "https"):
            yield f"its link `{url}` is no http or https URL"
    is_rst = metadata.get("description_content_type", RST).startswith(RST)
    if is_rst and metadata.get("description", "").strip() and (fault := rst_fault(metadata["description"])):
        yield f"its description does not render as reStructuredText: {fault}"


def _archive_faults(wheel: Asset, metadata: Any) -> Iterator[Refusal]:
    dist_info = WheelName.of(wheel.name).dist_info
    with zipfile.ZipFile(wheel.path) as archive:
        members, names = archive.infolist(), set(archive.namelist())
        scripts = f"{dist_info}/entry_points.txt"
        if scripts in names and (fault := _entry_points_fault(archive.read(scripts))):
            yield f"its entry_points.txt {fault}", _IN_RECIPE
    if absent := [name for name in ("WHEEL", "METADATA", "RECORD") if f"{dist_info}/{name}" not in names]:
        yield f"it has no {dist_info}/{absent[0]}, spelt just as in its file name", _RENAME
        return
    folder = f"{dist_info}/licenses"
    if absent := [name for name in metadata.get("license_files", ()) if f"{folder}/{name}" not in names]:
        yield f"it names the licence file {absent[0]}, which is not in {folder}", _IN_RECIPE
    if (size := sum(member.file_size for member in members)) > max(_BOMB_BYTES, _BOMB_RATIO * wheel.size):
        message = (
            f"it unpacks to {size // wheel.size} times its size, and above {_BOMB_RATIO} it counts as a bomb"
        )
        yield message, "leave out what is mostly empty"
    if fault := framing_fault(wheel.path):
        yield f"its zip {fault}", _REPACK


def _entry_points_fault(data: bytes) -> str | None:
    parser = configparser.RawConfigParser(delimiters=("=",))
    parser.optionxform = str  # type: ignore[assignment,method-assign]
    try:
        parser.read_string(data.decode())
    except (configparser.Error, UnicodeDecodeError):
        return "is not an INI file in UTF-8"
    for section in filter(parser.has_section, ("console_scripts", "gui_scripts")):
        for name in parser[section]:
            if not re.fullmatch(r"[\w.-]+", name):
                return f"names a script `{name}`"
    return None
