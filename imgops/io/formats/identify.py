"""Identifies a file's format by its signature (its first bytes), or by its extension if it has no reliable signature.

A dump, whose key is "bin", is a file of samples without any header. It is recognised only under --raw.

This module must load without numpy.
"""

import os
import re
import stat
from typing import BinaryIO

from imgops.core.filetypes import (
    CONCATENATED,
    DUMP_EXTENSIONS,
    FILE_TYPES,
    SIGNATURE_BYTES,
    format_from_signature,
    split_extension,
)
from imgops.core.inputs import InputFile
from imgops.core.options import ReadOptions
from imgops.errors import ReadError

GZIP_SIGNATURE = b"\x1f\x8b\x08"
_LONG_START_BYTES = 8192  # enough for gzip's file name, its code tables and the first samples
_MULTIPART_HEADERS = rb"\s*--(?:[ -~]+\r?\n)+\r?\n"  # a boundary, lines such as Content-Type, and an empty line
_KNOWN_BY_EXTENSION = ("npz", "safetensors", "pb")  # each is also its format's key


def open_file(input_file: InputFile) -> BinaryIO:
    """Open an input for reading. Raise a ReadError if that fails, or if it is not a regular file."""
    try:
        mode = os.stat(input_file.path).st_mode
        if not stat.S_ISREG(mode):  # opening a pipe would wait for a writer
            what = "a folder" if stat.S_ISDIR(mode) else "a pipe or a device"
            raise ReadError(f"{input_file.name}: is {what}, not an image")
        return open(input_file.path, "rb")
    except OSError as error:
        raise ReadError(f"{input_file.name}: cannot be read: {error.strerror}") from None


def identify_format(file: BinaryIO, name: str, path: str | None, options: ReadOptions) -> str:
    """Return the key in FILE_TYPES of an open file's format, or raise a ReadError that says why it cannot be read."""
    extension = split_extension(path or name)[1].lower()
    if options.raw and extension in DUMP_EXTENSIONS:
        return "bin"

    start = _read_start(file, name, SIGNATURE_BYTES)
    if start.startswith(b"version https://git-lfs"):
        raise ReadError(f"{name}: is a Git LFS pointer, not the image; run git lfs pull")
    if not start:
        raise empty_file_error(name)
    if extension in _KNOWN_BY_EXTENSION:
        return extension
    format_key = format_from_signature(start)
    if format_key in FILE_TYPES:
        return format_key

    start = _read_start(file, name, _LONG_START_BYTES)
    if not format_key:  # otherwise it has the signature of a format that imgops refuses
        if format_from_signature(gunzip_start(start)) == "fits":
            return "fits"
        if frame_format := _multipart_frame_format(start):
            return frame_format
        has_extension = bool(os.path.splitext(path or name)[1])
        if options.raw and not has_extension:  # as on standard input
            return "bin"
    raise ReadError(f"{name}: {_explain_unreadable(name, extension, start)}")


def empty_file_error(name: str) -> ReadError:
    """Return the error for an input that has no bytes."""
    advice = "check the command that writes to standard input" if name == "-" else "get a whole copy"
    return ReadError(f"{name}: is empty; {advice}")


def _read_start(file: BinaryIO, name: str, count: int) -> bytes:
    """Return the first bytes of a file that is at its start, and rewind it."""
    try:
        start = file.read(count)
        file.seek(0)
    except OSError as error:
        raise ReadError(f"{name}: cannot be read: {error.strerror}") from None
    return start


def gunzip_start(start: bytes) -> bytes:
    """Decompress the first bytes of a gzipped file. Return no bytes for any other file."""
    if not start.startswith(GZIP_SIGNATURE):
        return b""
    import zlib

    try:
        return zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(start, _LONG_START_BYTES)  # 16 expects gzip's header
    except zlib.error:
        return b""


def _multipart_frame_format(start: bytes) -> str | None:
    """Return the format of the frames if the file is a network camera's MIME multipart stream of PNGs or JPEGs."""
    headers = re.match(_MULTIPART_HEADERS, start)
    format_key = format_from_signature(start[headers.end() :]) if headers else None
    return format_key if format_key in CONCATENATED else None


def _explain_unreadable(name: str, extension: str, start: bytes) -> str:
    """Return a message that says what a file in no readable format is, and what to do about it."""
    from imgops.io.formats.unreadable import describe_unreadable, fill_in_file_name, looks_like_text

    unzipped = gunzip_start(start)
    zipped_format = format_from_signature(unzipped)
    if zipped_format in FILE_TYPES:
        # Given a name in place of a stream, gunzip would refuse any that does not end in .gz.
        command = fill_in_file_name("gunzip < {file} > {file}." + zipped_format, name)
        return f"is a gzipped {FILE_TYPES[zipped_format].title} file; unpack it with: {command}"
    if unreadable := describe_unreadable(name, unzipped or start):
        # A dump's first samples may look like a short signature.
        if_dump = " (if this is raw samples without a header, give --raw)" if extension in DUMP_EXTENSIONS else ""
        return f"{unreadable.title} is not supported{if_dump}; {unreadable.advice}"
    if extension in DUMP_EXTENSIONS:
        return "has no header that gives its type; give its type and shape with --raw, as in --raw int8:1x3x224x224"

    titles = ", ".join(file_type.title for key, file_type in FILE_TYPES.items() if key != "bin")
    if looks_like_text(start):
        return f"is text, not an image in a format that imgops reads ({titles})"
    for file_type in FILE_TYPES.values():
        if extension in file_type.extensions:
            return f"does not start as a {file_type.title} file does, so it is damaged or misnamed; get a whole copy"
    return f"is not in a format that imgops reads ({titles}); convert it to PNG or TIFF with another program"
