"""Lists a TIFF's images for `reader.py`, after checking that its chain of directories is intact.

A directory (IFD) holds the tags of one stored page, and points to the next directory. Its page is an image, an overview
(a smaller copy of an image) or a mask (which marks an image's missing pixels). The samples lie in chunks, which are
strips or tiles.

tifffile logs most damage and carries on, so the checks here turn that into a ValueError.
"""

import operator
import struct
from bisect import bisect
from collections.abc import Hashable, Sequence
from copy import copy
from itertools import pairwise
from typing import NamedTuple

from tifffile import COMPRESSION, TIFF

from imgops.io.formats.shared.reading import ReadRequest
from imgops.io.formats.tiff import tags
from imgops.io.formats.tiff.colour import MIN_IS_BLACK
from imgops.io.formats.tiff.tags import TiffFile, TiffPage

# Bits of the NewSubfileType tag.
_OVERVIEW = 0b001
_MASK = 0b100

_BYTE_COUNT_TAGS = (279, 325, 514)  # StripByteCounts, TileByteCounts and JPEGInterchangeFormatLength
_FIRST_PRIVATE_TAG = 32768
_SQUARE_ROOTS = 2  # a value of the tag GEL_ENCODING
_START_OF_JPEG = b"\xff\xd8"


class TiffDirectory(NamedTuple):
    """One stored page: its tags, and where its strips or tiles are."""

    page: TiffPage  # the tags; directories that are read in the same way all share the first one's
    offsets: Sequence[int]  # of each chunk
    byte_counts: Sequence[int]
    number: int  # its index in the file's chain
    mask: "TiffDirectory | None" = None


def read_image_directories(request: ReadRequest, tiff: TiffFile) -> list[TiffDirectory]:
    """Return a directory for each image in the file, in stored order, with its mask. Overviews are left out."""
    directories = _read_all_directories(request, tiff)
    images = [directory for directory in directories if not directory.page.subfiletype & (_OVERVIEW | _MASK)]
    masks = [directory for directory in directories if directory.page.subfiletype & (_OVERVIEW | _MASK) == _MASK]
    if not images:  # some writers mark every page as an overview
        images = directories
    elif masks:
        images = _attach_masks(images, masks)
    if request.options.page is None and _are_mip_levels(images):
        del images[1:]
    return _expand_contiguous_stack(request, tiff, images[0]) if len(images) == 1 else images


def _read_all_directories(request: ReadRequest, tiff: TiffFile) -> list[TiffDirectory]:
    """Return every directory in the chain. Raise if one is damaged or not supported, or if the chain is broken."""
    shared_pages: dict[Hashable, TiffPage] = {}
    directories = []
    visited_offsets = set()
    for number, frame in enumerate(tiff.pages):  # a page, or a TiffFrame, which has the tags of its `keyframe` page
        if frame.offset in visited_offsets:  # tifffile would go round for ever
            raise ValueError("its pages form a loop")
        visited_offsets.add(frame.offset)
        page = frame.keyframe
        _refuse_raw_data(request, page, number)
        _refuse_scattered_old_jpeg(request, tiff, page)
        _require_all_tags(tiff, page)
        _require_consistent_chunks(page)
        shared_page = shared_pages.setdefault(_reading_key(page), page)
        directories.append(TiffDirectory(shared_page, frame.dataoffsets, frame.databytecounts, number))

    # tifffile stops quietly at a directory that it cannot read, so the last one must not point to another.
    structure = tiff.tiff  # the sizes and formats of a directory's fields, which differ in BigTIFF
    tag_count = _read_number(tiff, frame.offset, structure.tagnoformat)
    pointer_offset = frame.offset + structure.tagnosize + tag_count * structure.tagsize
    if _read_number(tiff, pointer_offset, structure.offsetformat):
        raise ValueError(f"the page after page {number} cannot be read")
    return directories


def _read_number(tiff: TiffFile, offset: int, struct_format: str) -> int:
    """Return the integer at an offset in the file, and leave the file's position after it."""
    tiff.filehandle.seek(offset)
    return struct.unpack(struct_format, tiff.filehandle.read(struct.calcsize(struct_format)))[0]


