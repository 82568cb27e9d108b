"""Opens a TIFF, and is the module that the format registry calls.

A TIFF is a list of directories (IFDs), each with the tags of one stored page. The first one's description, a text tag,
may arrange the stored pages along channels, depth and time, as a stack. So one page of the image may take several
stored pages, one for each channel.

`_parse` finds that arrangement, builds the header, and finds the validity mask, which marks missing pixels. It
reads no samples; the sources in `rows.py` do that.
"""

import os
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import BinaryIO, NamedTuple, cast

import numpy as np
import tifffile

from imgops.core.arrays import full_region
from imgops.core.dtypes import INTEGER_RANGES
from imgops.core.header import AxisSpacing, Header, ImageSpec, Metadata
from imgops.core.options import ReadOptions
from imgops.core.source import LazySource, Source
from imgops.io.formats.shared.codec_warnings import capture_logs
from imgops.io.formats.shared.encoder import Encoder, WriteRequest
from imgops.io.formats.shared.file_arrays import SharedFile
from imgops.io.formats.shared.header_bytes import HeaderBytes, RecordingFile
from imgops.io.formats.shared.reading import ReadRequest
from imgops.io.formats.shared.samples import apply_orientation, orient_header
from imgops.io.formats.tiff import geotiff, imagej, tags
from imgops.io.formats.tiff.codecs import JPEG, OLD_JPEG
from imgops.io.formats.tiff.colour import WriterConventions
from imgops.io.formats.tiff.directories import (
    TiffDirectory,
    find_end_of_tiff,
    read_image_directories,
    split_planar_samples,
)
from imgops.io.formats.tiff.metadata import (
    GreyDisplay,
    TiffMetadata,
    add_geotiff_metadata,
    read_page_metadata,
    replace_georeferencing,
)
from imgops.io.formats.tiff.rows import PageLayout, StoredPage, TiffMaskSource, TiffSource, premultiplied_source
from imgops.io.formats.tiff.stack import (
    PageStack,
    may_be_four_slices,
    plain_stack,
    read_tifffile_axes,
    samples_are_slices,
    stack_from_axes,
    without_page_axes,
)
from imgops.io.formats.tiff.tags import TiffFile, TiffPage
from imgops.io.geo.grid import is_affine, orient_transform

_PageTable = Sequence[Sequence[StoredPage]]  # for each page of the image, the stored pages that hold its channels

_MOST_RECORDED = 3  # headers, of files of one size; the folders of A and B may each have their own
_MOST_RECORDED_BYTES = 1 << 20


class _LayoutCache:
    """Makes the `PageLayout`s of one file. Pages that are stored alike share one."""

    def __init__(self, request: ReadRequest, tiff: TiffFile, file: SharedFile) -> None:
        first = tiff.pages.first
        self._request = request
        self._file = file
        self._layouts: dict[int, PageLayout] = {}
        self._may_be_sparse = geotiff.is_geotiff(first)  # GDAL may leave out empty strips or tiles
        self.imagej_entries = (tiff.imagej_metadata or {}) if first.is_imagej else {}
        self._conventions = WriterConventions(
            palette_is_for_display=first.is_ome or first.is_imagej,
            min_is_white_is_for_display=first.is_imagej,
            uint16_is_shifted_int16=imagej.is_shifted_int16(self.imagej_entries, first),
        )

    def get_layout(self, directory: TiffDirectory) -> PageLayout:
        """Return a directory's layout, which is made when it is first needed."""
        key = id(directory.page)
        if key not in self._layouts:
            self._layouts[key] = PageLayout(self._request, directory, self._file, self._conventions)
        return self._layouts[key]

    def open_page(self, directory: TiffDirectory) -> StoredPage:
        """Return a directory with its layout, after checking that the file holds its samples."""
        return self.get_layout(directory).check_directory(directory, self._may_be_sparse)


class _KnownHeader(NamedTuple):
    """What came of parsing one file, and the bytes from which it came."""

    header_bytes: HeaderBytes
    source: TiffSource


class _SimilarFiles:
    """What is remembered of the files that have one size and extension, and were read with the same options."""

    def __init__(self) -> None:
        self.opened = 0
        self.known_headers: list[_KnownHeader] = []


@lru_cache(maxsize=8)
def _similar_files(size: int, extension: str, options: ReadOptions) -> _SimilarFiles:
    """Return the record of such files, which is empty the first time."""
    return _SimilarFiles()


