"""EXIF blocks, read and written as raw tags. Pillow decodes their text, and writes back "??" for what is not ASCII."""

import io
import struct
from collections.abc import Collection
from typing import BinaryIO, NamedTuple

PREFIX = b"Exif\0\0"  # before a block in a JPEG
ORIENTATION, CAMERA, GPS, INTEROPERABILITY = 274, 34665, 34853, 40965
# Make, model, date, artist and copyright. In a TIFF the other tags, the description too, speak of the file itself.
DESCRIPTIVE = {271, 272, 306, 315, 33432}
SHORT, LONG, RATIONAL = 3, 4, 5
# For each type of value: struct's letter, and how many of those make one value.
_TYPES = {1: "B", 2: "B", 3: "H", 4: "I", 5: "II", 6: "b", 7: "B", 8: "h", 9: "i", 10: "ii", 11: "f", 12: "d"}
_TYPES |= {13: "I", 16: "Q", 18: "Q", 129: "B"}
_MOST_TAGS, _MOST_BYTES = 4096, 16 << 20  # in one directory


class Tag(NamedTuple):
    type: int
    count: int  # type: ignore[assignment]
    data: bytes  # little-endian

    @classmethod
    def of(cls, kind: int, *numbers: int) -> "Tag":
        letters = _TYPES[kind]
        return cls(kind, len(numbers) // len(letters), struct.pack(f"<{len(numbers)}{letters[0]}", *numbers))

    def number(self) -> float | None:
        """The first value, if there is one."""
        if not self.count:
            return None
        top, bottom, *_ = *struct.unpack_from("<" + _TYPES[self.type], self.data), 1
        return top / bottom if bottom else None


Directory = dict[int, Tag]


class Exif(NamedTuple):
    main: Directory
    camera: Directory
    gps: Directory
    interoperability: Directory
    order: str = "<"  # of the bytes in the block, as struct writes it


def _in_order(data: bytes, kind: int, order: str) -> bytes:
    """Little-endian values in this byte order, or the other way round."""
    size = struct.calcsize("<" + _TYPES[kind][0])
    if order == "<" or size == 1:
        return data
    return b"".join(data[start : start + size][::-1] for start in range(0, len(data), size))


def _read_directory(file: BinaryIO, offset: int, order: str, big: bool, only: Collection[int] = ()) -> Directory:
    """The tags that can be read. Cameras write much broken EXIF, which is no reason to refuse their pixels."""
    entry, endian = struct.Struct(order + ("HHQ8s" if big else "HHI4s")), "little" if order == "<" else "big"
    end, room, tags = file.seek(0, 2), _MOST_BYTES, Directory()
    if not 0 < offset < end:
        return tags
    file.seek(offset)
    count = min(int.from_bytes(file.read(8 if big else 2), endian), _MOST_TAGS)  # type: ignore[arg-type]
    entries = file.read(count * entry.size)
    for code, kind, count, data in entry.iter_unpack(entries[: len(entries) // entry.size * entry.size]):
        if kind not in _TYPES or (only and code not in only):
            continue
        size = count * struct.calcsize("<" + _TYPES[kind])
        if size > len(data):
            start = int.from_bytes(data, endian)  # type: ignore[arg-type]
            if start + size > end or size > room:
                continue
            file.seek(start)
            data, room = file.read(size), room - size
        tags.setdefault(code, Tag(kind, count, _in_order(data[:size], kind, order)))
    return tags


def _read(file: BinaryIO, offset: int, order: str, big: bool, only: Collection[int] = ()) -> Exif:
    def follow(parent: Directory, pointer: int) -> Directory:
        start = parent.pop(pointer, None)
        return _read_directory(file, int.from_bytes(start.data[:8], "little"), order, big) if start else {}

    main = _read_directory(file, offset, order, big, only)
    camera = follow(main, CAMERA)
    return Exif(main, camera, follow(main, GPS), follow(camera, INTEROPERABILITY), order)


def read(block: bytes) -> Exif:
    """A block's tags, less the thumbnail's and those that point to directories."""
    while block.startswith(PREFIX[:5]):  # some programs write it twice
        block = block[len(PREFIX) :]
    if len(block) < 8 or block[:2] not in (b"II", b"MM"):
        return Exif({}, {}, {}, {})
    order = "<" if block[:2] == b"II" else ">"
    return _read(io.BytesIO(block), struct.unpack_from(order + "I", block, 4)[0], order, big=False)


def from_tiff(file: BinaryIO, offset: int, little_endian: bool, bigtiff: bool) -> bytes | None:
    """The camera's tags in the TIFF page at this offset, as a block."""
    exif = _read(file, offset, "<" if little_endian else ">", bigtiff, {*DESCRIPTIVE, CAMERA, GPS})
    return to_block(exif) if exif.main or exif.camera or exif.gps else None


def directory_bytes(tags: Directory, offset: int, order: str = "<", big: bool = False) -> bytes:
    """A directory and its long values, to be written at this even offset of a block, a TIFF or a BigTIFF."""
    word, room = ("Q", 8) if big else ("I", 4)
    entries, values = [struct.pack(order + ("Q" if big else "H"), len(tags))], bytearray()
    values_start = offset + len(entries[0]) + len(tags) * (4 + 2 * room) + room
    for code, tag in sorted(tags.items()):
        data = _in_order(tag.data, tag.type, order)
        if len(data) > room:
            place = struct.pack(order + word, values_start + len(values))
            values += data + bytes(len(data) % 2)
            data = place
        entries.append(struct.pack(f"{order}HH{word}{room}s", code, tag.type, tag.count, data))
    return b"".join([*entries, bytes(room), values])


def to_block(exif: Exif) -> bytes:
    """The tags as a block, with its prefix."""
    main, camera = dict(exif.main), dict(exif.camera)
    links = [(camera, INTEROPERABILITY, exif.interoperability), (main, CAMERA, camera), (main, GPS, exif.gps)]
    for parent, pointer, child in links:  # a pointer's room is needed before its value is known
        if child:
            parent[pointer] = Tag.of(LONG, 0)
    start, children = 8 + len(directory_bytes(main, 8)), b""
    for parent, pointer, child in links:
        if child:
            parent[pointer] = Tag.of(LONG, start + len(children))
            children += directory_bytes(child, start + len(children), exif.order)
    head = b"II*\0\x08\0\0\0" if exif.order == "<" else b"MM\0*\0\0\0\x08"
    return PREFIX + head + directory_bytes(main, 8, exif.order) + children