def _reading_key(page: TiffPage) -> Hashable:
    """Return a key that is equal for pages that are read in the same way."""
    colour_map = page.tags[tags.COLOUR_MAP].value.tobytes() if tags.COLOUR_MAP in page.tags else None
    codes = (tags.ORIENTATION, *tags.GEOTIFF_TAGS)
    values = [str(page.tags[code].value) if code in page.tags else None for code in codes]
    return page.hash, page.subfiletype, page.jpegtables, colour_map, *values


def _has_byte_counts(page: TiffPage) -> bool:
    """Return whether a page declares the lengths of its strips or tiles. Otherwise tifffile guesses them."""
    return any(code in page.tags for code in _BYTE_COUNT_TAGS)


def _refuse_raw_data(request: ReadRequest, page: TiffPage, number: int) -> None:
    """Raise a ReadError for a camera's raw file, or for a scan of a laboratory gel that is not stored linearly."""
    is_raw_preview = number == 0 and page.subfiletype & _OVERVIEW and tags.SUB_IFDS in page.tags
    if tags.DNG_VERSION in page.tags or is_raw_preview:
        from imgops.io.formats.unreadable import LIBRAW_ADVICE

        raise request.unsupported_error("camera raw", LIBRAW_ADVICE)
    if page.tags.valueof(tags.GEL_ENCODING) == _SQUARE_ROOTS:
        raise request.unsupported_error("a gel scan stored as square roots", "export it as a linear TIFF")


def _refuse_scattered_old_jpeg(request: ReadRequest, tiff: TiffFile, page: TiffPage) -> None:
    """Raise a ReadError for TIFF 6.0's obsolete kind of JPEG, unless each strip or tile is a JPEG of its own.

    Otherwise the parts of the stream are scattered over the file, in ways that differ from writer to writer.
    """
    if page.compression != COMPRESSION.OJPEG or page.subfiletype & _OVERVIEW:
        return

    def starts_a_jpeg(offset: int) -> bool:
        tiff.filehandle.seek(offset)
        return tiff.filehandle.read(len(_START_OF_JPEG)) == _START_OF_JPEG

    is_planar = page.shaped[0] > 1  # each sample of a pixel has its own chunks
    if is_planar or not _has_byte_counts(page) or not all(map(starts_a_jpeg, page.dataoffsets)):
        from imgops.io.formats.unreadable import GDAL_ADVICE

        raise request.unsupported_error("this kind of old-style JPEG compression", GDAL_ADVICE)


def _require_all_tags(tiff: TiffFile, page: TiffPage) -> None:
    """Raise a ValueError if tifffile has dropped a tag that it could not read.

    A maker's private tag may be dropped if it has an unknown type or points nowhere.
    """
    count = _read_number(tiff, page.offset, tiff.tiff.tagnoformat)
    if count == len(page.tags):
        return
    entries = struct.iter_unpack(tiff.tiff.tagheaderformat, tiff.filehandle.read(count * tiff.tiff.tagsize))
    for code, value_type, _, value in entries:
        is_private = code >= _FIRST_PRIVATE_TAG and code not in (*tags.GEOTIFF_TAGS, tags.GEO_DOUBLES, tags.GEO_TEXT)
        may_be_dropped = is_private and (value_type not in TIFF.DATA_FORMATS or not any(value))
        if code not in page.tags and not may_be_dropped:
            raise ValueError(f"its tag {code} cannot be read")


def _require_consistent_chunks(page: TiffPage) -> None:
    """Raise a ValueError if tifffile has trimmed a page's list of strips, or guessed their compressed lengths."""
    strip_offsets = page.tags.get(tags.STRIP_OFFSETS)
    if strip_offsets is not None and not page.is_tiled and strip_offsets.count > len(page.dataoffsets):
        raise ValueError("it has more strips than its size needs")
    if page.compression != tags.UNCOMPRESSED and not _has_byte_counts(page):
        raise ValueError("the lengths of its strips or tiles are missing")


def _attach_masks(images: list[TiffDirectory], masks: list[TiffDirectory]) -> list[TiffDirectory]:
    """Return the images, each with its mask if it has one of its own size.

    If there are as many masks as images, they pair up in order. Otherwise each belongs to the image before it.
    """
    if len(masks) == len(images):
        masks_by_image = {image.number: mask for image, mask in zip(images, masks, strict=True)}
    else:
        image_numbers = [image.number for image in images]
        masks_by_image = {}
        for mask in masks:
            previous_image = max(bisect(image_numbers, mask.number) - 1, 0)
            masks_by_image.setdefault(image_numbers[previous_image], mask)

    def find_mask(image: TiffDirectory) -> TiffDirectory | None:
        mask = masks_by_image.get(image.number)
        return mask if mask and _page_size(mask.page) == _page_size(image.page) else None

    return [image._replace(mask=find_mask(image)) for image in images]


