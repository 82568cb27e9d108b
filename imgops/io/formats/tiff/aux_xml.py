"""What GDAL or ArcGIS says of an image in an .aux.xml: its place, nodata, scale, offset, units and band names."""

import struct
from collections.abc import Callable
from xml.etree import ElementTree

import numpy as np

from imgops.core.header import Header, ImageSpec, Scaling
from imgops.core.options import ReadOptions
from imgops.errors import ReadError
from imgops.io.formats.tiff import crs, gdal, geo, grid, rpc
from imgops.io.formats.tiff.geokeys import USER_DEFINED, Key, Keys


def _overridden(own: tuple[float, ...], stated: dict[int, str]) -> tuple[float, ...]:
    return tuple(float(stated.get(band, value)) for band, value in enumerate(own))


def _text(element: ElementTree.Element) -> str:
    return (element.text or "").strip()


def _exact_nodata(element: ElementTree.Element) -> str:
    """Return a nodata value as text. Where its 15 digits are too few, GDAL gives its bytes as well."""
    stored = bytes.fromhex(element.get("le_hex_equiv", ""))
    return str(struct.unpack("<d", stored)[0]) if len(stored) == 8 else _text(element)


def _keys(system: str, element: ElementTree.Element) -> Keys:
    """Return the keys for a coordinate system's text, and for what the element that holds it adds."""
    code = int(element.findtext("LatestWKID") or element.findtext("WKID") or 0)  # ArcGIS's own codes are higher
    mapping = element.get("dataAxisToSRSAxisMapping", "")
    keys = crs.keys_of_srs(system, mapping, code if 0 < code < USER_DEFINED else None)
    if epoch := element.get("coordinateEpoch"):
        keys[Key.EPOCH] = (float(epoch),)
    return keys


class AuxXml:
    def __init__(self, path: str, name: str, options: ReadOptions) -> None:
        self._root, self._name = ElementTree.parse(path).getroot(), name
        self._ignores_place, no_geo = options.ignore_place, options.no_geo
        colour = "" if no_geo else self._root.findtext("Metadata/MDI[@key='NODATA_VALUES']", "")
        self.missing_colour = [gdal.parse_number(value) for value in colour.split()]  # as for `gdal.missing_colour`
        self._nodata = {} if no_geo or colour else self._of_bands("NoDataValue", _exact_nodata)
        self._scales, self._offsets = self._of_bands("Scale"), self._of_bands("Offset")
        self.speaks_of_values = bool(colour or self._nodata or self._scales or self._offsets)
        self._unit_names = self._of_bands("UnitType")
        self.transform = self._transform()

    def _of_bands(self, tag: str, read: Callable[[ElementTree.Element], str] = _text) -> dict[int, str]:
        """Return an element's text for each band that has it, counted from 0."""
        elements = [(band, each) for band in self._root.iterfind("PAMRasterBand") for each in band.iterfind(tag)]
        return {int(band.attrib["band"]) - 1: text for band, each in elements if (text := read(each))}

    def camera(self) -> grid.Transform:
        """Return the RPC model, which is empty if there is none."""
        entries = {each.get("key", ""): _text(each) for each in self._root.iterfind("Metadata[@domain='RPC']/MDI")}
        return rpc.of_entries(entries) if entries else ()

    def _transform(self) -> grid.Transform:
        if terms := self._root.findtext("GeoTransform"):
            east, a, b, north, d, e = map(float, terms.split(","))
            return a, b, east, d, e, north
        if points := self._root.findall("GCPList/GCP"):
            attributes = ("Pixel", "Line", "", "X", "Y", "Z")
            return grid.of_points([[float(point.get(name, 0)) for name in attributes] for point in points])
        if self._root.find(".//{*}SourceGCPs") is not None and not self._ignores_place:
            raise ReadError(
                f"{self._name}: ArcGIS's control points are not supported; rectify it, or use --ignore-metadata place"
            )
        return ()

    def _system(self) -> Keys:
        """Return the coordinate system of the control points or the grid, from where GDAL or ArcGIS puts it."""
        of_grid = [(each.text, each) for each in self._root.iterfind("SRS")]
        of_points = [(each.get("Projection"), each) for each in self._root.iterfind("GCPList")]
        of_arcgis = [
            (each.findtext("WKT"), each)
            for transform in self._root.iter("GeodataXform")  # which is the root itself in ArcGIS 9
            for each in transform.iterfind("SpatialReference")
        ]
        of_gdal = of_grid + of_points if self._root.findtext("GeoTransform") else of_points + of_grid
        keys = next((_keys(text.strip(), each) for text, each in of_gdal + of_arcgis if text and text.strip()), {})
        return {} if self._ignores_place and not crs.can_be_stored(keys) else keys

    def _with_nodata(self, spec: ImageSpec) -> ImageSpec:
        value, *others = {self._nodata.get(band) for band in range(spec.colours)}
        if others:
            raise ReadError(
                f"{self._name}: nodata that differs from band to band is not supported; set one value, or use --no-geo"
            )
        return spec._replace(nodata=gdal.parse_nodata(value, np.dtype(spec.dtype))) if value else spec

    def _with_units(self, spec: ImageSpec) -> ImageSpec:
        if not (self._scales or self._offsets):
            return spec
        plain = gdal.band_units([], spec.colours)
        _, scales, offsets = spec.scaling if spec.scaling and spec.scaling.kind == "gdal" else plain
        return spec._replace(
            scaling=Scaling("gdal", _overridden(scales, self._scales), _overridden(offsets, self._offsets))
        )

    def _with_names(self, spec: ImageSpec) -> ImageSpec:
        if spec.coloured_palette or not (names := self._of_bands("Description")):
            return spec
        own = spec.channel_names or ("",) * spec.shape[-1]
        return spec._replace(channel_names=tuple(names.get(band, name) for band, name in enumerate(own)))

    def _with_unit_names(self, spec: ImageSpec) -> ImageSpec:
        own = spec.unit_names or ("",) * spec.colours
        names = tuple(self._unit_names.get(band, name) for band, name in enumerate(own))
        return spec._replace(unit_names=names) if any(names) else spec

    def applied_to(self, header: Header) -> Header:
        spec = self._with_units(self._with_nodata(header.spec))
        header = header._replace(spec=self._with_unit_names(self._with_names(spec)))
        keys = self._system()
        return geo.placed(header, self.transform, keys) if self.transform or keys else header
