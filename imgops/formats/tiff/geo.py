"""A GeoTIFF's tags in a header: its place, its units and its bands' names."""

import io
from collections.abc import Sequence
from math import isfinite
from typing import Any

import numpy as np
import tifffile

from imgops.formats.shared.quiet import captured_logs
from imgops.formats.tiff import crs, gdal, grid, tags
from imgops.formats.tiff.metadata import TiffMetadata
from imgops.spec.header import Header


def is_geotiff(page: Any) -> bool:
    return any(code in page.tags for code in tags.GEO)


def _unit_names(items: Sequence[gdal.Item], colours: int) -> tuple[str, ...]:
    stated = {item.band: item.text.strip() for item in items if item.role == "unittype"}
    names = tuple(stated.get(band, "") for band in range(colours))
    return names if any(names) else ()


def with_geo(header: Header, page: Any, bands: Sequence[int], stretch: int = 1) -> Header:
    """`bands` are the stored samples that the header's channels are, and `stretch` is as for `gdal.band_units`."""
    form, items, georeference = header.form, gdal.renumbered(gdal.read_items(page), bands), grid.read(page)
    form = form._replace(
        channel_names=form.channel_names or gdal.band_names(items, form.shape[-1]),
        units=form.units or gdal.band_units(items, form.colours, stretch),
        unit_names=form.unit_names or _unit_names(items, form.colours),
        place=form.place._replace(grid=georeference.grid),
    )
    own = (header.metadata.tiff or TiffMetadata())._replace(georeference=georeference, items=gdal.lasting(items))
    return header._replace(form=form, metadata=header.metadata._replace(tiff=own))


def placed(header: Header, transform: grid.Transform | None, keys: crs.Keys | None = None) -> Header:
    """The header with another transform, coordinate system or both."""
    own, form = header.metadata.tiff or TiffMetadata(), header.form
    if transform and not all(map(isfinite, transform)):
        raise ValueError("its grid is not finite")
    transform = transform or (form.place.grid.transform if form.place.grid else None)
    stated = grid.georeference(transform, keys or own.georeference.keys)
    form = form._replace(place=form.place._replace(grid=stated.grid))
    return header._replace(form=form, metadata=header.metadata._replace(tiff=own._replace(georeference=stated)))


def geotiff_meaning(header: Header, tiff_bytes: bytes) -> Header:
    """The header with what a GeoJP2 box says. The box is a TIFF of one pixel, which is there only for its tags."""
    with captured_logs(), tifffile.TiffFile(io.BytesIO(tiff_bytes)) as tiff:
        page = tiff.pages.first
        form = header.form._replace(nodata=gdal.nodata(page, np.dtype(header.form.dtype)))
        return with_geo(header._replace(form=form), page, range(form.shape[-1]))