def _page_size(page: TiffPage) -> tuple[int, int]:
    """Return a page's rows and columns."""
    return page.imagelength, page.imagewidth


def _are_mip_levels(images: list[TiffDirectory]) -> bool:
    """Return whether the images are a texture's mipmap: each half the last one's size, but not marked as overviews."""
    if tags.TEXTURE_FORMAT not in images[0].page.tags:
        return False

    def is_halved(larger: tuple[int, int], smaller: tuple[int, int]) -> bool:
        sides = zip(larger, smaller, strict=True)
        return smaller != larger and all(abs(side - 2 * half) <= 1 for side, half in sides)  # rounded either way

    return all(is_halved(larger, smaller) for larger, smaller in pairwise(_page_size(image.page) for image in images))


def _count_contiguous_images(tiff: TiffFile, page: TiffPage) -> int:
    """Return how many images a file's only directory stands for. Their samples follow each other without a gap.

    ImageJ and MetaMorph (STK) write long stacks like that, and so does tifffile with `truncate=True`.
    """
    if page.is_imagej and page.is_contiguous:
        return int((tiff.imagej_metadata or {}).get("images", 1))
    if page.is_stk or '"truncated": true' in page.description:
        return int(tiff.series[0].size // page.size)
    return 1


def _expand_contiguous_stack(request: ReadRequest, tiff: TiffFile, directory: TiffDirectory) -> list[TiffDirectory]:
    """Return a directory for each image that a file's only directory stands for, which is usually just one."""
    page = directory.page
    count = _count_contiguous_images(tiff, page)
    if count <= 1:
        return [directory]
    if not page.is_contiguous:
        raise request.unsupported_error("a compressed stack in one TIFF directory")

    file_size = tiff.filehandle.size
    if request.options.page is None and directory.offsets[0] + count * page.nbytes > file_size:
        raise ValueError(f"it is too short for the {count} images it describes; --page 0 reads the first")
    count = min(count, file_size // page.nbytes + 1)  # with --page, the description may claim more than the file holds
    shifts = (index * page.nbytes for index in range(count))
    return [directory._replace(offsets=[offset + shift for offset in directory.offsets]) for shift in shifts]


def split_planar_samples(images: list[TiffDirectory]) -> list[TiffDirectory]:
    """Return a grey directory for each sample plane of these planar images, which must all be stored alike.

    This is for slices or time points that tifffile has stored as if they were red, green and blue.
    """
    grey = copy(images[0].page)
    planes = grey.shaped[0]
    grey.shaped = (1, *grey.shaped[1:])
    grey.shape = grey.shape[1:]
    grey.photometric = MIN_IS_BLACK
    grey.samplesperpixel = 1
    grey.extrasamples = ()

    chunks_per_plane = len(grey.dataoffsets) // planes
    plane_chunks = [slice(plane * chunks_per_plane, (plane + 1) * chunks_per_plane) for plane in range(planes)]
    return [
        TiffDirectory(grey, image.offsets[chunks], image.byte_counts[chunks], image.number)
        for image in images
        for chunks in plane_chunks
    ]


def find_end_of_tiff(tiff: TiffFile) -> int:
    """Return the offset where a TIFF ends, which its header does not give, so that a second TIFF there is noticed.

    Writers put either the first or the last page at the end of the file, so only those two are looked at.
    """
    return max(_end_of_page(tiff, tiff.pages[number]) for number in {0, len(tiff.pages) - 1})


def _end_of_page(tiff: TiffFile, page: TiffPage) -> int:
    """Return the offset after a page's directory, the values of its tags and its samples."""
    structure = tiff.tiff
    page_tags = page.keyframe.tags
    directory_end = page.offset + structure.tagnosize + len(page_tags) * structure.tagsize + structure.offsetsize
    value_ends = (tag.valueoffset + tag.valuebytecount for tag in page_tags.values())
    chunk_ends = map(operator.add, page.dataoffsets, page.databytecounts)
    return max(directory_end, *value_ends, *chunk_ends)
