"""The way to the network. Everything that would fetch first asks here whether `--offline` forbids it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from packager import __version__
from packager.errors import MachineError

if TYPE_CHECKING:
    import httpx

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


def http_client(timeout: float) -> "httpx.Client":
    import httpx

    try:
        return httpx.Client(timeout=timeout, headers={"User-Agent": f"packager/{__version__}"})
    except (ImportError, OSError, ValueError, httpx.InvalidURL) as error:
        # The error's own text may hold the proxy's password.
        reason = (
            "a SOCKS proxy needs `pip install socksio`" if isinstance(error, ImportError) else "one is wrong"
        )
        raise MachineError(
            f"the proxy and certificate settings cannot be used: {reason}",
            "check ALL_PROXY, HTTPS_PROXY, HTTP_PROXY, NO_PROXY and SSL_CERT_FILE",
        ) from None
