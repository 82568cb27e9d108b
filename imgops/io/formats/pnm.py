"""Reads and writes Netpbm's PBM, PGM, PPM and PAM, and PFM. Each has a short text header, and then its samples.

The header starts with a magic number: P1, P2 and P3 for "plain" PBM, PGM and PPM, whose samples are decimal text; P4,
P5 and P6 for their binary forms; P7 for PAM; and Pf and PF for grey and colour PFM. Several images may follow each
other, and are read as pages. PBM is black and white, PGM grey, PPM RGB, PAM has any channels, and PFM has floats.

The files are parsed here because netpbmfile misreads a file of several images, skips plain samples that are not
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
from imgops.io.formats.shared.file_arrays import SharedFile
from imgops.io.formats.shared.reading import ReadRequest
from imgops.io.formats.shared.samples import unpack_bits
from imgops.io.formats.shared.sources import RasterSource, RowLayout

_COMMENT = rb"#[^\r\n]*+"
_SEPARATOR = rb"(?:\s|" + _COMMENT + rb")++"
_SIZE = _SEPARATOR + rb"(\d+)" + _SEPARATOR + rb"(\d+)"
_HEADER_END = rb"(?:" + _COMMENT + rb")?\s"
# The groups of these two are the magic number, the width, the height and the maximum value, which PBM does not have.
_PBM_HEADER = re.compile(rb"(P[14])" + _SIZE + rb"()" + _HEADER_END)
_HEADER_WITH_MAXVAL = re.compile(rb"(P[2356Ff])" + _SIZE + _SEPARATOR + rb"([-+.\deE]+)" + _HEADER_END)
_PAM_HEADER = re.compile(rb"P7\s(.*?)^ENDHDR\r?\n", re.DOTALL | re.MULTILINE)
_PLAIN_SAMPLES = re.compile(rb"(?:[^#P\x1a]++|" + _COMMENT + rb")*+")  # up to the next magic number or Ctrl-Z
_BETWEEN_IMAGES = re.compile(rb"[\s\x1a]*")

_PLAIN_MAGIC = (b"P1", b"P2", b"P3")
_RGB_MAGIC = (b"P3", b"P6", b"PF")
_PFM_MAGIC = (b"Pf", b"PF")
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_USUAL_HEADER_BYTES = 4096


class _Image(NamedTuple):
    """One image in a file: what its header says, and where its samples are."""

    magic: bytes
    shape: tuple[int, int, int]  # rows, columns and channels
    maxval: float  # the value that means white; for PFM, the scale, whose sign gives the byte order
    tuple_type: bytes  # PAM's name for what the channels are, such as RGB_ALPHA
    start: int = 0  # the offset of its samples
    end: int = 0  # the offset after its samples; 0 until `_find_images` sets it

    @property
    def is_plain(self) -> bool:
        """Whether its samples are text."""
        return self.magic in _PLAIN_MAGIC

    @property
    def is_float(self) -> bool:
        """Whether it is a PFM."""
        return self.magic in _PFM_MAGIC

    @property
    def is_bilevel(self) -> bool:
        """Whether it has only black and white, which are read as 0 and 255."""
        return self.magic in (b"P1", b"P4") or (self.tuple_type.startswith(b"BLACKANDWHITE") and self.maxval == 1)

    @property
    def has_alpha(self) -> bool:
        """Whether its last channel is alpha."""
        return self.tuple_type.endswith(b"_ALPHA") and self.shape[-1] > 1

    @property
    def stored_dtype(self) -> np.dtype[np.generic]:
        """The type and byte order of a binary sample."""
        if self.is_float:
            return np.dtype("<f4" if self.maxval < 0 else ">f4")
        return np.dtype("u1" if self.maxval < 256 else ">u2")

    @property
    def row_bytes(self) -> int:
        """The size of a row of binary samples."""
        _, columns, channels = self.shape
        return (columns + 7) // 8 if self.magic == b"P4" else columns * channels * self.stored_dtype.itemsize

    @property
    def scaling(self) -> Scaling | None:
        """The scaling from its integer samples, as they are read, to fractions of white."""
        if self.is_float:
            return None
        colours = self.shape[-1] - self.has_alpha
        white = 255 if self.is_bilevel else self.maxval
        return Scaling("pnm", (1 / white,) * colours, (0,) * colours)

    def spec(self, pages: int) -> ImageSpec:
        """Return the spec of a stack of images like this one."""
        return ImageSpec((pages, *self.shape), self.stored_dtype.name, has_alpha=self.has_alpha, scaling=self.scaling)


def open_source(request: ReadRequest) -> Source:
    """Open a Netpbm or PFM file. A single binary image is streamed, and anything else is decoded whole."""
    file = SharedFile(request.file)
    if only_image := _find_single_binary_image(file):
        return _open_streamed(request, only_image, file)

    data = request.read_all()
    images = request.select_pages(_find_images(request, data), _size_and_type)
    spec = images[0].spec(len(images))

    def decode() -> Array:
        pages = [_decode_samples(memoryview(data)[image.start : image.end], image, spec.dtype) for image in images]
        return pages[0] if len(pages) == 1 else np.stack(pages)

    return LazySource(Header(request.name, spec, request.format), decode)


def _size_and_type(image: _Image) -> object:
    """Return what all pages of a stack must have in common. Their byte order may differ."""
    return image.shape, image.stored_dtype.itemsize, image.has_alpha, image.scaling


def _find_single_binary_image(file: SharedFile) -> _Image | None:
    """Return the file's first image if its samples are binary and end exactly where the file does."""
    with suppress(ValueError, KeyError):  # the header is long or invalid, and parsing the whole file will show which
        image = _parse_header(file.read(0, min(file.size, _USUAL_HEADER_BYTES)), 0)
        if not image.is_plain and image.start + image.shape[0] * image.row_bytes == file.size:
            return image
    return None


