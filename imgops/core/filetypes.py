"""The table of file formats: how each is recognised, what it can hold, and which one an output gets."""

import os
import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from imgops.core.dtypes import DTYPES
from imgops.core.header import Header, ImageSpec
from imgops.errors import WriteError

SIGNATURE_BYTES = 64  # how much of a file's start is needed to recognise its format


class FileType(NamedTuple):
    """What imgops knows about one file format without loading its module."""

    title: str  # its name in messages
    module: str  # the module in imgops.io.formats that reads it, and perhaps writes it
    extensions: tuple[str, ...]
    dtypes: tuple[str, ...] = ()  # the sample types that it is written in; empty if it is only read
    # the channel counts that it holds, of which 2 and 4 include alpha; empty for any count
    channels: tuple[int, ...] = (1, 2, 3, 4)
    holds_pages: bool = False  # imgops can write several pages into one file
    longest_side: int = 2**31 - 1  # in pixels
    is_inherited_from_a: bool = True  # an output gets this format by default if A has it
    # it also holds any number of channels that are not colours, and alpha besides if `channels` includes 4
    holds_data_channels: bool = False
    holds_tensors: bool = False  # it holds arrays of any shape, without metadata
    extra: str | None = None  # the optional dependency that it needs, as in `pip install imgops[exr]`
    package: str | None = None  # the Python module which that extra installs

    @property
    def holds_floats(self) -> bool:
        """Whether it is written with float samples. Those that are not, such as PNG, are mainly for viewing."""
        return "float32" in self.dtypes


_UINT8 = ("uint8",)
_UINT8_AND_16 = ("uint8", "uint16")
_TIFF_TYPES = tuple(name for name in DTYPES if name != "bfloat16")
_FITS_TYPES = tuple(name for name in _TIFF_TYPES if name != "float16")
FILE_TYPES = {
    "png": FileType("PNG", "png.reader", ("png", "apng"), _UINT8_AND_16, longest_side=1_000_000),
    "tif": FileType(
        "TIFF", "tiff.reader", ("tif", "tiff", "btf", "tf8", "ome.tif", "ome.tiff"), _TIFF_TYPES, (), holds_pages=True
    ),
    "npy": FileType("NPY", "tensors.npy", ("npy",), DTYPES, (), holds_pages=True, holds_tensors=True),
    "jpg": FileType(
        "JPEG", "jpeg", ("jpg", "jpeg", "jpe", "jfif"), _UINT8, longest_side=65500, is_inherited_from_a=False
    ),
    "webp": FileType("WebP", "webp", ("webp",), _UINT8, longest_side=16383),
    "bmp": FileType("BMP", "bmp", ("bmp",), _UINT8),
    "pbm": FileType("PBM", "pnm", ("pbm",), _UINT8, (1,), is_inherited_from_a=False),
    "pgm": FileType("PGM", "pnm", ("pgm", "pnm"), _UINT8_AND_16, (1,)),
    "ppm": FileType("PPM", "pnm", ("ppm", "pnm"), _UINT8_AND_16, (1, 3)),
    "pam": FileType("PAM", "pnm", ("pam",), _UINT8_AND_16, ()),
    "pfm": FileType("PFM", "pnm", ("pfm",), ("float32",), (1, 3)),
    "exr": FileType(
        "EXR",
        "exr.reader",
        ("exr",),
        ("float16", "float32", "uint32"),
        holds_data_channels=True,
        extra="exr",
        package="OpenEXR",
    ),
    "fits": FileType(
        "FITS", "fits.reader", ("fits", "fit", "fts"), _FITS_TYPES, (1,), holds_pages=True, holds_data_channels=True
    ),
    "gif": FileType("GIF", "gif", ("gif",)),
    "avif": FileType("AVIF", "avif", ("avif", "avifs")),
    "jp2": FileType("JPEG 2000", "jpeg2000", ("jp2", "j2k", "j2c", "jpc", "jpx", "jpf")),
    "jxl": FileType("JPEG XL", "jpegxl", ("jxl",)),
    "heic": FileType("HEIC", "heic", ("heic", "heif", "hif"), extra="heic", package="pillow_heif"),
    "bin": FileType("raw dump", "tensors.dump", ("bin",), DTYPES, (), holds_pages=True, holds_tensors=True),
    "npz": FileType("NPZ", "tensors.npz", ("npz",), holds_tensors=True),
    "safetensors": FileType(
        "safetensors",
        "tensors.safetensors",
        ("safetensors",),
        holds_tensors=True,
        extra="tensors",
        package="safetensors",
    ),
    "pb": FileType("ONNX tensor", "tensors.onnx", ("pb",), holds_tensors=True, extra="tensors", package="onnx"),
}
WRITTEN_EXTENSIONS = tuple(dict.fromkeys(e for t in FILE_TYPES.values() if t.dtypes for e in t.extensions))
CONTAINERS = ("npz", "safetensors")  # the formats that hold tensors by key
CONCATENATED = ("png", "jpg")  # images of these formats that follow each other in a file are its pages
BARE_JPEG_XL = b"\xff\x0a"  # the start of a JPEG XL without boxes, which other files may have by chance
_OME_ENDINGS = (".ome.tif", ".ome.tiff", ".ome.btf", ".ome.tf8")
DUMP_EXTENSIONS = ("bin", "raw", "dat")  # of raw dumps: bare samples without a header, which --raw describes
_GZIP_EXTENSIONS = ("fits.gz", "fit.gz", "fts.gz")  # only read
# Images that imgops cannot read. They count as images, so that they get an error and are not skipped.
_UNSUPPORTED_EXTENSIONS = (
    "jxr psd xcf ico icns tga pcx dds qoi hdr dcm svs ndpi czi nd2 lif lsm dng cr2 cr3 nef arw orf raf rw2 pef srw"
)
_UNREADABLE_DATA_ENDINGS = (".dcm", ".pt", ".pth", ".h5", ".hdf5", ".bin")
IMAGE_EXTENSIONS = frozenset(_UNSUPPORTED_EXTENSIONS.split()).union(
    DUMP_EXTENSIONS, _GZIP_EXTENSIONS, *(kind.extensions for kind in FILE_TYPES.values())
)

