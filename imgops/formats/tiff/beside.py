"""Applies GDAL's sidecars to an image of any format. As in GDAL, an .aux.xml outranks the image's own tags, and
those outrank a world file."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from math import isfinite
from pathlib import Path
from typing import BinaryIO
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from imgops.errors import ImgopsError, ReadError
from imgops.formats.file_source import FileSource
from imgops.formats.shared.guard import Watch, reading
from imgops.formats.shared.metadata import with_exif
from imgops.formats.shared.protocol import Request
from imgops.formats.tiff import crs, gdal, grid, reader
from imgops.formats.tiff.metadata import TiffMetadata
from imgops.model import Reader, Source
from imgops.spec.header import Header, Metadata, Units
from imgops.spec.options import Options
from imgops.spec.sidecars import Sidecars

_PNG_DEPTH_OFFSET, _PNG_PALETTE = 24, 3


class _WithSidecars(Source):
    def __init__(self, source: Source, header: Header, mask: Source | None) -> None:
        self._source, self.header, self._own_mask = source, header, mask
        self.mask = mask or source.mask
        self.reads_like(source)
        if source.premultiplied:
            stored = header._replace(form=header.form._replace(premultiplied=True))
            self.premultiplied = _WithSidecars(source.premultiplied, stored, None)

    def reader(self, threads: int = 1) -> Reader:
        return self._source.reader(threads)

    def close(self) -> None:
        if self._own_mask:
            self._own_mask.close()
        self._source.close()


def _shown(request: Request, path: str) -> str:
    """A sidecar's name, as its image's was typed."""
    return os.path.join(os.path.dirname(request.name), os.path.basename(path))


@contextmanager
def _understood(name: str) -> Iterator[None]:
    try:
        yield
    except ImgopsError:
        raise
    except OSError as error:
        raise ReadError(f"{name}: cannot be read: {error.strerror}") from None
    except (ValueError, KeyError, ElementTree.ParseError) as error:
        raise ReadError(f"{name}: cannot be applied to its image ({error}); mend or remove it") from None


def _own(header: Header) -> TiffMetadata:
    return header.metadata.tiff or TiffMetadata()


def _require_stored_orientation(header: Header, request: Request, name: str) -> None:
    by_exif = with_exif(Metadata(), header.metadata.exif).orientation != header.metadata.orientation
    if not request.options["no_orient"] and (_own(header).turned or by_exif):
        raise ReadError(f"{name}: speaks of the stored pixels, which the image's orientation turns; use --no-orient")


def _is_converted(header: Header, request: Request) -> bool:
    """Whether the samples that are read may be others than the stored ones, of which GDAL speaks."""
    indexed = header.format in ("gif", "bmp") and header.form.shape[-1] == 1
    if header.format == "png":
        request.file.seek(_PNG_DEPTH_OFFSET)
        depth, colour_type = request.file.read(2)
        if depth < 8 and colour_type != _PNG_PALETTE:
            return True
        indexed = colour_type == _PNG_PALETTE
    return _own(header).converted or header.form.coloured_palette or (indexed and not request.options["palette_index"])


def _placed(header: Header, transform: grid.Transform | None, keys: crs.Keys | None = None) -> Header:
    """The header with another transform, coordinate system or both."""
    own, form = _own(header), header.form
    if transform and not all(map(isfinite, transform)):
        raise ValueError("its grid is not finite")
    transform = transform or (form.place.grid.transform if form.place.grid else None)
    stated = grid.georeference(transform, keys or own.georeference.keys)
    form = form._replace(place=form.place._replace(grid=stated.grid))
    return header._replace(form=form, metadata=header.metadata._replace(tiff=own._replace(georeference=stated)))


def _world_transform(path: str) -> grid.Transform:
    terms = Path(path).read_text("utf-8-sig").replace(",", ".").split()[:6]
    if len(terms) < 6:
        raise ValueError("a world file has six numbers")
    a, d, b, e, east, north = map(float, terms)
    return grid.from_centres((a, b, east, d, e, north))


def _aux_transform(root: Element) -> grid.Transform | None:
    if terms := root.findtext("GeoTransform"):
        east, a, b, north, d, e = map(float, terms.split(","))
        return a, b, east, d, e, north
    points = root.findall("GCPList/GCP")
    return tuple(float(point.get(key, 0)) for point in points for key in ("Pixel", "Line", "", "X", "Y", "Z")) or None


def _with_aux_place(header: Header, root: Element, request: Request, name: str) -> Header:
    control_points = root.find("GCPList")
    wkt = root.findtext("SRS") or (control_points.get("Projection") if control_points is not None else None)
    if transform := _aux_transform(root):
        _require_stored_orientation(header, request, name)
    elif root.find(".//{*}SourceGCPs") is not None and not request.options["no_geo"]:
        raise ReadError(f"{name}: ArcGIS's control points are not supported; rectify the image, or use --no-geo")
    return _placed(header, transform, crs.keys_of_wkt(wkt.strip()) if wkt else None) if transform or wkt else header


def _stated(root: Element, tag: str) -> dict[int, str]:
    """An element's text for each band that has it, counted from 0."""
    bands = root.iterfind("PAMRasterBand")
    return {int(band.attrib["band"]) - 1: text for band in bands if (text := band.findtext(tag))}


