"""Whether a PNG is sound, without numpy and without decoding it. Two such files with the same bytes are equal."""

from itertools import chain

from isal import isal_zlib

from imgops.io.formats.png.chunks import SIGNATURE, Layout, checked_bodies, palette_of, read_outline, transparency_key

_INFLATED_BYTES = 256 << 10  # so small a picture inflates in less time than its pair takes to open and report
_BEST_RATIO = 1032  # of deflate
_LAST_FILTER = 4
_START_BYTES = 4096


def _inflates(layout: Layout, stream: bytes) -> bool:
    inflater = isal_zlib.decompressobj()
    rest = inflater.decompress(stream, layout.filtered_bytes + 1)
    if not inflater.eof or len(rest) != layout.filtered_bytes:
        return False
    for _, part in layout.passes():
        filtered, rest = rest[: part.filtered_bytes], rest[part.filtered_bytes :]
        if max(filtered[:: part.row_bytes + 1]) > _LAST_FILTER:
            return False
    return True


def _starts_well(layout: Layout, bodies: list[memoryview]) -> bool:
    """All that is looked at in a large picture, whose checksums show that it is as its writer left it."""
    start = b"".join(body[:_START_BYTES] for body in bodies[:4])  # some writers give zlib's header its own chunk
    first_filter, size = isal_zlib.decompressobj().decompress(start[:_START_BYTES], 1), sum(map(len, bodies))
    return bool(first_filter) and first_filter[0] <= _LAST_FILTER and size * _BEST_RATIO >= layout.filtered_bytes


def pixels_if_intact(data: bytes) -> int | None:
    """The number of pixels of a still PNG that shows no damage. None leaves the file to the reader."""
    if not data.startswith(SIGNATURE):
        return None
    try:
        layout, chunks, spans, _, end = read_outline(data)
        if b"acTL" in chunks or b"IEND" not in chunks or end < len(data):  # further pages may follow its end
            return None
        transparency_key(layout, chunks)
        if layout.colour_type == 3:
            palette_of(chunks)
        bodies = list(chain.from_iterable(checked_bodies(data, *span) for span in spans))
        if layout.filtered_bytes <= _INFLATED_BYTES:
            sound = _inflates(layout, b"".join(bodies))
        else:
            sound = _starts_well(layout, bodies)
    except (ValueError, NotImplementedError, isal_zlib.error):  # type: ignore[misc]
        return None
    return (layout.height * layout.width or None) if sound else None
