"""Opens a FITS file, and is the module that the format registry calls.

A file is a list of header and data units (HDUs): the primary one, and then "extensions". Each may hold an image, which
its header describes in cards (keywords with values). The images with the same name (EXTNAME) make up one part. One part
is read, as a stack whose pages are the 2-D planes of all its images. Uncompressed images are read a region at a time,
and compressed ones whole.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from math import fsum, prod
from typing import NamedTuple, TypeVar

import numpy as np

from imgops.core.arrays import Array, Reader, Region
from imgops.core.header import Header, ImageSpec, Metadata, Placement
from imgops.core.source import Source
from imgops.core.wcs import Wcs
from imgops.io.formats.fits.cards import Card
from imgops.io.formats.fits.hdus import STORED_TYPES, Hdu, read_hdus, read_tables
from imgops.io.formats.fits.metadata import (
    CHANNEL_CTYPE,
    FIRST_OUTER_AXIS,
    RGB_CTYPE,
    FitsAxis,
    FitsMetadata,
    count_extensions,
    read_channel_names,
    read_ctype,
    read_descriptive_cards,
    read_outer_axes,
    read_part_name,
)
from imgops.io.formats.fits.scaling import FitsScaling
from imgops.io.formats.fits.tiles import decode_tiles, require_decodable_tiles
from imgops.io.formats.fits.wcs import celestial_wcs, read_linear_axes, select_wcs_cards
from imgops.io.formats.fits.writer import FitsEncoder
from imgops.io.formats.shared.file_arrays import SharedFile, read_region
from imgops.io.formats.shared.reading import ReadRequest, select_parts

T = TypeVar("T")

encoder = FitsEncoder  # every format that can be written has this name in its entry module


class FitsSource(Source):
    """The planes of one or more images of the same size and type, as pages."""

    def __init__(self, header: Header, file: SharedFile, images: Sequence[Hdu], first_page: int) -> None:
        """Start at the first image's page `first_page`, which is 0 unless --page picks another."""
        self.header = header
        self._file = file
        self._images = images
        self._first_page = first_page
        self._scalings = [FitsScaling.from_hdu(hdu, uses_float64=header.spec.dtype == "float64") for hdu in images]
        self._checked_indices: set[int] = set()  # of the images whose checksum has been checked
        self._last_decoded: tuple[int, Array] | None = None  # the index and values of the last compressed image
        self.is_streamed = not file.in_memory and not any(hdu.is_compressed for hdu in images)
        self.buffer_bytes = 0 if self.is_streamed else 2 * header.spec.nbytes

    def _decode_compressed(self, index: int) -> Array:
        """Return a compressed image's stored values. They are kept until another image is asked for."""
        if self._last_decoded is not None:
            last_index, values = self._last_decoded
            if last_index == index:
                return values
        values = decode_tiles(self._file, self._images[index])
        self._last_decoded = index, values
        return values

    def _read_image(self, index: int, region: Region) -> Array:
        """Return a region of one image's samples. Its axes are in the stored order: pages, channels, rows, columns."""
        hdu = self._images[index]
        channels = self.header.spec.shape[-1]
        shape = hdu.plane_count // channels, channels, *hdu.plane_shape
        if index not in self._checked_indices:
            hdu.check_datasum(self._file)
            self._checked_indices.add(index)

        if hdu.is_compressed:
            stored = self._decode_compressed(index).reshape(shape)[region]
        else:
            stored = read_region(self._file, hdu.data_offset, shape, np.dtype(STORED_TYPES[hdu.bitpix]), region)
        return self._scalings[index].apply(stored, self.header.name)

    def reader(self, threads: int = 1) -> Reader:
        """Return a function that reads regions, whose pages may span several images."""
        pages_per_image = self._images[0].plane_count // self.header.spec.shape[-1]

        def read(region: Region) -> Array:
            pages, rows, columns, channels = region
            start = pages.start + self._first_page
            stop = pages.stop + self._first_page
            pieces = []
            while start < stop:
                index, page = divmod(start, pages_per_image)
                count = min(stop - start, pages_per_image - page)
                pieces.append(self._read_image(index, (slice(page, page + count), channels, rows, columns)))
                start += count
            samples = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
            return samples.transpose(0, 2, 3, 1)

        return read