def _with_aux_bands(header: Header, root: Element, request: Request, name: str) -> Header:
    form, colours = header.form, header.form.shape[-1] - header.form.alpha
    nodata = {} if request.options["no_geo"] else _stated(root, "NoDataValue")
    scales, offsets, names = (_stated(root, tag) for tag in ("Scale", "Offset", "Description"))
    if (nodata or scales or offsets) and _is_converted(header, request):
        raise ReadError(
            f"{name}: its nodata, scale or offset is for stored values, which are converted as they are read; "
            "use --palette-index for a palette, or save the image as a GeoTIFF"
        )
    by_colour = root.find("Metadata/MDI[@key='NODATA_VALUES']") is not None and not request.options["no_geo"]
    if by_colour or len({nodata.get(band) for band in range(colours)}) > 1:
        raise ReadError(
            f"{name}: nodata that differs from band to band is not supported; set one value, or use --no-geo"
        )
    if 0 in nodata:
        form = form._replace(nodata=gdal.parse_nodata(nodata[0], np.dtype(form.dtype)))
    if scales or offsets:
        units = form.units if form.units and form.units.kind == "gdal" else gdal.band_units([], colours)
        form = form._replace(
            units=Units(
                "gdal",
                tuple(float(scales.get(band, own)) for band, own in enumerate(units.scales)),
                tuple(float(offsets.get(band, own)) for band, own in enumerate(units.offsets)),
            )
        )
    if names and not form.coloured_palette:
        own_names = form.channel_names or ("",) * form.shape[-1]
        form = form._replace(channel_names=tuple(names.get(band, own) for band, own in enumerate(own_names)))
    return header._replace(form=form)


def _mask_of(file: BinaryIO, path: str, header: Header, name: str, options: Options) -> Source:
    watch = Watch(file, path)
    with reading(name, "TIFF", watch):
        mask = reader.open_source(Request(file, name, "tif", Options(max_pixels=options["max_pixels"]), path))
    if mask.header.form.shape[-1] > 1:
        raise ReadError(f"{name}: a GDAL mask for each band is not supported; give the bands one mask, or use --no-geo")
    if (mask.header.form.shape[:3], mask.header.form.dtype) != (header.form.shape[:3], "uint8"):
        raise ValueError(f"it is {mask.header.form.describe()}, of {mask.header.form.dtype}")
    return FileSource(mask, file, "TIFF", watch, None)


def apply(source: Source, request: Request, found: Sidecars) -> Source:
    header, mask = source.header, None
    if found.aux:
        with _understood(name := _shown(request, found.aux)):
            root = ElementTree.parse(found.aux).getroot()
            header = _with_aux_bands(_with_aux_place(header, root, request, name), root, request, name)
    if found.world and not header.form.place.grid:
        with _understood(name := _shown(request, found.world)):
            _require_stored_orientation(header, request, name)
            header = _placed(header, _world_transform(found.world))
    if found.mask and not header.form.masked and not request.options["no_geo"]:
        with _understood(name := _shown(request, found.mask)), ExitStack() as on_error:
            _require_stored_orientation(header, request, name)
            mask = _mask_of(on_error.enter_context(open(found.mask, "rb")), found.mask, header, name, request.options)
            on_error.pop_all()
        header = header._replace(form=header.form._replace(masked=True))
    return source if header == source.header else _WithSidecars(source, header, mask)
