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

from imgops.errors import ImgopsError, UsageError
from imgops.formats.identify import identify, open_file
from imgops.formats.shared.guard import Watch, reading
from imgops.formats.shared.request import Request
from imgops.spec.filetypes import CONCATENATED, CONTAINERS, FILE_TYPES, split_extension
from imgops.spec.header import Form, Header, Input
from imgops.spec.options import Options
from imgops.spec.values import Dump

if TYPE_CHECKING:
    from imgops.formats.shared.protocol import Target
    from imgops.model import Encoder, Source

# The readers of these take a file that lacks its last bytes, or find the lack only in decoding.
_ENDINGS = {"png": b"IEND\xaeB`\x82", "jpg": b"\xff\xd9"}
_FITS_BLOCK = 2880
_WEBP_LOSSLESS_BYTES, _WEBP_LOSSY_BYTES = 56, 18  # that libwebp and Pillow take for each pixel, at worst


@cache
def _import(module: str) -> ModuleType:
    return import_module(f"imgops.formats.{module}")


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


def format_of(source: Input, options: Options | None = None) -> str:
    """The file's key in FILE_TYPES. A dump has one only if the options have --raw."""
    with open_file(source) as file:
        return identify(file, source.name, source.path, options or Options())


def members(source: Input) -> list[str] | None:
    """The keys of a container's tensors, as they are stored; None if the file is no container."""
    if (kind := split_extension(source.path)[1].lower()) not in CONTAINERS:
        return None
    with open_file(source) as file:
        identify(file, source.name, source.path, Options())
        module = module_for(kind, source.name)
        with reading(source.name, FILE_TYPES[kind].title, Watch(file, source.path)):
            return module.members(Request(file, source.name, kind, Options(), source.path))


def _open_image(request: Request) -> Source:
    return module_for(request.format, request.name).open_source(request)


def _open_all_pages(request: Request) -> Source:
    """Open a PNG or JPEG together with those that follow it."""
    if alone := module_for(request.format, request.name).open_if_alone(request):
        return alone
    from imgops.formats.concatenated import open_pages

    return open_pages(request, _open_image)


def _open(file: BinaryIO, name: str, options: Options, path: str | None = None, member: str | None = None) -> Source:
    from imgops.formats import file_source
    from imgops.formats.sidecars import with_sidecars

    watch = Watch(file, path) if path else None
    kind, picked = identify(file, name, path, options), list[int]()
    module, title = module_for(kind, name), FILE_TYPES[kind].title
    request = Request(file, name, kind, options, path, member, on_pick=picked.append)
    with reading(name, title, watch):
        source = _open_all_pages(request) if kind in CONCATENATED else module.open_source(request)
    source = file_source.choose_page(with_sidecars(source, request), options)
    return file_source.FileSource(source, file, title, watch, picked[0] if picked else None)


def open_source(source: Input, options: Options) -> Source:
    """Open a file and read its header. No pixel is decoded yet."""
    file = open_file(source)
    try:
        return _open(file, source.name, options, source.path, source.member)
    except BaseException:
        file.close()
        raise


def open_bytes(data: bytes, name: str, options: Options) -> Source:
    """Like `open_source`, for a file's bytes."""
    return _open(io.BytesIO(data), name, options)


def choose_page(source: Source, options: Options) -> Source:
    """Apply --page to an array. A file's source has had it applied."""
    from imgops.formats import file_source

    return file_source.choose_page(source, options)


def read_header(source: Input, options: Options, *, quickly: bool = False) -> Header:
    """A file's header. Read quickly, a PNG's may lack metadata that follows the pixels, orientation included."""
    if quickly:
        with open_file(source) as file, reading(source.name, "PNG"):
            if identify(file, source.name, source.path, options) == "png":
                header = _import("png.reader").peek(Request(file, source.name, "png", options, source.path))
                if header:
                    return header
    opened = open_source(source, options)
    opened.close()
    return opened.header


def is_whole(path: str) -> bool:
    """Whether an output of ours seems complete: not empty, not all zeros, and as long as its format says.

    No pixel is decoded. A dump says nothing of its length.
    """
    output = Input(path, path)
    try:
        with open_file(output) as file:
            if path.lower().endswith(".bin"):
                return any(piece.strip(b"\0") for piece in iter(lambda: file.read(1 << 16), b""))
            kind = identify(file, path, path, Options())
            if ending := _ENDINGS.get(kind):
                file.seek(-len(ending), os.SEEK_END)
                return file.read() == ending
        if kind == "fits" and os.path.getsize(path) % _FITS_BLOCK:
            return False
        options = Options(max_pixels=sys.maxsize)
        if kind == "npy":  # it may be one of bfloat16, whose header does not say so
            options["raw"] = (Dump("bfloat16", None),)
        read_header(output, options)
    except (ImgopsError, OSError):
        return False
    return True


def encoding_memory(extension: str | None, form: Form, options: Options) -> int:
    """About how many bytes it takes to write a result of this form, where that is many times its own size."""
    if extension != "webp":
        return 0
    pixels = prod(form.shape[:-1]) if form.picture else prod(form.shape)
    return pixels * (_WEBP_LOSSY_BYTES if "quality" in options else _WEBP_LOSSLESS_BYTES)


def open_encoder(target: Target) -> Encoder:
    return module_for(target.format, target.name).encoder(target)
