"""Which format a file has. Its content decides, but for the formats that have no signature."""

import os
import re
import stat
from typing import BinaryIO

from imgops.core.filetypes import CONCATENATED, DUMP_EXTENSIONS, FILE_TYPES, SIGNATURE_BYTES, recognise, split_extension
from imgops.core.inputs import InputFile
from imgops.core.options import ReadOptions
from imgops.errors import ReadError

GZIP_SIGNATURE = b"\x1f\x8b\x08"
_LONG_START_BYTES = 8192  # enough for gzip's file name, its code tables and the first samples
_MULTIPART_HEADERS = rb"\s*--(?:[ -~]+\r?\n)+\r?\n"  # a boundary, lines such as Content-Type, and an empty line
_KNOWN_BY_NAME = ("npz", "safetensors", "pb")


def open_file(source: InputFile) -> BinaryIO:
    try:
        mode = os.stat(source.path).st_mode
        if not stat.S_ISREG(mode):  # opening a pipe would wait for a writer
            what = "a folder" if stat.S_ISDIR(mode) else "no regular file"
            raise ReadError(f"{source.name}: is {what}, not an image")
        return open(source.path, "rb")
    except OSError as error:
        raise ReadError(f"{source.name}: cannot be read: {error.strerror}") from None


def _start(file: BinaryIO, name: str, count: int) -> bytes:
    try:
        start = file.read(count)
        file.seek(0)
    except OSError as error:
        raise ReadError(f"{name}: cannot be read: {error.strerror}") from None
    return start


def gunzipped(start: bytes) -> bytes:
    """Inflate the first bytes of a gzipped file. Any other file gives none."""
    if not start.startswith(GZIP_SIGNATURE):
        return b""
    import zlib

    try:
        return zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(start, _LONG_START_BYTES)
    except zlib.error:
        return b""


def _format_of_first_part(start: bytes) -> str | None:
    """Return the format of a multipart stream's frames, as network cameras send them, if the file is one."""
    headers = re.match(_MULTIPART_HEADERS, start)
    kind = recognise(start[headers.end() :]) if headers else None
    return kind if kind in CONCATENATED else None


def _why_unreadable(name: str, extension: str, start: bytes) -> str:
    """Say what a file is that has no signature of a format that imgops reads, and what to do about it."""
    from imgops.io.formats.unreadable import describe_unreadable, looks_like_text

    unzipped = gunzipped(start)
    if (kind := recognise(unzipped)) in FILE_TYPES:
        return f"is a gzipped {FILE_TYPES[kind].title} file; unpack it with gunzip"
    if described := describe_unreadable(name, unzipped or start):
        # A dump's first samples may look like a short signature.
        if_dump = " (if this is a dump, give --raw)" if extension in DUMP_EXTENSIONS else ""
        return f"{described.title} is not supported{if_dump}; {described.advice}"
    if extension in DUMP_EXTENSIONS:
        return "has no header that gives its type; read it as a dump with --raw, as in --raw int8:1x3x224x224"
    known = ", ".join(each.title for key, each in FILE_TYPES.items() if key != "bin")
    if looks_like_text(start):
        return f"is text, and no image of a kind that imgops reads ({known})"
    if named_as := next((each.title for each in FILE_TYPES.values() if extension in each.extensions), None):
        return f"does not start as a {named_as} file does, so it is damaged or misnamed; get a whole copy"
    return f"is no image of a kind that imgops reads ({known}); convert it to PNG or TIFF"


def identify(file: BinaryIO, name: str, path: str | None, options: ReadOptions) -> str:
    """The file's key in FILE_TYPES, or the reason why it has none."""
    extension = split_extension(path or name)[1].lower()
    if options.raw and extension in DUMP_EXTENSIONS:
        return "bin"
    start = _start(file, name, SIGNATURE_BYTES)
    if start.startswith(b"version https://git-lfs"):
        raise ReadError(f"{name}: is a Git LFS pointer, not the image; run git lfs pull")
    if not start:
        raise ReadError(f"{name}: is empty; get a whole copy")
    if extension in _KNOWN_BY_NAME:
        return extension
    if (kind := recognise(start)) in FILE_TYPES:
        return kind
    start = _start(file, name, _LONG_START_BYTES)
    if not kind:
        if recognise(gunzipped(start)) == "fits":
            return "fits"
        if of_first_part := _format_of_first_part(start):
            return of_first_part
        if options.raw and not os.path.splitext(path or name)[1]:  # as on standard input
            return "bin"
    raise ReadError(f"{name}: {_why_unreadable(name, extension, start)}")
