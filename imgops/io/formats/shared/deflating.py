"""Deflate compression by ISA-L that gives the same bytes on every run, for the PNG and EXR writers.

ISA-L is Intel's fast replacement for zlib. When its main loop starts a stream on x86, it hashes a memory address in
place of the bytes from the third on, and so now and then gives different, though valid, output. Compressing and
flushing a few bytes first starts the stream outside that loop.
"""

from isal import isal_zlib

_LEVEL = 1
_FIRST_FLUSH_BYTES = 8  # fewer than 4 do not start the stream, and more than 16 reach the main loop


def deflate(data: bytes | memoryview, *, raw: bool = False, last: bool = True) -> bytes:
    """Compress data to a zlib stream, or to a `raw` deflate stream without header and checksum.

    A stream that is not `last` is left unfinished, so that another raw one can be appended to it.
    """
    data_bytes = memoryview(data).cast("B")
    deflater = isal_zlib.compressobj(_LEVEL, wbits=-isal_zlib.MAX_WBITS if raw else isal_zlib.MAX_WBITS)
    start = deflater.compress(data_bytes[:_FIRST_FLUSH_BYTES]) + deflater.flush(isal_zlib.Z_SYNC_FLUSH)
    rest = deflater.compress(data_bytes[_FIRST_FLUSH_BYTES:])
    end = deflater.flush(isal_zlib.Z_FINISH if last else isal_zlib.Z_FULL_FLUSH)
    return b"".join((start, rest, end))