def open_source(request: ReadRequest) -> Source:
    """Return the source of a TIFF's samples. Its directories are parsed, unless an earlier file had the same ones."""
    file = SharedFile(request.file)
    if request.path is None or request.options.page is not None:
        return _parse(request, file)
    similar = _similar_files(file.size, os.path.splitext(request.path)[1], request.options)
    for known in similar.known_headers:
        if known.header_bytes.are_in(file):
            return known.source.for_file(file, request.name)

    # Recording takes time, and is of no use for a size that occurs once, or where each file has its own time stamp.
    similar.opened += 1
    if not 1 < similar.opened <= 1 + _MOST_RECORDED:
        return _parse(request, file)
    recording = RecordingFile(request.file)
    source = _parse(request._replace(file=cast(BinaryIO, recording)), file)
    header_bytes = recording.header_bytes()
    if _serves_other_files(source) and sum(len(piece) for _, piece in header_bytes.pieces) <= _MOST_RECORDED_BYTES:
        similar.known_headers.append(_KnownHeader(header_bytes, cast(TiffSource, source)))
    return source


def _serves_other_files(source: Source) -> bool:
    """Return whether `TiffSource.for_file` can make this source read another file that has the same header."""
    if not isinstance(source, TiffSource) or source.mask or source.premultiplied:
        return False
    stack = source.header.metadata.tiff.stack
    depends_on_file_name = stack is not None and stack.kind == "ome"
    return source.is_uncompressed and not depends_on_file_name


def _parse(request: ReadRequest, file: SharedFile) -> Source:
    """Read a TIFF's directories from `request.file`, and return the source of its samples, which reads from `file`."""
    request.file.seek(0)
    with capture_logs(), np.errstate(all="ignore"):
        # tifffile's readers for OME and ScanImage would open other files, or guess where pages are.
        tiff = tifffile.TiffFile(request.file, is_ome=False, is_scanimage=False)
        if not tiff.pages:
            raise ValueError("it has no pages")
        layouts = _LayoutCache(request, tiff, file)
        directories, stack = _arrange_directories(request, tiff, layouts)
        pages = [[layouts.open_page(directory) for directory in channels] for channels in directories]
        header = _build_header(request, pages, stack, layouts.imagej_entries)
        mask = _open_mask(request, header, pages, layouts)
        request.refuse_image_appended_at(find_end_of_tiff(tiff), ["tif"])  # a JPEG there would be a sub-image's tile

    header = header._replace(spec=header.spec._replace(has_mask=mask is not None))
    source = TiffSource(header, pages)
    source.mask = mask
    first_page = pages[0][0]
    if header.spec.has_alpha and first_page.layout.converter.stores_premultiplied:
        source.premultiplied = premultiplied_source(header, pages)
    if header.metadata.tiff.is_reoriented:
        return _apply_orientation(request, source, header.metadata.orientation)
    return source


def encoder(target: WriteRequest) -> Encoder:
    """Return the encoder that writes this TIFF."""
    from imgops.io.formats.tiff.writer import TiffEncoder

    return TiffEncoder(target)


def _arrange_directories(
    request: ReadRequest, tiff: TiffFile, layouts: _LayoutCache
) -> tuple[list[list[TiffDirectory]], PageStack | None]:
    """Return the directories that hold the channels of each page, and the stack that they form. This applies --page."""
    images = read_image_directories(request, tiff)
    if samples_are_slices(tiff.pages.first) and len({image.page.hash for image in images}) == 1:  # all stored alike
        images = split_planar_samples(images)
    stack = _read_stack(request, tiff, images)
    if request.options.page is not None and len(images) > 1:
        picked = list(request.select_pages(images, id))  # just one, so `id` is never called
        return [picked], stack.select_stored_page(request.options.page) if stack else None

    _require_matching_pages(request, images, layouts)
    if stack is None:
        return [[image] for image in images], None
    indices_by_page = np.reshape(stack.stored_pages, (-1, stack.lengths["c"])).tolist()
    return [[images[index] for index in indices] for indices in indices_by_page], stack


