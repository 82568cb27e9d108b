"""Parses and builds EXIF blocks, keeping each tag's type and bytes exactly as they are.

A block is a small TIFF file without pixels. It has a main directory (IFD) of tags, some of which point to other
directories. `exif_xmp.py` decides which tags an output keeps.

Pillow's `Image.Exif` is not used, because it does not write back what it read. It turns text that is not ASCII into
"??". Passing such text as latin-1 bytes cures that for the tags that Pillow knows, but it still drops tags of the UTF-8
type, guesses a new type for tags that it does not know, and reduces fractions. Importing it would also slow down every
command that reads a PNG or JPEG with EXIF.
"""

import io
import os
import struct
from collections.abc import Collection
from typing import BinaryIO, Literal, NamedTuple

PREFIX = b"Exif\0\0"  # comes before a block in a JPEG

ORIENTATION = 274
EXIF_POINTER, GPS_POINTER, INTEROPERABILITY_POINTER = 34665, 34853, 40965  # the tags that point to directories
# Make, model, date, artist and copyright: the only tags of a TIFF's main directory that are taken as EXIF.
DESCRIPTIVE_TAGS = {271, 272, 306, 315, 33432}

SHORT, LONG, RATIONAL = 3, 4, 5
# For each TIFF type, the format of one value for `struct`. A fraction is two integers, and text is bytes.
_VALUE_FORMATS = {
    1: "B", 2: "B", 3: "H", 4: "I", 5: "II", 6: "b", 7: "B", 8: "h", 9: "i", 10: "ii", 11: "f", 12: "d",
    13: "I", 16: "Q", 18: "Q", 129: "B",
}  # fmt: skip
_HEADER_BYTES = 8  # the byte order, the number 42, and the offset of the main directory
_MAX_TAGS, _MAX_VALUE_BYTES = 4096, 16 << 20  # limits on what is read from one directory


class ExifTag(NamedTuple):
    """The value of one tag, undecoded."""

    type: int  # a TIFF type, such as SHORT
    count: int  # type: ignore[assignment]  # the number of values
    data: bytes  # little-endian

    @classmethod
    def from_numbers(cls, tag_type: int, *numbers: int) -> "ExifTag":
        """Build a tag of this type. A fraction takes two numbers: its numerator and its denominator."""
        value_format = _VALUE_FORMATS[tag_type]
        count = len(numbers) // len(value_format)
        return cls(tag_type, count, struct.pack(f"<{len(numbers)}{value_format[0]}", *numbers))

    def first_number(self) -> float | None:
        """Return the first value. Return None if there is none, or if it is a fraction with the denominator 0."""
        if not self.count:
            return None
        terms = struct.unpack_from("<" + _VALUE_FORMATS[self.type], self.data)
        denominator = terms[1] if len(terms) == 2 else 1
        return terms[0] / denominator if denominator else None


ExifDirectory = dict[int, ExifTag]  # by tag number


class Exif(NamedTuple):
    """The directories of an EXIF block, without the tags that point to them."""

    main: ExifDirectory
    camera: ExifDirectory  # the "Exif IFD", which has the exposure, the lens and so on
    gps: ExifDirectory
    interoperability: ExifDirectory
    order: str = "<"  # the block's byte order: "<" or ">", as in `struct`


def parse_block(block: bytes) -> Exif:
    """Return the tags of a block, with or without its prefix, except the thumbnail's. An invalid block has none."""
    while block.startswith(PREFIX[:5]):  # some programs write the prefix twice
        block = block[len(PREFIX) :]
    if len(block) < _HEADER_BYTES or block[:2] not in (b"II", b"MM"):
        return Exif({}, {}, {}, {})
    order = "<" if block[:2] == b"II" else ">"
    [main_offset] = struct.unpack_from(order + "I", block, 4)
    return _read_directories(io.BytesIO(block), main_offset, order, bigtiff=False)


def read_block_from_tiff(file: BinaryIO, offset: int, little_endian: bool, bigtiff: bool) -> bytes | None:
    """Return the descriptive, camera and GPS tags of the TIFF page at this offset as a block, if it has any."""
    wanted = {*DESCRIPTIVE_TAGS, EXIF_POINTER, GPS_POINTER}
    exif = _read_directories(file, offset, "<" if little_endian else ">", bigtiff, wanted)
    return pack_block(exif) if exif.main or exif.camera or exif.gps else None


