"""Finds the publisher for a destination."""

from packager.errors import InputError, suggest
from packager.plugins import provided
from packager.publish import folder, github, index
from packager.publish.publication import Publisher
from packager.sources.download import shown_url

BUILT_IN = (folder, github, index)


def known_publishers() -> dict[str, Publisher]:
    return provided("packager_publishers", *BUILT_IN)


def find_publisher(destination: str) -> tuple[Publisher, str]:
    """The publisher that `KIND:LOCATION` names, and the location."""
    publishers = known_publishers()
    kind, colon, location = destination.partition(":")
    publisher = publishers.get(kind.lower())
    # An index may have an address of its own, as PyPI has.
    is_complete = location.strip() or (colon and publisher and publisher.is_index)
    if not is_complete or len(kind) < 2 or (kind.lower() in ("http", "https") and not publisher):
        hint = "write dir:PATH, github:OWNER/REPO, index:URL, pypi: or testpypi:"
        raise InputError(f"`{shown_url(destination)}` is not a destination", hint)
    if not publisher:
        raise InputError(f"there is no publisher `{kind}`", suggest(kind, publishers, "publishers"))
    return publisher, location.strip()