_PNM_SIZE = rb"\s*(?:#|\s\d+[\s#])"
_BOM = rb"(?:\xef\xbb\xbf)?"  # Notepad puts one before a plain PNM
# How each kind of file starts. The first match counts. A kind that is not a key of FILE_TYPES is refused by name.
_SIGNATURES = {
    "png": rb"\x89PNG\r\n\x1a\n",
    "jpg": rb"\xff\xd8\xff",
    "camera raw": rb"II\*\0....CR|FUJIFILMCCD|IIRO|IIU\0|....ftypcrx ",
    "tif": rb"II[*+]\0|MM\0[*+]",
    "npy": rb"\x93NUMPY",
    "webp": rb"RIFF....WEBP",
    "gif": rb"GIF8[79]a",
    "bmp": rb"BM.{12}[\x0c\x10\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "pbm": _BOM + rb"P[14]" + _PNM_SIZE,
    "pgm": _BOM + rb"P[25]" + _PNM_SIZE,
    "ppm": _BOM + rb"P[36]" + _PNM_SIZE,
    "pam": rb"P7\s+(?:#|WIDTH|HEIGHT|DEPTH|MAXVAL|TUPLTYPE)",
    "pfm": rb"P[Ff]" + _PNM_SIZE,
    "exr": rb"v/1\x01",
    "fits": rb"SIMPLE  = ",
    "avif": rb"....ftyp(?:....){0,10}avi[fs]",
    "heic": rb"....ftyp(?:hei[cxms]|hev[cx]|m[is]f1)",
    "jxl": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "jp2": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "npz": rb"PK\x03\x04.{26}[ -~]+\.npy",
    "safetensors": rb'....\0\0\0\0\{"',
    "Photoshop": rb"8BPS\0",
}


@lru_cache(maxsize=16)  # the files of a folder often start alike
def format_from_signature(start: bytes) -> str | None:
    """Return the kind of image that a file's first SIGNATURE_BYTES show, or None if they show none."""
    return next((kind for kind, pattern in _SIGNATURES.items() if re.match(pattern, start, re.DOTALL)), None)


def split_extension(name: str) -> tuple[str, str]:
    """Split a name into its stem and its extension, without the dot.

    Only an image's extension counts, and it may be double, as in "ome.tif". Any other name has the extension "".
    """
    stem, last = os.path.splitext(name)
    shorter_stem, before = os.path.splitext(stem)
    if before and (before + last)[1:].lower() in IMAGE_EXTENSIONS:
        return shorter_stem, (before + last)[1:]
    return (stem, last[1:]) if last[1:].lower() in IMAGE_EXTENSIONS else (name, "")


