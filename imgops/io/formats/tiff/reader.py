"""Opens a TIFF: which pages make the picture, what their samples mean, and which of them are missing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tifffile

from imgops.core.arrays import full_region
from imgops.core.dtypes import INTEGER_RANGES
from imgops.core.header import AxisSpacing, Header, ImageSpec, Metadata
from imgops.core.source import LazySource, Source
from imgops.io.formats.shared.encoder import Encoder, WriteRequest
from imgops.io.formats.shared.quiet import captured_logs
from imgops.io.formats.shared.regions import SharedFile
from imgops.io.formats.shared.request import ReadRequest
from imgops.io.formats.shared.samples import orient, upright
from imgops.io.formats.tiff import gdal, geo, grid, imagej, metadata, tags
from imgops.io.formats.tiff.codecs import JPEG, OLD_JPEG
from imgops.io.formats.tiff.colour import Conventions
from imgops.io.formats.tiff.descriptions import is_four_slices, planes_are_pages, read_stack
from imgops.io.formats.tiff.directories import Directory, read_pictures, split_planes
from imgops.io.formats.tiff.ending import end_of_tiff
from imgops.io.formats.tiff.metadata import Display, TiffMetadata
from imgops.io.formats.tiff.rows import Layout, Page
from imgops.io.formats.tiff.source import MaskSource, TiffSource, premultiplied_source
from imgops.io.formats.tiff.stack import Stack


class _Layouts:
    """Makes pages of a file's directories, with one layout for those that are alike."""

    def __init__(self, request: ReadRequest, tiff: Any, file: SharedFile) -> None:
        first = tiff.pages.first
        self._request, self._file, self._known = request, file, dict[int, Layout]()
        self._may_be_sparse = geo.is_geotiff(first)
        self.imagej_entries = (tiff.imagej_metadata or {}) if first.is_imagej else {}
        self.conventions = Conventions(
            first.is_ome or first.is_imagej, first.is_imagej, imagej.is_signed(self.imagej_entries, first)
        )

    def layout(self, directory: Directory) -> Layout:
        if (key := id(directory.page)) not in self._known:
            self._known[key] = Layout(self._request, directory, self._file, self.conventions)
        return self._known[key]

    def page(self, directory: Directory) -> Page:
        return self.layout(directory).place(directory, self._may_be_sparse)


def _require_one_kind(request: ReadRequest, pictures: Sequence[Directory], layouts: _Layouts) -> None:
    def kind(picture: Directory) -> object:
        spec, stated = layouts.layout(picture).colour.spec, picture.page.tags
        return spec.shape, spec.dtype, spec.alpha, stated.valueof(tags.ORIENTATION, 1), stated.valueof(tags.NODATA)

    unlike = list({id(picture.page): picture for picture in pictures}.values())
    if len(unlike) == 1:
        return
    request.pick(pictures, kind)
    # Many writers state the grid and the units on the first page alone.
    grids = {grid.read(picture.page).grid for picture in unlike} - {None}
    scaled = [picture.page for picture in unlike if tags.GDAL_METADATA in picture.page.tags]
    if len(grids) > 1 or len({gdal.band_units(gdal.read_items(page), page.samplesperpixel) for page in scaled}) > 1:
        raise request.unsupported("a stack whose pages differ in grid, scale or offset", "pick one with --page")


def _choose(request: ReadRequest, tiff: Any, layouts: _Layouts) -> tuple[list[list[Directory]], Stack | None]:
    """For each page of the picture the stored pages that are its channels, and the stack that they form."""
    pictures = read_pictures(request, tiff)
    if planes_are_pages(tiff.pages.first) and len({picture.page.hash for picture in pictures}) == 1:
        pictures = split_planes(pictures)
    stack = read_stack(request, tiff, pictures[0].page, [picture.number for picture in pictures])
    if request.options.page is not None and len(pictures) > 1:
        return [list(request.pick(pictures, id))], stack and stack.only(request.options.page)
    _require_one_kind(request, pictures, layouts)
    if stack is None:
        return [[picture] for picture in pictures], None
    order = np.reshape(stack.order, (-1, stack.lengths["c"])).tolist()
    return [[pictures[number] for number in channels] for channels in order], stack


def _nodata(layout: Layout) -> float | None:
    """The nodata value as it is read, if it still tells missing samples from the rest."""
    colour, value = layout.colour, layout.nodata
    if value is None and np.isnan(layout.fill):
        return np.nan
    if value is None or not colour.one_to_one:
        return None
    if colour.as_stored:
        low, high = INTEGER_RANGES.get(colour.spec.dtype, (value, value))
        return None if value < low or value > high else value
    return colour.true(np.full((1, 1, layout.planes * layout.samples), value, layout.dtype))[0, 0, 0].item()


def _form(pages: Sequence[Sequence[Page]], stack: Stack | None) -> ImageSpec:
    layout, paged = pages[0][0].layout, len(pages[0])
    _, rows, columns, samples = layout.colour.spec.shape
    alpha = layout.colour.spec.alpha and paged == 1
    names = stack.channel_names if stack else ()
    return layout.colour.spec._replace(
        shape=(len(pages), rows, columns, paged * samples),
        alpha=alpha,
        doubtful_alpha=alpha and is_four_slices(layout.page),
        axes=stack.outer_axes if stack else (),
        page_axes=stack.page_axes if stack else (),
        paged_channels=paged > 1,
        channel_names=names if len(names) == paged * samples else (),
        lossy=layout.page.compression in (OLD_JPEG, JPEG),
        nodata=_nodata(layout),
        marked_channels=paged > 1 and stack is not None and stack.marks_channels,
        unknown_axes=stack is not None and stack.unknown_axes,
    )