def _read_stack(request: ReadRequest, tiff: TiffFile, images: Sequence[TiffDirectory]) -> PageStack | None:
    """Return the stack that OME, ImageJ, tifffile or a microscope's software describes, or None if there is none."""
    first = tiff.pages.first  # it has the description, though it need not be one of the images
    page = images[0].page
    count = len(images)
    if first.is_micromanager and not first.is_ome and (tiff.micromanager_metadata or {}).get("MajorVersion"):
        # This is Micro-Manager's NDTiff, which keeps its axes in a separate index file.
        return plain_stack("other", count)._replace(has_unknown_axes=True)
    if first.is_ome:
        from imgops.io.formats.tiff import ome  # which imports the XML parser

        file_name = os.path.basename(request.path or "")
        return ome.parse_stack(first.description, file_name, page.samplesperpixel, [image.number for image in images])
    if first.is_imagej:
        return imagej.parse_stack(tiff.imagej_metadata or {}, page.samplesperpixel, count)
    if first.is_shaped:  # it has tifffile's own description
        return stack_from_axes("tifffile", without_page_axes(read_tifffile_axes(first), page), count)
    if first.is_scanimage and (channels := _count_scanimage_channels(first)) > 1:
        return stack_from_axes("other", [("Q", count // channels), ("C", channels)], count)  # Q is an unnamed axis
    if first.is_lsm or first.is_fluoview:  # Zeiss's and Olympus's formats
        series = tiff.series[0]
        axes = list(zip(series.axes, series.shape, strict=True))
        return stack_from_axes("other", without_page_axes(axes, page), count)
    return None


def _count_scanimage_channels(page: TiffPage) -> int:
    """Return how many channels ScanImage saved, each as a page of its own."""
    saved = re.search(r"\.channels?Save = \[?([\d ;,]+)", f"{page.software}\n{page.description}")
    return len(re.findall(r"\d+", saved[1])) if saved else 1


def _require_matching_pages(request: ReadRequest, images: Sequence[TiffDirectory], layouts: _LayoutCache) -> None:
    """Raise a ReadError if the images differ in size, type, alpha, orientation, nodata, grid, scale or offset."""

    def traits(image: TiffDirectory) -> object:
        spec = layouts.get_layout(image).converter.spec
        orientation = image.page.tags.valueof(tags.ORIENTATION, 1)
        return spec.shape, spec.dtype, spec.has_alpha, orientation, image.page.tags.valueof(tags.NODATA)

    distinct_pages = {id(image.page): image.page for image in images}.values()
    if len(distinct_pages) == 1:
        return
    request.select_pages(images, traits)  # which raises if they differ

    # Many writers declare the grid and the scaling on the first page alone, so a page without them agrees.
    grids = {geotiff.read_georeference(page).grid for page in distinct_pages} - {None}
    scalings = (
        geotiff.band_scaling(geotiff.read_gdal_items(page), page.samplesperpixel)
        for page in distinct_pages
        if tags.GDAL_METADATA in page.tags
    )
    if len(grids) > 1 or len(set(scalings)) > 1:
        raise request.unlike_pages_error(len(images), "grid, scale or offset")


def _build_header(
    request: ReadRequest, pages: _PageTable, stack: PageStack | None, imagej_entries: imagej.ImageJEntries
) -> Header:
    """Return the image's header, before any mask or orientation is applied. Most of it comes from the first page."""
    layout = pages[0][0].layout
    converter = layout.converter
    spec = imagej.add_intensity_calibration(_build_spec(pages, stack), request, imagej_entries, layout.page)
    if stack and spec.channels_are_pages and stack.lengths["c"] < spec.shape[-1]:
        # Each channel of the stack gives several of the image's, so the metadata of the stack's channels is dropped.
        stack = stack.select_indices({"c": ()})

    metadata = read_page_metadata(layout.page, request.file)
    tiff_metadata = TiffMetadata(
        stack,
        _common_display(pages[0]),
        is_converted=not converter.is_identity,
        is_reoriented=metadata.orientation != 1 and not request.options.no_orient,
    )
    metadata = metadata._replace(
        has_data_channels=converter.is_multiband or spec.channels_are_pages,
        spacing=_axis_spacings(stack, metadata),
        tiff=tiff_metadata,
    )
    header = Header(request.name, spec, "tif", metadata)
    if not geotiff.is_geotiff(layout.page):
        return header
    sample_of_each_channel = converter.stored_order * len(pages[0])
    return add_geotiff_metadata(header, layout.page, sample_of_each_channel, converter.stretch)


def _build_spec(pages: _PageTable, stack: PageStack | None) -> ImageSpec:
    """Return the spec of the whole image, from that of its first stored page and from the stack's axes."""
    layout = pages[0][0].layout
    page_spec = layout.converter.spec
    _, rows, columns, samples = page_spec.shape
    channel_pages = len(pages[0])
    channels = channel_pages * samples
    has_alpha = page_spec.has_alpha and channel_pages == 1
    names = stack.channel_names if stack else ()
    return page_spec._replace(
        shape=(len(pages), rows, columns, channels),
        has_alpha=has_alpha,
        alpha_is_doubtful=has_alpha and may_be_four_slices(layout.page),
        named_axes=stack.outer_axes if stack else (),
        unnamed_axis_lengths=stack.unnamed_axis_lengths if stack else (),
        channels_are_pages=channel_pages > 1,
        channel_names=names if len(names) == channels else (),
        lossy=layout.page.compression in (OLD_JPEG, JPEG),
        nodata=_converted_nodata(layout),
        has_marked_channels=channel_pages > 1 and stack is not None and stack.has_true_channels,
        has_unknown_axes=stack is not None and stack.has_unknown_axes,
    )


def _converted_nodata(layout: PageLayout) -> float | None:
    """Return the nodata value, which marks missing samples, as it is after colour conversion.

    Return None if there is none, if no sample can have it, or if valid samples could convert to the same value.
    """
    converter = layout.converter
    value = layout.nodata
    if value is None and np.isnan(layout.fill_value):  # absent strips or tiles are read as NaN
        return np.nan
    if value is None or not converter.is_one_to_one:
        return None
    if converter.is_identity:
        lowest, highest = INTEGER_RANGES.get(converter.spec.dtype, (value, value))
        return None if value < lowest or value > highest else value
    pixel = np.full((1, 1, layout.planes * layout.samples), value, layout.dtype)
    return converter.convert_rows(pixel)[0, 0, 0].item()


def _common_display(channel_pages: Sequence[StoredPage]) -> GreyDisplay:
    """Return the colour map and inversion that all these pages share, or the default if they differ."""
    display, *other_displays = {page.layout.converter.display for page in channel_pages}
    return GreyDisplay() if other_displays else display


def _axis_spacings(stack: PageStack | None, metadata: Metadata) -> tuple[tuple[AxisSpacing, ...], ...]:
    """Return the pixel sizes and time step of each stage position, if an OME or ImageJ file declares them."""
    if stack and stack.kind == "ome":
        from imgops.io.formats.tiff import ome  # which imports the XML parser

        return tuple(ome.axis_spacings(position.calibration) for position in stack.positions)
    if stack and stack.kind == "imagej":
        return (imagej.axis_spacings(stack, metadata),)
    return ()


def _open_mask(request: ReadRequest, header: Header, pages: _PageTable, layouts: _LayoutCache) -> Source | None:
    """Return the validity mask, which is 0 at missing pixels, or None if the image needs none.

    It comes from the file's mask pages, or else from a nodata value that colour conversion would lose, or else from
    GDAL's nodata colour, which is one value for each channel.
    """
    masks_by_page = [[page.directory.mask for page in channels] for channels in pages]
    if all_masks := [mask for masks in masks_by_page for mask in masks if mask]:
        if all(mask.page.samplesperpixel == 1 for mask in all_masks):
            mask_pages = [[layouts.open_page(mask) if mask else None for mask in masks] for masks in masks_by_page]
            return TiffMaskSource(header, mask_pages, missing=[0])
        if not request.options.no_geo:
            raise request.unsupported_error("a GDAL mask for each band", "give the bands one mask, or use --no-geo")

    layout = pages[0][0].layout
    if layout.nodata is not None and not layout.converter.is_one_to_one:
        return TiffMaskSource(header, pages, [layout.nodata] * layout.converter.colour_samples)
    colour = geotiff.nodata_colour(geotiff.read_gdal_items(layout.page))
    return TiffMaskSource(header, pages, colour) if len(colour) == layout.page.samplesperpixel else None


def _apply_orientation(request: ReadRequest, source: Source, orientation: int) -> Source:
    """Return the source turned upright, with its grid, mask and premultiplied view. It must be decoded whole."""
    stored_shape = source.header.spec.shape
    stored_grid = source.header.spec.placement.grid
    request.check_pixel_limit(stored_shape)

    header = source.header._replace(metadata=source.header.metadata._replace(orientation=orientation))
    header, _ = orient_header(header, apply=True)
    if stored_grid and is_affine(stored_grid.transform):
        _, rows, columns, _ = header.spec.shape
        header = replace_georeferencing(header, orient_transform(stored_grid.transform, orientation, rows, columns))

    oriented = LazySource(header, lambda: apply_orientation(source.reader()(full_region(stored_shape)), orientation))
    if source.mask:
        oriented.mask = _apply_orientation(request, source.mask, orientation)
    if source.premultiplied:
        oriented.premultiplied = _apply_orientation(request, source.premultiplied, orientation)
    return oriented
