"""Opens PNG and APNG files. This is the format's entry module.

An ordinary PNG is decoded in bands of rows, by `PngSource`. One that is interlaced or animated, or has an EXIF
orientation to apply, is decoded whole. Decoding has two steps: inflating (decompressing) gives filtered rows, which
hold differences from neighbouring bytes, and unfiltering turns those into samples. `chunks` describes the file.
"""

import os

from imgops.core.arrays import Array, Reader
from imgops.core.header import Header
from imgops.core.source import LazySource, Source
from imgops.io.formats.png.chunks import (
    GREY_ALPHA,
    RGBA,
    SIGNATURE,
    START_BYTES,
    ChunkIndex,
    index_chunks,
    read_image_data,
    read_layout,
    walk_chunks,
)
from imgops.io.formats.png.inflate import InflatedImage, InflatingStream, find_equal_row_ranges
from imgops.io.formats.png.metadata import read_metadata
from imgops.io.formats.png.rows import PngSampleConverter, RowDecoder, SharedPieces, decode_image
from imgops.io.formats.png.span import seems_single_png
from imgops.io.formats.shared.encoder import Encoder, WriteRequest
from imgops.io.formats.shared.reading import ReadRequest, add_durations
from imgops.io.formats.shared.samples import apply_orientation, orient_header
from imgops.io.formats.shared.sources import reader_from_rows

_PEEK_BYTES = 4096
_MOST_HELD_BYTES = 32 << 20  # `PngSource` never holds all the filtered rows of an image that has more bytes than this
_ONE_SHOT_BYTES = 4 << 20  # up to this size it always holds them, as inflating in one call is faster than streaming
_MOST_BYTES_READ_UNCHECKED = 16 << 20  # a longer file may be a video, and is read whole only if it seems to be one PNG
_MOST_ROW_BYTES = 32 << 20  # kornia-rs, which undoes the filters, is not given longer rows


class PngSource(Source):
    """A still PNG that is decoded in bands, from the file's bytes in memory."""

    holds_gil = True

    def __init__(self, header: Header, converter: PngSampleConverter, data: bytes, index: ChunkIndex) -> None:
        self.header = header
        self.file_bytes = self._data = data
        self._converter = converter
        self._layout = index.layout
        self._idat_runs = index.idat_runs

        self._filtered_bytes = index.layout.filtered_bytes
        self._may_inflate_whole = self._filtered_bytes <= _MOST_HELD_BYTES
        self.buffer_bytes = len(data) + (self._filtered_bytes if self._may_inflate_whole else 0)

        self._inflated: InflatedImage | None = None
        self._shared: SharedPieces | None = None
        self._open_streams: list[InflatingStream] = []

    def _inflate_whole(self) -> InflatedImage:
        """Return all the filtered rows. They are inflated on the first call, and then kept."""
        if self._inflated is None:
            self._inflated = InflatedImage.inflate(self._layout, read_image_data(self._data, self._idat_runs))
        return self._inflated

    def _start_pass(self, threads: int) -> RowDecoder:
        """Return a decoder that stands at the first row."""
        if self._inflated or self._filtered_bytes <= _ONE_SHOT_BYTES:
            return RowDecoder(self._layout, self._inflate_whole(), self._shared)
        stream = InflatingStream(self._layout, read_image_data(self._data, self._idat_runs), use_thread=threads > 1)
        self._open_streams.append(stream)
        return RowDecoder(self._layout, stream, self._shared)

    def reader(self, threads: int = 1) -> Reader:
        """Start a pass. Reading rows above those already decoded makes it start again from the top."""
        decoder: RowDecoder | None = None

        def read_rows(page: int, top: int, bottom: int) -> Array:
            nonlocal decoder
            if decoder is None or decoder.position > top:  # a decoder cannot go back
                decoder = self._start_pass(threads)
            decoder.skip_to(top)
            return self._converter.convert(decoder.read(bottom - top))

        return reader_from_rows(read_rows)

    def pair_with(self, other: Source) -> None:
        """Let this PNG and another one of the same layout reuse each other's unfiltered rows."""
        if isinstance(other, PngSource) and other is not self and other._layout == self._layout:
            self._shared = other._shared = SharedPieces()

    def equal_rows(self, other: Source) -> list[tuple[int, int]]:
        """Return the ranges of rows that the filtered bytes show to be equal in this PNG and another one."""
        if not isinstance(other, PngSource) or not self._may_inflate_whole:
            return []
        if not self._converter.converts_like(other._converter):
            return []
        try:
            other_inflated = other._inflate_whole()
        except ValueError:
            return []  # reading the other file will report the damage under its own name
        return find_equal_row_ranges(self._inflate_whole(), other_inflated)

    def is_known_opaque(self) -> bool:
        """Return whether the file has an alpha channel, and its filtered bytes show every pixel to be opaque."""
        stores_alpha = self._layout.colour_type in (GREY_ALPHA, RGBA)
        return stores_alpha and self._may_inflate_whole and self._inflate_whole().is_opaque(self._layout)

    def close(self) -> None:
        """Stop the inflating of any unfinished passes, and end their threads."""
        while self._open_streams:
            self._open_streams.pop().close()