def _display(pages: Sequence[Sequence[Page]]) -> Display:
    """How the pages are shown, if that is the same for all channels."""
    first, *others = {page.layout.colour.display for page in pages[0]}
    return Display() if others else first


def _spacing(stack: Stack | None, metadata: Metadata) -> tuple[tuple[AxisSpacing, ...], ...]:
    """Return the pixel sizes and time step of each stage position, if an OME or ImageJ file states them."""
    if stack and stack.kind == "ome":
        from imgops.io.formats.tiff import ome  # which imports the XML parser

        return tuple(ome.spacing(position.calibration) for position in stack.positions)
    return (imagej.spacing(stack, metadata),) if stack and stack.kind == "imagej" else ()


def _header(request: ReadRequest, pages: Sequence[Sequence[Page]], stack: Stack | None, layouts: _Layouts) -> Header:
    spec, layout = _form(pages, stack), pages[0][0].layout
    spec = imagej.with_calibration(spec, request, layouts.imagej_entries, layout.page)
    if stack and spec.paged_channels and stack.lengths["c"] < spec.shape[-1]:
        stack = stack.narrowed({"c": ()})  # its channels have several samples each, so they are not the form's
    carried = metadata.read(layout.page, request.file)
    turned = carried.orientation != 1 and not request.options.no_orient
    own = TiffMetadata(stack, _display(pages), converted=not layout.colour.as_stored, turned=turned)
    bands = layout.colour.has_bands or spec.paged_channels
    header = Header(
        request.name, spec, "tif", carried._replace(bands=bands, spacing=_spacing(stack, carried), tiff=own)
    )
    if not geo.is_geotiff(layout.page):
        return header
    return geo.with_geo(header, layout.page, layout.colour.stored_order * len(pages[0]), layout.colour.stretch)


def _mask(request: ReadRequest, header: Header, pages: Sequence[Sequence[Page]], layouts: _Layouts) -> Source | None:
    masks = [[page.directory.mask for page in channels] for channels in pages]
    if stated := [mask for channels in masks for mask in channels if mask]:
        if all(mask.page.samplesperpixel == 1 for mask in stated):
            return MaskSource(header, [[mask and layouts.page(mask) for mask in each] for each in masks], [0])
        if not request.options.no_geo:
            raise request.unsupported("a GDAL mask for each band", "give the bands one mask, or use --no-geo")
    layout = pages[0][0].layout
    if layout.nodata is not None and not layout.colour.one_to_one:
        return MaskSource(header, pages, [layout.nodata] * layout.colour.colour_samples)
    missing = gdal.missing_colour(gdal.read_items(layout.page))
    return MaskSource(header, pages, missing) if len(missing) == layout.page.samplesperpixel else None


def _turned(request: ReadRequest, source: Source, orientation: int) -> Source:
    """A picture can be turned only whole."""
    shape = source.header.spec.shape
    request.limit(shape)
    header = source.header._replace(metadata=source.header.metadata._replace(orientation=orientation))
    stored_grid, header = header.spec.place.grid, upright(header, True)[0]
    if stored_grid and grid.is_affine(stored_grid.transform):
        header = geo.placed(header, grid.turned(stored_grid.transform, orientation, *header.spec.shape[1:3]))
    turned = LazySource(header, lambda: orient(source.reader()(full_region(shape)), orientation))
    turned.mask = source.mask and _turned(request, source.mask, orientation)
    turned.premultiplied = source.premultiplied and _turned(request, source.premultiplied, orientation)
    return turned


def open_source(request: ReadRequest) -> Source:
    file = SharedFile(request.file)
    request.file.seek(0)
    with captured_logs(), np.errstate(all="ignore"):
        # OME's and ScanImage's own readers would pull in other files, or guess where pages are.
        tiff = tifffile.TiffFile(request.file, is_ome=False, is_scanimage=False)
        if not tiff.pages:
            raise ValueError("it has no pages")
        layouts = _Layouts(request, tiff, file)
        chosen, stack = _choose(request, tiff, layouts)
        pages = [[layouts.page(directory) for directory in channels] for channels in chosen]
        header = _header(request, pages, stack, layouts)
        mask = _mask(request, header, pages, layouts)
        request.refuse_image_at(end_of_tiff(tiff), ["tif"])  # a JPEG there would be a tile of a sub-image
    header = header._replace(spec=header.spec._replace(masked=mask is not None))
    source = TiffSource(header, pages)
    source.mask = mask
    if header.spec.alpha and pages[0][0].layout.colour.stores_premultiplied:
        source.premultiplied = premultiplied_source(header, pages)
    return _turned(request, source, header.metadata.orientation) if header.metadata.tiff.turned else source


def encoder(target: WriteRequest) -> Encoder:
    from imgops.io.formats.tiff.writer import TiffEncoder

    return TiffEncoder(target)
