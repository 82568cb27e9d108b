"""The file formats: how each is recognised, what it holds, and which one an output gets."""

import os
import re
from typing import NamedTuple

from imgops.core.dtypes import DTYPES
from imgops.core.header import Header, ImageSpec
from imgops.errors import WriteError

SIGNATURE_BYTES = 64


class FileType(NamedTuple):
    title: str
    module: str  # in imgops.io.formats
    extensions: tuple[str, ...]
    dtypes: tuple[str, ...] = ()  # those it is written in; none if it is only read
    channels: tuple[int, ...] = (1, 2, 3, 4)  # the second or fourth is alpha; empty for any number of bands
    pages: bool = False
    longest_side: int = 2**31 - 1
    automatic: bool = True  # whether an output may inherit it from A
    bands: bool = False  # besides `channels` it holds any number of bands, with alpha if it has that at all
    tensors: bool = False  # it holds arrays of any shape, and says nothing of what they mean
    extra: str | None = None  # the extra that it needs
    package: str | None = None  # the import that fails without that extra


_EIGHT, _SIXTEEN = ("uint8",), ("uint8", "uint16")
_TIFF_TYPES = tuple(name for name in DTYPES if name != "bfloat16")
_FITS_TYPES = tuple(name for name in _TIFF_TYPES if name != "float16")
FILE_TYPES = {
    "png": FileType("PNG", "png.reader", ("png", "apng"), _SIXTEEN, longest_side=1_000_000),
    "tif": FileType("TIFF", "tiff.reader", ("tif", "tiff", "btf", "tf8", "ome.tif", "ome.tiff"), _TIFF_TYPES, (), True),
    "npy": FileType("NPY", "tensors.npy", ("npy",), DTYPES, (), pages=True, tensors=True),
    "jpg": FileType("JPEG", "jpeg", ("jpg", "jpeg", "jpe", "jfif"), _EIGHT, longest_side=65500, automatic=False),
    "webp": FileType("WebP", "webp", ("webp",), _EIGHT, longest_side=16383),
    "bmp": FileType("BMP", "bmp", ("bmp",), _EIGHT),
    "pbm": FileType("PBM", "pnm", ("pbm",), _EIGHT, (1,), automatic=False),
    "pgm": FileType("PGM", "pnm", ("pgm", "pnm"), _SIXTEEN, (1,)),
    "ppm": FileType("PPM", "pnm", ("ppm", "pnm"), _SIXTEEN, (1, 3)),
    "pam": FileType("PAM", "pnm", ("pam",), _SIXTEEN, ()),
    "pfm": FileType("PFM", "pnm", ("pfm",), ("float32",), (1, 3)),
    "exr": FileType(
        "EXR", "exr.reader", ("exr",), ("float16", "float32", "uint32"), bands=True, extra="exr", package="OpenEXR"),
    "fits": FileType("FITS", "fits.reader", ("fits", "fit", "fts"), _FITS_TYPES, (1,), pages=True, bands=True),
    "gif": FileType("GIF", "gif", ("gif",)),
    "avif": FileType("AVIF", "avif", ("avif", "avifs")),
    "jp2": FileType("JPEG 2000", "jpeg2000", ("jp2", "j2k", "j2c", "jpc", "jpx", "jpf")),
    "jxl": FileType("JPEG XL", "jpegxl", ("jxl",)),
    "heic": FileType("HEIC", "heic", ("heic", "heif", "hif"), extra="heic", package="pillow_heif"),
    "bin": FileType("raw dump", "tensors.dump", ("bin",), DTYPES, (), pages=True, tensors=True),
    "npz": FileType("NPZ", "tensors.npz", ("npz",), tensors=True),
    "safetensors": FileType(
        "safetensors", "tensors.safetensors", ("safetensors",), tensors=True, extra="tensors", package="safetensors"),
    "pb": FileType("ONNX tensor", "tensors.onnx", ("pb",), tensors=True, extra="tensors", package="onnx"),
}  # fmt: skip
WRITTEN_EXTENSIONS = tuple(dict.fromkeys(e for t in FILE_TYPES.values() if t.dtypes for e in t.extensions))
CONTAINERS = ("npz", "safetensors")  # the formats that hold tensors by key
CONCATENATED = ("png", "jpg")  # images of these formats that follow each other in a file are its pages
BARE_JPEG_XL = b"\xff\x0a"  # how a JPEG XL without boxes starts; so short that other bytes have it by chance
DUMP_EXTENSIONS = ("bin", "raw", "dat")
_GZIP_EXTENSIONS = ("fits.gz", "fit.gz", "fts.gz")  # only read
_UNSUPPORTED_EXTENSIONS = (
    "jxr psd xcf ico icns tga pcx dds qoi hdr dcm svs ndpi czi nd2 lif lsm dng cr2 cr3 nef arw orf raf rw2 pef srw"
)
_UNREADABLE_SAMPLES = (".dcm", ".pt", ".pth", ".h5", ".hdf5", ".bin")
IMAGE_EXTENSIONS = frozenset(_UNSUPPORTED_EXTENSIONS.split()).union(
    DUMP_EXTENSIONS, _GZIP_EXTENSIONS, *(kind.extensions for kind in FILE_TYPES.values())
)