def _open_streamed(request: ReadRequest, image: _Image, file: SharedFile) -> Source:
    """Return a source that reads and decodes only the requested rows of a binary image."""
    _require_valid(request, image, 1)
    spec = image.spec(1)

    def decode(rows: Array) -> Array:
        strip = image._replace(shape=(len(rows), *image.shape[1:]))
        return _decode_samples(rows.reshape(-1).data, strip, spec.dtype)

    layout = RowLayout(image.start, image.row_bytes, is_bottom_up=image.is_float)
    return RasterSource(Header(request.name, spec, request.format), file, layout, decode)


def _find_images(request: ReadRequest, data: bytes) -> list[_Image]:
    """Parse the headers of all images in a file, and find where the samples of each start and end."""
    images = list[_Image]()
    position = len(_BYTE_ORDER_MARK) if data.startswith(_BYTE_ORDER_MARK) else 0
    while position < len(data):
        image = _parse_header(data, position)
        _require_valid(request, image, len(images) + 1)
        start = image.start
        if image.is_plain:
            end = _skip(_PLAIN_SAMPLES, data, start)
        else:
            size = image.shape[0] * image.row_bytes
            # A header that was saved on Windows ends in CR LF. The LF is a sample only if the image needs it.
            if data[start - 1 : start + 1] == b"\r\n" and len(data) - start > size:
                start += 1
            end = start + size
            if end > len(data):
                raise ValueError("it is shorter than its header says")
        images.append(image._replace(start=start, end=end))
        position = _skip(_BETWEEN_IMAGES, data, end)
    return images


def _skip(pattern: re.Pattern[bytes], data: bytes, position: int) -> int:
    """Return the offset after whatever a pattern matches at this position."""
    match = pattern.match(data, position)
    return match.end() if match else position


def _parse_header(data: bytes, position: int) -> _Image:
    """Parse the header at this offset. The image's `end` is not set."""
    if match := _PAM_HEADER.match(data, position):
        fields = dict(re.findall(rb"(?m)^\s*(\w+)[ \t]+(\S+)", match[1]))
        rows, columns, depth, maxval = (int(fields[key]) for key in (b"HEIGHT", b"WIDTH", b"DEPTH", b"MAXVAL"))
        return _Image(b"P7", (rows, columns, depth), maxval, fields.get(b"TUPLTYPE", b""), match.end())

    match = _PBM_HEADER.match(data, position) or _HEADER_WITH_MAXVAL.match(data, position)
    if not match:
        is_first_image = position <= len(_BYTE_ORDER_MARK)
        raise ValueError("its header is invalid" if is_first_image else "other bytes follow its samples")
    magic, width, height, maxval_text = match.groups()
    shape = (int(height), int(width), 3 if magic in _RGB_MAGIC else 1)
    maxval_or_scale = float(maxval_text) if magic in _PFM_MAGIC else int(maxval_text or 1)
    return _Image(magic, shape, maxval_or_scale, b"", match.end())


def _require_valid(request: ReadRequest, image: _Image, pages: int) -> None:
    """Raise if a header is invalid or unsupported, or if this many pages of its size exceed --max-pixels."""
    request.check_pixel_limit((pages, *image.shape[:2]))
    if min(image.shape) < 1 or (not image.is_float and not 0 < image.maxval < 65536):
        raise ValueError("its header is invalid")
    if image.tuple_type.startswith(b"CMYK"):
        raise request.unsupported_error("CMYK in PAM")


