"""Parses GDAL's sidecar files: world files, MapInfo's .tab, RPC camera models, ArcGIS's .xml and the .aux.xml.

A malformed file raises a ValueError, a LookupError or a ParseError. `formats/sidecar_source.py` turns those into
messages, and decides which sidecar takes precedence.
"""

import mmap
import re
import struct
from collections.abc import Callable, Mapping
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from imgops.core.header import ImageSpec, Scaling
from imgops.core.options import ReadOptions
from imgops.errors import ReadError
from imgops.io.geo import crs
from imgops.io.geo.geokeys import USER_DEFINED, GeoKey, GeoKeys
from imgops.io.geo.grid import RPC_TERMS, Transform, centre_to_corner, flatten_control_points
from imgops.io.geo.nodata import DECIMAL_NUMBER, parse_leading_number, parse_nodata

_PAIR = r"\(([^(),]+),([^(),]+)\)"
# A control point is written as: (x, y) (column, row) Label "name"
_MAPINFO_POINT = re.compile(rf"^[ \t]*{_PAIR}\s*{_PAIR}\s*label", re.IGNORECASE | re.MULTILINE)
_MAPINFO_CRS = re.compile(r"^[ \t]*(coordsys\b.*)", re.IGNORECASE | re.MULTILINE)
_LARGEST_FIT_ERROR = 0.25  # in pixels; up to this, GDAL replaces the control points by an affine transform

# For each part of an RPC (rational polynomial) camera model: GDAL's name, and its name in an .RPB. In TIFF's order.
_RPC_NAMES = {
    "line_off": "lineoffset",
    "samp_off": "sampoffset",
    "lat_off": "latoffset",
    "long_off": "longoffset",
    "height_off": "heightoffset",
    "line_scale": "linescale",
    "samp_scale": "sampscale",
    "lat_scale": "latscale",
    "long_scale": "longscale",
    "height_scale": "heightscale",
    "line_num_coeff": "linenumcoef",
    "line_den_coeff": "linedencoef",
    "samp_num_coeff": "sampnumcoef",
    "samp_den_coeff": "sampdencoef",
}
_RPC_COEFFICIENTS = 20  # of each polynomial
_RPC_ENTRY = re.compile(r"^[ \t]*(\w+)[ \t]*[:=]\s*(\([^()]*\)|.*)", re.MULTILINE)

_ARCGIS_CODE = re.compile(r"""<refSysID\b[^>]*>\s*<identCode\b[^>]*\scode=["'](\d{1,9})""")
_ERDAS_GEOREFERENCING = re.compile(rb"(?:Map_Info|MapToPixelXForm)\0")
_ERDAS_NODATA = re.compile(rb"Eimg_NonInitializedValue\0")


def read_world_file(path: str) -> Transform:
    """Return the affine transform in a world file. A comma may stand for the decimal point."""
    terms = Path(path).read_text("utf-8-sig").replace(",", ".").split()[:6]
    if len(terms) < 6:
        raise ValueError("a world file has six numbers")
    a, d, b, e, east, north = map(float, terms)
    return centre_to_corner((a, b, east, d, e, north))


def read_mapinfo_tab(path: str) -> tuple[Transform, str]:
    """Return the transform in a MapInfo .tab, and its CoordSys clause, which is "" if it has none."""
    text = Path(path).read_text("latin-1")
    clause = _MAPINFO_CRS.search(text)
    return _fit_mapinfo_points(text), clause[1].strip() if clause else ""


def _fit_mapinfo_points(text: str) -> Transform:
    """Return the affine transform that fits a .tab's control points, or the points themselves if none does."""
    points = np.array(_MAPINFO_POINT.findall(text), float)
    if not len(points) or not np.isfinite(points).all():
        raise ValueError("it has no control points")
    on_ground, in_image = points[:, :2], points[:, 2:]

    # The fit is relative to the first point, so that large coordinates cost no digits.
    design = np.column_stack([in_image, np.ones(len(points))])
    offsets = on_ground - on_ground[0]
    terms, _, rank, _ = np.linalg.lstsq(design, offsets)  # three rows of x and y: per column, per row, and constant
    pixel_size = np.abs(terms[:2]).sum() / 2
    if rank < 3 or not np.abs(design @ terms - offsets).max() < _LARGEST_FIT_ERROR * pixel_size:
        return flatten_control_points([(column, row, 0, x, y, 0) for x, y, column, row in points.tolist()])

    # The fit's rounding errors would rotate a north-up grid, so they are removed. Adding 0 turns -0.0 into 0.0.
    terms = terms.round(11 - int(np.log10(pixel_size))) + 0
    terms[2] += on_ground[0]
    return tuple(terms.T.ravel().tolist())


def read_rpc_file(path: str) -> Transform:
    """Return the camera model in an .RPB or an _RPC.TXT."""
    return _parse_rpc_entries(dict(_RPC_ENTRY.findall(Path(path).read_text("latin-1"))))


