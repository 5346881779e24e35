"""Names a cache entry after the code that makes it, so that an edit never meets stale files."""

import hashlib
from pathlib import Path


def fingerprint(*patterns: str, settings: object = None) -> str:
    """A short hash of `settings` and of the files of this package that match `patterns`."""
    digest = hashlib.sha256(repr(settings).encode())
    for pattern in patterns:
        for path in sorted(Path(__file__).parent.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
