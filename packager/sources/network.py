"""`--offline`: everything that would fetch asks here first."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from packager.errors import MachineError

_OFFLINE = ContextVar("offline", default=False)


@contextmanager
def offline_if(offline: bool) -> Iterator[None]:
    token = _OFFLINE.set(offline)
    try:
        yield
    finally:
        _OFFLINE.reset(token)


def is_offline() -> bool:
    return _OFFLINE.get()


def require_network(wanted: str) -> None:
    if is_offline():
        raise MachineError(f"{wanted} is not in the cache", "run once without --offline")
