"""What a vendor's reader says about the device code in a file."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Bundles:
    """`count` units of code, each from one source file, that were built for the same architectures."""

    archs: tuple[str, ...]
    count: int = 1
    mislabelled: tuple[tuple[str, str], ...] = ()
    """Entries whose label and contents disagree, in that order. They run on neither GPU."""
    is_picked: bool = False
    """Whether the library picks such units one by one at run time, so that not each must cover a GPU."""
    unjudged: str = ""
    """A form of code in them, such as `SPIR-V`, that may serve other GPUs too."""


@dataclass(frozen=True, slots=True)
class PackReference:
    key: str
    """What the archives file the library's code under."""
    paths: tuple[str, ...]
    """Relative to the library, as the vendor writes them."""


@dataclass(frozen=True, slots=True)
class GpuFacts:
    bundles: tuple[Bundles, ...] = ()
    """A bare code object counts as one bundle."""
    pack: PackReference | None = None
    """Where the code was moved to. It has no paths if it could not be read."""
    problem: str | None = None
