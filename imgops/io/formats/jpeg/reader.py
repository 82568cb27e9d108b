"""Reading JPEG."""

import os

from imgops.core.arrays import Array
from imgops.core.header import Header, ImageSpec
from imgops.core.source import LazySource, Source
from imgops.errors import ReadError
from imgops.io.formats.jpeg import claims, segments, stream
from imgops.io.formats.jpeg.segments import Frame
from imgops.io.formats.jpeg.span import find_end
from imgops.io.formats.shared.request import ReadRequest
from imgops.io.formats.shared.samples import cmyk_to_rgb, declared_bits, orient, scale_bits, upright


def _require_supported(request: ReadRequest, frame: Frame) -> None:
    count = len(frame.components)
    if frame.hierarchical or (frame.lossless and frame.arithmetic):
        raise request.unsupported("hierarchical JPEG" if frame.hierarchical else "lossless arithmetic JPEG")
    if count not in ((1, 3, 4) if frame.ordinary else (1, 3)):
        raise request.unsupported(f"this kind of JPEG with {count} components")
    if frame.columns and not frame.rows:
        raise request.unsupported("a JPEG that states its height after its pixels")
    request.limit((1, frame.rows, frame.columns))
    if max(frame.rows, frame.columns) > segments.LONGEST_SIDE:
        raise request.unsupported(f"a JPEG of more than {segments.LONGEST_SIDE} pixels a side", "convert it to TIFF")


def _require_plausible(request: ReadRequest, frame: Frame, length: int) -> None:
    if claims.is_implausible(frame, length) and not request.options.trusts_size:
        raise ReadError(
            f"{request.name}: its header claims {frame.columns}×{frame.rows} pixels in only {length} bytes, so it is "
            f"blank or broken; give --max-pixels {frame.rows * frame.columns} if you trust the file"
        )


def open_source(request: ReadRequest) -> Source:
    """Open the JPEG at the start of the file, whatever follows it. The file is left at the first scan's data."""
    request.file.seek(len(segments.START))
    head = list(segments.up_to_scan(request.file))
    if segments.JPEG_LS_FRAME in dict(head):
        from imgops.io.formats.unreadable import ffmpeg_advice

        raise request.unsupported("JPEG-LS", ffmpeg_advice(request.name))
    frame = Frame.among(head)
    _require_supported(request, frame)
    shape = 1, frame.rows, frame.columns, min(len(frame.components), 3)
    exact = frame.lossless and head[-1].body.endswith(b"\0")  # no low bits were dropped
    dtype = "uint8" if frame.precision <= 8 else "uint16"
    spec = ImageSpec(shape, dtype, lossy=not exact, bits=declared_bits(frame.precision, dtype))
    header = Header(request.name, spec, "jpg", segments.read_metadata(head))
    header, orientation = upright(header, not request.options.no_orient)
    inverted_inks = any(marker == segments.APP14 and body.startswith(segments.ADOBE) for marker, body in head)

    def decode() -> Array:
        data = request.read_all()
        _require_plausible(request, frame, len(data))
        samples = scale_bits(stream.decode(data, frame, head[-1]), frame.precision)
        if len(frame.components) == 4:
            samples = cmyk_to_rgb(~samples if inverted_inks else samples, 255)
        return orient(samples.reshape(shape), orientation)

    return LazySource(header, decode)


def open_if_alone(request: ReadRequest) -> Source | None:
    """Open a file that is one JPEG and nothing else. Return None for any other."""
    if request.file.read(len(segments.SIGNATURE)) != segments.SIGNATURE:
        return None
    source = open_source(request)
    end, _ = find_end(request.file)
    return source if end == request.file.seek(0, os.SEEK_END) else None