def peek(request: ReadRequest) -> Header | None:
    """Return the header of a still PNG, without its metadata, from only the chunks before its pixels.

    Return None if the file must be opened in full: if those chunks are long, or it has EXIF or further pages.
    """
    data = request.file.read(_PEEK_BYTES)
    if not data.startswith(SIGNATURE) or not seems_single_png(request.file):
        return None
    layout = read_layout(data)
    idat_start = data.find(b"IDAT") - 4  # a chunk's length comes before its kind
    if idat_start < 0:
        return None
    try:
        chunks = {kind: data[start:end] for kind, start, end in walk_chunks(data[:idat_start])}
    except ValueError:
        return None
    if b"acTL" in chunks or b"eXIf" in chunks:  # an animation or an EXIF orientation may change the shape
        return None
    return Header(request.name, PngSampleConverter(request, layout, chunks).spec, "png")


def _read_file(request: ReadRequest) -> tuple[bytes, ChunkIndex]:
    """Read the whole file and list the chunks of its first PNG. Raise first if its header shows it to be too large."""
    request.file.seek(0)
    layout = read_layout(request.file.read(START_BYTES))
    request.check_pixel_limit((1, layout.height, layout.width))
    if layout.row_bytes > _MOST_ROW_BYTES:
        raise request.unsupported_error(f"a PNG with rows of {layout.row_bytes} bytes", "convert it to TIFF")
    data = request.read_all()
    return data, index_chunks(data)


def _build_source(request: ReadRequest, data: bytes, index: ChunkIndex) -> Source:
    """Return a source that decodes the image in bands if that is possible, and otherwise whole."""
    layout = index.layout
    converter = PngSampleConverter(request, layout, index.chunks)
    header = Header(request.name, converter.spec, "png", read_metadata(index.chunks))

    def decode_default_image() -> Array:
        """Decode the ordinary PNG image, which an animation has besides its other frames."""
        return converter.convert(decode_image(layout, read_image_data(data, index.idat_runs)))[None]

    decode_pages = decode_default_image
    is_animated = b"acTL" in index.chunks
    if is_animated:
        from imgops.io.formats.png.animation import Animation

        animation = Animation(request, converter, index.chunks[b"acTL"], index.animation, decode_default_image)
        header = header._replace(spec=animation.spec, metadata=add_durations(header.metadata, animation.durations))
        decode_pages = animation.decode

    header, orientation = orient_header(header, not request.options.no_orient)
    if orientation == 1 and not layout.is_interlaced and not is_animated:
        return PngSource(header, converter, data, index)
    return LazySource(header, lambda: apply_orientation(decode_pages(), orientation), data)


def open_source(request: ReadRequest) -> Source:
    """Open the PNG at the start of the file, whatever follows it."""
    data, index = _read_file(request)
    return _build_source(request, data, index)


def open_if_alone(request: ReadRequest) -> Source | None:
    """Open a file that is one PNG and nothing else. Return None for any other file."""
    file = request.file
    if file.read(len(SIGNATURE)) != SIGNATURE:
        return None
    if file.seek(0, os.SEEK_END) > _MOST_BYTES_READ_UNCHECKED and not seems_single_png(file):
        return None
    data, index = _read_file(request)
    return _build_source(request, data, index) if index.end == len(data) else None


def encoder(request: WriteRequest) -> Encoder:
    """Return the encoder for a PNG file. The writer's module is loaded only now."""
    from imgops.io.formats.png.writer import build_encoder

    return build_encoder(request)
