"""What HEIF, the container of AVIF and HEIC, says of its pictures."""

import io
import struct
from collections.abc import Container, Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from imgops.core.header import Metadata
from imgops.io.formats.shared.boxes import boxes, first_boxes
from imgops.io.formats.shared.colour import code_point_chunks
from imgops.io.formats.shared.samples import orient

Properties = list[tuple[bytes, memoryview]]


class _Item(NamedTuple):
    number: int
    kind: bytes
    hidden: bool


def _meta_boxes(data: bytes) -> dict[bytes, memoryview]:
    return first_boxes(first_boxes(data).get(b"meta", b"")[4:])


def _items(meta: dict[bytes, memoryview]) -> Iterator[_Item]:
    for _, entry in boxes(meta[b"iinf"][8 if meta[b"iinf"][0] else 6 :]):
        number_end = 8 if entry[0] > 2 else 6
        kind = bytes(entry[number_end + 2 : number_end + 6])
        yield _Item(int.from_bytes(entry[4:number_end]), kind, hidden=bool(entry[3] & 1))


def _numbers(packed: memoryview, size: int) -> list[int]:
    return [int.from_bytes(packed[start : start + size]) for start in range(0, len(packed), size)]


def _parts_of_other_items(meta: dict[bytes, memoryview], primary: int) -> set[int]:
    """Return the items that serve another: thumbnails, alpha, depth and gain maps, tiles and alternatives."""
    parts = set[int]()
    if references := meta.get(b"iref"):
        size = 4 if references[0] else 2
        for kind, body in boxes(references[4:]):
            origin, targets = int.from_bytes(body[:size]), _numbers(body[size + 2 :], size)
            if kind in (b"thmb", b"auxl"):
                parts.add(origin)
            elif kind == b"dimg":  # the origin is derived from its targets
                parts.update(targets)
    for kind, body in boxes(meta.get(b"grpl", b"")):
        if kind == b"altr":  # one picture in several encodings, the best first
            alternatives = _numbers(body[12:], 4)
            parts.update(alternatives if primary in alternatives else alternatives[1:])
    return parts


def further_pictures(data: bytes, kinds: Container[bytes]) -> list[int]:
    """Return the items of these kinds that are pictures in their own right, besides the main one."""
    meta = _meta_boxes(data)
    if b"pitm" not in meta or b"iinf" not in meta:
        return []
    primary = int.from_bytes(meta[b"pitm"][4:])
    left_out = {primary} | _parts_of_other_items(meta, primary)
    return [item.number for item in _items(meta) if item.kind in kinds and not (item.hidden or item.number in left_out)]


def with_primary_item(data: bytes, number: int) -> bytes:
    """Return a copy of the file that names this item as its main picture."""
    body = bytes(_meta_boxes(data)[b"pitm"])
    head = (8 + len(body)).to_bytes(4) + b"pitm"
    return data.replace(head + body, head + body[:4] + number.to_bytes(len(body) - 4), 1)


def item_ends(data: bytes, kind: bytes) -> Iterator[int]:
    """Where in the file each item of this kind ends: a picture, or one of its tiles."""
    meta = _meta_boxes(data)
    if b"iinf" not in meta or b"iloc" not in meta:
        raise ValueError("it has no pixels")
    wanted = {item.number for item in _items(meta) if item.kind == kind}
    places = io.BytesIO(meta[b"iloc"])

    def take(size: int) -> int:
        if len(field := places.read(size)) < size:
            raise ValueError("its list of items is broken off")
        return int.from_bytes(field)

    version = take(4) >> 24
    (offset_size, length_size), (base_size, index_size) = divmod(take(1), 16), divmod(take(1), 16)
    number_size = 4 if version > 1 else 2
    for _ in range(take(number_size)):
        item, elsewhere, _, base = take(number_size), take(2 if version else 0) & 15, take(2), take(base_size)
        for _ in range(take(2)):
            _, offset, length = take(index_size if version else 0), take(offset_size), take(length_size)
            if item in wanted and not elsewhere:
                yield base + offset + length if length else len(data)


def all_properties(data: bytes) -> Properties:
    """Return the properties of all items, tiles and alpha planes included."""
    container = first_boxes(_meta_boxes(data).get(b"iprp", b""))
    return list(boxes(container.get(b"ipco", b"")))


def primary_properties(data: bytes) -> Properties:
    """The main picture's properties, in the order in which they apply. It is an error if the file is cut."""
    meta = _meta_boxes(data)
    if b"pitm" not in meta or b"iprp" not in meta:
        return []
    primary, container = int.from_bytes(meta[b"pitm"][4:]), first_boxes(meta[b"iprp"])
    every, links = all_properties(data), container[b"ipma"]
    item_size, index_size = 4 if links[0] else 2, 1 + (links[3] & 1)
    position = 8
    while position < len(links):
        item, count = int.from_bytes(links[position : position + item_size]), links[position + item_size]
        start = position + item_size + 1
        position = start + count * index_size
        if item == primary:
            stored = struct.unpack_from(f">{count}{' BH'[index_size]}", links, start)
            indices = [each % (1 << 8 * index_size - 1) for each in stored]  # less the bit for "essential"
            return [every[index - 1] for index in indices if index]
    return []


def with_colour(metadata: Metadata, properties: Properties) -> Metadata:
    """The metadata with the colour space of the code points, unless it has a profile, which outranks them."""
    for kind, body in properties:
        if kind == b"colr" and bytes(body[:4]) == b"nclx" and not metadata.icc:
            return metadata._replace(png_colour=code_point_chunks(*struct.unpack_from(">HH", body, 4)))
    return metadata


def orientation(properties: Properties) -> int:
    """The EXIF orientation that does what the rotations and mirrorings do."""
    turned = probe = np.arange(4).reshape(1, 2, 2, 1)
    for kind, body in properties:
        if kind == b"irot":
            turned = np.rot90(turned, body[0] & 3, axes=(1, 2))
        elif kind == b"imir":
            turned = np.flip(turned, 1 + (body[0] & 1))
    return next(each for each in range(1, 9) if np.array_equal(orient(probe, each), turned))


def clean_aperture(properties: Properties, rows: int, columns: int) -> tuple[slice, slice]:
    """The rows and columns that are the picture. The rest is the codec's padding."""
    body = dict(properties).get(b"clap")
    if body is None:
        return slice(0, rows), slice(0, columns)
    terms = struct.unpack_from(">IIIIiIiI", body)
    width, height, right, down = map(Fraction, terms[::2], terms[1::2])

    def centred(size: Fraction, shift: Fraction, stored: int) -> slice:
        start = shift + (stored - size) / 2
        if start % 1 or size % 1 or not 0 <= start < start + size <= stored:
            raise NotImplementedError("its clean aperture is not a rectangle of its pixels")
        return slice(int(start), int(start + size))

    return centred(height, down, rows), centred(width, right, columns)
