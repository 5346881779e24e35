"""What a release says about itself: `release.json` in its archive, read by every later stage."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

RELEASE_INFO_NAME = "release.json"
ARCH_PATTERN = r"^gfx[0-9]{1,2}[0-9a-f]{2}$"

Arch = Annotated[str, StringConstraints(pattern=ARCH_PATTERN)]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Strict(BaseModel):
    """A frozen value that rejects unknown keys."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
    )


class Target(Strict):
    """A GPU that the release must run on."""

    name: str
    """The key in lab files, evidence and `--target`, such as `strix-halo`; or the bare architecture."""
    label: str
    arch: Arch | None = None
    candidates: tuple[Arch, ...] = ()
    """What `arch` may turn out to be, while it is unknown."""
    adapters: tuple[str, ...] = ()
    """Parts of the adapter names that Windows shows, such as `Radeon 8060S`."""


class Waiver(Strict):
    """Turns the findings that it matches into notes."""

    code: Text
    """The finding's code."""
    path: str | None = None
    """A pattern for the finding's path. By default any."""
    wheel: str | None = None
    """The wheel that the finding is in. By default any."""
    reason: Text
    """Why the finding does no harm. It is shown with the note."""


class Binary(Strict):
    """What a library's import table does not show."""

    name: Text
    """A pattern for the library's file name."""
    exports: tuple[str, ...] = ()
    """Symbols that it must export."""
    loads: tuple[str | tuple[str, ...], ...] = ()
    """Patterns for the libraries that it loads by name. Of an inner list, one is enough."""


class Provider(Strict):
    """The ONNX Runtime execution provider that the release ships."""

    name: Text
    """Its key in `genai_config.json`, such as `AMDGPU`."""
    options: dict[str, str] = Field(default_factory=dict)
    """The options under that key."""
    ep_name: Text
    """The name that ONNX Runtime knows it by."""
    package: Text
    """The Python package that holds its libraries."""
    library: Text
    """The file name of the library that ONNX Runtime loads."""
    path_variable: Text
    """The environment variable from which ONNX Runtime GenAI takes that library's path."""


class Policy(Strict):
    """All that the audit needs to know beyond the wheels themselves."""

    targets: tuple[Target, ...] = ()
    driver: tuple[str, ...] = ()
    """Patterns for libraries that the machine supplies and that must not be shipped."""
    dependency: tuple[str, ...] = ()
    """Patterns for libraries that a required distribution supplies, which is no part of the release."""
    preloaded: tuple[str, ...] = ()
    """Patterns for shipped libraries that are already loaded when their importers need them."""
    binaries: tuple[Binary, ...] = ()
    provider: Provider | None = None
    waivers: tuple[Waiver, ...] = ()
    max_wheel_bytes: int | None = None


class WheelInfo(Strict):
    name: str
    version: str
    file: str
    """Its path in the archive."""
    sha256: str


class ReleaseInfo(Strict):
    schema_version: Literal[1] = Field(alias="schema")
    version: str
    python: str
    platform: str
    sample: bool = False
    """Whether the payload is the stand-in."""
    wheels: tuple[WheelInfo, ...]
    policy: Policy = Field(default_factory=Policy)
    helpers: tuple[str, ...] = ()
    """Requirements of the scripts in the archive, which no wheel declares."""
    indexes: tuple[str, ...] = ()
    """Package indexes that pip needs besides its own."""
    suite: str | None = None
    """The name of the suite that every target must pass before publication."""
