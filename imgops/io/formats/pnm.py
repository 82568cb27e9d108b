"""Netpbm's PBM, PGM, PPM and PAM, and PFM: a line or two of text, then the samples.

They are parsed here because netpbmfile misreads a file of several images, skips plain samples that are no
numbers, and shifts every sample after a header that ends in CR LF.
"""

import re
from contextlib import suppress
from math import prod
from typing import NamedTuple

import numpy as np

from imgops.core.arrays import Array
from imgops.core.header import Header, ImageSpec, Scaling
from imgops.core.source import LazySource, Source
from imgops.errors import WriteError
from imgops.io.formats.shared.encoder import Encoder, WholeEncoder, WriteRequest
from imgops.io.formats.shared.raster import RasterSource, StoredRows
from imgops.io.formats.shared.regions import SharedFile
from imgops.io.formats.shared.request import ReadRequest
from imgops.io.formats.shared.samples import unpack_bits

_COMMENT = rb"#[^\r\n]*+"
_GAP = rb"(?:\s|" + _COMMENT + rb")++"
_SIZE = _GAP + rb"(\d+)" + _GAP + rb"(\d+)"
_END = rb"(?:" + _COMMENT + rb")?\s"
_HEADERS = [
    re.compile(rb"(P[14])" + _SIZE + rb"()" + _END),
    re.compile(rb"(P[2356Ff])" + _SIZE + _GAP + rb"([-+.\deE]+)" + _END),
]
_PAM_HEADER = re.compile(rb"P7\s(.*?)^ENDHDR\r?\n", re.DOTALL | re.MULTILINE)
_PLAIN = (b"P1", b"P2", b"P3")
_USUAL_HEADER_BYTES = 4096
_BETWEEN_IMAGES = re.compile(rb"[\s\x1a]*")


