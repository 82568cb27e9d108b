"""Reads and builds the tags of GeoTIFF, which place an image on the ground, and those of the GDAL library.

GeoTIFF's tags hold a grid: a transform from pixels to map coordinates, and the GeoKeys, which are numbered settings
that define the coordinate system. The transform (see `geo/grid.py`) is affine, or tiepoints (pixels with known
coordinates), or a satellite's camera model (RPC).

GDAL's two tags hold the nodata value, which marks missing samples, and XML items with each band's description, scale,
offset and unit. In this file a "band" is GDAL's word for a channel, not a strip of rows.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from imgops.core.header import Grid, Scaling
from imgops.errors import WriteError
from imgops.io.formats.tiff import tags
from imgops.io.formats.tiff.tags import ExtraTag, TiffPage, number_tag, read_numbers, read_text, text_tag
from imgops.io.geo import crs
from imgops.io.geo.geokeys import LAST_STORED_KEY, GeoKey, GeoKeys
from imgops.io.geo.grid import RPC_TERMS, Transform, centre_to_corner, flatten_control_points, is_affine
from imgops.io.geo.nodata import parse_leading_number, parse_nodata

_PIXEL_IS_POINT = 2  # the value of GeoKey.RASTER_TYPE if coordinates refer to a pixel's centre
_KEY_ENTRY_LENGTH = 4  # the numbers in each entry of the GeoKey directory, and in its header
_TIEPOINT_LENGTH = 6  # column, row and sample value, then the east, north and height that they map to
_NUMERIC_TAGS = (tags.PIXEL_SCALE, tags.TIEPOINTS, tags.MATRIX, tags.RPC, tags.GEO_KEYS, tags.GEO_DOUBLES)


class Georeference(NamedTuple):
    """A grid, with the keys and tags that store it, so that a result on the same grid can copy them unchanged."""

    grid: Grid | None = None
    keys: GeoKeys = {}  # noqa: RUF012 - never changed
    tags: tuple[ExtraTag, ...] = ()


class GdalItem(NamedTuple):
    """One Item element of the XML in GDAL's metadata tag."""

    name: str
    text: str
    band: int | None = None  # counted from 0; None for an item about the whole raster
    role: str = ""  # such as "description", "scale", "offset" or "unittype"
    domain: str = ""  # the group of items that it belongs to


def is_geotiff(page: TiffPage) -> bool:
    """Return whether a page has a transform, GeoKeys or one of GDAL's tags."""
    return any(code in page.tags for code in tags.GEOTIFF_TAGS)


# Reading the georeferencing


def read_georeference(page: TiffPage) -> Georeference:
    """Return a page's grid and GeoKeys, and the tags that a result on the same grid should get."""
    keys = _read_geokeys(page)
    transform = _read_transform(page, keys)

    values = {code: read_numbers(page, code) for code in _NUMERIC_TAGS if code in page.tags}
    if _read_height_scaling(page):
        # The Z terms are cleared, because they would override the result's own scale and offset, which may differ.
        column, row, _, east, north, *_ = values[tags.TIEPOINTS]
        values[tags.TIEPOINTS] = column, row, 0, east, north, 0
        values[tags.PIXEL_SCALE] = *values[tags.PIXEL_SCALE][:2], 0
    copied_tags = [number_tag(code, page.tags[code].dtype, numbers) for code, numbers in values.items()]
    if tags.GEO_TEXT in page.tags:
        copied_tags.append(text_tag(tags.GEO_TEXT, read_text(page, tags.GEO_TEXT)))

    grid = Grid(transform, crs.canonical_keys(keys)) if transform else None
    return Georeference(grid, keys, tuple(copied_tags))


