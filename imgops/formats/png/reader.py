"""Reading PNG and APNG."""

import struct

import numpy as np

from imgops.formats.png import chunks as png_chunks
from imgops.formats.png.chunks import Layout
from imgops.formats.png.rows import Rows, decode_whole
from imgops.formats.shared.protocol import Request, Target, row_reader
from imgops.formats.shared.samples import Palette, key_as_alpha, orient, scale_bits, upright
from imgops.model import Array, Decoded, Encoder, Reader, Source
from imgops.spec.header import Form, Header

_PEEK_BYTES = 4096
_CRITICAL = (b"IHDR", b"PLTE", b"IEND")


class Samples:
    """What a PNG's stored samples mean."""

    def __init__(self, request: Request, chunks: dict[bytes, bytes]) -> None:
        self.layout = layout = Layout.parse(chunks[b"IHDR"])
        request.limit((1, layout.height, layout.width))
        self._palette, self._key = None, None
        transparency = chunks.get(b"tRNS", b"")
        if layout.colour_type in (0, 2) and transparency:
            key = struct.unpack(f">{layout.channels}H", transparency)
            self._key = [value & (2**layout.depth - 1) for value in key]
        shape = 1, layout.height, layout.width, layout.channels + bool(self._key)
        self.form = Form(shape, "uint16" if layout.depth == 16 else "uint8", alpha=shape[-1] in (2, 4))
        if layout.colour_type == 3 and not request.options["palette_index"]:
            if b"PLTE" not in chunks:
                raise ValueError("its palette is missing")
            self._palette = Palette.of(np.frombuffer(chunks[b"PLTE"], np.uint8).reshape(-1, 3), transparency)
            self.form = self._palette.form(layout.height, layout.width)

    def true(self, stored: Array) -> Array:
        if self.layout.colour_type == 3:
            return self._palette.expand(stored[..., 0]) if self._palette else stored
        if self._key:
            stored = key_as_alpha(stored, self._key, 2**self.layout.depth - 1)
        return scale_bits(stored, self.layout.depth)


class PngSource(Source):
    """A still PNG that can be read in bands."""

    holds_interpreter = True

    def __init__(self, header: Header, samples: Samples, data: bytes, spans: list[tuple[int, int]]) -> None:
        self.header, self.content, self.footprint = header, data, len(data)
        self._samples, self._data, self._spans = samples, data, spans

    def reader(self, threads: int = 1) -> Reader:
        rows: Rows | None = None

        def read_rows(page: int, top: int, bottom: int) -> Array:
            nonlocal rows
            if rows is None or rows.position > top:
                rows = Rows(self._samples.layout, png_chunks.image_data(self._data, self._spans), threads)
            if rows.position < top:
                rows.read(top - rows.position)
            return self._samples.true(rows.read(bottom - top))

        return row_reader(read_rows)


def peek(request: Request) -> Header | None:
    """The header of a still PNG from the chunks before its pixels, if those are short."""
    data, chunks = request.file.read(_PEEK_BYTES), dict[bytes, bytes]()
    for kind, start, end in png_chunks.walk(data):
        if kind == b"IDAT":
            return Header(request.name, Samples(request, chunks).form, "png") if b"IHDR" in chunks else None
        if kind in (b"acTL", b"eXIf") or end + 12 > len(data):
            break
        chunks[kind] = data[start:end]
    return None


def open_source(request: Request) -> Source:
    start_of_file = request.file.read(33)
    if start_of_file[8:16] != b"\0\0\0\rIHDR":
        raise ValueError("it does not start with its header")
    layout = Layout.parse(bytes(png_chunks.checked(start_of_file, 16, 29)))
    request.limit((1, layout.height, layout.width))
    data = request.read_all()
    chunks: dict[bytes, bytes] = {}
    spans: list[tuple[int, int]] = []
    animation: list[tuple[bytes, memoryview | None]] = []
    for kind, start, end in png_chunks.walk(data):
        if kind == b"IDAT":  # their checksums wait until the pixels are wanted
            if not spans:
                animation.append((kind, None))
            spans.append((start, end))
            continue
        body = png_chunks.checked(data, start, end)
        if kind in (b"fcTL", b"fdAT"):
            animation.append((kind, body))
        elif not kind[0] & 0x20 and kind not in _CRITICAL:
            raise request.unsupported(f"the PNG chunk {kind.decode('latin-1')}")
        else:
            chunks.setdefault(kind, bytes(body))
    if not spans:
        raise ValueError("it has no pixels")
    samples = Samples(request, chunks)
    header = Header(request.name, samples.form, "png", png_chunks.read_metadata(chunks))

    def decode() -> Array:
        return samples.true(decode_whole(layout, png_chunks.image_data(data, spans)))[None]

    if b"acTL" in chunks:
        from imgops.formats.png.animation import Animation

        frames = Animation(request, samples, chunks[b"acTL"], animation, decode)
        header, decode = header._replace(form=frames.form), frames.decode
    header, orientation = upright(header, not request.options["no_orient"])
    if orientation == 1 and not layout.interlaced and b"acTL" not in chunks:
        return PngSource(header, samples, data, spans)
    return Decoded(header, lambda: orient(decode(), orientation), data)


def encoder(target: Target) -> Encoder:
    from imgops.formats.png import writer as png_writer

    return png_writer.encoder(target)
