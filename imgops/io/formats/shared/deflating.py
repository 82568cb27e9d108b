"""Compression by ISA-L that gives the same bytes every time."""

from isal import isal_zlib

_LEVEL = 1
_START_BYTES = 8  # fewer than 4 do not count as a start, and more than 16 reach the main loop


def deflate(data: bytes | memoryview, *, raw: bool = False, last: bool = True) -> bytes:
    """A zlib stream, or a `raw` one without header and checksum. Another raw one may follow one that is not `last`."""
    flat = memoryview(data).cast("B")
    deflater = isal_zlib.compressobj(_LEVEL, wbits=-isal_zlib.MAX_WBITS if raw else isal_zlib.MAX_WBITS)
    # When ISA-L's main loop starts a stream on x86, it hashes its own address in place of the bytes from the third on,
    # and so now and then finds other matches. A few bytes that are flushed first start it outside that loop.
    start = deflater.compress(flat[:_START_BYTES]) + deflater.flush(isal_zlib.Z_SYNC_FLUSH)
    ending = isal_zlib.Z_FINISH if last else isal_zlib.Z_FULL_FLUSH
    return b"".join((start, deflater.compress(flat[_START_BYTES:]), deflater.flush(ending)))
