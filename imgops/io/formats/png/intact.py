"""Checks that a PNG is undamaged, without numpy and without decoding its pixels.

Two such files with the same bytes are equal, so `compare` can give its verdict on them at once.
"""

from itertools import chain

from isal import isal_zlib

from imgops.io.formats.png.chunks import (
    INDEXED,
    PAETH,
    SIGNATURE,
    PngLayout,
    index_chunks,
    read_idat_run,
    read_palette,
    read_transparency_key,
)

# An image up to this size is inflated (decompressed) in full, which takes less time than opening and reporting a pair.
_MOST_INFLATED_BYTES = 256 << 10
_BEST_DEFLATE_RATIO = 1032  # deflate cannot shrink any data by a larger factor
_STREAM_START_BYTES = 4096


def _inflates_to_valid_rows(layout: PngLayout, stream: bytes) -> bool:
    """Return whether a zlib stream inflates to exactly the image's rows, each starting with a known filter type."""
    inflater = isal_zlib.decompressobj()
    rest = inflater.decompress(stream, layout.filtered_bytes + 1)
    if not inflater.eof or len(rest) != layout.filtered_bytes:
        return False
    for _, reduced in layout.reduced_images():
        filtered, rest = rest[: reduced.filtered_bytes], rest[reduced.filtered_bytes :]
        filter_types = filtered[:: reduced.row_bytes + 1]
        if max(filter_types) > PAETH:
            return False
    return True


def _is_plausible_stream(layout: PngLayout, bodies: list[memoryview]) -> bool:
    """Return whether the IDAT (pixel) chunks inflate to a known filter type first, and are long enough for the image.

    That is enough for a large image, because its checksums show that it is as its writer left it.
    """
    start = b"".join(body[:_STREAM_START_BYTES] for body in bodies[:4])  # zlib's header may have a chunk of its own
    first_byte = isal_zlib.decompressobj().decompress(start[:_STREAM_START_BYTES], 1)
    if not first_byte or first_byte[0] > PAETH:
        return False
    return sum(map(len, bodies)) * _BEST_DEFLATE_RATIO >= layout.filtered_bytes


def count_pixels_if_intact(data: bytes) -> int | None:
    """Return the number of pixels of a still PNG that shows no damage, or None if the reader must judge the file."""
    if not data.startswith(SIGNATURE):
        return None
    try:
        index = index_chunks(data)
        layout, chunks = index.layout, index.chunks
        if b"acTL" in chunks or b"IEND" not in chunks or index.end < len(data):  # further pages may follow its end
            return None

        # These two are called only because they raise if their chunk is invalid.
        read_transparency_key(layout, chunks)
        if layout.colour_type == INDEXED:
            read_palette(chunks)

        bodies = list(chain.from_iterable(read_idat_run(data, start, end) for start, end in index.idat_runs))
        if layout.filtered_bytes <= _MOST_INFLATED_BYTES:
            is_intact = _inflates_to_valid_rows(layout, b"".join(bodies))
        else:
            is_intact = _is_plausible_stream(layout, bodies)
    except (ValueError, NotImplementedError, isal_zlib.error):  # type: ignore[misc]
        return None
    pixels = layout.height * layout.width
    return pixels if is_intact and pixels else None
