"""Which format a file has. Its content decides, but for the formats that have no signature."""

import os
import stat
from typing import BinaryIO

from imgops.errors import ReadError
from imgops.spec.filetypes import DUMP_EXTENSIONS, FILE_TYPES, SIGNATURE_BYTES, recognise, split_extension
from imgops.spec.header import Input
from imgops.spec.options import Options

GZIP_SIGNATURE = b"\x1f\x8b\x08"
_GZIP_START_BYTES = 8192  # enough for a file name, the code tables and the first samples
_KNOWN_BY_NAME = ("npz", "safetensors", "pb")


def open_file(source: Input) -> BinaryIO:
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


def _is_gzipped_fits(start: bytes) -> bool:
    import zlib

    try:
        return recognise(zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(start, SIGNATURE_BYTES)) == "fits"
    except zlib.error:
        return False


def identify(file: BinaryIO, name: str, path: str | None, options: Options) -> str:
    """The file's key in FILE_TYPES, or the reason why it has none."""
    extension = split_extension(path or name)[1].lower()
    if "raw" in options and extension in DUMP_EXTENSIONS:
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
    if kind:
        raise ReadError(f"{name}: {kind} is not supported; convert it to PNG or TIFF")
    if start.startswith(GZIP_SIGNATURE) and _is_gzipped_fits(_start(file, name, _GZIP_START_BYTES)):
        return "fits"
    if "raw" in options and not os.path.splitext(path or name)[1]:  # as on standard input
        return "bin"
    if extension in DUMP_EXTENSIONS:
        raise ReadError(
            f"{name}: has no header that gives its type; read it as a dump with --raw, as in --raw int8:1x3x224x224"
        )
    known = ", ".join(each.title for key, each in FILE_TYPES.items() if key != "bin")
    raise ReadError(f"{name}: is damaged, or no image of a kind that imgops reads ({known})")