# The first match counts. A name that is no key of FILE_TYPES is a kind of image that is refused.
_PNM_SIZE = rb"\s*(?:#|\s\d+[\s#])"
_BOM = rb"(?:\xef\xbb\xbf)?"  # Notepad puts one before a plain PNM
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


def recognise(start: bytes) -> str | None:
    """The kind of image that a file's first SIGNATURE_BYTES show, if any."""
    return next((kind for kind, pattern in _SIGNATURES.items() if re.match(pattern, start, re.DOTALL)), None)


def split_extension(name: str) -> tuple[str, str]:
    """A name's stem, and its extension without the dot. Only an image's extension counts as one; it may be double."""
    stem, last = os.path.splitext(name)
    shorter_stem, before = os.path.splitext(stem)
    if before and (before + last)[1:].lower() in IMAGE_EXTENSIONS:
        return shorter_stem, (before + last)[1:]
    return (stem, last[1:]) if last[1:].lower() in IMAGE_EXTENSIONS else (name, "")


def has_image_extension(name: str, raw: bool = False) -> bool:
    """Whether the name alone makes a file an image or tensor. A dump's does only under --raw."""
    extension = split_extension(name)[1].lower()
    return raw if extension in DUMP_EXTENSIONS else bool(extension)


def holds_unreadable_samples(name: str) -> bool:
    """Whether a file that is no image by name or content still holds samples, so that no verdict may pass it over."""
    return name.lower().endswith(_UNREADABLE_SAMPLES)


def written_format(extension: str, channels: int = 3) -> str:
    """The format that one of WRITTEN_EXTENSIONS stands for."""
    if extension == "pnm":
        return "pgm" if channels == 1 else "ppm"
    return next(name for name, kind in FILE_TYPES.items() if extension in kind.extensions)


def implies_alpha(extension: str | None) -> bool:
    """Whether this format's second or fourth channel can only be alpha."""
    return extension is not None and 4 in FILE_TYPES[written_format(extension)].channels


def _obstacle(name: str, spec: ImageSpec) -> str | None:
    """What of the result the format cannot hold."""
    kind = FILE_TYPES[name]
    # An EXR of uint32 and float channels is computed in float64, and its writer gives each channel its type back.
    may_be_mixed = name == "exr" and spec.dtype == "float64" and spec.channel_names
    if spec.dtype not in kind.dtypes and not may_be_mixed:
        return f"{spec.dtype} samples"
    if kind.tensors:
        return None
    if not spec.is_image or 0 in spec.shape:
        return "a tensor of this shape"
    pages, rows, columns, channels = spec.shape
    if pages > 1 and not kind.pages:
        return f"{pages} pages"
    if kind.bands:
        if spec.alpha and 4 not in kind.channels:
            return "alpha"
    elif kind.channels and (channels not in kind.channels or spec.alpha != (channels in (2, 4))):
        return "alpha" if spec.alpha and channels in (2, 4) else f"{channels} channels of data"
    if channels > 65535:
        return f"{channels} channels"
    return f"{columns}×{rows} pixels" if max(rows, columns) > kind.longest_side else None


def require_fit(name: str, spec: ImageSpec, output: str) -> None:
    if obstacle := _obstacle(name, spec):
        able = " or ".join(f".{other}" for other in ("png", "tif", "npy") if not _obstacle(other, spec))
        kind = FILE_TYPES[name]
        narrower = f", or give --dtype {' or '.join(kind.dtypes)}" if obstacle == f"{spec.dtype} samples" else ""
        raise WriteError(f"{output}: {kind.title} cannot hold {obstacle}; write {able} instead{narrower}")


def _may_inherit(a: Header, result: ImageSpec) -> bool:
    if a.format == "webp":
        return not a.spec.lossy
    if a.format == "exr" and result.dtype == "float64":  # it holds that only as A's mix of narrower types
        return a.spec.dtype == "float64"
    return FILE_TYPES[str(a.format)].automatic


def automatic_format(a: Header, result: ImageSpec) -> str:
    """A's format if that is lossless and holds the result; else the first of PNG, TIFF and NPY that does."""
    inherited = [a.format] if a.format and _may_inherit(a, result) else []
    return next(name for name in (*inherited, "png", "tif", "npy") if not _obstacle(name, result))
