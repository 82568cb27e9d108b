"""A GeoTIFF's tags in a header: its place, its units and its bands' names."""

import io
from collections.abc import Sequence
from math import isfinite
from typing import Any

import numpy as np
import tifffile

from imgops.core.header import Header
from imgops.io.formats.shared.quiet import captured_logs
from imgops.io.formats.tiff import crs, gdal, grid, tags
from imgops.io.formats.tiff.metadata import TiffMetadata


def is_geotiff(page: Any) -> bool:
    return any(code in page.tags for code in tags.GEO)


def _unit_names(items: Sequence[gdal.Item], colours: int) -> tuple[str, ...]:
    stated = {item.band: item.text.strip() for item in items if item.role == "unittype"}
    names = tuple(stated.get(band, "") for band in range(colours))
    return names if any(names) else ()


def with_geo(header: Header, page: Any, bands: Sequence[int], stretch: int = 1) -> Header:
    """`bands` are the stored samples that the header's channels are, and `stretch` is as for `gdal.band_units`."""
    spec, items, georeference = header.spec, gdal.renumbered(gdal.read_items(page), bands), grid.read(page)
    spec = spec._replace(
        channel_names=spec.channel_names or gdal.band_names(items, spec.shape[-1]),
        scaling=spec.scaling or gdal.band_units(items, spec.colours, stretch),
        unit_names=spec.unit_names or _unit_names(items, spec.colours),
        place=spec.place._replace(grid=georeference.grid),
    )
    own = (header.metadata.tiff or TiffMetadata())._replace(georeference=georeference, items=gdal.lasting(items))
    return header._replace(spec=spec, metadata=header.metadata._replace(tiff=own))


def placed(header: Header, transform: grid.Transform | None, keys: crs.Keys | None = None) -> Header:
    """The header with another transform, coordinate system or both."""
    own, spec = header.metadata.tiff or TiffMetadata(), header.spec
    if transform and not all(map(isfinite, transform)):
        raise ValueError("its grid is not finite")
    transform = transform or (spec.place.grid.transform if spec.place.grid else None)
    stated = grid.georeference(transform, keys or own.georeference.keys)
    spec = spec._replace(place=spec.place._replace(grid=stated.grid))
    return header._replace(spec=spec, metadata=header.metadata._replace(tiff=own._replace(georeference=stated)))


def geotiff_meaning(header: Header, tiff_bytes: bytes) -> Header:
    """The header with what a GeoJP2 box says. The box is a TIFF of one pixel, which is there only for its tags."""
    with captured_logs(), tifffile.TiffFile(io.BytesIO(tiff_bytes)) as tiff:
        page = tiff.pages.first
        spec = header.spec._replace(nodata=gdal.nodata(page, np.dtype(header.spec.dtype)))
        return with_geo(header._replace(spec=spec), page, range(spec.shape[-1]))
