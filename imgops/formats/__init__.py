"""Files in and out. Each format's module is imported only when a file needs it.

A module has `open_source(request)` and, if the format is written, `encoder(target)`.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import BinaryIO

import numpy as np

from imgops.errors import ImgopsError, ReadError, UsageError
from imgops.formats.shared.protocol import Request, Target
from imgops.formats.sidecars import with_sidecars
from imgops.model import Array, Encoder, Pages, Reader, Region, Source
from imgops.spec.filetypes import FILE_TYPES, SIGNATURE_BYTES, recognise
from imgops.spec.header import Header, Input
from imgops.spec.options import Options

_EXTRAS = {"exr": "OpenEXR", "fits": "astropy"}


@cache
def _import(module: str) -> ModuleType:
    return import_module(f"imgops.formats.{module}")


def module_for(kind: str, name: str) -> ModuleType:
    module = FILE_TYPES[kind].module
    try:
        return _import(module)
    except ModuleNotFoundError as error:
        if module not in _EXTRAS or (error.name or "").partition(".")[0] != _EXTRAS[module]:
            raise
        raise UsageError(
            f"{name}: {FILE_TYPES[kind].title} needs the extra '{module}'; "
            f"install imgops[{module}], which adds {_EXTRAS[module]}"
        ) from None


@contextmanager
def _reading(name: str, title: str) -> Iterator[None]:
    """Turn whatever a decoder raises into one message."""
    try:
        yield
    except ImgopsError:
        raise
    except MemoryError:
        raise ReadError(f"{name}: there is not enough memory to decode it; TIFF and NPY are streamed") from None
    except NotImplementedError as error:
        raise ReadError(f"{name}: this kind of {title} cannot be read ({error}); save it another way") from None
    except Exception as error:
        if isinstance(error, OSError) and error.errno not in (None, 22):  # 22 is a seek to a damaged offset
            raise ReadError(f"{name}: cannot be read: {error.strerror}") from None
        cause = " ".join(str(error).split())[:160] or type(error).__name__
        raise ReadError(f"{name}: the {title} file is damaged or cut off ({cause}); get a whole copy") from error


def _open(source: Input) -> tuple[BinaryIO, str]:
    """The open file, and its format."""
    try:
        # Opening a pipe would wait for a writer.
        if not stat.S_ISREG(mode := os.stat(source.path).st_mode):
            raise ReadError(
                f"{source.name}: is {'a folder' if stat.S_ISDIR(mode) else 'no regular file'}, not an image"
            )
        file = open(source.path, "rb")  # noqa: SIM115 - the Source closes it
        start = file.read(SIGNATURE_BYTES)
    except OSError as error:
        raise ReadError(f"{source.name}: cannot be read: {error.strerror}") from None
    if (kind := recognise(start)) in FILE_TYPES:
        file.seek(0)
        return file, kind
    file.close()
    if kind:
        raise ReadError(f"{source.name}: {kind} is not supported; convert it to PNG or TIFF")
    if start.startswith(b"version https://git-lfs"):
        raise ReadError(f"{source.name}: is a Git LFS pointer, not the image; run git lfs pull")
    if not start:
        raise ReadError(f"{source.name}: is empty; get a whole copy")
    known = ", ".join(each.title for each in FILE_TYPES.values())
    raise ReadError(f"{source.name}: is damaged, or no image of a kind that imgops reads ({known})")


def format_of(source: Input) -> str:
    file, kind = _open(source)
    file.close()
    return kind


class _FileSource(Source):
    """A format's source, with its file and with clear errors."""

    def __init__(self, source: Source, file: BinaryIO, title: str) -> None:
        self._source, self._file, self._title = source, file, title
        self.header, self.content = source.header, source.content
        self.reads_like(source)

    def reader(self, threads: int = 1) -> Reader:
        read = self._source.reader(threads)

        def guarded(region: Region) -> Array:
            with _reading(self.header.name, self._title), np.errstate(all="ignore"):
                return read(region)

        return guarded

    def close(self) -> None:
        self._file.close()


def open_source(source: Input, options: Options) -> Source:
    """Open a file and read its header. No pixel is decoded yet."""
    file, kind = _open(source)
    title = FILE_TYPES[kind].title
    try:
        module, request = module_for(kind, source.name), Request(file, source.name, kind, options, source.path)
        with _reading(source.name, title):
            opened: Source = module.open_source(request)
        opened = with_sidecars(opened, request)
        return _FileSource(choose_page(opened, options), file, title)
    except BaseException:
        file.close()
        raise


def choose_page(source: Source, options: Options) -> Source:
    shape = source.header.form.shape
    if "page" not in options or len(shape) != 4 or shape[0] == 1:
        return source
    if options["page"] >= shape[0]:
        raise ReadError(f"{source.header.name}: has no page {options['page']}; use --page 0 to {shape[0] - 1}")
    return Pages(source, options["page"], options["page"] + 1)


def read_header(source: Input, options: Options, *, quickly: bool = False) -> Header:
    """A file's header. Read quickly, a PNG's may lack metadata that follows the pixels, orientation included."""
    if quickly:
        file, kind = _open(source)
        with file, _reading(source.name, "PNG"):
            if kind == "png" and (
                header := _import("png.reader").peek(Request(file, source.name, kind, options, source.path))
            ):
                return header
    opened = open_source(source, options)
    opened.close()
    return opened.header


def open_encoder(target: Target) -> Encoder:
    return module_for(target.format, target.name).encoder(target)
