"""Asks uv or pip-tools which versions go together."""

import os
import re
import sys
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name

from packager.errors import InputError
from packager.process import run_tool
from packager.sources.indexes import has_empty_page, is_open, pip_settings, with_password
from packager.wheelfile.metadata import read_headers
from packager.wheelfile.names import WheelName, required_name
from packager.wheelfile.platforms import marker_values, platform_systems

Resolution = dict[str, list[str]]
"""Each `name===version`, with the hashes that its index lists today, if the resolver tells them."""

_HINT = "check the requirements, the network and `pip config list`; a build or a verification has --offline"
# Each admits at least the wheels that the tag does. uv names only some versions of glibc.
_UV_PLATFORMS = {
    r"win_amd64": "x86_64-pc-windows-msvc",
    r"win_arm64": "aarch64-pc-windows-msvc",
    r"win32": "i686-pc-windows-msvc",
    r"manylinux_2_(\d|1[0-7])_(x86_64|aarch64)": r"\2-manylinux_2_17",
    r"manylinux_2_(1[89]|2[0-8])_(x86_64|aarch64)": r"\2-manylinux_2_28",
    r"manylinux_2_(29|30)_(x86_64|aarch64)": r"\2-manylinux_2_31",
    r"(manylinux_2_(?:3\d|40))_(x86_64|aarch64)": r"\2-\1",
    r"linux_(x86_64|aarch64)": r"\1-manylinux_2_39",
    r"musllinux_1_[012]_(x86_64|aarch64)": r"\1-unknown-linux-musl",
}
_TARGET_MARKERS = (
    "implementation_name",
    "os_name",
    "platform_machine",
    "platform_python_implementation",
    "python_version",
    "sys_platform",
)


@dataclass(frozen=True)
class WheelMetadata:
    filename: str
    metadata: bytes


@dataclass(frozen=True)
class Question:
    wheels: Sequence[WheelMetadata]
    """These satisfy their own names."""
    requirements: Sequence[str]
    python: str
    platform: str
    indexes: Sequence[str]
    preferred: Sequence[str]
    """Pins that stay wherever the requirements allow it."""
    limits: Sequence[str] = ()
    """Constraints, which ask for nothing by themselves."""

    @property
    def projects(self) -> list[str]:
        """The wheels' own, and those that are required by name."""
        texts = [*self.requirements, *self.preferred]
        for wheel in self.wheels:
            texts += [
                WheelName.of(wheel.filename).name,
                *read_headers(wheel.metadata).get("requires-dist", ()),
            ]
        return list(dict.fromkeys(map(required_name, texts)))


def ask_uv(question: Question, folder: Path) -> Resolution:
    """A project that one of the recipe's indexes has comes from the first of those, and from nowhere else."""
    import tomlkit

    settings = pip_settings()
    # In files and not on the command line, where others could see the password in an index's URL.
    project: dict[str, object] = {"index": list(_uv_indexes(question, settings))}
    if named := _uv_platform(question.platform):
        target = f"--python-platform={named}"
    else:
        target = "--universal"  # It takes wheels of any tag, but can be told the markers.
        project["environments"] = [_target_marker(question)]
    (folder / "pyproject.toml").write_text(tomlkit.dumps({"tool": {"uv": project}}), encoding="utf-8")
    options = ["--no-index"] if _forbids_indexes(settings) else []
    for option in ("find-links", "constraint"):
        options += [f"--{option} {url}" for url in _locations(settings.get(option, ""))]
    request, answer = _write_question(question, options, folder)
    strategy = _uv_strategy(question.indexes, settings)
    run_tool(
        [
            *(sys.executable, "-m", "uv", "pip", "compile", request, "--python", sys.executable),
            *(f"--project={folder}", f"--output-file={answer}", f"--index-strategy={strategy}"),
            *(f"--python-version={question.python}", target, "--only-binary=:all:", "--generate-hashes"),
            *("--no-cache", "--no-header", "--no-annotate", "--quiet", "--color=never"),
            *(f"--allow-insecure-host={host}" for host in settings.get("trusted-host", "").split()),
        ],
        doing=f"resolve dependencies for Python {question.python} on {question.platform}",
        hint=_HINT,
        env=_uv_environment(settings, folder),
    )
    return _read_answer(answer)


def ask_pip_tools(question: Question, folder: Path) -> Resolution:
    """Only for this machine's Python and system, and only with pip's own indexes."""
    request, answer = _write_question(question, ["--only-binary :all:"], folder)
    options = ("--quiet", "--no-config", "--no-annotate", "--strip-extras", "--allow-unsafe")
    run_tool(
        [sys.executable, "-m", "piptools", "compile", *options, f"--output-file={answer.name}", request.name],
        doing="resolve the dependencies",
        hint=_HINT,
        cwd=folder,
    )
    return _read_answer(answer)


