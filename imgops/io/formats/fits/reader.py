"""Reads one part of a FITS file: the images that have one name. Uncompressed ones stream."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from math import fsum, prod
from typing import TypeVar

import numpy as np

from imgops.core.arrays import Array, Reader, Region
from imgops.core.header import Header, ImageSpec, Metadata, Placement
from imgops.core.source import Source
from imgops.core.wcs import Wcs
from imgops.errors import ReadError
from imgops.io.formats.fits import hdus, meaning, tiles, wcs
from imgops.io.formats.fits.cards import Card
from imgops.io.formats.fits.hdus import STORED_TYPES, Hdu
from imgops.io.formats.fits.meaning import Axis, FitsMetadata
from imgops.io.formats.fits.scaling import Scaling
from imgops.io.formats.fits.tables import read_tables
from imgops.io.formats.fits.writer import FitsEncoder
from imgops.io.formats.shared.parts import selected_parts
from imgops.io.formats.shared.regions import SharedFile, read_region
from imgops.io.formats.shared.request import ReadRequest

T = TypeVar("T")


def _plane_shape(hdu: Hdu) -> tuple[int, int]:
    columns, rows, *_ = (*hdu.lengths, 1)
    return rows, columns


class FitsSource(Source):
    def __init__(self, header: Header, file: SharedFile, images: Sequence[Hdu], first_page: int) -> None:
        """The images are alike. `first_page` counts from the start of the first."""
        self.header, self._file, self._images, self._first_page = header, file, images, first_page
        self._scalings = [Scaling.of(hdu, in_float64=header.spec.dtype == "float64") for hdu in images]
        self._verified = set[int]()
        self._unpacked: tuple[int, Array] | None = None  # the last compressed image that was read, by its index
        self.streams = not file.in_memory and not any(hdu.is_compressed for hdu in images)
        self.buffer_bytes = 0 if self.streams else 2 * header.spec.nbytes

    def _read_image(self, index: int, region: Region) -> Array:
        """Of pages, channels, rows and columns, as they are stored."""
        hdu, channels = self._images[index], self.header.spec.shape[-1]
        shape = hdu.planes // channels, channels, *_plane_shape(hdu)
        if index not in self._verified:
            hdu.verify(self._file)
            self._verified.add(index)
        if hdu.is_compressed:
            unpacked = self._unpacked
            if unpacked is None or unpacked[0] != index:
                unpacked = self._unpacked = index, tiles.decode(self._file, hdu).reshape(shape)
            stored = unpacked[1][region]
        else:
            stored = read_region(self._file, hdu.offset, shape, np.dtype(STORED_TYPES[hdu.bitpix]), region)
        return self._scalings[index].samples(stored, self.header.name)

    def reader(self, threads: int = 1) -> Reader:
        pages_each = self._images[0].planes // self.header.spec.shape[-1]

        def read(region: Region) -> Array:
            pages, rows, columns, channels = region
            start, stop, pieces = pages.start + self._first_page, pages.stop + self._first_page, []
            while start < stop:
                index, page = divmod(start, pages_each)
                count = min(stop - start, pages_each - page)
                pieces.append(self._read_image(index, (slice(page, page + count), channels, rows, columns)))
                start += count
            return (pieces[0] if len(pieces) == 1 else np.concatenate(pieces)).transpose(0, 2, 3, 1)

        return read


def _parts(images: Sequence[Hdu]) -> dict[str, list[Hdu]]:
    """The images by name. Those without one get one only where others have."""
    names = list(map(meaning.part_name, images))
    stand_in = "PRIMARY" if images[0].is_primary and not names[0] else "UNNAMED"
    parts = defaultdict(list)
    for name, hdu in zip(names, images, strict=True):
        parts[name or (stand_in if any(names) else "")].append(hdu)
    return parts


def _require_alike(request: ReadRequest, part: str, images: Sequence[Hdu]) -> None:
    def kind(hdu: Hdu) -> object:
        scaling = Scaling.of(hdu)
        axes = [axis for axis in meaning.outer_axes(hdu, 1) if axis.length > 1]
        return _plane_shape(hdu), axes, scaling.sample_type(request.name), str(scaling.nodata), hdu.get("ROWORDER")

    first = kind(images[0])
    if any(kind(hdu) != first for hdu in images[1:]):
        flags = f"--select part={part} and --page" if part else "--page"
        last = sum(hdu.planes for hdu in images) - 1
        raise ReadError(f"{request.name}: its pages differ in size or type; pick one with {flags} 0 to {last}")


def _for_each_page(of_extensions: Sequence[T], pages: int) -> tuple[T, ...]:
    """Repeat each extension's value for each of its pages."""
    return tuple(value for value in of_extensions for _ in range(pages // len(of_extensions)))


def _wcs_of_pages(wcs_of_images: Sequence[Sequence[Card]], pages: int) -> tuple[Wcs | None, ...]:
    """Return one WCS for all the pages, or one for each, given each image's WCS cards."""
    systems = [wcs.celestial_wcs(each) for each in wcs_of_images]
    if len(set(systems)) == 1:
        return (systems[0],) if systems[0] else ()
    return _for_each_page(systems, pages)


def _mean_exposure(extensions: Sequence[FitsMetadata]) -> float | None:
    """Return the mean of the exposure times that are stated. Those of a camera's chips may differ a little."""
    stated = [seconds for each in extensions if (seconds := each.exposure) is not None]
    return fsum(stated) / len(stated) if stated else None


def _header(
    request: ReadRequest,
    images: Sequence[Hdu],
    own: FitsMetadata,
    each_alone: Sequence[FitsMetadata],
    parts: Sequence[str],
) -> Header:
    """Return the header of these images. `own` has the cards that they share, and `each_alone` those of each."""
    hdu = images[0]
    unit_names = [str(each.get("BUNIT") or "").strip() for each in each_alone]
    in_one_unit = len(set(unit_names)) == 1
    scaling = Scaling.of(hdu, in_float64=request.options.scale_in_float64)
    channels = prod(axis.length for axis in own.axes if axis.name == "c")
    outer = [axis for axis in reversed(own.axes) if axis.name not in ("", "c")]
    names, unnamed = meaning.channel_names(hdu), tuple(length for name, length in outer if name == "page")
    numbers = range(meaning.FIRST_OUTER, meaning.FIRST_OUTER + len(own.axes))
    spec = ImageSpec(
        (prod(axis.length for axis in outer), *_plane_shape(hdu), channels),
        scaling.sample_type(request.name),
        axes=tuple((name, length) for name, length in outer if name != "page"),
        page_axes=unnamed if len(unnamed) > 1 else (),
        paged_channels=channels > 1,
        channel_names=names if len(names) == channels else (),
        parts=tuple(filter(None, parts)),
        nodata=scaling.nodata,
        place=Placement(row_order=own.row_order),
        unit_names=(unit_names[0],) * channels if in_one_unit and unit_names[0] else (),
        extensions=meaning.count_extensions(images) if unnamed else 1,
        marked_channels=any(own.get(f"CTYPE{number}") in (meaning.RGB, meaning.CHANNEL) for number in numbers),
        merges_values=any(Scaling.of(each).merges_values for each in images),
    )
    types = [meaning.axis_type(hdu, number) for number in numbers]
    bands = channels > 1 and (channels != 3 or meaning.CHANNEL in types)
    wcs_of_images = own.wcs_of_extensions or [wcs.wcs_cards(own.cards)]
    linear_axes = [axis for each in wcs_of_images for axis in wcs.linear_axes(each, hdu.lengths)]
    metadata = Metadata(
        bands=bands,
        exposure=_mean_exposure(each_alone),
        calibration_frame=own.calibration_frame,
        bayer_pattern=own.bayer_pattern,
        # A calibration frame's WCS says only where the telescope stood.
        wcs=() if own.calibration_frame else _wcs_of_pages(wcs_of_images, spec.shape[0]),
        linear_axes=tuple(linear_axes) if any(linear_axes) else (),
        page_unit_names=() if in_one_unit else _for_each_page(unit_names, spec.shape[0]),
        fits=own,
    )
    return Header(request.name, spec, "fits", metadata)


def open_source(request: ReadRequest) -> Source:
    file, units = hdus.find(request)
    if not (images := [hdu for hdu in units if hdu.has_image]):
        raise request.unsupported("FITS without an image", "tables are not read")
    parts = _parts(images)
    names = selected_parts(request, list(parts))
    part_of = {hdu: name for name in names for hdu in parts[name]}
    in_play = [hdu for hdu in images if hdu in part_of]
    starts = list(accumulate((hdu.planes for hdu in in_play), initial=0))
    for hdu in in_play:
        if hdu.is_compressed:
            tiles.check(request, hdu)

    page = request.pick_number(starts[-1])
    if page is None:
        chosen, first_page = parts[names[0]], 0
        _require_alike(request, names[0], chosen)
        axes = meaning.outer_axes(chosen[0], len(chosen))
    else:
        index = bisect_right(starts, page) - 1
        chosen, first_page, names = [in_play[index]], page - starts[index], [part_of[in_play[index]]]
        axes = tuple(Axis("", axis.length) for axis in meaning.outer_axes(chosen[0], 1))
    own = FitsMetadata(meaning.describing_cards(units[0], chosen), axes)
    each_alone = [own]
    if len(chosen) > 1:
        each_alone = [FitsMetadata(meaning.describing_cards(units[0], [hdu]), axes) for hdu in chosen]
        own = own._replace(wcs_of_extensions=tuple(wcs.wcs_cards(each.cards) for each in each_alone))
    header = _header(request, chosen, own, each_alone, names)
    tables = read_tables(file, units, with_cells=request.options.hash_table_cells)
    source = FitsSource(header._replace(metadata=header.metadata._replace(tables=tables)), file, chosen, first_page)
    if any(hdu.is_compressed for hdu in chosen):
        request.limit((prod(source.header.spec.shape),))
    return source


encoder = FitsEncoder
