"""Opens files of any format for reading, and finds the encoder for writing one.

A format's module, and numpy too, is imported only when a file needs it.

To add a format, give it an entry in `core.filetypes.FILE_TYPES`, which names its module in this package, and a
signature (a pattern for its first bytes) in the same file. A format without a signature is listed in
`identify._KNOWN_BY_EXTENSION` instead. The module must provide these functions:

`open_source(request: ReadRequest) -> Source`, always.
    It parses the header, and should leave decoding until the source is read. `core.source.LazySource` is enough for a
    library that decodes whole images. An image has the shape (pages, rows, columns, channels). The function must call
    `request.check_pixel_limit` for whatever is decoded in one piece, and apply the EXIF orientation unless
    `request.options.no_orient` is set. It raises ValueError for a damaged file, and `request.unsupported_error(...)` or
    NotImplementedError for a feature that it lacks. This package turns exceptions into messages, applies --page and
    sidecars (metadata files beside the image), and closes the file.

`encoder(request: WriteRequest) -> Encoder`, if the format is written, which is when its entry lists `dtypes`.
    `WholeEncoder` is enough for a library that encodes whole images.

`list_keys(request: ReadRequest) -> list[str]`, if the format is one of `CONTAINERS`, which hold several tensors.
    It returns the keys of the file's tensors. `open_source` then opens the one that `request.member` names.

`open_if_alone(request: ReadRequest) -> Source | None`, if the format is one of `CONCATENATED` (PNG and JPEG).
    It opens a file that holds one image and nothing else. For any other file it returns None, and `concatenated` then
    searches the file for further images, which become pages.

`ReadRequest` is in `shared.reading`, and `WriteRequest` and the encoders are in `shared.encoder`. `webp` is a short
module to start from.
"""

from __future__ import annotations

import io
import os
import sys
from functools import cache
from importlib import import_module
from math import prod
from types import ModuleType
from typing import TYPE_CHECKING, BinaryIO

from imgops.core.filetypes import CONCATENATED, CONTAINERS, FILE_TYPES, split_extension
from imgops.core.header import Header, ImageSpec
from imgops.core.inputs import InputFile
from imgops.core.option_types import RawFormat
from imgops.core.options import ReadOptions
from imgops.errors import ImgopsError, UsageError
from imgops.io.formats.identify import identify_format, open_file
from imgops.io.formats.shared.reading import ChangeDetector, ReadRequest, guard_reading

if TYPE_CHECKING:
    from imgops.core.source import Source
    from imgops.io.formats.shared.encoder import Encoder, WriteRequest

# The readers of these formats accept a file that lacks its last bytes, or notice that only in decoding.
_END_MARKERS = {"png": b"IEND\xaeB`\x82", "jpg": b"\xff\xd9"}
_FITS_BLOCK_BYTES = 2880  # the size of a whole FITS file is a multiple of this
# The memory that libwebp and Pillow need to encode each pixel, at worst.
_WEBP_LOSSLESS_BYTES, _WEBP_LOSSY_BYTES = 56, 18


def open_source(input_file: InputFile, options: ReadOptions) -> Source:
    """Open a file and read its header, without decoding its pixels. Closing the source closes the file."""
    file = open_file(input_file)
    try:
        return _open_file_source(file, input_file.name, options, input_file.path, input_file.member)
    except BaseException:
        file.close()
        raise


def open_bytes(data: bytes, name: str, options: ReadOptions) -> Source:
    """Open a file's bytes, as `open_source` opens a file."""
    return _open_file_source(io.BytesIO(data), name, options)


def _open_file_source(
    file: BinaryIO, name: str, options: ReadOptions, path: str | None = None, member: str | None = None
) -> Source:
    """Identify an open file's format, have that format's module open it, and apply sidecars and --page."""
    from imgops.io.formats import file_source
    from imgops.io.formats.sidecars import apply_sidecars

    detector = ChangeDetector(file, path) if path else None
    format_key = identify_format(file, name, path, options)
    module = _load_format_module(format_key, name)
    title = FILE_TYPES[format_key].title

    selected_pages = list[int]()  # gets an entry if the format's module applies --page itself
    request = ReadRequest(file, name, format_key, options, path, member, on_page_selected=selected_pages.append)
    with guard_reading(name, title, detector):
        source = _open_concatenated(request) if format_key in CONCATENATED else module.open_source(request)
    source = file_source.choose_page(apply_sidecars(source, request), options)
    return file_source.FileSource(source, file, title, detector, selected_pages[0] if selected_pages else None)


def _open_concatenated(request: ReadRequest) -> Source:
    """Open a PNG or JPEG, together with any that follow it in the same file as further pages."""
    if only_image := _load_format_module(request.format, request.name).open_if_alone(request):
        return only_image
    from imgops.io.formats.concatenated import open_pages

    return open_pages(request, _open_first_image)