def is_ome_name(name: str) -> bool:
    """Return whether a TIFF of this name is to be written as OME-TIFF."""
    return name.lower().endswith(_OME_ENDINGS)


def has_image_extension(name: str, raw: bool = False) -> bool:
    """Return whether the name has an image's or a tensor's extension. DUMP_EXTENSIONS count only under --raw."""
    extension = split_extension(name)[1].lower()
    return raw if extension in DUMP_EXTENSIONS else bool(extension)


def holds_unreadable_samples(name: str) -> bool:
    """Return whether a file that was passed over holds samples by its name, as .h5 does. A verdict reports it."""
    return name.lower().endswith(_UNREADABLE_DATA_ENDINGS)


def format_for_extension(extension: str, channels: int = 3) -> str:
    """Return the key in FILE_TYPES for one of WRITTEN_EXTENSIONS. For "pnm" it depends on `channels`."""
    if extension == "pnm":
        return "pgm" if channels == 1 else "ppm"
    return next(name for name, kind in FILE_TYPES.items() if extension in kind.extensions)


def implies_alpha(extension: str | None) -> bool:
    """Return whether a second or fourth channel can only be alpha in the format of this extension."""
    return extension is not None and 4 in FILE_TYPES[format_for_extension(extension)].channels


def _unsupported_feature(format_name: str, spec: ImageSpec) -> str | None:
    """Return what keeps a format from holding a result, such as "3 pages", or None if the format can hold it."""
    kind = FILE_TYPES[format_name]
    # An EXR of uint32 and float channels is computed in float64, and its writer gives each channel its type back.
    may_be_mixed = format_name == "exr" and spec.dtype == "float64" and spec.channel_names
    if spec.dtype not in kind.dtypes and not may_be_mixed:
        return f"{spec.dtype} samples"
    if kind.holds_tensors:
        return None
    if not spec.is_image or 0 in spec.shape:
        return "a tensor of this shape"
    pages, rows, columns, channels = spec.shape
    if pages > 1 and not kind.holds_pages:
        return f"{pages} pages"
    if kind.holds_data_channels:
        if spec.has_alpha and 4 not in kind.channels:
            return "alpha"
    elif kind.channels and (channels not in kind.channels or spec.has_alpha != (channels in (2, 4))):
        return "alpha" if spec.has_alpha and channels in (2, 4) else f"{channels} channels of data"
    if channels > 65535:
        return f"{channels} channels"
    return f"{columns}×{rows} pixels" if max(rows, columns) > kind.longest_side else None


def require_format_to_hold(name: str, spec: ImageSpec, output: str, advise: Callable[[str], str]) -> None:
    """Raise a WriteError, which suggests other formats, if the format `name` cannot hold the result `spec`.

    If the sample type is the cause, `advise` is called with a type that the format holds, and returns further advice.
    """
    if feature := _unsupported_feature(name, spec):
        others = " or ".join(f".{other}" for other in ("png", "tif", "npy") if not _unsupported_feature(other, spec))
        kind = FILE_TYPES[name]
        message = f"{output}: {kind.title} cannot hold {feature}; write {others} instead"
        usual_type = "float32" if kind.holds_floats else "uint8"
        if not _unsupported_feature(name, spec._replace(dtype=usual_type)):
            message += f", {advise(usual_type)}"
        raise WriteError(message)


def _may_keep_format(a: Header, result: ImageSpec) -> bool:
    """Return whether a result may be written in A's format when no format was asked for."""
    if a.format == "webp":
        return not a.spec.lossy
    if a.format == "exr" and result.dtype == "float64":  # this can only stand for A's uint32 and float channels
        return a.spec.dtype == "float64"
    return FILE_TYPES[str(a.format)].is_inherited_from_a


def automatic_format(a: Header, result: ImageSpec) -> str:
    """Return the default format: A's if it is lossless and holds the result, or else PNG, TIFF or NPY."""
    inherited = [a.format] if a.format and _may_keep_format(a, result) else []
    return next(name for name in (*inherited, "png", "tif", "npy") if not _unsupported_feature(name, result))