def _read_geokeys(page: TiffPage) -> GeoKeys:
    """Return a page's GeoKeys.

    Each entry of their table, the GeoKey directory, holds a code itself, or an index into the tag of doubles or of text
    that its `location` names.
    """
    directory = read_numbers(page, tags.GEO_KEYS)
    doubles = read_numbers(page, tags.GEO_DOUBLES)
    text = read_text(page, tags.GEO_TEXT).encode()
    keys: GeoKeys = {}
    for end in range(2 * _KEY_ENTRY_LENGTH, len(directory) + 1, _KEY_ENTRY_LENGTH):  # the header is skipped
        key, location, count, value = directory[end - _KEY_ENTRY_LENGTH : end]
        if location == tags.GEO_DOUBLES:
            keys[key] = doubles[value : value + count]
        elif location == tags.GEO_TEXT:
            keys[key] = text[value : value + count].decode(errors="replace").removesuffix("|")
        elif key and value and not location:  # 0 means "undefined"
            keys[key] = value
    return keys


def _read_transform(page: TiffPage, keys: GeoKeys) -> Transform | None:
    """Return a page's affine transform, or else its tiepoints, or else its camera model, or else None."""
    refers_to_centres = keys.get(GeoKey.RASTER_TYPE) == _PIXEL_IS_POINT
    if affine := _read_affine(page):
        return centre_to_corner(affine) if refers_to_centres else affine

    tiepoints = read_numbers(page, tags.TIEPOINTS)
    shift = 0.5 if refers_to_centres else 0.0
    points = []
    for end in range(_TIEPOINT_LENGTH, len(tiepoints) + 1, _TIEPOINT_LENGTH):
        column, row, *other_terms = tiepoints[end - _TIEPOINT_LENGTH : end]
        points.append((column + shift, row + shift, *other_terms))
    if points:
        return flatten_control_points(points)

    camera_model = read_numbers(page, tags.RPC)
    return (0, 0, *camera_model[2:]) if len(camera_model) == RPC_TERMS else None  # without its error estimates


def _read_affine(page: TiffPage) -> Transform | None:
    """Return a page's affine transform, if any. As in GDAL, a pixel scale with a tiepoint overrides a matrix."""
    scale = read_numbers(page, tags.PIXEL_SCALE)
    tiepoints = read_numbers(page, tags.TIEPOINTS)
    matrix = read_numbers(page, tags.MATRIX)
    if len(scale) >= 2 and all(scale[:2]) and len(tiepoints) >= _TIEPOINT_LENGTH:
        column, row, _, east, north, *_ = tiepoints
        width, height = scale[0], abs(scale[1])  # GDAL treats a negative ScaleY as a mistake: north is still up
        return width, 0, east - column * width, 0, -height, north + row * height
    if len(matrix) == 16:  # 4×4, row by row
        a, b, _, east, d, e, _, north, *_ = matrix
        return a, b, east, d, e, north
    return None


def _read_height_scaling(page: TiffPage) -> tuple[float, float] | None:
    """Return the scale and offset that turn an elevation model's samples into heights, or None.

    They come from the Z terms of the pixel scale and the tiepoint, and count only with a vertical coordinate system.
    """
    scale = read_numbers(page, tags.PIXEL_SCALE)
    tiepoints = read_numbers(page, tags.TIEPOINTS)
    minor_revision = read_numbers(page, tags.GEO_KEYS)[2:3]
    if len(scale) < 3 or not scale[2] or len(tiepoints) < _TIEPOINT_LENGTH:
        return None
    if minor_revision == (0,) or GeoKey.VERTICAL not in _read_geokeys(page):  # GDAL ignores it before GeoTIFF 1.1
        return None
    z_scale = scale[2]
    _, _, sample_value, _, _, height, *_ = tiepoints
    return z_scale, height - sample_value * z_scale


# Writing the georeferencing


def build_georeference(transform: Transform | None, keys: GeoKeys) -> Georeference:
    """Return the grid and the tags for a coordinate system and a transform that refers to pixels' corners."""
    keys = {key: value for key, value in keys.items() if key != GeoKey.RASTER_TYPE}
    if not transform:
        return Georeference(None, keys, tuple(_build_geokey_tags(keys)))
    grid = Grid(transform, crs.canonical_keys(keys))
    return Georeference(grid, keys, (*_build_transform_tags(transform), *_build_geokey_tags(keys)))


