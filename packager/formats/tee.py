"""Hands one stream of bytes to several consumers that work side by side, such as a file and its hash."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

_WORTH_A_THREAD = 256 * 1024
_BLOCKS_IN_FLIGHT = 2


class Tee:
    """A consumer's error comes out of a later call. Its thread ends when the tee is dropped."""

    def __init__(self, *consumers: Callable[[bytes], object]) -> None:
        self._lanes = [(ThreadPoolExecutor(1), consume) for consume in consumers]
        self._in_flight: deque[list[Future[object]]] = deque()
        self._gathered = bytearray()

    def write(self, data: bytes) -> None:
        if len(data) >= _WORTH_A_THREAD:
            self._send_gathered()
            self._send(data)
        else:
            self._gathered += data
            if len(self._gathered) >= _WORTH_A_THREAD:
                self._send_gathered()

    def flush(self) -> None:
        """Wait until every consumer has had all that was written."""
        self._send_gathered()
        self._wait(0)

    def _send_gathered(self) -> None:
        if self._gathered:
            self._send(bytes(self._gathered))
            self._gathered.clear()

    def _send(self, block: bytes) -> None:
        self._in_flight.append([lane.submit(consume, block) for lane, consume in self._lanes])
        self._wait(_BLOCKS_IN_FLIGHT)

    def _wait(self, blocks_left: int) -> None:
        while len(self._in_flight) > blocks_left:
            for future in self._in_flight.popleft():
                future.result()
