"""JPEG, by libjpeg-turbo."""

import struct
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import simplejpeg

from imgops.errors import WriteError
from imgops.formats.shared.metadata import exif_block, with_exif
from imgops.formats.shared.protocol import Request, Target, WholeEncoder
from imgops.formats.shared.samples import cmyk_to_rgb, orient, upright
from imgops.model import Array, Decoded, Encoder, Source
from imgops.spec.header import Form, Header, Metadata

_APP0, _APP1, _APP2, _APP14, _SCAN = 0xE0, 0xE1, 0xE2, 0xEE, 0xDA
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_LOSSLESS_FRAME = 0xC3
_USUAL_SAMPLING = (0x11, 0x21, 0x12, 0x22, 0x41, 0x14)
_RARE_SAMPLING = ((0x22, 0x12, 0x12), (0x22, 0x21, 0x21), (0x21,) * 3, (0x12,) * 3)
_ICC = b"ICC_PROFILE\0"
_SEGMENT_BYTES = 65533
_UNITS = ("none", "inch", "cm")


def _segments(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """The marker and the body of each segment before the first scan."""
    file.seek(2)
    while True:
        head = file.read(4)
        while head[:2] == b"\xff\xff":  # fill bytes
            head = head[1:] + file.read(1)
        if len(head) < 4 or head[0] != 0xFF or head[2:] < b"\0\2":
            raise ValueError("its header is broken off")
        if head[1] == _SCAN:
            return
        yield head[1], file.read(int.from_bytes(head[2:]) - 2)


def _metadata(segments: list[tuple[int, bytes]]) -> Metadata:
    metadata, profile, exif = Metadata(), [], None
    for marker, body in segments:
        if marker == _APP0 and body.startswith(b"JFIF\0") and len(body) >= 12:
            unit, across, down = struct.unpack_from(">BHH", body, 7)
            if across and down and unit < 3 and (unit or across != down):
                metadata = metadata._replace(resolution=(across, down), unit=_UNITS[unit])
        elif marker == _APP1 and body.startswith(b"Exif\0"):
            exif = exif or body
        elif marker == _APP2 and body.startswith(_ICC):
            profile.append(body[len(_ICC) :])
    return with_exif(metadata._replace(icc=b"".join(part[2:] for part in sorted(profile)) or None), exif)


def _has_usual_sampling(frame: bytes) -> bool:
    """Whether the strict decoder has a name for the chroma subsampling."""
    first, *others = frame[7::3]
    return not others or (
        first in _USUAL_SAMPLING and (others[:2] == [0x11] * 2 or (first, *others[:2]) in _RARE_SAMPLING)
    )


def _decode_unusual(data: bytes) -> Array:
    """12 bits, lossless or odd subsampling. This decoder makes up the rest of a cut file, so look for the end."""
    import imagecodecs

    scan = data.rfind(b"\xff\xda")
    end = data.find(b"\xff\xd9", scan)
    if end < 0 or data[end + 2 :].strip(b"\0\xff"):
        raise ValueError("its end marker is not at its end")
    return imagecodecs.jpeg8_decode(data)


def open_source(request: Request) -> Source:
    segments = list(_segments(request.file))
    frames = [(marker, body) for marker, body in segments if marker in _FRAMES]
    if not frames:
        raise ValueError("it has no frame")
    precision, rows, columns, components = struct.unpack_from(">BHHB", frames[0][1])
    ordinary = precision == 8 and frames[0][0] != _LOSSLESS_FRAME and _has_usual_sampling(frames[0][1])
    if components not in ((1, 3, 4) if ordinary else (1, 3)):
        raise request.unsupported(f"this kind of JPEG with {components} components")
    shape = 1, rows, columns, min(components, 3)
    request.limit(shape)
    header = Header(
        request.name, Form(shape, "uint8" if precision <= 8 else "uint16", lossy=True), "jpg", _metadata(segments)
    )
    header, orientation = upright(header, not request.options["no_orient"])
    inverted_inks = any(marker == _APP14 and body.startswith(b"Adobe") for marker, body in segments)

    def decode() -> Array:
        data = request.read_all()
        if not ordinary:
            return orient(_decode_unusual(data).reshape(shape), orientation)
        samples = simplejpeg.decode_jpeg(data, {1: "GRAY", 3: "RGB", 4: "CMYK"}[components], strict=True)
        if components == 4:
            samples = cmyk_to_rgb(~samples if inverted_inks else samples, 255)
        return orient(samples.reshape(shape), orientation)

    return Decoded(header, decode)


def _segment(marker: int, body: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


def _metadata_segments(metadata: Metadata) -> bytes:
    dots = [round(each) for each in metadata.dpi or ()]
    density = (1, *dots) if dots and min(dots) > 0 and max(dots) < 65536 else (0, 1, 1)
    segments = [_segment(_APP0, b"JFIF\0\1\1" + struct.pack(">BHHH", *density, 0))]
    if (exif := exif_block(metadata)) and len(exif) <= _SEGMENT_BYTES:
        segments.append(_segment(_APP1, exif))
    room, profile = _SEGMENT_BYTES - len(_ICC) - 2, metadata.icc or b""
    parts = [profile[start : start + room] for start in range(0, len(profile), room)]
    if len(parts) < 256:
        segments += [_segment(_APP2, _ICC + bytes([n, len(parts)]) + part) for n, part in enumerate(parts, start=1)]
    return b"".join(segments)


def encoder(target: Target) -> Encoder:
    quality = target.options["quality"] or 95

    def encode(pages: Array) -> list[bytes | memoryview]:
        samples = pages[0]
        if target.form.alpha:
            if samples[..., -1].min() < 255:
                raise WriteError(
                    f"{target.name}: JPEG cannot hold transparency; write .png or .tif, or use --alpha-channel drop"
                )
            samples = np.ascontiguousarray(samples[..., :-1])
        space, sampling = ("GRAY", "Gray") if samples.shape[-1] == 1 else ("RGB", "420" if quality <= 95 else "444")
        data = simplejpeg.encode_jpeg(samples, quality, space, sampling, fastdct=False)
        after_jfif = 4 + int.from_bytes(data[4:6])
        return [data[:2], _metadata_segments(target.metadata), memoryview(data)[after_jfif:]]

    return WholeEncoder(target.form, encode)