class Raster(NamedTuple):
    """One image in the file."""

    magic: bytes
    shape: tuple[int, int, int]
    maxval: float  # for PFM, the scale, whose sign gives the byte order
    tuple_type: bytes
    start: int = 0
    end: int = 0

    @property
    def stored(self) -> str:
        if self.magic in (b"Pf", b"PF"):
            return "<f4" if self.maxval < 0 else ">f4"
        return "u1" if self.maxval < 256 else ">u2"

    @property
    def row_bytes(self) -> int:
        """Unless the samples are text."""
        _, columns, channels = self.shape
        return -(-columns // 8) if self.magic == b"P4" else columns * channels * int(self.stored[-1])

    def spec(self, pages: int) -> ImageSpec:
        return ImageSpec((pages, *self.shape), np.dtype(self.stored).name, alpha=self.alpha, scaling=self.scaling)

    @property
    def bilevel(self) -> bool:
        return self.magic in (b"P1", b"P4") or (self.tuple_type.startswith(b"BLACKANDWHITE") and self.maxval == 1)

    @property
    def scaling(self) -> Scaling | None:
        """What share of white one step of the samples is, as they are read."""
        if "f" in self.stored:
            return None
        colours = self.shape[-1] - self.alpha
        return Scaling("pnm", (1 / (255 if self.bilevel else self.maxval),) * colours, (0,) * colours)

    @property
    def alpha(self) -> bool:
        return self.tuple_type.endswith(b"_ALPHA") and self.shape[-1] > 1


def _header(data: bytes, position: int) -> Raster:
    if match := _PAM_HEADER.match(data, position):
        fields = dict(re.findall(rb"(?m)^\s*(\w+)[ \t]+(\S+)", match[1]))
        rows, columns, depth, maxval = (int(fields[key]) for key in (b"HEIGHT", b"WIDTH", b"DEPTH", b"MAXVAL"))
        return Raster(b"P7", (rows, columns, depth), maxval, fields.get(b"TUPLTYPE", b""), match.end())
    if not (match := _HEADERS[0].match(data, position) or _HEADERS[1].match(data, position)):
        raise ValueError("other bytes follow its samples" if position > 3 else "its header is invalid")
    magic, shape = match[1], (int(match[3]), int(match[2]), 3 if match[1] in (b"P3", b"P6", b"PF") else 1)
    return Raster(magic, shape, (float if magic in (b"Pf", b"PF") else int)(match[4] or 1), b"", match.end())


def _require_valid(request: ReadRequest, raster: Raster, pages: int) -> None:
    request.limit((pages, *raster.shape[:2]))
    if min(raster.shape) < 1 or ("f" not in raster.stored and not 0 < raster.maxval < 65536):
        raise ValueError("its header is invalid")
    if raster.tuple_type.startswith(b"CMYK"):
        raise request.unsupported("CMYK in PAM")


def _rasters(request: ReadRequest, data: bytes) -> list[Raster]:
    rasters, position = list[Raster](), len(data) - len(data.removeprefix(b"\xef\xbb\xbf"))
    while position < len(data):
        raster = _header(data, position)
        _require_valid(request, raster, len(rasters) + 1)
        start = raster.start
        if raster.magic in _PLAIN:
            end = re.compile(rb"(?:[^#P\x1a]++|" + _COMMENT + rb")*+").match(data, start).end()  # type: ignore[union-attr]
        else:
            size = raster.shape[0] * raster.row_bytes
            # A header saved on Windows ends in two bytes.
            start += data[start - 1 : start + 1] == b"\r\n" and len(data) - start > size
            if (end := start + size) > len(data):
                raise ValueError("it is shorter than its header says")
        rasters.append(raster._replace(start=start, end=end))
        position = _BETWEEN_IMAGES.match(data, end).end()  # type: ignore[union-attr]
    return rasters


def _plain_samples(text: bytes, raster: Raster) -> Array:
    text = re.sub(_COMMENT, b"", text)
    if stray := re.search(rb"[^\d\s]\S{0,20}", text):
        raise ValueError(f"{stray[0].decode('latin-1')!r} is no part of a whole number")
    samples: Array
    if raster.magic == b"P1":  # its digits need no spaces
        samples = np.frombuffer(b"".join(text.split()), np.uint8) - ord("0")
    else:
        samples = np.fromstring(text, np.int64, sep=" ") if text.strip() else np.empty(0)
    if samples.size != prod(raster.shape):
        raise ValueError(f"it has {samples.size} samples, not {prod(raster.shape)}")
    return samples


def _samples(stored: memoryview, raster: Raster, dtype: str) -> Array:
    if raster.magic in _PLAIN:
        samples = _plain_samples(bytes(stored), raster)
    elif raster.magic == b"P4":
        samples = unpack_bits(np.frombuffer(stored, np.uint8).reshape(raster.shape[0], -1), 1, raster.shape[1])
    else:
        samples = np.frombuffer(stored, raster.stored)
    samples = samples.reshape(raster.shape)
    if dtype == "float32":
        return samples[::-1].astype(dtype)
    top = np.iinfo(dtype).max
    if (raster.magic in _PLAIN or raster.maxval < top) and samples.max() > raster.maxval:
        raise ValueError(f"a sample is above its stated maximum, {raster.maxval}")
    samples = samples.astype(dtype, copy=False)
    if raster.bilevel:
        return (samples if raster.magic == b"P7" else 1 - samples) * 255
    if raster.alpha and raster.maxval < top:  # opaque is the type's full scale
        return np.dstack([samples[..., :-1], np.rint(samples[..., -1] * (top / raster.maxval)).astype(dtype)])
    return samples


def _in_bands(request: ReadRequest, raster: Raster, file: SharedFile) -> Source:
    _require_valid(request, raster, 1)
    spec = raster.spec(1)

    def decode(rows: Array) -> Array:
        return _samples(rows.reshape(-1).data, raster._replace(shape=(len(rows), *raster.shape[1:])), spec.dtype)

    stored = StoredRows(raster.start, raster.row_bytes, upwards=spec.dtype == "float32")
    return RasterSource(Header(request.name, spec, request.format), file, stored, decode)


def _only_raster(file: SharedFile) -> Raster | None:
    """The usual file's one image, whose samples are binary and end with the file."""
    with suppress(ValueError, KeyError):  # the whole file will show what is wrong, or that the header is only long
        raster = _header(file.read(0, min(file.size, _USUAL_HEADER_BYTES)), 0)
        if raster.magic not in _PLAIN and raster.start + raster.shape[0] * raster.row_bytes == file.size:
            return raster
    return None


def open_source(request: ReadRequest) -> Source:
    if only := _only_raster(file := SharedFile(request.file)):
        return _in_bands(request, only, file)
    data = request.read_all()
    rasters = request.pick(
        _rasters(request, data), lambda each: (each.shape, each.stored[-2:], each.alpha, each.scaling)
    )
    spec = rasters[0].spec(len(rasters))

    def decode() -> Array:
        pages = [_samples(memoryview(data)[each.start : each.end], each, spec.dtype) for each in rasters]
        return pages[0] if len(pages) == 1 else np.stack(pages)

    return LazySource(Header(request.name, spec, request.format), decode)


def _with_maximum(samples: Array, spec: ImageSpec) -> tuple[Array, int]:
    """The samples to store, and their maximum value: the operands' own, if the result is in its units and within it."""
    top = int(np.iinfo(samples.dtype).max)
    if spec.scaling is None or spec.scaling.kind != "pnm":
        return samples, top
    maxval, colours = spec.scaling.maximum, samples[..., : spec.colours]
    if not top // 256 < maxval < top or colours.max() > maxval:  # the maximum also decides the type
        return samples, top
    if spec.alpha:
        samples = np.dstack([colours, np.rint(samples[..., -1] * (maxval / top)).astype(samples.dtype)])
    return samples, maxval


def encoder(target: WriteRequest) -> Encoder:
    _, rows, columns, channels = target.spec.shape
    size = f"{columns} {rows}\n"

    def encode(pages: Array) -> list[bytes | memoryview]:
        samples = pages[0]
        if target.format == "pfm":
            return [
                f"{'Pf' if channels == 1 else 'PF'}\n{size}-1.0\n".encode(),
                np.ascontiguousarray(samples[::-1], "<f4").data,
            ]
        if target.format == "pbm":
            if ((samples != 0) & (samples != 255)).any():
                raise WriteError(f"{target.name}: PBM holds only 0 and 255; write .pgm or .png instead")
            return [f"P4\n{size}".encode(), np.packbits(samples[..., 0] == 0, axis=1).data]
        samples, maxval = _with_maximum(samples, target.spec)
        if target.format == "pam":
            kind = {1: "GRAYSCALE", 3: "RGB"}.get(channels - target.spec.alpha, "BANDS") + "_ALPHA" * target.spec.alpha
            head = f"P7\nWIDTH {columns}\nHEIGHT {rows}\nDEPTH {channels}\nMAXVAL {maxval}\nTUPLTYPE {kind}\nENDHDR\n"
        else:
            head = f"{'P5' if target.format == 'pgm' else 'P6'}\n{size}{maxval}\n"
            samples = np.repeat(samples, 3, axis=-1) if target.format == "ppm" and channels == 1 else samples
        return [head.encode(), samples.astype(samples.dtype.newbyteorder(">"), copy=False).data]

    return WholeEncoder(target.spec, encode, target.spec.nbytes * (target.format != "pbm"))
