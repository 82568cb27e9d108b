"""Opens PNG and APNG files. This is the format's entry module.

An ordinary PNG is decoded in bands of rows, by `PngSource`. One that is interlaced or animated, or has an EXIF
orientation to apply, is decoded whole. Decoding has two steps: inflating (decompressing) gives filtered rows, which
hold differences from neighbouring bytes, and unfiltering turns those into samples. `chunks` describes the file.
"""

import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial

from imgops.core.arrays import Array, Reader
from imgops.core.header import Header
from imgops.core.source import LazySource, PairedReaders, Source
from imgops.io.formats.png.chunks import (
    SIGNATURE,
    START_BYTES,
    ChunkIndex,
    index_chunks,
    read_image_data,
    read_layout,
    walk_chunks,
)
from imgops.io.formats.png.inflate import (
    FilteredRows,
    InflatedImage,
    InflatingStream,
    find_equal_row_ranges,
    has_opaque_rows,
)
from imgops.io.formats.png.metadata import read_metadata
from imgops.io.formats.png.pair import PairDecoder
from imgops.io.formats.png.rows import PngSampleConverter, RowDecoder, decode_image, unpack_samples
from imgops.io.formats.png.span import seems_single_png
from imgops.io.formats.shared.encoder import Encoder, WriteRequest
from imgops.io.formats.shared.reading import ReadRequest, add_durations
from imgops.io.formats.shared.samples import apply_orientation, orient_header
from imgops.io.formats.shared.sources import reader_from_rows

_PEEK_BYTES = 4096
_LEAST_PHOTO_RATIO = 0.2  # of compressed to raw size. Screenshots and drawings compress to less.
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
        self._streams = ExitStack()  # closes those of any unfinished passes

    def _inflate_whole(self) -> InflatedImage:
        """Return all the filtered rows. They are inflated on the first call, and then kept."""
        if self._inflated is None:
            self._inflated = InflatedImage.inflate(self._layout, read_image_data(self._data, self._idat_runs))
        return self._inflated

    def _start_inflating(self, threads: int) -> FilteredRows:
        """Return the filtered rows for one pass. With several threads, one of them inflates ahead."""
        if self._inflated or self._filtered_bytes <= _ONE_SHOT_BYTES:
            return self._inflate_whole()
        stream = InflatingStream(self._layout, read_image_data(self._data, self._idat_runs), use_thread=threads > 1)
        return self._streams.enter_context(closing(stream))

    def _row_reader(self, threads: int, releases_gil: bool = False) -> Callable[[int, int, int], Array]:
        """Return a function for `reader_from_rows`. Asking it for rows above the last makes it start from the top."""
        decoder: RowDecoder | None = None

        def read_rows(page: int, top: int, bottom: int) -> Array:
            nonlocal decoder
            if decoder is None or decoder.position > top:  # a decoder cannot go back
                decoder = RowDecoder(self._layout, self._start_inflating(threads), releases_gil)
            decoder.skip_to(top)
            return self._converter.convert(decoder.read(bottom - top))

        return read_rows

    def reader(self, threads: int = 1) -> Reader:
        return reader_from_rows(self._row_reader(threads))

    def paired_readers(self, other: Source, threads: int, skips_equal: bool) -> PairedReaders | None:
        """Give two large photographs a thread each, and let other PNGs of one layout share their equal rows."""
        if not isinstance(other, PngSource):
            return None
        threads_each = threads // 2
        is_photograph = len(self._data) > _LEAST_PHOTO_RATIO * self._filtered_bytes
        if is_photograph and threads_each and self._filtered_bytes > _ONE_SHOT_BYTES:
            a, b = (reader_from_rows(png._row_reader(threads_each, releases_gil=True)) for png in (self, other))
            return PairedReaders(a, b, share_work=False)
        if not self._converter.converts_like(other._converter):
            return None
        return self._sharing_readers(other, threads_each, skips_equal and not self._converter.has_transparency_key)

    def _sharing_readers(self, other: "PngSource", threads: int, skips_equal: bool) -> PairedReaders:
        """Return readers of which A's decodes the rows of both files, and keeps B's until they are asked for."""
        separate_readers = self._row_reader(threads), other._row_reader(threads)
        decoder: PairDecoder | None = None
        unread: dict[tuple[int, int, int], Array] = {}  # by the operand's index, and the top and bottom row

        def decode_both(top: int, bottom: int) -> None:
            nonlocal decoder
            try:
                if top == 0:
                    filtered = self._start_inflating(threads), other._start_inflating(threads)
                    decoder = PairDecoder(self._layout, *filtered, skips_equal)
                if decoder and decoder.position == top:
                    unread[0, top, bottom], unread[1, top, bottom] = decoder.read(bottom - top)
            except Exception:  # the separate readers will find the damage again, each under its own file's name
                decoder = None

        def read_rows(index: int, page: int, top: int, bottom: int) -> Array:
            if index == 0:
                decode_both(top, bottom)
            rows = unread.pop((index, top, bottom), None)
            if rows is None:
                return separate_readers[index](page, top, bottom)
            return self._converter.convert(unpack_samples(rows, self._layout))

        a, b = (reader_from_rows(partial(read_rows, index)) for index in (0, 1))
        return PairedReaders(a, b, share_work=True)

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
        layout = self._layout
        return layout.has_alpha and self._may_inflate_whole and has_opaque_rows(self._inflate_whole().filtered, layout)

    def close(self) -> None:
        """Stop the inflating of any unfinished passes, and end their threads."""
        self._streams.close()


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
        raise request.unsupported_error(
            f"a PNG with rows of {layout.row_bytes} bytes", "convert it to TIFF with another program"
        )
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