def _open_first_image(request: ReadRequest) -> Source:
    """Open the image at the start of a request's file with its format's module."""
    return _load_format_module(request.format, request.name).open_source(request)


def choose_page(source: Source, options: ReadOptions) -> Source:
    """Apply --page to an array's source. A file's source has had it applied already."""
    from imgops.io.formats import file_source

    return file_source.choose_page(source, options)


def detect_format(input_file: InputFile, options: ReadOptions | None = None) -> str:
    """Return the key in FILE_TYPES of a file's format. A dump (samples without a header) needs --raw in the options."""
    with open_file(input_file) as file:
        return identify_format(file, input_file.name, input_file.path, options or ReadOptions())


def read_header(input_file: InputFile, options: ReadOptions, *, quickly: bool = False) -> Header:
    """Return a file's header. With `quickly`, a PNG's header may lack all metadata, even the orientation."""
    name, path = input_file.name, input_file.path
    if quickly:
        with open_file(input_file) as file, guard_reading(name, "PNG"):
            if identify_format(file, name, path, options) == "png":
                from imgops.io.formats.png.reader import peek

                if header := peek(ReadRequest(file, name, "png", options, path)):
                    return header
    source = open_source(input_file, options)
    source.close()
    return source.header


def list_tensor_keys(input_file: InputFile) -> list[str] | None:
    """Return the keys of a container's tensors in stored order, or None if the file is not a container."""
    name, path = input_file.name, input_file.path
    extension = split_extension(path)[1].lower()  # a container's extension is also its format's key
    if extension not in CONTAINERS:
        return None
    with open_file(input_file) as file:
        identify_format(file, name, path, ReadOptions())  # refuses an empty file or a Git LFS pointer
        module = _load_format_module(extension, name)
        with guard_reading(name, FILE_TYPES[extension].title, ChangeDetector(file, path)):
            return module.list_keys(ReadRequest(file, name, extension, ReadOptions(), path))


def is_complete_output(path: str) -> bool:
    """Return whether a file that imgops wrote seems complete: not empty, not all zeros, and as long as its format says.

    --skip-existing asks this. No pixel is decoded. A dump declares no length, so it need only have a nonzero byte.
    """
    output = InputFile(path, path)
    try:
        with open_file(output) as file:
            if path.lower().endswith(".bin"):
                return _has_nonzero_byte(file)
            format_key = identify_format(file, path, path, ReadOptions())
            if end_marker := _END_MARKERS.get(format_key):
                file.seek(-len(end_marker), os.SEEK_END)
                return file.read() == end_marker
        if format_key == "fits" and os.path.getsize(path) % _FITS_BLOCK_BYTES:
            return False
        # An NPY may hold bfloat16, which its header does not say.
        raw = RawFormat("bfloat16", None) if format_key == "npy" else None
        read_header(output, ReadOptions(raw=raw, max_pixels=sys.maxsize, trusts_size=True))
    except (ImgopsError, OSError):
        return False
    return True


def _has_nonzero_byte(file: BinaryIO) -> bool:
    """Return whether the rest of a file has a byte that is not zero."""
    while piece := file.read(1 << 16):
        if piece.strip(b"\0"):
            return True
    return False


def open_encoder(request: WriteRequest) -> Encoder:
    """Return the encoder for a file to write. Nothing is written yet."""
    return _load_format_module(request.format, request.name).encoder(request)


def estimate_encoding_memory(extension: str | None, spec: ImageSpec, quality: int | None) -> int:
    """Return about how much memory encoding a result needs, if that is many times the result's size, and else 0."""
    if extension != "webp":
        return 0
    pixels = prod(spec.shape[:-1]) if spec.is_image else prod(spec.shape)
    return pixels * (_WEBP_LOSSY_BYTES if quality else _WEBP_LOSSLESS_BYTES)


def _load_format_module(format_key: str, name: str) -> ModuleType:
    """Return a format's module. Raise a UsageError about the file `name` if it needs an extra that is not installed."""
    file_type = FILE_TYPES[format_key]
    try:
        return _import(file_type.module)
    except ModuleNotFoundError as error:
        missing_package = (error.name or "").partition(".")[0]
        if missing_package != file_type.package:
            raise
        raise UsageError(
            f"{name}: {file_type.title} needs the package {file_type.package}; "
            f"add it with: pip install 'imgops[{file_type.extra}]'"
        ) from None


@cache
def _import(module: str) -> ModuleType:
    """Import a module of this package. It is cached, because every file asks for one."""
    return import_module(f"imgops.io.formats.{module}")
