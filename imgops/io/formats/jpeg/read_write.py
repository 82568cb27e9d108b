"""Opens a JPEG file as a source, and builds the encoder that writes one. Both work on the whole image at once.

`segments` explains JPEG's terms. A frame header gives the image's size, and a scan holds compressed pixels.
"""

import os

import numpy as np
import simplejpeg

from imgops.core.arrays import Array
from imgops.core.header import Header, ImageSpec
from imgops.core.source import LazySource, Source
from imgops.errors import ReadError, WriteError
from imgops.io.formats.jpeg import segments
from imgops.io.formats.jpeg.decoding import decode_strictly, is_implausibly_short
from imgops.io.formats.jpeg.segments import FrameHeader, JpegSegment
from imgops.io.formats.jpeg.span import find_end
from imgops.io.formats.shared.encoder import Encoder, WholeEncoder, WriteRequest
from imgops.io.formats.shared.reading import ReadRequest
from imgops.io.formats.shared.samples import (
    apply_orientation,
    cmyk_to_rgb,
    declared_bits,
    orient_header,
    scale_to_8_bits,
)

_DEFAULT_QUALITY = 95
_HIGHEST_SUBSAMPLED_QUALITY = 95  # up to this, chroma (colour, as against brightness) is written at half resolution


def _require_supported(request: ReadRequest, frame: FrameHeader) -> None:
    """Raise a ReadError if no decoder reads this kind of JPEG, or if it is too large."""
    if frame.is_hierarchical:
        raise request.unsupported_error("hierarchical JPEG")
    if frame.is_lossless and frame.is_arithmetic:
        raise request.unsupported_error("lossless arithmetic JPEG")
    component_count = len(frame.components)
    if component_count not in (1, 3) and not frame.suits_simplejpeg:
        raise request.unsupported_error(f"this kind of JPEG with {component_count} components")
    if frame.columns and not frame.rows:
        raise request.unsupported_error("a JPEG that states its height after its pixels")
    request.check_pixel_limit((1, frame.rows, frame.columns))
    if max(frame.rows, frame.columns) > segments.LONGEST_SIDE:
        raise request.unsupported_error(
            f"a JPEG of more than {segments.LONGEST_SIDE} pixels a side", "convert it to TIFF with another program"
        )


def _require_plausible_size(request: ReadRequest, frame: FrameHeader, length: int) -> None:
    """Raise a ReadError if the header declares a huge image for a file of `length` bytes, unless the user trusts it."""
    if is_implausibly_short(frame, length) and not request.options.trusts_size:
        limit = request.options.max_pixels  # a lower one would refuse other files, or the pages of this one together
        raise ReadError(
            f"{request.name}: its header claims {frame.columns}×{frame.rows} pixels in only {length} bytes, so it is "
            f"blank or broken; if you trust the file, give --max-pixels {limit}"
        )


def _build_spec(frame: FrameHeader, scan_header: JpegSegment) -> ImageSpec:
    """Return the spec of the decoded image, in which CMYK has become RGB."""
    shape = 1, frame.rows, frame.columns, min(len(frame.components), 3)
    dtype = "uint8" if frame.precision <= 8 else "uint16"
    is_exact = frame.is_lossless and scan_header.body.endswith(b"\0")  # the last byte counts dropped low bits
    return ImageSpec(shape, dtype, lossy=not is_exact, bits=declared_bits(frame.precision, dtype))


def open_source(request: ReadRequest) -> Source:
    """Open the JPEG at the start of the file, whatever follows it. The file is left at the first scan's data."""
    request.file.seek(len(segments.START))
    header_segments = list(segments.read_segments_to_scan(request.file))
    if any(marker == segments.JPEG_LS_FRAME for marker, _ in header_segments):
        from imgops.io.formats.unreadable import FFMPEG_ADVICE

        raise request.unsupported_error("JPEG-LS", FFMPEG_ADVICE)
    frame = FrameHeader.find(header_segments)
    _require_supported(request, frame)

    scan_header = header_segments[-1]
    spec = _build_spec(frame, scan_header)
    header = Header(request.name, spec, "jpg", segments.read_metadata(header_segments))
    header, orientation = orient_header(header, not request.options.no_orient)
    has_inverted_inks = any(  # CMYK that has Adobe's segment stores 255 for no ink
        marker == segments.APP14 and body.startswith(segments.ADOBE) for marker, body in header_segments
    )

    def decode() -> Array:
        data = request.read_all()
        _require_plausible_size(request, frame, len(data))
        samples = scale_to_8_bits(decode_strictly(data, frame, scan_header), frame.precision)
        if len(frame.components) == 4:
            samples = cmyk_to_rgb(~samples if has_inverted_inks else samples, 255)
        return apply_orientation(samples.reshape(spec.shape), orientation)

    return LazySource(header, decode)


def open_if_alone(request: ReadRequest) -> Source | None:
    """Open a file that is one JPEG and nothing else. Return None for any other file."""
    if request.file.read(len(segments.SIGNATURE)) != segments.SIGNATURE:
        return None
    source = open_source(request)
    end, _ = find_end(request.file)
    return source if end == request.file.seek(0, os.SEEK_END) else None


def _drop_opaque_alpha(samples: Array, request: WriteRequest) -> Array:
    """Return the samples without their alpha channel. Raise a WriteError if any pixel is not opaque."""
    if samples[..., -1].min() < 255:
        # --alpha-channel acts on the inputs, so it cannot remove an alpha channel that --to-alpha has made.
        is_from_input = request.source_spec and request.source_spec.has_alpha
        other_way = ", or discard the input's with --alpha-channel drop" if is_from_input else ""
        raise WriteError(f"{request.name}: JPEG cannot hold transparency; write .png or .tif instead{other_way}")
    return np.ascontiguousarray(samples[..., :-1])


def encoder(request: WriteRequest) -> Encoder:
    """Return the encoder for a JPEG file."""
    quality = request.options.quality or _DEFAULT_QUALITY

    def encode(pages: Array) -> list[bytes | memoryview]:
        samples = _drop_opaque_alpha(pages[0], request) if request.spec.has_alpha else pages[0]
        if samples.shape[-1] == 1:
            colour_space, subsampling = "GRAY", "Gray"
        else:
            colour_space = "RGB"
            subsampling = "420" if quality <= _HIGHEST_SUBSAMPLED_QUALITY else "444"
        data = simplejpeg.encode_jpeg(samples, quality, colour_space, subsampling, fastdct=False)

        # The metadata replaces libjpeg's own first segment (JFIF), whose length follows the first two markers.
        jfif_end = 4 + int.from_bytes(data[4:6])
        return [segments.START, segments.build_metadata_segments(request.metadata), memoryview(data)[jfif_end:]]

    return WholeEncoder(request.spec, encode)
