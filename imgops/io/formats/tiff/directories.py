"""Walks a TIFF's chain of directories, checks that it is whole, and tells pictures from masks and overviews."""

import struct
from bisect import bisect
from collections.abc import Sequence
from copy import copy
from itertools import pairwise
from typing import Any, NamedTuple

from tifffile import COMPRESSION, TIFF

from imgops.io.formats.shared.request import ReadRequest
from imgops.io.formats.tiff import tags

_OVERVIEW, _MASK = 0b001, 0b100
_UNCOMPRESSED, _BYTE_COUNTS = 1, (279, 325, 514)
_MIN_IS_BLACK, _FIRST_PRIVATE_TAG = 1, 32768
_SQUARE_ROOTS = 2
_START_OF_JPEG = b"\xff\xd8"


class Directory(NamedTuple):
    page: Any  # tifffile's, for the first directory that is like this one
    offsets: Sequence[int]
    counts: Sequence[int]
    number: int  # in the file
    mask: "Directory | None" = None


def _number_at(tiff: Any, offset: int, layout: str) -> int:
    tiff.filehandle.seek(offset)
    return struct.unpack(layout, tiff.filehandle.read(struct.calcsize(layout)))[0]


def _require_all_tags(tiff: Any, page: Any) -> None:
    """A maker's own tag may be of no known type, or point nowhere. Any other that tifffile has dropped is damage."""
    count = _number_at(tiff, page.offset, tiff.tiff.tagnoformat)
    if count == len(page.tags):
        return
    entries = struct.iter_unpack(tiff.tiff.tagheaderformat, tiff.filehandle.read(count * tiff.tiff.tagsize))
    for code, kind, _, value in entries:
        private = code >= _FIRST_PRIVATE_TAG and code not in (*tags.GEO, tags.GEO_DOUBLES, tags.GEO_TEXT)
        if code not in page.tags and not (private and (kind not in TIFF.DATA_FORMATS or not any(value))):
            raise ValueError(f"its tag {code} cannot be read")


def _require_whole(tiff: Any, page: Any) -> None:
    """tifffile passes over what it cannot read of a directory, and trims its lists to fit."""
    _require_all_tags(tiff, page)
    strips = page.tags.get(tags.STRIP_OFFSETS)
    if strips is not None and not page.is_tiled and strips.count > len(page.dataoffsets):
        raise ValueError("it has more strips than its size needs")
    if page.compression != _UNCOMPRESSED and not any(code in page.tags for code in _BYTE_COUNTS):
        raise ValueError("the lengths of its strips or tiles are missing")


def _require_developed(request: ReadRequest, page: Any, number: int) -> None:
    if tags.DNG_VERSION in page.tags or (page.subfiletype & _OVERVIEW and tags.SUB_IFDS in page.tags and not number):
        raise request.unsupported("camera raw", "develop it to TIFF first")
    if page.tags.valueof(tags.GEL_ENCODING) == _SQUARE_ROOTS:
        raise request.unsupported("a gel scan stored as square roots", "export it as a linear TIFF")


def _require_whole_jpegs(request: ReadRequest, tiff: Any, page: Any) -> None:
    """Refuse old-style JPEG unless each strip or tile is a JPEG of its own. Writers scatter its parts in many ways."""
    if page.compression != COMPRESSION.OJPEG or page.subfiletype & _OVERVIEW:
        return

    def starts_a_jpeg(offset: int) -> bool:
        tiff.filehandle.seek(offset)
        return tiff.filehandle.read(len(_START_OF_JPEG)) == _START_OF_JPEG

    has_lengths, is_planar = any(code in page.tags for code in _BYTE_COUNTS), page.shaped[0] > 1
    if is_planar or not has_lengths or not all(map(starts_a_jpeg, page.dataoffsets)):
        raise request.unsupported("this kind of old-style JPEG compression", "convert it with gdal_translate")


def _likeness(page: Any) -> object:
    """What decides how a page is read."""
    table = page.tags[tags.COLOUR_TABLE].value.tobytes() if tags.COLOUR_TABLE in page.tags else None
    stated = [str(page.tags[code].value) if code in page.tags else None for code in (tags.ORIENTATION, *tags.GEO)]
    return page.hash, page.subfiletype, page.jpegtables, table, *stated


