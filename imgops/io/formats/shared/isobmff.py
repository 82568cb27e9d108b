"""Parses the boxes of the ISO base media file format, and the HEIF items that are built on them.

AVIF, HEIC, JPEG 2000 and JPEG XL files are made of nested boxes, each with a size, a type of four letters, and a body.
Many bodies start with a byte for their version and three for flags. A `moov` box holds a video or an animation.

AVIF and HEIC are also HEIF (High Efficiency Image File) files. Their `meta` box describes items, which are images,
tiles, alpha planes and so on: `iinf` lists them, `pitm` names the primary image (the one to show), `iloc` says where
their bytes are, `iref` and `grpl` relate them to each other, and `iprp` has their properties, such as colour space and
rotation. Inside `iprp`, `ipco` holds the properties and `ipma` says which item has which.
"""

import io
import struct
from collections.abc import Container, Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from imgops.core.header import Metadata
from imgops.io.formats.shared.samples import apply_orientation
from imgops.io.metadata.colour_space import chunks_from_code_points

ItemProperties = list[tuple[bytes, memoryview]]  # each property's box type and body

_BOX_HEADER_BYTES = 8  # the size and the type
_VERSION_AND_FLAGS_BYTES = 4


def _walk_boxes(data: bytes | memoryview) -> Iterator[tuple[bytes, memoryview, int]]:
    """Yield each box's type, body and end offset. Raise ValueError if one is cut off.

    The walk stops at bytes that have no printable type, such as padding or data that a phone has appended.
    """
    rest = memoryview(data)
    while len(rest) >= _BOX_HEADER_BYTES:
        box_type = bytes(rest[4:8])
        if not (box_type.isascii() and box_type.decode().isprintable()):
            return
        size = int.from_bytes(rest[:4]) or len(rest)  # 0 means that it reaches to the end
        body_start = _BOX_HEADER_BYTES
        if size == 1:  # the true size follows, in 64 bits
            size = int.from_bytes(rest[8:16])
            body_start = 16
        if not body_start <= size <= len(rest):
            raise ValueError("it ends inside a box")
        body, rest = rest[body_start:size], rest[size:]
        yield box_type, body, len(data) - len(rest)