def build_grid_tags(grid: Grid | None, original: Georeference, name: str) -> tuple[ExtraTag, ...]:
    """Return the tags for the grid of the output called `name`. An unchanged grid keeps the `original` tags."""
    is_moved = grid and original.grid and grid.keys == original.grid.keys  # as by a crop
    if grid != original.grid and not is_moved:
        return build_georeference(grid.transform, crs.storable_keys(grid.keys)).tags if grid else ()
    if not crs.fits_in_geotiff(original.keys):
        raise WriteError(
            f"{name}: cannot hold the coordinate system {original.keys[GeoKey.SRS][:60]!r}; "
            "write it as WKT or as an EPSG code in the input's .aux.xml, or leave it out with --ignore-metadata place"
        )
    return build_georeference(grid.transform, original.keys).tags if grid and grid != original.grid else original.tags


def _build_transform_tags(transform: Transform) -> list[ExtraTag]:
    """Return the tags that store a transform. An affine one needs a matrix unless north is up."""
    if not is_affine(transform):
        return [number_tag(tags.RPC if len(transform) == RPC_TERMS else tags.TIEPOINTS, tags.DOUBLE, transform)]
    a, b, east, d, e, north = transform
    if b or d or e > 0:  # it is rotated, sheared or upside down
        return [number_tag(tags.MATRIX, tags.DOUBLE, (a, b, 0, east, d, e, 0, north, 0, 0, 0, 0, 0, 0, 0, 1))]
    return [
        number_tag(tags.PIXEL_SCALE, tags.DOUBLE, (a, -e, 0)),
        number_tag(tags.TIEPOINTS, tags.DOUBLE, (0, 0, 0, east, north, 0)),
    ]


def _build_geokey_tags(keys: GeoKeys) -> list[ExtraTag]:
    """Return the tags that store these GeoKeys: their directory, and their numbers and text if they have any."""
    stored = {int(key): value for key, value in keys.items() if key <= LAST_STORED_KEY}
    if not stored:
        return []
    # GDAL reads a vertical system only from GeoTIFF 1.1, and old programs know only 1.0.
    minor_revision = 1 if GeoKey.VERTICAL in stored else 0
    directory = [1, 1, minor_revision, len(stored)]  # the header, which starts with the version and major revision
    doubles: list[float] = []
    text = b""
    for key, value in sorted(stored.items()):
        if isinstance(value, str):
            encoded = f"{value}|".encode()
            directory += [key, tags.GEO_TEXT, len(encoded), len(text)]
            text += encoded
        elif isinstance(value, tuple):
            directory += [key, tags.GEO_DOUBLES, len(value), len(doubles)]
            doubles += value
        else:
            directory += [key, 0, 1, value]

    key_tags = [number_tag(tags.GEO_KEYS, tags.SHORT, tuple(directory))]
    if doubles:
        key_tags.append(number_tag(tags.GEO_DOUBLES, tags.DOUBLE, tuple(doubles)))
    if text:
        key_tags.append(text_tag(tags.GEO_TEXT, text))
    return key_tags


# GDAL's tags


def read_nodata(page: TiffPage, dtype: np.dtype[Any]) -> float | None:
    """Return a page's nodata value, or None if it has none that a sample of this type can have."""
    text = read_text(page, tags.NODATA)
    return parse_nodata(text, dtype) if text else None


def read_gdal_items(page: TiffPage) -> list[GdalItem]:
    """Return a page's metadata items. An elevation model's scale and offset are added from the grid's tags."""
    items = _parse_gdal_xml(read_text(page, tags.GDAL_METADATA))
    if page.samplesperpixel == 1 and (height_scaling := _read_height_scaling(page)):
        scale, offset = height_scaling
        items += [GdalItem("SCALE", str(scale), 0, "scale"), GdalItem("OFFSET", str(offset), 0, "offset")]
    return items


def _parse_gdal_xml(xml: str) -> list[GdalItem]:
    """Return the items in GDAL's XML. Malformed XML has none, but raises a ValueError if it has a scale or offset."""
    if not xml:
        return []
    from html import unescape
    from xml.etree import ElementTree

    try:
        elements = ElementTree.fromstring(xml).iter("Item")
    except ElementTree.ParseError as error:
        if 'role="scale"' in xml or 'role="offset"' in xml:
            raise ValueError(f"GDAL's metadata: {error}") from None
        return []
    return [
        GdalItem(
            element.get("name", ""),
            unescape(element.text or ""),  # GDAL escapes it twice
            int(element.attrib["sample"]) if "sample" in element.attrib else None,
            element.get("role", "").lower(),
            element.get("domain", ""),
        )
        for element in elements
    ]


