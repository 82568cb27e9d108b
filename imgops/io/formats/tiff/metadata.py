"""Puts a TIFF's metadata into a header: resolution, colour profile, EXIF, XMP, and GeoTIFF's tags.

What only a TIFF output can hold is kept in a `TiffMetadata`. An image of another format gets one too if it is
georeferenced (placed on the ground), by a sidecar file next to it or by JPEG 2000's GeoJP2 box.
"""

import io
from collections.abc import Sequence
from math import isfinite
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import tifffile

from imgops.core.header import Header, Metadata
from imgops.io.formats.shared.codec_warnings import capture_logs
from imgops.io.formats.tiff import geotiff, tags
from imgops.io.formats.tiff.geotiff import GdalItem, Georeference
from imgops.io.formats.tiff.stack import PageStack
from imgops.io.formats.tiff.tags import TiffPage
from imgops.io.geo.geokeys import GeoKeys
from imgops.io.geo.grid import Transform

# Make, Model, Artist, Copyright, and the pointers to the EXIF and GPS directories.
_EXIF_TAGS = (271, 272, 315, 33432, 34665, 34853)
_INCH = 2  # the default ResolutionUnit


class GreyDisplay(NamedTuple):
    """How a viewer should show grey samples. It does not change their values."""

    colour_map: bytes = b""  # uint16: the red of each value, then the green, then the blue
    is_inverted: bool = False  # 0 is shown as white


class TiffMetadata(NamedTuple):
    """The metadata that only the TIFF writer understands. It is the value of `Metadata.tiff`."""

    stack: PageStack | None = None  # the axes of the pages, if the file describes them
    display: GreyDisplay = GreyDisplay()
    georeference: Georeference = Georeference()
    gdal_items: tuple[GdalItem, ...] = ()
    # If these are true, a sidecar's values or coordinates do not fit the image as it is read.
    is_converted: bool = False  # the samples that are read are not the stored ones
    is_reoriented: bool = False  # an orientation has been applied

    def describe(self) -> dict[str, Any]:
        """Return what `info` shows: the first stage position's pixel sizes and the like, under a key such as "ome"."""
        if not self.stack:
            return {}
        # ImageJ's Info is free text, and may be long.
        calibration = {key: value for key, value in self.stack.positions[0].calibration.items() if key != "Info"}
        return {self.stack.kind: calibration} if calibration else {}


def get_tiff_metadata(metadata: Metadata) -> TiffMetadata:
    """Return the TIFF part of the metadata, or an empty one if it has none."""
    return metadata.tiff or TiffMetadata()


def read_page_metadata(page: TiffPage, file: BinaryIO) -> Metadata:
    """Return a page's orientation, colour profile, XMP, resolution and EXIF. Malformed values are ignored."""
    orientation = page.tags.valueof(tags.ORIENTATION, 1)
    profile = page.tags.valueof(tags.ICC_PROFILE)
    xmp = page.tags.valueof(tags.XMP)
    if isinstance(xmp, str):
        xmp = xmp.encode()
    metadata = Metadata(
        icc=profile if isinstance(profile, bytes) else None,
        xmp=xmp if isinstance(xmp, bytes) else None,
        orientation=int(orientation) if orientation in range(1, 9) else 1,
    )

    ratios = [page.tags.valueof(code) for code in (tags.X_RESOLUTION, tags.Y_RESOLUTION)]
    if all(isinstance(ratio, tuple) and len(ratio) == 2 and min(ratio) > 0 for ratio in ratios):
        across, down = (numerator / denominator for numerator, denominator in ratios)
        unit = tags.RESOLUTION_UNITS.get(page.tags.valueof(tags.RESOLUTION_UNIT, _INCH), "none")
        metadata = metadata._replace(resolution=(across, down), resolution_unit=unit)

    if any(code in page.tags for code in _EXIF_TAGS):
        from imgops.io.metadata import exif

        tiff = page.parent
        metadata = metadata._replace(
            exif=exif.read_block_from_tiff(file, page.offset, tiff.byteorder == "<", tiff.is_bigtiff)
        )
    return metadata


def add_geotiff_metadata(header: Header, page: TiffPage, bands: Sequence[int], stretch: int = 1) -> Header:
    """Return the header with a page's grid. The page's channel names, scaling and units fill in any that it lacks.

    `bands` has the index of the GDAL band (the stored sample of a pixel) that each channel comes from. `stretch` is
    what the samples are multiplied by as they are read.
    """
    items = geotiff.select_bands(geotiff.read_gdal_items(page), bands)
    georeference = geotiff.read_georeference(page)
    spec = header.spec
    spec = spec._replace(
        channel_names=spec.channel_names or geotiff.band_names(items, spec.shape[-1]),
        scaling=spec.scaling or geotiff.band_scaling(items, spec.colour_count, stretch),
        unit_names=spec.unit_names or geotiff.band_unit_names(items, spec.colour_count),
        placement=spec.placement._replace(grid=georeference.grid),
    )
    tiff_metadata = get_tiff_metadata(header.metadata)
    tiff_metadata = tiff_metadata._replace(georeference=georeference, gdal_items=geotiff.items_to_copy(items))
    return header._replace(spec=spec, metadata=header.metadata._replace(tiff=tiff_metadata))


def add_geojp2_metadata(header: Header, tiff_bytes: bytes) -> Header:
    """Return the header with the metadata in a GeoJP2 box, which is a TIFF of one pixel that exists for its tags."""
    with capture_logs(), tifffile.TiffFile(io.BytesIO(tiff_bytes)) as tiff:
        page = tiff.pages.first
        spec = header.spec._replace(nodata=geotiff.read_nodata(page, np.dtype(header.spec.dtype)))
        return add_geotiff_metadata(header._replace(spec=spec), page, range(spec.shape[-1]))


def replace_georeferencing(header: Header, transform: Transform | None, keys: GeoKeys | None = None) -> Header:
    """Return the header with a new transform and coordinate system (`keys`). An empty argument keeps the old one."""
    if transform and not all(map(isfinite, transform)):
        raise ValueError("its grid is not finite")
    spec = header.spec
    if not transform and spec.placement.grid:
        transform = spec.placement.grid.transform
    tiff_metadata = get_tiff_metadata(header.metadata)
    georeference = geotiff.build_georeference(transform, keys or tiff_metadata.georeference.keys)
    return header._replace(
        spec=spec._replace(placement=spec.placement._replace(grid=georeference.grid)),
        metadata=header.metadata._replace(tiff=tiff_metadata._replace(georeference=georeference)),
    )
