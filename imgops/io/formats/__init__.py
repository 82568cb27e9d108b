"""Files in and out. Each format's module, and numpy too, is imported only when a file needs it.

A module has `open_source(request)`, `encoder(target)` if the format is written, and `members(request)` if it is a
container. PNG and JPEG also have `open_if_alone(request)`, because further pages may follow their first image.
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
from imgops.core.option_values import RawFormat
from imgops.core.options import ReadOptions, WriteOptions
from imgops.errors import ImgopsError, UsageError
from imgops.io.formats.identify import identify, open_file
from imgops.io.formats.shared.guard import Watch, reading
from imgops.io.formats.shared.request import ReadRequest

if TYPE_CHECKING:
    from imgops.core.source import Source
    from imgops.io.formats.shared.encoder import Encoder, WriteRequest


# The readers of these take a file that lacks its last bytes, or find the lack only in decoding.
_ENDINGS = {"png": b"IEND\xaeB`\x82", "jpg": b"\xff\xd9"}
_FITS_BLOCK = 2880
_WEBP_LOSSLESS_BYTES, _WEBP_LOSSY_BYTES = 56, 18  # that libwebp and Pillow take for each pixel, at worst


@cache
def _import(module: str) -> ModuleType:
    return import_module(f"imgops.io.formats.{module}")


def module_for(kind: str, name: str) -> ModuleType:
    file_type = FILE_TYPES[kind]
    try:
        return _import(file_type.module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != file_type.package:
            raise
        raise UsageError(
            f"{name}: {file_type.title} needs the extra '{file_type.extra}'; "
            f"install imgops[{file_type.extra}], which adds {file_type.package}"
        ) from None


def format_of(source: InputFile, options: ReadOptions | None = None) -> str:
    """The file's key in FILE_TYPES. A dump has one only if the options have --raw."""
    with open_file(source) as file:
        return identify(file, source.name, source.path, options or ReadOptions())


def members(source: InputFile) -> list[str] | None:
    """The keys of a container's tensors, as they are stored; None if the file is no container."""
    if (kind := split_extension(source.path)[1].lower()) not in CONTAINERS:
        return None
    with open_file(source) as file:
        identify(file, source.name, source.path, ReadOptions())
        module = module_for(kind, source.name)
        with reading(source.name, FILE_TYPES[kind].title, Watch(file, source.path)):
            return module.members(ReadRequest(file, source.name, kind, ReadOptions(), source.path))


def _open_image(request: ReadRequest) -> Source:
    return module_for(request.format, request.name).open_source(request)


def _open_all_pages(request: ReadRequest) -> Source:
    """Open a PNG or JPEG together with those that follow it."""
    if alone := module_for(request.format, request.name).open_if_alone(request):
        return alone
    from imgops.io.formats.concatenated import open_pages

    return open_pages(request, _open_image)


def _open(
    file: BinaryIO, name: str, options: ReadOptions, path: str | None = None, member: str | None = None
) -> Source:
    from imgops.io.formats import file_source
    from imgops.io.formats.sidecars import with_sidecars

    watch = Watch(file, path) if path else None
    kind, picked = identify(file, name, path, options), list[int]()
    module, title = module_for(kind, name), FILE_TYPES[kind].title
    request = ReadRequest(file, name, kind, options, path, member, on_pick=picked.append)
    with reading(name, title, watch):
        source = _open_all_pages(request) if kind in CONCATENATED else module.open_source(request)
    source = file_source.choose_page(with_sidecars(source, request), options)
    return file_source.FileSource(source, file, title, watch, picked[0] if picked else None)


def open_source(source: InputFile, options: ReadOptions) -> Source:
    """Open a file and read its header. No pixel is decoded yet."""
    file = open_file(source)
    try:
        return _open(file, source.name, options, source.path, source.member)
    except BaseException:
        file.close()
        raise


def open_bytes(data: bytes, name: str, options: ReadOptions) -> Source:
    """Like `open_source`, for a file's bytes."""
    return _open(io.BytesIO(data), name, options)


def choose_page(source: Source, options: ReadOptions) -> Source:
    """Apply --page to an array. A file's source has had it applied."""
    from imgops.io.formats import file_source

    return file_source.choose_page(source, options)


def read_header(source: InputFile, options: ReadOptions, *, quickly: bool = False) -> Header:
    """A file's header. Read quickly, a PNG's may lack metadata that follows the pixels, orientation included."""
    if quickly:
        with open_file(source) as file, reading(source.name, "PNG"):
            if identify(file, source.name, source.path, options) == "png":
                header = _import("png.reader").peek(ReadRequest(file, source.name, "png", options, source.path))
                if header:
                    return header
    opened = open_source(source, options)
    opened.close()
    return opened.header


def is_whole(path: str) -> bool:
    """Whether an output of ours seems complete: not empty, not all zeros, and as long as its format says.

    No pixel is decoded. A dump says nothing of its length.
    """
    output = InputFile(path, path)
    try:
        with open_file(output) as file:
            if path.lower().endswith(".bin"):
                return any(piece.strip(b"\0") for piece in iter(lambda: file.read(1 << 16), b""))
            kind = identify(file, path, path, ReadOptions())
            if ending := _ENDINGS.get(kind):
                file.seek(-len(ending), os.SEEK_END)
                return file.read() == ending
        if kind == "fits" and os.path.getsize(path) % _FITS_BLOCK:
            return False
        # An NPY may be one of bfloat16, whose header does not say so.
        raw = RawFormat("bfloat16", None) if kind == "npy" else None
        read_header(output, ReadOptions(raw=raw, max_pixels=sys.maxsize, trusts_size=True))
    except (ImgopsError, OSError):
        return False
    return True


def encoding_memory(extension: str | None, spec: ImageSpec, options: WriteOptions) -> int:
    """About how many bytes it takes to write a result of this form, where that is many times its own size."""
    if extension != "webp":
        return 0
    pixels = prod(spec.shape[:-1]) if spec.is_image else prod(spec.shape)
    return pixels * (_WEBP_LOSSY_BYTES if options.quality else _WEBP_LOSSLESS_BYTES)


def open_encoder(target: WriteRequest) -> Encoder:
    return module_for(target.format, target.name).encoder(target)