def iter_boxes(data: bytes | memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the type and body of each box, without descending into them."""
    return ((box_type, body) for box_type, body, _ in _walk_boxes(data))


def boxes_by_type(data: bytes | memoryview) -> dict[bytes, memoryview]:
    """Return the body of the first box of each type."""
    return dict(reversed(list(iter_boxes(data))))


def nested_box(data: bytes | memoryview, *path: bytes) -> memoryview:
    """Return the body of the box that these types lead to, outermost first."""
    body = memoryview(data)
    for box_type in path:
        body = boxes_by_type(body)[box_type]
    return body


def end_of_first_file(data: bytes) -> int:
    """Return the offset at which the boxes end, or at which the first box's type recurs and starts another file."""
    first_type = data[4:8]
    position = 0
    for box_type, _, end in _walk_boxes(data):
        if position and box_type == first_type:
            break
        position = end
    return position


class _Item(NamedTuple):
    """An entry in a HEIF file's list of items."""

    id: int
    type: bytes  # such as b"av01", b"hvc1" or b"grid"
    is_hidden: bool


def _meta_boxes(data: bytes) -> dict[bytes, memoryview]:
    """Return the boxes inside a file's `meta` box, by type. There are none if it has no such box."""
    return boxes_by_type(boxes_by_type(data).get(b"meta", b"")[_VERSION_AND_FLAGS_BYTES:])


def _primary_item_id(meta: dict[bytes, memoryview]) -> int:
    """Return the ID of the primary image."""
    return int.from_bytes(meta[b"pitm"][_VERSION_AND_FLAGS_BYTES:])


def _iter_items(meta: dict[bytes, memoryview]) -> Iterator[_Item]:
    """Yield the items that the `iinf` box lists."""
    item_info = meta[b"iinf"]
    count_bytes = 4 if item_info[0] else 2  # the sizes of fields depend on a box's version, which is its first byte
    for _, entry in iter_boxes(item_info[_VERSION_AND_FLAGS_BYTES + count_bytes :]):
        id_end = _VERSION_AND_FLAGS_BYTES + (4 if entry[0] > 2 else 2)
        item_id = int.from_bytes(entry[_VERSION_AND_FLAGS_BYTES:id_end])
        item_type = bytes(entry[id_end + 2 : id_end + 6])  # after two bytes that say whether it is encrypted
        yield _Item(item_id, item_type, is_hidden=bool(entry[3] & 1))


def _unpack_integers(packed: memoryview, size: int) -> list[int]:
    """Return the big-endian integers, of `size` bytes each, that these bytes hold."""
    return [int.from_bytes(packed[start : start + size]) for start in range(0, len(packed), size)]


def _subordinate_item_ids(meta: dict[bytes, memoryview], primary_id: int) -> set[int]:
    """Return the IDs of items that only serve another image: thumbnails, alpha or depth planes, tiles, alternatives."""
    subordinate = set[int]()
    if references := meta.get(b"iref"):
        id_bytes = 4 if references[0] else 2
        for reference_type, body in iter_boxes(references[_VERSION_AND_FLAGS_BYTES:]):
            if reference_type in (b"thmb", b"auxl"):  # the referring item is a thumbnail or an auxiliary image
                subordinate.add(int.from_bytes(body[:id_bytes]))
            elif reference_type == b"dimg":  # the referring item is derived from the others, as a grid from its tiles
                subordinate.update(_unpack_integers(body[id_bytes + 2 :], id_bytes))

    for group_type, body in iter_boxes(meta.get(b"grpl", b"")):
        if group_type == b"altr":  # one image in several encodings, the best first
            alternatives = _unpack_integers(body[12:], 4)  # after the version, the group's ID and its count
            subordinate.update(alternatives if primary_id in alternatives else alternatives[1:])
    return subordinate


def find_further_images(data: bytes, item_types: Container[bytes]) -> list[int]:
    """Return the IDs of the items of these types that are images in their own right, besides the primary one."""
    meta = _meta_boxes(data)
    if b"pitm" not in meta or b"iinf" not in meta:
        return []
    primary_id = _primary_item_id(meta)
    excluded = {primary_id} | _subordinate_item_ids(meta, primary_id)
    return [
        item.id for item in _iter_items(meta) if item.type in item_types and not (item.is_hidden or item.id in excluded)
    ]


def replace_primary_item(data: bytes, item_id: int) -> bytes:
    """Return a copy of the file that names this item as its primary image."""
    body = bytes(_meta_boxes(data)[b"pitm"])
    box_header = (_BOX_HEADER_BYTES + len(body)).to_bytes(4) + b"pitm"
    new_body = body[:_VERSION_AND_FLAGS_BYTES] + item_id.to_bytes(len(body) - _VERSION_AND_FLAGS_BYTES)
    return data.replace(box_header + body, box_header + new_body, 1)


def item_end_offsets(data: bytes, item_type: bytes) -> Iterator[int]:
    """Yield the offset in the file at which each extent (run of bytes) of each item of this type ends."""
    meta = _meta_boxes(data)
    if b"iinf" not in meta or b"iloc" not in meta:
        raise ValueError("it has no pixels")
    wanted_ids = {item.id for item in _iter_items(meta) if item.type == item_type}
    locations = io.BytesIO(meta[b"iloc"])

    def read_integer(size: int) -> int:
        field = locations.read(size)
        if len(field) < size:
            raise ValueError("its list of items is broken off")
        return int.from_bytes(field)

    # The box first gives the sizes of its own fields, in half a byte each.
    version = read_integer(_VERSION_AND_FLAGS_BYTES) >> 24
    offset_bytes, length_bytes = divmod(read_integer(1), 16)
    base_offset_bytes, index_bytes = divmod(read_integer(1), 16)
    id_bytes = 4 if version > 1 else 2

    item_count = read_integer(id_bytes)
    for _ in range(item_count):
        item_id = read_integer(id_bytes)
        construction_method = read_integer(2 if version else 0) & 0xF  # 0 if its offsets are those of the file
        read_integer(2)  # the data reference index
        base_offset = read_integer(base_offset_bytes)
        extent_count = read_integer(2)
        for _ in range(extent_count):
            read_integer(index_bytes if version else 0)  # the extent's index
            offset = read_integer(offset_bytes)
            length = read_integer(length_bytes)  # 0 means that it reaches to the end
            if item_id in wanted_ids and construction_method == 0:
                yield base_offset + offset + length if length else len(data)


def all_properties(data: bytes) -> ItemProperties:
    """Return the properties of all items, tiles and alpha planes included."""
    property_boxes = boxes_by_type(_meta_boxes(data).get(b"iprp", b""))
    return list(iter_boxes(property_boxes.get(b"ipco", b"")))


def primary_properties(data: bytes) -> ItemProperties:
    """Return the primary image's properties in the order in which they apply. Raise ValueError for a cut-off file."""
    meta = _meta_boxes(data)
    if b"pitm" not in meta or b"iprp" not in meta:
        return []
    primary_id = _primary_item_id(meta)
    property_boxes = boxes_by_type(meta[b"iprp"])
    properties = all_properties(data)

    # For each item, `ipma` has its ID, a count, and that many indices of properties, which count from 1.
    associations = property_boxes[b"ipma"]
    id_bytes = 4 if associations[0] else 2
    has_wide_indices = associations[3] & 1
    # The highest bit of an index marks the property as essential, and is masked off.
    index_bytes, index_format, index_mask = (2, "H", 0x7FFF) if has_wide_indices else (1, "B", 0x7F)
    position = _VERSION_AND_FLAGS_BYTES + 4  # after the number of items
    while position < len(associations):
        item_id = int.from_bytes(associations[position : position + id_bytes])
        count = associations[position + id_bytes]
        indices_start = position + id_bytes + 1
        if item_id == primary_id:
            stored = struct.unpack_from(f">{count}{index_format}", associations, indices_start)
            indices = [value & index_mask for value in stored]
            return [properties[index - 1] for index in indices if index]
        position = indices_start + count * index_bytes
    return []


def add_colour_space(metadata: Metadata, properties: ItemProperties) -> Metadata:
    """Return the metadata with the colour space of an `nclx` property, unless it has an ICC profile, which wins.

    `nclx` gives the primaries and the transfer curve as code points, which are numbers from a table in ITU-T H.273.
    """
    for box_type, body in properties:
        if box_type == b"colr" and bytes(body[:4]) == b"nclx" and not metadata.icc:
            primaries, curve = struct.unpack_from(">HH", body, 4)
            return metadata._replace(png_colour=chunks_from_code_points(primaries, curve))
    return metadata


def exif_orientation(properties: ItemProperties) -> int:
    """Return the EXIF orientation that has the same effect as these properties' rotations and mirrorings."""
    # Transform a tiny image, and then find the orientation that gives the same result.
    original = np.arange(4).reshape(1, 2, 2, 1)
    transformed = original
    for box_type, body in properties:
        if box_type == b"irot":  # a number of quarter turns anticlockwise
            transformed = np.rot90(transformed, body[0] & 3, axes=(1, 2))
        elif box_type == b"imir":  # 0 reverses the rows, and 1 the columns
            transformed = np.flip(transformed, 1 + (body[0] & 1))
    return next(code for code in range(1, 9) if np.array_equal(apply_orientation(original, code), transformed))


def clean_aperture(properties: ItemProperties, rows: int, columns: int) -> tuple[slice, slice]:
    """Return the stored rows and columns that are the image, which HEIF calls the clean aperture, without padding."""
    body = dict(properties).get(b"clap")
    if body is None:
        return slice(0, rows), slice(0, columns)
    terms = struct.unpack_from(">IIIIiIiI", body)
    numerators, denominators = terms[::2], terms[1::2]
    width, height, shift_right, shift_down = map(Fraction, numerators, denominators)

    def centred_slice(length: Fraction, shift: Fraction, stored_length: int) -> slice:
        start = shift + (stored_length - length) / 2
        if start % 1 or length % 1 or not 0 <= start < start + length <= stored_length:
            raise NotImplementedError("its clean aperture is not a rectangle of its pixels")
        return slice(int(start), int(start + length))

    return centred_slice(height, shift_down, rows), centred_slice(width, shift_right, columns)