def _read_directories(file: BinaryIO, offset: int, order: str, bigtiff: bool, wanted: Collection[int] = ()) -> Exif:
    """Read the main directory at this offset (only its `wanted` tags, if any are named), and those it points to."""

    def follow_pointer(parent: ExifDirectory, code: int) -> ExifDirectory:
        pointer = parent.pop(code, None)
        return _read_directory(file, int.from_bytes(pointer.data[:8], "little"), order, bigtiff) if pointer else {}

    main = _read_directory(file, offset, order, bigtiff, wanted)
    camera = follow_pointer(main, EXIF_POINTER)
    gps = follow_pointer(main, GPS_POINTER)
    interoperability = follow_pointer(camera, INTEROPERABILITY_POINTER)
    return Exif(main, camera, gps, interoperability, order)


def _read_directory(
    file: BinaryIO, offset: int, order: str, bigtiff: bool, wanted: Collection[int] = ()
) -> ExifDirectory:
    """Read the tags of one directory, or only the `wanted` ones if any are named.

    Broken tags are skipped. Cameras write much broken EXIF, which is no reason to refuse their pixels.
    """
    tags = ExifDirectory()
    file_size = file.seek(0, os.SEEK_END)
    if not 0 < offset < file_size:
        return tags

    entry = struct.Struct(order + ("HHQ8s" if bigtiff else "HHI4s"))  # code, type, count, and the value or its offset
    byteorder: Literal["little", "big"] = "little" if order == "<" else "big"
    file.seek(offset)
    entry_count = min(int.from_bytes(file.read(8 if bigtiff else 2), byteorder), _MAX_TAGS)
    entries = file.read(entry_count * entry.size)
    whole_entries = entries[: len(entries) // entry.size * entry.size]

    bytes_left = _MAX_VALUE_BYTES
    for code, tag_type, count, data in entry.iter_unpack(whole_entries):
        if tag_type not in _VALUE_FORMATS or (wanted and code not in wanted):
            continue
        size = count * struct.calcsize("<" + _VALUE_FORMATS[tag_type])
        if size > len(data):  # the value does not fit into the entry, which has its offset instead
            value_offset = int.from_bytes(data, byteorder)
            if value_offset + size > file_size or size > bytes_left:
                continue
            file.seek(value_offset)
            data = file.read(size)
            bytes_left -= size
        tags.setdefault(code, ExifTag(tag_type, count, _convert_byte_order(data[:size], tag_type, order)))
    return tags


def _convert_byte_order(data: bytes, tag_type: int, order: str) -> bytes:
    """Convert values of this type from little-endian to the byte order `order`, or back, which is the same."""
    size = struct.calcsize("<" + _VALUE_FORMATS[tag_type][0])
    if order == "<" or size == 1:
        return data
    return b"".join(data[start : start + size][::-1] for start in range(0, len(data), size))


def pack_directory(tags: ExifDirectory, offset: int, order: str = "<", bigtiff: bool = False) -> bytes:
    """Return a directory, followed by the values too long for its entries, to be written at this even file offset."""
    offset_format, offset_bytes = ("Q", 8) if bigtiff else ("I", 4)
    entry_format = f"{order}HH{offset_format}{offset_bytes}s"  # code, type, count, and the value or its offset
    entry_count = struct.pack(order + ("Q" if bigtiff else "H"), len(tags))
    no_next_directory = bytes(offset_bytes)
    values_offset = offset + len(entry_count) + len(tags) * struct.calcsize(entry_format) + len(no_next_directory)

    entries = []
    long_values = bytearray()
    for code, tag in sorted(tags.items()):
        field = data = _convert_byte_order(tag.data, tag.type, order)
        if len(data) > offset_bytes:
            field = struct.pack(order + offset_format, values_offset + len(long_values))
            long_values += data + bytes(len(data) % 2)  # each value starts at an even offset
        entries.append(struct.pack(entry_format, code, tag.type, tag.count, field))
    return b"".join([entry_count, *entries, no_next_directory, long_values])


def pack_block(exif: Exif) -> bytes:
    """Return the tags as a block, with its prefix."""
    main = dict(exif.main)
    camera = dict(exif.camera)
    links = [
        (camera, INTEROPERABILITY_POINTER, exif.interoperability),
        (main, EXIF_POINTER, camera),
        (main, GPS_POINTER, exif.gps),
    ]

    # The other directories follow the main one, whose size includes its pointers. So add placeholder pointers first.
    for parent, pointer, child in links:
        if child:
            parent[pointer] = ExifTag.from_numbers(LONG, 0)
    children_offset = _HEADER_BYTES + len(pack_directory(main, _HEADER_BYTES))

    children = b""
    for parent, pointer, child in links:
        if child:
            child_offset = children_offset + len(children)
            parent[pointer] = ExifTag.from_numbers(LONG, child_offset)
            children += pack_directory(child, child_offset, exif.order)

    header = b"II*\0\x08\0\0\0" if exif.order == "<" else b"MM\0*\0\0\0\x08"
    return PREFIX + header + pack_directory(main, _HEADER_BYTES, exif.order) + children