def _parse_rpc_entries(entries: Mapping[str, str]) -> Transform:
    """Return the camera model that these named values define. A value may be followed by a unit."""
    entries = {name.lower(): value for name, value in entries.items()}
    terms = [0.0, 0.0]  # in place of the estimates of the model's error, which are not compared
    for gdal_name, rpb_name in _RPC_NAMES.items():
        # An _RPC.TXT has a numbered entry for each coefficient of a polynomial.
        numbered = " ".join(entries.get(f"{gdal_name}_{index + 1}", "") for index in range(_RPC_COEFFICIENTS))
        text = entries.get(gdal_name) or entries.get(rpb_name) or numbered
        terms += map(float, DECIMAL_NUMBER.findall(text))
    if len(terms) != RPC_TERMS:
        raise ValueError(f"an RPC model has {RPC_TERMS - 2} numbers")
    return tuple(terms)


def read_arcgis_epsg_code(path: str) -> int | None:
    """Return the EPSG code in ArcGIS's .xml, or None if it has none that a GeoKey can hold."""
    match = _ARCGIS_CODE.search(Path(path).read_text("latin-1"))
    return int(match[1]) if match and 0 < int(match[1]) < USER_DEFINED else None


def require_ignorable_erdas_aux(path: str, name: str, options: ReadOptions) -> None:
    """Raise a ReadError if an ERDAS .aux holds nodata or georeferencing, and not just statistics or overviews."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if _ERDAS_NODATA.search(data):
            content, option = "nodata", "--no-geo"
        elif _ERDAS_GEOREFERENCING.search(data) and not options.ignore_place:
            content, option = "georeferencing", "--ignore-metadata place"
        else:
            return
    raise ReadError(
        f"{name}: {content} in an ERDAS .aux is not supported; ignore it with {option}, "
        "or keep it by converting the image with GDAL: gdal_translate IMAGE IMAGE.tif"
    )


def _element_text(element: Element) -> str:
    """Return an element's text without the white space around it."""
    return (element.text or "").strip()


def _exact_nodata_text(element: Element) -> str:
    """Return a NoDataValue element's value as text. Where 15 digits are too few, GDAL also gives its bytes."""
    float64_bytes = bytes.fromhex(element.get("le_hex_equiv", ""))
    return str(struct.unpack("<d", float64_bytes)[0]) if len(float64_bytes) == 8 else _element_text(element)


def _parse_crs_element(text: str, element: Element) -> GeoKeys:
    """Return the keys for a coordinate system's text, with the code, axis order and epoch that its element adds."""
    code = int(element.findtext("LatestWKID") or element.findtext("WKID") or 0)
    epsg_code = code if 0 < code < USER_DEFINED else None  # ArcGIS's own codes are higher
    keys = crs.parse_crs(text, element.get("dataAxisToSRSAxisMapping", ""), epsg_code)
    if epoch := element.get("coordinateEpoch"):
        keys[GeoKey.EPOCH] = (float(epoch),)
    return keys


def _override_numbers(numbers: tuple[float, ...], overrides: dict[int, str]) -> tuple[float, ...]:
    """Return a number for each channel: the one in `overrides` if it has one, and else the one in `numbers`."""
    return tuple(float(overrides.get(channel, number)) for channel, number in enumerate(numbers))


def _override_names(names: tuple[str, ...], overrides: dict[int, str]) -> tuple[str, ...]:
    """Return a name for each channel: the one in `overrides` if it has one, and else the one in `names`."""
    return tuple(overrides.get(channel, name) for channel, name in enumerate(names))