def _decode_samples(stored: memoryview, image: _Image, dtype: str) -> Array:
    """Decode an image's stored bytes to rows, columns and channels of `dtype`, from the top down."""
    rows, columns, _ = image.shape
    if image.is_plain:
        samples = _parse_plain_samples(bytes(stored), image)
    elif image.magic == b"P4":
        samples = unpack_bits(np.frombuffer(stored, np.uint8).reshape(rows, -1), 1, columns)
    else:
        samples = np.frombuffer(stored, image.stored_dtype)
    samples = samples.reshape(image.shape)
    if image.is_float:  # PFM stores the bottom row first
        return samples[::-1].astype(dtype)

    type_max = np.iinfo(dtype).max
    if (image.is_plain or image.maxval < type_max) and samples.max() > image.maxval:
        raise ValueError(f"a sample is above its stated maximum, {image.maxval}")
    samples = samples.astype(dtype, copy=False)
    if image.is_bilevel:
        is_white = samples if image.magic == b"P7" else 1 - samples  # in PBM, 1 is black
        return is_white * 255
    if image.has_alpha and image.maxval < type_max:  # opaque is the type's full scale
        return _scale_alpha(samples, type_max / image.maxval)
    return samples


def _parse_plain_samples(text: bytes, image: _Image) -> Array:
    """Parse samples that are decimal text, to a flat array. Raise ValueError if their number does not fit the shape."""
    text = re.sub(_COMMENT, b"", text)
    if stray := re.search(rb"[^\d\s]\S{0,20}", text):
        raise ValueError(f"{stray[0].decode('latin-1')!r} is not part of a whole number")
    samples: Array
    if image.magic == b"P1":  # its digits need no spaces
        samples = np.frombuffer(b"".join(text.split()), np.uint8) - ord("0")
    else:
        samples = np.fromstring(text, np.int64, sep=" ") if text.strip() else np.empty(0)
    if samples.size != prod(image.shape):
        raise ValueError(f"it has {samples.size} samples, not {prod(image.shape)}")
    return samples


def _scale_alpha(samples: Array, factor: float) -> Array:
    """Return a copy of integer samples whose last channel is multiplied by `factor` and rounded."""
    return np.dstack([samples[..., :-1], np.rint(samples[..., -1] * factor).astype(samples.dtype)])


def encoder(request: WriteRequest) -> Encoder:
    """Return an encoder for binary PBM, PGM, PPM, PAM or PFM."""
    encode_page = {"pfm": _encode_pfm, "pbm": _encode_pbm}.get(request.format, _encode_integers)
    least_size = 0 if request.format == "pbm" else request.spec.nbytes
    return WholeEncoder(request.spec, lambda pages: encode_page(request, pages[0]), least_size)


def _encode_pfm(request: WriteRequest, samples: Array) -> list[bytes | memoryview]:
    """Return the header and the samples of a little-endian PFM."""
    rows, columns, channels = samples.shape
    magic = "Pf" if channels == 1 else "PF"
    return [f"{magic}\n{columns} {rows}\n-1.0\n".encode(), np.ascontiguousarray(samples[::-1], "<f4").data]


def _encode_pbm(request: WriteRequest, samples: Array) -> list[bytes | memoryview]:
    """Return the header and the samples of a PBM. Raise a WriteError unless all samples are black or white."""
    rows, columns, _ = samples.shape
    if ((samples != 0) & (samples != 255)).any():
        raise WriteError(f"{request.name}: PBM holds only 0 and 255; write .pgm or .png instead")
    return [f"P4\n{columns} {rows}\n".encode(), np.packbits(samples[..., 0] == 0, axis=1).data]


def _encode_integers(request: WriteRequest, samples: Array) -> list[bytes | memoryview]:
    """Return the header and the samples of a PGM, PPM or PAM."""
    spec = request.spec
    rows, columns, channels = samples.shape
    type_max = int(np.iinfo(samples.dtype).max)
    maxval = _choose_maxval(samples, spec, type_max)
    if spec.has_alpha and maxval < type_max:
        samples = _scale_alpha(samples, maxval / type_max)

    if request.format == "pam":
        tuple_type = {1: "GRAYSCALE", 3: "RGB"}.get(spec.colour_count, "BANDS") + ("_ALPHA" if spec.has_alpha else "")
        size = f"WIDTH {columns}\nHEIGHT {rows}\nDEPTH {channels}"
        header = f"P7\n{size}\nMAXVAL {maxval}\nTUPLTYPE {tuple_type}\nENDHDR\n"
    else:
        magic = "P5" if request.format == "pgm" else "P6"
        header = f"{magic}\n{columns} {rows}\n{maxval}\n"
        if request.format == "ppm" and channels == 1:
            samples = np.repeat(samples, 3, axis=-1)
    return [header.encode(), samples.astype(samples.dtype.newbyteorder(">"), copy=False).data]


def _choose_maxval(samples: Array, spec: ImageSpec, type_max: int) -> int:
    """Return the maxval to declare: the inputs' if the result is on their scale and fits, else the type's maximum."""
    if spec.scaling is None or spec.scaling.kind != "pnm":
        return type_max
    maxval = spec.scaling.maximum
    suits_type = type_max // 256 < maxval < type_max  # a reader takes the size of a sample from the maximum value
    return maxval if suits_type and samples[..., : spec.colour_count].max() <= maxval else type_max