class _Selection(NamedTuple):
    """What is left to read after --select and --page."""

    images: list[Hdu]
    first_page: int  # the plane that --page picks in the only image, or else 0
    axes: tuple[FitsAxis, ...]
    part_names: list[str]  # the parts that have not been ruled out; the images belong to the first


def _group_into_parts(images: Sequence[Hdu]) -> dict[str, list[Hdu]]:
    """Group the images by name. Unnamed ones go under PRIMARY or UNNAMED, or under "" if no image has a name."""
    names = [read_part_name(hdu) for hdu in images]
    if not any(names):
        default_name = ""
    elif images[0].is_primary and not names[0]:
        default_name = "PRIMARY"
    else:
        default_name = "UNNAMED"

    parts = defaultdict(list)
    for name, hdu in zip(names, images, strict=True):
        parts[name or default_name].append(hdu)
    return parts


def _require_stackable(request: ReadRequest, part_name: str, images: Sequence[Hdu]) -> None:
    """Raise a ReadError unless a part's images have the same shape, axes, type, nodata and row order."""

    def comparison_key(hdu: Hdu) -> object:
        scaling = FitsScaling.from_hdu(hdu)
        axes = [axis for axis in read_outer_axes(hdu) if axis.length > 1]
        nodata = str(scaling.nodata)  # as text, so that NaN equals NaN
        return hdu.plane_shape, axes, scaling.result_dtype(request.name), nodata, hdu.get("ROWORDER")

    first_key = comparison_key(images[0])
    if any(comparison_key(hdu) != first_key for hdu in images[1:]):
        raise request.unlike_pages_error(sum(hdu.plane_count for hdu in images), part=part_name)


def _select_images(request: ReadRequest, images: Sequence[Hdu]) -> _Selection:
    """Choose the first part that --select leaves, or the one plane that --page picks among all the parts it leaves."""
    parts = _group_into_parts(images)
    part_names = select_parts(request, list(parts))
    part_of_image = {hdu: name for name in part_names for hdu in parts[name]}
    candidates = [hdu for hdu in images if hdu in part_of_image]
    for hdu in candidates:
        if hdu.is_compressed:
            require_decodable_tiles(request, hdu)

    *first_pages, page_count = accumulate((hdu.plane_count for hdu in candidates), initial=0)
    page = request.select_page_index(page_count)
    if page is None:
        part = parts[part_names[0]]
        _require_stackable(request, part_names[0], part)
        return _Selection(part, 0, read_outer_axes(part[0], extension_count=len(part)), part_names)

    index = bisect_right(first_pages, page) - 1
    hdu = candidates[index]
    unnamed_axes = tuple(FitsAxis("", axis.length) for axis in read_outer_axes(hdu))
    return _Selection([hdu], page - first_pages[index], unnamed_axes, [part_of_image[hdu]])