def select_bands(items: Sequence[GdalItem], bands: Sequence[int]) -> list[GdalItem]:
    """Return the items of the whole raster and those of these bands, which are renumbered from 0 in this order."""
    by_band: dict[int | None, list[GdalItem]] = {}
    for item in items:
        by_band.setdefault(item.band, []).append(item)
    selected = [item._replace(band=new) for new, old in enumerate(bands) for item in by_band.get(old, ())]
    return by_band.get(None, []) + selected


def _texts_by_band(items: Sequence[GdalItem], role: str) -> dict[int | None, str]:
    """Return the text of each band's item with this role."""
    return {item.band: item.text for item in items if item.role == role}


def band_names(items: Sequence[GdalItem], count: int) -> tuple[str, ...]:
    """Return the descriptions of the first `count` bands, or an empty tuple if none has one."""
    descriptions = _texts_by_band(items, "description")
    names = tuple(descriptions.get(band, "") for band in range(count))
    return names if any(names) else ()


def band_unit_names(items: Sequence[GdalItem], count: int) -> tuple[str, ...]:
    """Return the units of the first `count` bands, or an empty tuple if none has one."""
    units = _texts_by_band(items, "unittype")
    names = tuple(units.get(band, "").strip() for band in range(count))
    return names if any(names) else ()


def band_scaling(items: Sequence[GdalItem], count: int, stretch: int = 1) -> Scaling:
    """Return the scales and offsets of the first `count` bands, for samples that are read multiplied by `stretch`."""
    scales = _texts_by_band(items, "scale")
    offsets = _texts_by_band(items, "offset")
    return Scaling(
        "gdal",
        tuple(float(scales[band]) / stretch if band in scales else 1.0 for band in range(count)),
        tuple(float(offsets.get(band, 0)) for band in range(count)),
    )


def nodata_colour(items: Sequence[GdalItem]) -> list[float]:
    """Return GDAL's NODATA_VALUES, one for each band. A pixel is missing if it has all of them."""
    return [parse_leading_number(word) for item in items if item.name == "NODATA_VALUES" for word in item.text.split()]


def items_to_copy(items: Sequence[GdalItem]) -> tuple[GdalItem, ...]:
    """Return the items that an output may inherit.

    Names, scales and offsets are left out because the spec holds them, and so are items about the stored samples.
    """
    return tuple(
        item
        for item in items
        if item.role not in ("description", "scale", "offset")
        and item.domain != "IMAGE_STRUCTURE"
        and not item.name.startswith(("STATISTICS_", "NODATA_VALUES"))
    )


def build_gdal_tag(items: Sequence[GdalItem], names: Sequence[str], scaling: Scaling | None) -> ExtraTag | None:
    """Return GDAL's metadata tag for these items and the bands' names and scaling, or None if it would be empty."""
    items = list(items)
    items += [GdalItem("DESCRIPTION", name, band, "description") for band, name in enumerate(names) if name]
    if scaling:
        for band, (scale, offset) in enumerate(zip(scaling.scales, scaling.offsets, strict=True)):
            if (scale, offset) != (1, 0):
                items += [GdalItem("OFFSET", str(offset), band, "offset"), GdalItem("SCALE", str(scale), band, "scale")]
    if not items:
        return None
    from html import escape
    from xml.etree import ElementTree

    root = ElementTree.Element("GDALMetadata")
    for item in items:
        band_text = "" if item.band is None else str(item.band)
        attributes = {"name": item.name, "domain": item.domain, "sample": band_text, "role": item.role}
        element = ElementTree.SubElement(root, "Item", {key: value for key, value in attributes.items() if value})
        element.text = escape(item.text, quote=False)  # GDAL expects it to be escaped twice
    return text_tag(tags.GDAL_METADATA, ElementTree.tostring(root, "unicode"))