def _write_question(question: Question, options: Sequence[str], folder: Path) -> tuple[Path, Path]:
    """Returns the request, and the file for the answer. Both resolvers keep the pins that they find there."""
    local = [_stub_of(wheel, folder) for wheel in question.wheels]
    files = {
        "requirements.in": [*options, "--constraint limits.txt", *local, *question.requirements],
        "limits.txt": question.limits,
        "pins.txt": [pin.replace("===", "==") for pin in question.preferred],
    }
    for name, lines in files.items():
        (folder / name).write_text("\n".join(lines), encoding="utf-8")
    return folder / "requirements.in", folder / "pins.txt"


def _stub_of(wheel: WheelMetadata, folder: Path) -> str:
    """A resolver needs only METADATA, so a wheel need not be written for it. Returns the requirement."""
    name, path = WheelName.of(wheel.filename), folder / wheel.filename
    with zipfile.ZipFile(path, "w") as stub:
        stub.writestr(f"{name.dist_info}/METADATA", wheel.metadata)
        stub.writestr(f"{name.dist_info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: false\n")
        stub.writestr(f"{name.dist_info}/RECORD", "")
    return f"{name.name} @ {path.as_uri()}"


def _read_answer(answer: Path) -> Resolution:
    text = answer.read_text(encoding="utf-8").replace("\\\n", "")
    return {
        f"{canonicalize_name(name)}==={version}": re.findall(r"--hash=sha256:(\w+)", rest)
        for name, version, rest in sorted(re.findall(r"^([\w.-]+)===?([^\s;]+)(.*)", text, re.MULTILINE))
    }


def _uv_platform(platform: str) -> str | None:
    for pattern, name in _UV_PLATFORMS.items():
        if match := re.fullmatch(pattern, platform):
            return match.expand(name)
    return None


def _target_marker(question: Question) -> str:
    system = platform_systems(question.platform)[0]
    if not system[1]:
        hint = "use a tag such as win_amd64 or manylinux_2_28_x86_64"
        raise InputError(f"cannot resolve dependencies for {question.platform}", hint)
    values = marker_values(question.python, system)
    return " and ".join(f"{name} == '{values[name]}'" for name in _TARGET_MARKERS)


def _forbids_indexes(settings: Mapping[str, str]) -> bool:
    return settings.get("no-index", "").lower() in {"1", "true", "yes", "on"}


def _uv_strategy(indexes: Sequence[str], settings: Mapping[str, str]) -> str:
    if not indexes or _forbids_indexes(settings):
        return "unsafe-best-match"  # Among themselves, pip's own indexes are treated as pip treats them.
    # uv would stop at an empty page. If it goes on to a stranger's version, the fetch turns that down.
    goes_on = any(has_empty_page(with_password(index, settings)) for index in indexes)
    return "unsafe-first-match" if goes_on else "first-index"


def _uv_indexes(question: Question, settings: Mapping[str, str]) -> Iterator[dict[str, object]]:
    """In the order in which they are asked."""
    if _forbids_indexes(settings):
        return
    for index in question.indexes:
        url = with_password(index, settings)
        yield {"url": url, "ignore-error-codes": [403] if is_open(url, question.projects) else []}
    for url in _locations(settings.get("extra-index-url", "")):
        yield {"url": url}
    for url in _locations(settings.get("index-url", "")):
        yield {"url": url, "default": True}


def _uv_environment(settings: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Only pip's settings count, and none of uv's own, because pip will fetch what is chosen."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    environment |= dict.fromkeys(("XDG_CONFIG_HOME", "XDG_CONFIG_DIRS", "APPDATA"), str(folder))
    environment["UV_NO_SYSTEM_CONFIG"] = "1"
    if certificates := settings.get("cert"):
        environment["SSL_CERT_FILE"] = certificates
    if proxy := settings.get("proxy"):
        environment |= {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy}
    return environment


def _locations(setting: str) -> Iterator[str]:
    """Each place as a URL. pip passes over a folder that is absent, where uv would stop."""
    from urllib.request import url2pathname

    for place in setting.split():
        if "://" in place and not place.startswith("file:"):
            yield place
            continue
        path = Path(
            url2pathname(urlsplit(place).path) if place.startswith("file:") else os.path.expanduser(place)
        )
        if path.exists():
            yield path.absolute().as_uri()