def _repeat_for_pages(image_values: Sequence[T], pages: int) -> tuple[T, ...]:
    """Return a value for each page, given one for each image."""
    return tuple(value for value in image_values for _ in range(pages // len(image_values)))


def _read_wcs_of_pages(wcs_cards_of_images: Sequence[Sequence[Card]], pages: int) -> tuple[Wcs | None, ...]:
    """Return where the pages lie on the sky, as world coordinate systems (WCS).

    There is one for all pages if the images agree, one for each page if they differ, and none if no image has one.
    """
    systems = [celestial_wcs(cards) for cards in wcs_cards_of_images]
    if len(set(systems)) == 1:
        return (systems[0],) if systems[0] else ()
    return _repeat_for_pages(systems, pages)


def _mean_exposure(image_metadata: Sequence[FitsMetadata]) -> float | None:
    """Return the mean of the declared exposure times. A camera's chips, one in each image, may differ a little."""
    times = [seconds for image in image_metadata if (seconds := image.exposure) is not None]
    return fsum(times) / len(times) if times else None


def _build_spec(request: ReadRequest, selection: _Selection, common: FitsMetadata, unit_name: str) -> ImageSpec:
    """Return the spec of the selected images. `common` has the cards that they share, and `unit_name` their unit."""
    images = selection.images
    first = images[0]
    scaling = FitsScaling.from_hdu(first, uses_float64=request.options.scale_in_float64)

    channels = prod(axis.length for axis in common.axes if axis.name == "c")
    channel_names = read_channel_names(first)
    ctypes = [common.get(f"CTYPE{number}") for number, _ in enumerate(common.axes, FIRST_OUTER_AXIS)]
    stack_axes = [axis for axis in reversed(common.axes) if axis.name not in ("", "c")]  # the outermost first
    unnamed_lengths = tuple(axis.length for axis in stack_axes if axis.name == "page")
    return ImageSpec(
        (prod(axis.length for axis in stack_axes), *first.plane_shape, channels),
        scaling.result_dtype(request.name),
        named_axes=tuple((axis.name, axis.length) for axis in stack_axes if axis.name != "page"),
        unnamed_axis_lengths=unnamed_lengths if len(unnamed_lengths) > 1 else (),
        channels_are_pages=channels > 1,
        channel_names=channel_names if len(channel_names) == channels else (),
        parts=tuple(name for name in selection.part_names if name),
        nodata=scaling.nodata,
        placement=Placement(row_order=common.row_order),
        unit_names=(unit_name,) * channels if unit_name else (),
        fits_extension_count=count_extensions(images) if unnamed_lengths else 1,
        has_marked_channels=RGB_CTYPE in ctypes or CHANNEL_CTYPE in ctypes,
        merges_values=any(FitsScaling.from_hdu(hdu).merges_values for hdu in images),
    )


def _build_header(request: ReadRequest, primary: Hdu, selection: _Selection) -> Header:
    """Return the header of the selected images, without the file's tables."""
    images, axes = selection.images, selection.axes
    common = FitsMetadata(read_descriptive_cards(primary, images), axes)
    image_metadata = [common]
    if len(images) > 1:
        image_metadata = [FitsMetadata(read_descriptive_cards(primary, [hdu]), axes) for hdu in images]
        common = common._replace(wcs_of_extensions=tuple(select_wcs_cards(image.cards) for image in image_metadata))

    unit_names = [str(image.get("BUNIT") or "").strip() for image in image_metadata]
    has_one_unit = len(set(unit_names)) == 1
    spec = _build_spec(request, selection, common, unit_names[0] if has_one_unit else "")
    pages, _, _, channels = spec.shape

    first = images[0]
    ctypes = [read_ctype(first, number) for number, _ in enumerate(axes, FIRST_OUTER_AXIS)]
    wcs_cards_of_images = common.wcs_of_extensions or [select_wcs_cards(common.cards)]
    linear_axes = [axis for cards in wcs_cards_of_images for axis in read_linear_axes(cards, first.lengths)]
    metadata = Metadata(
        has_data_channels=channels > 1 and (channels != 3 or CHANNEL_CTYPE in ctypes),
        exposure=_mean_exposure(image_metadata),
        calibration_frame=common.calibration_frame,
        bayer_pattern=common.bayer_pattern,
        # The WCS of a bias, dark or flat says only where the telescope happened to point.
        wcs=() if common.calibration_frame else _read_wcs_of_pages(wcs_cards_of_images, pages),
        linear_axes=tuple(linear_axes) if any(linear_axes) else (),
        page_unit_names=() if has_one_unit else _repeat_for_pages(unit_names, pages),
        fits=common,
    )
    return Header(request.name, spec, "fits", metadata)


def open_source(request: ReadRequest) -> Source:
    """Open one part of a FITS file, or one page of it. No image data is read yet, unless the file is gzipped."""
    file, hdus = read_hdus(request)
    images = [hdu for hdu in hdus if hdu.has_image]
    if not images:
        raise request.unsupported_error(
            "FITS without an image", "to use a table's column, read it with astropy and save it with numpy.save"
        )
    selection = _select_images(request, images)

    header = _build_header(request, hdus[0], selection)
    tables = read_tables(file, hdus, hash_cells=request.options.hash_table_cells)
    header = header._replace(metadata=header.metadata._replace(tables=tables))
    source = FitsSource(header, file, selection.images, selection.first_page)
    if any(hdu.is_compressed for hdu in selection.images):
        request.check_pixel_limit((prod(header.spec.shape),))
    return source