def _walk(request: ReadRequest, tiff: Any) -> list[Directory]:
    alike: dict[object, Any] = {}
    found, visited = [], set()
    for number, each in enumerate(tiff.pages):
        if each.offset in visited:  # tifffile would go round for ever
            raise ValueError("its pages form a loop")
        visited.add(each.offset)
        page = each.keyframe
        _require_developed(request, page, number)
        _require_whole_jpegs(request, tiff, page)
        _require_whole(tiff, page)
        found.append(Directory(alike.setdefault(_likeness(page), page), each.dataoffsets, each.databytecounts, number))
    entries = _number_at(tiff, each.offset, tiff.tiff.tagnoformat)
    if _number_at(tiff, each.offset + tiff.tiff.tagnosize + entries * tiff.tiff.tagsize, tiff.tiff.offsetformat):
        raise ValueError(f"the page after page {number} cannot be read")
    return found


def _stacked_behind(tiff: Any, page: Any) -> int:
    """How many images a file with one directory holds. ImageJ and MetaMorph write long stacks like that."""
    if page.is_imagej and page.is_contiguous:
        return int((tiff.imagej_metadata or {}).get("images", 1))
    if page.is_stk or '"truncated": true' in page.description:
        return int(tiff.series[0].size // page.size)
    return 1


def _unstacked(request: ReadRequest, tiff: Any, directory: Directory) -> list[Directory]:
    page, offsets, size = directory.page, directory.offsets, tiff.filehandle.size
    if (images := _stacked_behind(tiff, page)) <= 1:
        return [directory]
    if not page.is_contiguous:
        raise request.unsupported("a compressed stack in one TIFF directory")
    if request.options.page is None and offsets[0] + images * page.nbytes > size:
        raise ValueError(f"it is too short for the {images} images it describes; --page 0 reads the first")
    held = min(images, size // page.nbytes + 1)
    return [directory._replace(offsets=[offset + i * page.nbytes for offset in offsets]) for i in range(held)]


def _with_masks(pictures: list[Directory], masks: list[Directory]) -> list[Directory]:
    """Where there are fewer masks than pictures, each belongs to the picture before it."""
    if len(masks) == len(pictures):
        owned = {picture.number: mask for picture, mask in zip(pictures, masks, strict=True)}
    else:
        numbers = [picture.number for picture in pictures]
        owned = {numbers[max(bisect(numbers, mask.number) - 1, 0)]: mask for mask in reversed(masks)}

    def fitting(picture: Directory) -> Directory | None:
        mask = owned.get(picture.number)
        return mask if mask and mask.page.shaped[2:4] == picture.page.shaped[2:4] else None

    return [picture._replace(mask=fitting(picture)) for picture in pictures]


def _are_mip_levels(pictures: list[Directory]) -> bool:
    """Tell whether the pictures are one texture, each half the size of the last. None is marked as an overview."""
    if tags.TEXTURE_FORMAT not in pictures[0].page.tags:
        return False
    sizes = [(picture.page.imagelength, picture.page.imagewidth) for picture in pictures]

    def is_halved(larger: tuple[int, int], smaller: tuple[int, int]) -> bool:
        sides = zip(larger, smaller, strict=True)
        return smaller != larger and all(abs(side - 2 * half) <= 1 for side, half in sides)  # rounded either way

    return all(is_halved(larger, smaller) for larger, smaller in pairwise(sizes))


def split_planes(pictures: list[Directory]) -> list[Directory]:
    """Planar pictures that are all alike, with each of their planes as a grey picture of its own."""
    grey = copy(pictures[0].page)
    planes = grey.shaped[0]
    grey.shaped, grey.shape = (1, *grey.shaped[1:]), grey.shape[1:]
    grey.photometric, grey.samplesperpixel, grey.extrasamples = _MIN_IS_BLACK, 1, ()
    chunks = len(grey.dataoffsets) // planes
    parts = [slice(plane * chunks, (plane + 1) * chunks) for plane in range(planes)]
    return [Directory(grey, each.offsets[part], each.counts[part], each.number) for each in pictures for part in parts]


def read_pictures(request: ReadRequest, tiff: Any) -> list[Directory]:
    """The pictures in a file, in their stored order."""
    found = _walk(request, tiff)
    pictures = [each for each in found if not each.page.subfiletype & (_OVERVIEW | _MASK)]
    masks = [each for each in found if each.page.subfiletype & (_OVERVIEW | _MASK) == _MASK]
    if not pictures:  # some writers mark every page as an overview
        pictures, masks = found, []
    if masks:
        pictures = _with_masks(pictures, masks)
    if request.options.page is None and _are_mip_levels(pictures):
        del pictures[1:]
    return _unstacked(request, tiff, pictures[0]) if len(pictures) == 1 else pictures