class AuxXml:
    """An .aux.xml by GDAL or ArcGIS: an image's georeferencing, nodata, scale, offset, units and channel names."""

    transform: Transform  # an affine transform or control points; empty if the file has neither
    nodata_colour: list[float]  # one value per channel; a pixel that has all of them is missing; empty if there is none
    has_scaling: bool  # the file has a scale or an offset
    describes_stored_values: bool  # the file has nodata, a scale or an offset, which refer to unconverted samples

    def __init__(self, path: str, name: str, options: ReadOptions) -> None:
        """Parse the file. `name` is what messages call it."""
        self._root = ElementTree.parse(path).getroot()
        self._name = name
        self._ignores_place = options.ignore_place

        colour = "" if options.no_geo else self._root.findtext("Metadata/MDI[@key='NODATA_VALUES']", "")
        self.nodata_colour = [parse_leading_number(value) for value in colour.split()]
        self._nodata = {} if options.no_geo or colour else self._texts_by_channel("NoDataValue", _exact_nodata_text)
        self._scales = self._texts_by_channel("Scale")
        self._offsets = self._texts_by_channel("Offset")
        self.has_scaling = bool(self._scales or self._offsets)
        self.describes_stored_values = bool(colour or self._nodata or self.has_scaling)
        self._unit_names = self._texts_by_channel("UnitType")
        self.transform = self._read_transform()

    def _texts_by_channel(self, tag: str, read_text: Callable[[Element], str] = _element_text) -> dict[int, str]:
        """Return the text of the element `tag` for each channel that has one. Channel 0 is GDAL's band 1."""
        texts = {}
        for band in self._root.iterfind("PAMRasterBand"):
            for element in band.iterfind(tag):
                if text := read_text(element):
                    texts[int(band.attrib["band"]) - 1] = text
        return texts

    def _read_transform(self) -> Transform:
        """Return the affine transform, or else the control points, or else an empty tuple."""
        if terms := self._root.findtext("GeoTransform"):
            east, a, b, north, d, e = map(float, terms.split(","))
            return a, b, east, d, e, north
        if points := self._root.findall("GCPList/GCP"):
            attributes = ("Pixel", "Line", "", "X", "Y", "Z")  # no attribute is called "", so the third term is 0
            return flatten_control_points([[float(point.get(name, 0)) for name in attributes] for point in points])
        if self._root.find(".//{*}SourceGCPs") is not None and not self._ignores_place:
            raise ReadError(
                f"{self._name}: ArcGIS's control points are not supported; "
                "rectify the image in ArcGIS, or use --ignore-metadata place"
            )
        return ()

    def read_rpc(self) -> Transform:
        """Return the camera model, or an empty tuple if there is none."""
        elements = self._root.iterfind("Metadata[@domain='RPC']/MDI")
        entries = {element.get("key", ""): _element_text(element) for element in elements}
        return _parse_rpc_entries(entries) if entries else ()

    def read_crs(self) -> GeoKeys:
        """Return the coordinate system of the grid or the control points, from where GDAL or ArcGIS puts it.

        Under --ignore-metadata place, a system that a GeoTIFF cannot hold is left out.
        """
        for_grid = [(element.text, element) for element in self._root.iterfind("SRS")]
        for_points = [(element.get("Projection"), element) for element in self._root.iterfind("GCPList")]
        from_arcgis = [
            (element.findtext("WKT"), element)
            for transform in self._root.iter("GeodataXform")  # which is the root itself in ArcGIS 9
            for element in transform.iterfind("SpatialReference")
        ]
        from_gdal = for_grid + for_points if self._root.findtext("GeoTransform") else for_points + for_grid
        for text, element in from_gdal + from_arcgis:
            if text and text.strip():
                keys = _parse_crs_element(text.strip(), element)
                return {} if self._ignores_place and not crs.fits_in_geotiff(keys) else keys
        return {}

    def apply_to_spec(self, spec: ImageSpec) -> ImageSpec:
        """Return the spec with this file's nodata, scales, offsets, channel names and units in place of its own."""
        spec = self._apply_nodata(spec)
        spec = self._apply_scaling(spec)
        spec = self._apply_channel_names(spec)
        return self._apply_unit_names(spec)

    def _apply_nodata(self, spec: ImageSpec) -> ImageSpec:
        """Return the spec with this file's nodata. Raise a ReadError if that differs between channels."""
        text, *other_texts = {self._nodata.get(channel) for channel in range(spec.colour_count)}
        if other_texts:
            raise ReadError(
                f"{self._name}: nodata that differs from band to band is not supported; set one value, or use --no-geo"
            )
        return spec._replace(nodata=parse_nodata(text, np.dtype(spec.dtype))) if text else spec

    def _apply_scaling(self, spec: ImageSpec) -> ImageSpec:
        """Return the spec with this file's scales and offsets. A channel that has none here keeps the image's."""
        if not self.has_scaling:
            return spec
        if spec.scaling and spec.scaling.kind == "gdal":
            scales, offsets = spec.scaling.scales, spec.scaling.offsets
        else:
            scales, offsets = (1.0,) * spec.colour_count, (0.0,) * spec.colour_count
        scaling = Scaling("gdal", _override_numbers(scales, self._scales), _override_numbers(offsets, self._offsets))
        return spec._replace(scaling=scaling)

    def _apply_channel_names(self, spec: ImageSpec) -> ImageSpec:
        """Return the spec with this file's channel names, unless its channels are the colours of a palette."""
        if spec.has_coloured_palette:
            return spec
        names = self._texts_by_channel("Description")
        if not names:
            return spec
        return spec._replace(channel_names=_override_names(spec.channel_names or ("",) * spec.shape[-1], names))

    def _apply_unit_names(self, spec: ImageSpec) -> ImageSpec:
        """Return the spec with the units that this file gives the channels' real values."""
        names = _override_names(spec.unit_names or ("",) * spec.colour_count, self._unit_names)
        return spec._replace(unit_names=names) if any(names) else spec
