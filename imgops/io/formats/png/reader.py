"""Reading PNG and APNG."""

import os

from imgops.core.arrays import Array, Reader
from imgops.core.header import Header
from imgops.core.source import LazySource, Source
from imgops.io.formats.png.chunks import SIGNATURE, START_BYTES, Outline, image_data, read_layout, read_outline, walk
from imgops.io.formats.png.inflate import Inflated, Stream, equal_ranges
from imgops.io.formats.png.metadata import read_metadata
from imgops.io.formats.png.rows import Rows, SharedPieces, decode_whole
from imgops.io.formats.png.samples import Samples
from imgops.io.formats.png.span import seems_alone
from imgops.io.formats.shared.encoder import Encoder, WriteRequest
from imgops.io.formats.shared.metadata import with_durations
from imgops.io.formats.shared.protocol import row_reader
from imgops.io.formats.shared.request import ReadRequest
from imgops.io.formats.shared.samples import orient, upright

_PEEK_BYTES = 4096
_HELD_BYTES = 32 << 20  # a larger picture is never inflated whole
_ONE_SHOT_BYTES = 4 << 20  # a smaller one always is: libdeflate is faster than ISA-L, but cannot stop part way
_READ_BLINDLY_BYTES = 16 << 20  # a longer file may be a video, and is read whole only if it seems to be one PNG
_WIDEST_ROW = 32 << 20  # in bytes, for kornia-rs


class PngSource(Source):
    """A still PNG that can be read in bands."""

    holds_gil = True

    def __init__(self, header: Header, samples: Samples, data: bytes, outline: Outline) -> None:
        self.header, self.file_bytes = header, data
        self._samples, self._data, self._outline = samples, data, outline
        self._size = outline.layout.filtered_bytes
        self.buffer_bytes = len(data) + (self._size if self._size <= _HELD_BYTES else 0)
        self._inflated: Inflated | None = None
        self._shared: SharedPieces | None = None
        self._streams: list[Stream] = []

    def _whole(self) -> Inflated:
        if self._inflated is None:
            self._inflated = Inflated.of(self._outline.layout, image_data(self._data, self._outline.spans))
        return self._inflated

    def _new_pass(self, threads: int) -> Rows:
        layout = self._outline.layout
        if self._inflated or self._size <= _ONE_SHOT_BYTES:
            return Rows(layout, self._whole(), self._shared)
        self._streams.append(stream := Stream(layout, image_data(self._data, self._outline.spans), threads > 1))
        return Rows(layout, stream, self._shared)

    def reader(self, threads: int = 1) -> Reader:
        rows: Rows | None = None

        def read_rows(page: int, top: int, bottom: int) -> Array:
            nonlocal rows
            if rows is None or rows.position > top:
                rows = self._new_pass(threads)
            rows.skip_to(top)
            return self._samples.true(rows.read(bottom - top))

        return row_reader(read_rows)

    def pair_with(self, other: Source) -> None:
        if isinstance(other, PngSource) and other is not self and other._outline.layout == self._outline.layout:
            self._shared = other._shared = SharedPieces()

    def equal_rows(self, other: Source) -> list[tuple[int, int]]:
        if not isinstance(other, PngSource) or self._size > _HELD_BYTES or not self._samples.alike(other._samples):
            return []
        try:
            theirs = other._whole()
        except ValueError:
            return []  # reading it will say so under its own name
        return equal_ranges(self._whole(), theirs)

    def known_opaque(self) -> bool:
        layout = self._outline.layout
        return layout.colour_type in (4, 6) and self._size <= _HELD_BYTES and self._whole().opaque(layout)

    def close(self) -> None:
        while self._streams:
            self._streams.pop().close()


def peek(request: ReadRequest) -> Header | None:
    """The header of a still PNG from the chunks before its pixels, if those are short and no page follows it."""
    data = request.file.read(_PEEK_BYTES)
    if not data.startswith(SIGNATURE) or not seems_alone(request.file):
        return None
    layout, pixels = read_layout(data), data.find(b"IDAT")
    try:
        chunks = {kind: data[start:end] for kind, start, end in walk(data[: max(pixels - 4, 0)])}
    except ValueError:
        return None
    if pixels < 0 or b"acTL" in chunks or b"eXIf" in chunks:
        return None
    return Header(request.name, Samples(request, layout, chunks).spec, "png")


def _read_file(request: ReadRequest) -> tuple[bytes, Outline]:
    """Read the whole file and list the chunks of its first PNG, unless its header shows that it is too large."""
    request.file.seek(0)
    layout = read_layout(request.file.read(START_BYTES))
    request.limit((1, layout.height, layout.width))
    if layout.row_bytes > _WIDEST_ROW:
        raise request.unsupported(f"a PNG with rows of {layout.row_bytes} bytes", "convert it to TIFF")
    data = request.read_all()
    return data, read_outline(data)


def _source(request: ReadRequest, data: bytes, outline: Outline) -> Source:
    layout = outline.layout
    samples = Samples(request, layout, outline.chunks)
    header = Header(request.name, samples.spec, "png", read_metadata(outline.chunks))

    def decode() -> Array:
        return samples.true(decode_whole(layout, image_data(data, outline.spans)))[None]

    animated = b"acTL" in outline.chunks
    if animated:
        from imgops.io.formats.png.animation import Animation

        frames = Animation(request, samples, outline.chunks[b"acTL"], outline.animation, decode)
        header = header._replace(spec=frames.spec, metadata=with_durations(header.metadata, frames.durations))
        decode = frames.decode
    header, orientation = upright(header, not request.options.no_orient)
    if orientation == 1 and not layout.interlaced and not animated:
        return PngSource(header, samples, data, outline)
    return LazySource(header, lambda: orient(decode(), orientation), data)


def open_source(request: ReadRequest) -> Source:
    """Open the PNG at the start of the file, whatever follows it."""
    return _source(request, *_read_file(request))


def open_if_alone(request: ReadRequest) -> Source | None:
    """Open a file that is one PNG and nothing else. Return None for any other."""
    file = request.file
    if file.read(len(SIGNATURE)) != SIGNATURE:
        return None
    if file.seek(0, os.SEEK_END) > _READ_BLINDLY_BYTES and not seems_alone(file):
        return None
    data, outline = _read_file(request)
    return _source(request, data, outline) if outline.end == len(data) else None


def encoder(target: WriteRequest) -> Encoder:
    from imgops.io.formats.png import writer as png_writer

    return png_writer.encoder(target)
