"""Deflates a file in independent pieces, which join into one ordinary stream."""

import deflate
from zlib_ng import zlib_ng

WINDOW_BYTES = 32 * 1024
# Other versions of the libraries may give other bytes.
COMPRESSOR = f"zlib-ng{zlib_ng.ZLIBNG_RUNTIME_VERSION}-deflate{deflate.__version__}"

_PROBES, _PROBE_BYTES, _PROBE_LEVEL = 8, 2048, 2
_WORTHWHILE = 0.98


def deflate_piece(piece: bytes, before: bytes, level: int, *, is_last: bool) -> bytes:
    """`before` is the end of the previous piece, so that matches reach back as in a single stream."""
    if _looks_random(piece):
        level = 0
    compressor = zlib_ng.compressobj(level, zlib_ng.DEFLATED, -zlib_ng.MAX_WBITS, zdict=before)
    # A sync flush ends on a byte boundary without ending the stream.
    return compressor.compress(piece) + compressor.flush(
        zlib_ng.Z_FINISH if is_last else zlib_ng.Z_SYNC_FLUSH
    )


def deflate_whole(data: bytes, level: int) -> bytes:
    """For a small file. libdeflate is faster and packs tighter, but its streams cannot be joined."""
    return bytes(deflate.deflate_compress(data, level))


def is_worthwhile(size: int, compressed_size: int) -> bool:
    return compressed_size < size * _WORTHWHILE


def _looks_random(piece: bytes) -> bool:
    """Deflate is slowest on what is already compressed, such as GPU code bundles, so try samples first."""
    step = len(piece) // _PROBES
    if step < 16 * _PROBE_BYTES:
        return False
    sample = b"".join(piece[index * step : index * step + _PROBE_BYTES] for index in range(_PROBES))
    return len(zlib_ng.compress(sample, _PROBE_LEVEL)) >= len(sample)
